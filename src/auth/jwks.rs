//! An issuer's public keys, fetched from its URL and kept.
//!
//! They are fetched again when they are old, or when a token names another key, but never twice in [`PAUSE`], whatever
//! callers send. A fetch that fails leaves the known keys in force.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use parking_lot::Mutex;
use reqwest::{Client, Url};
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::jwt::Key;
use super::unauthorized;
use crate::core::protocol::{Error, ErrorCode};
use crate::model::endpoint::{causes, is_local};

/// How long a key that the issuer has withdrawn may still be taken.
const FRESH_FOR: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(10);
/// Below the pause, so that those who waited for one fetch do not start another.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

pub struct Jwks {
    url: Url,
    known: Mutex<Known>,
    /// Held during a fetch. It has the time of the last try.
    turn: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

#[derive(Default)]
struct Known {
    keys: Vec<Arc<Key>>,
    fetched: Option<Instant>,
    /// Whether the last try failed.
    failing: bool,
}

impl Known {
    fn find(&self, header: &Header) -> Option<Arc<Key>> {
        let fits =
            |key: &&Arc<Key>| key.algorithms.contains(&header.alg) && (header.kid.is_none() || key.id == header.kid);
        self.keys.iter().find(fits).cloned()
    }
}

impl Jwks {
    pub fn new(url: &str) -> Result<Self, String> {
        let is_safe = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_local(url));
        let url = Url::parse(url).ok().filter(is_safe).ok_or("expected an https:// URL, or http:// on loopback")?;
        Ok(Self { url, known: Mutex::default(), turn: Arc::default() })
    }

    /// Fetches the keys, and counts those that could check a token.
    pub async fn probe(&self) -> Result<usize, String> {
        self.fetch().await.map(|keys| keys.len())
    }

    pub(super) async fn key(self: &Arc<Self>, header: &Header, now: Instant) -> Result<Arc<Key>, Error> {
        let (is_known, is_fresh) = {
            let known = self.known.lock();
            (known.find(header).is_some(), known.fetched.is_some_and(|then| now < then + FRESH_FOR))
        };
        let turn = match (is_known, is_fresh) {
            (true, true) => None,
            // One request waits for the news, and the others go on with what is known.
            (true, false) => self.turn.clone().try_lock_owned().ok(),
            (false, _) => Some(self.turn.clone().lock_owned().await),
        };
        if let Some(turn) = turn.filter(|tried| tried.is_none_or(|then| now >= then + PAUSE)) {
            // On a task of its own, so that a caller who hangs up does not waste the turn.
            tokio::spawn(self.clone().refresh(turn, now)).await.map_err(Error::internal)?;
        }
        let known = self.known.lock();
        known.find(header).ok_or_else(|| match known.failing {
            true => Error::new(ErrorCode::Unavailable, "the keys of the token's issuer cannot be fetched; try again"),
            false => unauthorized("the issuer has no key with the token's `kid` and `alg`"),
        })
    }

    async fn refresh(self: Arc<Self>, mut tried: OwnedMutexGuard<Option<Instant>>, now: Instant) {
        *tried = Some(now);
        match self.fetch().await {
            Ok(keys) => *self.known.lock() = Known { keys, fetched: Some(now), failing: false },
            Err(cause) => {
                tracing::warn!(cause, "cannot fetch jwks_url; the keys that are known stay in force");
                self.known.lock().failing = true;
            }
        }
    }

    /// The error does not quote the URL, which may hold a secret.
    async fn fetch(&self) -> Result<Vec<Arc<Key>>, String> {
        // A redirect could lead away from https.
        let mut builder = Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE);
        // Firewalls in front of issuers refuse a request without one.
        builder = builder.user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")));
        if is_local(&self.url) {
            builder = builder.no_proxy();
        }
        if self.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let failed = |error: reqwest::Error| causes(&error);
        // Building reads the system's certificates.
        let client = tokio::task::spawn_blocking(|| builder.build()).await.map_err(|error| error.to_string())?;
        let mut response = client.map_err(failed)?.get(self.url.clone()).send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(piece) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&piece);
            if body.len() > MAX_BYTES {
                return Err(format!("its answer is larger than {} MiB", MAX_BYTES >> 20));
            }
        }
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        let set: Value = serde_json::from_slice(json).unwrap_or_default();
        let keys = set["keys"].as_array().ok_or("its answer is not JSON with a list of `keys`")?;
        Ok(keys.iter().filter_map(signing_key).map(Arc::new).collect())
    }
}

