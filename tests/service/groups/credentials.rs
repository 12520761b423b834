//! How keys, tokens and services give a user groups and trusted context, and what becomes of wrong keys.

use super::{accept_tokens, as_user, key_of, serve_both, set_keys, team_site, token};
use crate::support::*;

#[test]
fn a_token_has_the_groups_and_the_context_of_its_claims() {
    let mut site = team_site(Site::new());
    let server = accept_tokens(&mut site).start();
    for (claims, groups, context) in [
        (json!({"groups": ["b", 7, "b", null], "org": {"id": "acme"}}), json!(["7", "b"]), json!({"tenant": "acme"})),
        (json!({"groups": "Former Admins", "plan": 2, "tenant": "x"}), json!(["Former Admins"]), json!({"plan": 2})),
        (json!({"plan": null}), Value::Null, Value::Null),
    ] {
        let me = server.sign_in(&token(claims)).get("/me").json();
        assert_eq!((&me["groups"], &me["context"]), (&groups, &context));
    }
    let claim = json!({"input": "Say.", "context": {"plan": "gold"}});
    as_user(&server, "ann").post("/executions", claim).assert_problem(403, "forbidden");
}

#[test]
fn only_a_service_states_a_users_groups_and_context() {
    let mut site = team_site(Site::new());
    let server = site.env("HOLDFAST_TRUSTED_CONTEXT", "region").start();
    let me = |caller: &str, headers: &[(&str, &str)]| {
        let request = as_user(&server, caller).request(Method::GET, "/me");
        headers.iter().fold(request, |it, (name, value)| it.header(format!("x-holdfast-{name}"), *value)).fetch()
    };
    let context = r#"{"tenant": "M\u00fcller", "region": 1}"#;
    let stated = me("app", &[("user", "eve"), ("groups", "b%2Cc, a"), ("context", context)]);
    assert_fields(&stated.json(), json!({"groups": ["a", "b,c"], "context": {"tenant": "Müller", "region": 1}}));
    let of_key = me("app", &[("user", "ann")]);
    assert_fields(&of_key.json(), json!({"groups": ["acme", "finance"], "context": {"tenant": "acme"}}));
    let replaced = me("app", &[("user", "ann"), ("groups", "a")]);
    assert_fields(&replaced.json(), json!({"user": "ann", "roles": ["user"], "groups": ["a"]}));
    assert_eq!(replaced.json().get("context"), None);

    for caller in ["bob", "root"] {
        me(caller, &[("groups", "acme")]).assert_problem(403, "forbidden");
        me(caller, &[("user", caller), ("context", "{}")]).assert_problem(403, "forbidden");
    }
    me("app", &[("groups", "acme")]).assert_problem(422, "invalid_request");
    for (header, cause) in [
        (("context", r#"{"other": 1}"#), "add it to trusted_context"),
        (("context", r#"{"user_id": "ann"}"#), "cannot set user_id"),
        (("context", "tenant=acme"), "a JSON object"),
        (("groups", "a%0Ab"), "a group's name"),
        (("user", "ann"), "twice"),
    ] {
        assert_contains(&me("app", &[("user", "eve"), header]).assert_problem(422, "invalid_request"), cause);
    }
}

#[test]
fn bad_settings_stop_the_start() {
    for (entry, cause) in [("groups = ['']", "a group's name"), ("context = {user_id = 'bob'}", "cannot set user_id")] {
        let mut site = Site::new();
        set_keys(&mut site, entry);
        assert_contains(&site.refusal(), cause);
    }
    for setting in ["jwt_groups_claim = 'g'", "jwt_context_claims = ['t']", "jwt_context_claims = {t = 'a.b'}"] {
        let site = Site::new();
        site.write("holdfast.toml", setting);
        assert_contains(&site.refusal(), "this needs HOLDFAST_JWT_SECRET");
    }
}

#[test]
fn wrong_keys_are_throttled_and_keep_nobody_else_out() {
    let mut site = team_site(Site::new());
    let server = serve_both(accept_tokens(&mut site));
    let grpc = GrpcClient::of(&server);
    let start = json!({"1": "Say.", "3": "public"});
    let over_http = |key: &str| server.sign_in(key).get("/me");
    let over_grpc = |key: &str| grpc.call(Some(key), "Executions/StartExecution", &start);
    let wrong = key_of("eve");
    for _ in 0..15 {
        assert_eq!([over_http(&wrong).status, over_grpc("not.a.token").status], [401, 401]);
    }
    // The allowance comes back with time, so a slow machine may need more tries.
    let ways: [&dyn Fn(&str) -> Reply; 2] = [&over_http, &over_grpc];
    for send in ways {
        let throttled = (0..100).map(|_| send(&wrong)).find(|reply| reply.status == 429).unwrap();
        assert!(throttled.header("retry-after").parse::<u32>().unwrap() > 0);
        assert_eq!([send(&key_of("bob")).status, send(&token(json!({}))).status], [200, 200]);
        assert_eq!(send(&token(json!({"exp": 1}))).status, 401);
    }
}
