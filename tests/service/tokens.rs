//! JSON Web Tokens, by a shared secret and by an issuer's published keys.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, encode, get_current_timestamp as now};

use crate::support::*;
use crate::users::{ANN, with_keys};

const SECRET: &str = "a secret of thirty-two bytes, or more";
const ISSUER: &str = "https://issuer.example";

/// Returns Ann's claims, with these changes. A null removes a claim.
fn claims(changes: Value) -> Value {
    let mut claims = json!({"sub": "ann", "iss": ISSUER, "aud": "holdfast", "exp": now() + 3600});
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

fn by_secret(secret: &str, changes: Value) -> String {
    encode(&Header::default(), &claims(changes), &EncodingKey::from_secret(secret.as_bytes()).unwrap()).unwrap()
}

/// Returns an Ed25519 key in PKCS #8.
fn pair(seed: u8) -> EncodingKey {
    let prefix = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
    EncodingKey::from_ed_der(&[&prefix[..], &[seed; 32]].concat())
}

fn by_pair(seed: u8, id: &str) -> String {
    encode(&Header { kid: Some(id.into()), ..Header::new(Algorithm::EdDSA) }, &claims(json!({})), &pair(seed)).unwrap()
}

fn site(variable: &str, value: &str) -> Site {
    let mut site = Site::new();
    site.env(variable, value).env("HOLDFAST_JWT_ISSUER", ISSUER).env("HOLDFAST_JWT_AUDIENCE", "holdfast");
    site
}

#[test]
fn a_token_that_is_wrong_in_any_way_is_refused_with_the_cause() {
    let site = site("HOLDFAST_JWT_SECRET", SECRET);
    let server = site.start();
    let good = by_secret(SECRET, json!({}));
    assert_fields(&server.sign_in(&good).get("/me").json(), json!({"user": "ann", "roles": ["user"]}));

    let changed = [
        (json!({"exp": now() - 60}), "has expired"),
        (json!({"exp": null}), "no valid `exp`"),
        (json!({"nbf": now() + 3600}), "not valid yet"),
        (json!({"iss": "other"}), "jwt_issuer"),
        (json!({"iss": null}), "no valid `iss`"),
        (json!({"aud": ["other"]}), "jwt_audience"),
        (json!({"aud": null}), "no valid `aud`"),
        (json!({"sub": null}), "names no user"),
        (json!({"sub": ""}), "a user's name is"),
        (json!({"sub": "ann\0"}), "a user's name is"),
        (json!({"sub": "a".repeat(257)}), "a user's name is"),
        (json!({"filler": "a".repeat(20_000)}), "at most 16384 bytes"),
    ];
    // The header is {"alg":"none"}.
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    let forged =
        [(by_secret("another", json!({})), "signature"), (by_pair(1, "a"), "`alg`"), (unsigned, "a signed JWT")];
    for (token, cause) in changed.map(|(changes, cause)| (by_secret(SECRET, changes), cause)).into_iter().chain(forged)
    {
        assert_contains(&server.sign_in(&token).get("/me").assert_problem(401, "unauthorized"), cause);
    }
}

#[test]
fn the_claims_for_the_user_and_the_roles_can_be_chosen() {
    let site = site("HOLDFAST_JWT_SECRET", SECRET);
    let toml = "jwt_user_claim = 'https://a.example/id'\njwt_roles_claim = 'realm.roles'\njwt_admin_role = 'ops'";
    site.write("holdfast.toml", toml);
    let server = site.start();
    for (roles, admin) in [(json!(["dev", "ops"]), true), (json!("dev ops"), true), (json!("devops admin"), false)] {
        let token = by_secret(SECRET, json!({"https://a.example/id": 7, "realm": {"roles": roles}, "roles": ["ops"]}));
        let me = server.sign_in(&token).get("/me").json();
        assert_eq!((&me["user"], list(&me["roles"]).contains(&json!("admin"))), (&json!("7"), admin), "{roles}");
    }
}

#[test]
fn a_stream_breaks_when_its_token_expires_and_a_new_token_goes_on() {
    let mut site = site("HOLDFAST_JWT_SECRET", SECRET);
    let server = site.replies([write_file("a", "x"), say("Done.")]).start();
    let long_lived = by_secret(SECRET, json!({"exp": u64::MAX}));
    let paused = server.sign_in(&long_lived).run("Write.");

    // With the leeway, it has a few seconds left.
    assert!(server.sign_in(&by_secret(SECRET, json!({"exp": now() - 25}))).watch(&paused).breaks());

    let watch = server.sign_in(&long_lived).watch(&paused);
    server.resume(&paused, &[approve()]).json();
    assert!(!watch.breaks());
}

#[test]
fn an_issuers_published_keys_check_its_tokens() {
    let mut key = Jwk::from_encoding_key(&pair(1), Algorithm::EdDSA).unwrap();
    key.common.key_id = Some("a".into());
    let published = json!({"keys": [{"kty": "of the future"}, {"kty": "oct", "k": "c2VjcmV0"}, key]});
    let site = site("HOLDFAST_JWKS_URL", &publish(200, published));
    let server = site.start();
    assert_eq!(server.sign_in(&by_pair(1, "a")).get("/me").json()["user"], "ann");
    for forged in [by_pair(2, "a"), by_pair(2, "b"), by_secret("secret", json!({}))] {
        server.sign_in(&forged).get("/me").assert_problem(401, "unauthorized");
    }
    assert_contains(&site.holdfast(&["doctor", "--agent", "agent"]).exit().stdout, "JWT, by jwks_url; usable keys: 1");
}

/// PyJWT made these keys and tokens. Each token's user is its key's id.
#[test]
fn rsa_and_ec_tokens_of_another_library_are_taken() {
    let issuer: Value = serde_json::from_str(include_str!("support/issuer.json")).unwrap();
    let site = site("HOLDFAST_JWKS_URL", &publish(200, json!({"keys": issuer["keys"]})));
    let server = site.start();
    let others_claims = by_pair(1, "a").split('.').nth(1).unwrap().to_owned();
    for id in ["rsa", "rsa-with-sign-byte", "p-256", "p-384"] {
        let token = text(&issuer["tokens"][id]);
        assert_eq!(server.sign_in(token).get("/me").json()["user"], id);
        let changed = token.replace(token.split('.').nth(1).unwrap(), &others_claims);
        assert_contains(&server.sign_in(&changed).get("/me").assert_problem(401, "unauthorized"), "signature");
    }
}

#[test]
fn an_issuer_that_is_down_is_no_fault_of_the_caller_and_keys_still_work() {
    let mut site = site("HOLDFAST_JWKS_URL", &publish(502, json!({})));
    let server = with_keys(&mut site).start();
    server.sign_in(&by_pair(1, "a")).get("/me").assert_problem(503, "unavailable");
    server.sign_in(ANN).get("/me").json();
    let doctor = site.holdfast(&["doctor", "--agent", "agent"]).exit();
    assert_contains(&doctor.stdout, "PROBLEM  access    cannot fetch jwks_url: it answered 502");
}