/// `None` for a key of another use or kind, which does not spoil the rest. A published secret is no secret.
fn signing_key(json: &Value) -> Option<Key> {
    let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
    let mut algorithms = match &jwk.algorithm {
        AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms().to_vec(),
        AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => vec![Algorithm::ES256],
        AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => vec![Algorithm::ES384],
        AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => vec![Algorithm::EdDSA],
        _ => return None,
    };
    algorithms.retain(|algorithm| jwk.common.key_algorithm.is_none_or(|named| named == (*algorithm).into()));
    let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature)) && !algorithms.is_empty();
    let decoding = match &jwk.algorithm {
        AlgorithmParameters::RSA(key) => DecodingKey::from_rsa_raw_components(&number(&key.n)?, &number(&key.e)?),
        _ => DecodingKey::from_jwk(&jwk).ok()?,
    };
    signs.then_some(Key { id: jwk.common.key_id, algorithms, decoding })
}

/// Some issuers pad it, or put a zero byte in front (RFC 7518, section 6.3.1.1), with which no signature would verify.
fn number(text: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
    Some(bytes.into_iter().skip_while(|byte| *byte == 0).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What the issuer answers, and how often it was asked.
    type Issuer = Arc<Mutex<(String, usize)>>;

    fn set(ids: &[&str]) -> String {
        let key = |id| json!({"kty": "RSA", "kid": id, "n": "AQAB", "e": "AQAB"});
        json!({"keys": ids.iter().map(key).collect::<Vec<_>>()}).to_string()
    }

    #[tokio::test]
    async fn keys_are_rotated_and_outlast_an_outage_with_few_fetches() {
        let issuer = Issuer::default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let jwks = Arc::new(Jwks::new(&format!("http://{}/", listener.local_addr().unwrap())).unwrap());
        let answer = async |axum::extract::State(issuer): axum::extract::State<Issuer>,
                            headers: axum::http::HeaderMap| {
            assert!(headers.contains_key("user-agent"));
            let mut issuer = issuer.lock();
            issuer.1 += 1;
            issuer.0.clone()
        };
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(answer).with_state(issuer.clone())).into_future(),
        );

        let start = Instant::now();
        let down = || "<html>".to_owned();
        let refused = Some(ErrorCode::Unauthorized);
        let away = Some(ErrorCode::Unavailable);
        let story = [
            (0, down(), "a", away, 1),
            (9, set(&["a"]), "a", away, 1),
            (10, set(&["a"]), "a", None, 2),
            (19, set(&["a", "b"]), "b", refused, 2),
            (20, set(&["a", "b"]), "b", None, 3),
            (319, set(&["b"]), "a", None, 3),
            (320, set(&["b"]), "a", refused, 4),
            (9000, down(), "b", None, 5),
            (9001, down(), "b", None, 5),
            (9002, down(), "c", away, 5),
        ];
        for (second, published, id, refusal, fetches) in story {
            issuer.lock().0 = published;
            let header = Header { kid: Some(id.into()), ..Header::new(Algorithm::RS256) };
            let asks = (0..8).map(|_| jwks.key(&header, start + Duration::from_secs(second)));
            let first = futures_util::future::join_all(asks).await.remove(0);
            assert_eq!((first.err().map(|error| error.code), issuer.lock().1), (refusal, fetches), "at {second} s");
        }
    }

    #[test]
    fn a_keys_kind_pins_its_algorithms() {
        let algorithms = |json: Value| signing_key(&json).map(|key| key.algorithms);
        let rsa = |field: &str, value: &str| algorithms(json!({"kty": "RSA", "n": "AQAB", "e": "AQAB", field: value}));
        assert_eq!(rsa("alg", "PS256"), Some(vec![Algorithm::PS256]));
        assert_eq!([rsa("alg", "HS256"), rsa("alg", "RSA-OAEP"), rsa("use", "enc")], [None, None, None]);
        assert_eq!(
            algorithms(json!({"kty": "EC", "crv": "P-384", "x": "AQAB", "y": "AQAB"})),
            Some(vec![Algorithm::ES384])
        );
        assert_eq!(algorithms(json!({"kty": "oct", "k": "AQAB"})), None);
    }
}
