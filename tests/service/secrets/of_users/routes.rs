//! The routes under `/secrets`, and the settings that name a secret.

use super::*;
use crate::users::{ANN, BOB, ROOT};

on_each_database!(a_user_sets_lists_and_deletes_only_their_own, a_user_has_at_most_256);

fn a_user_sets_lists_and_deletes_only_their_own(mut site: Site) {
    let server = with_users(&mut site).start();
    for name in ["TOKEN", "OTHER", "TOKEN"] {
        set(server.sign_in(ANN), name, OF_ANN);
    }
    assert_eq!(names(&server), ["OTHER", "TOKEN"]);
    assert!(!server.get("/secrets").text().contains("dummy"));
    assert_eq!(server.get("/secrets/TOKEN").status, 405);
    for other in [BOB, ROOT] {
        assert!(names(server.sign_in(other)).is_empty());
        server.delete("/secrets/TOKEN").assert_problem(404, "not_found");
    }
    assert_eq!(server.sign_in(ANN).delete("/secrets/TOKEN").status, 204);
    assert_eq!(names(&server), ["OTHER"]);
    assert_nothing_leaked(&site, server);
}

fn a_user_has_at_most_256(mut site: Site) {
    let server = with_users(&mut site).start();
    server.sign_in(ANN);
    (0..252).for_each(|number| set(&server, &format!("S{number}"), OF_ANN));
    let statuses = race(8, |number| put(&server, &format!("R{number}"), OF_ANN).status);
    assert_eq!(statuses.iter().filter(|status| **status == 204).count(), 4, "{statuses:?}");
    assert_contains(&put(&server, "MORE", OF_ANN).assert_problem(422, "invalid_request"), "at most 256");
    set(&server, "S0", OF_ANN);
    set(server.sign_in(BOB), "MORE", OF_BOB);
    // There are more values than one batch of the command holds.
    let rekeyed = site.env(KEY_VARIABLE, format!("{},{}", key("cd"), key("ab"))).holdfast(&["secrets", "rekey"]).exit();
    assert_contains(&rekeyed.stdout, "Encrypted 257 ");
}

#[test]
fn a_bad_name_or_value_is_refused_and_not_quoted() {
    let mut site = Site::new();
    let server = with_users(&mut site).start();
    server.sign_in(ANN);
    for (name, value, cause) in [
        ("dummy-name", json!(OF_ANN), "a secret's name is"),
        ("1A", json!(OF_ANN), "a secret's name is"),
        ("A%00", json!(OF_ANN), "a secret's name is"),
        ("A".repeat(129).as_str(), json!(OF_ANN), "a secret's name is"),
        ("A", json!("dummy"), "from 8 to 8192"),
        ("A", json!("dummy".repeat(2000)), "from 8 to 8192"),
        ("A", json!("dummy\r\nX-Other: 1"), "line break"),
        ("A", json!(["dummy-in-a-list"]), "must be text"),
    ] {
        let detail = put(&server, name, value).assert_problem(422, "invalid_request");
        assert!(detail.contains(cause) && !detail.contains("dummy"), "{detail}");
    }
    assert!(names(&server).is_empty());
}

#[test]
fn a_secret_in_a_place_that_cannot_take_one_stops_the_start() {
    let server = |entry: Value| json!({"mcp_servers": {"m": entry}});
    let header = |text: &str| server(json!({"url": "http://m.test", "headers": {"X-A": text}}));
    let hook = json!({"url": "http://h.test", "headers": {"X-A": "{secret.A}"}});
    let two_keys = json!({"provider": "openai", "name": "m", "api_key_secret": "A", "api_key_env": "A"});
    for (settings, cause) in [
        (header("${secret.A}"), "with no `$`"),
        (header("{secret.A"), "never closed"),
        (header("{secret.a-b}"), "a secret's name is"),
        (server(json!({"url": "http://m.test/{secret.A}"})), "is filled in only in"),
        (server(json!({"command": ["true"], "env": {"A": "{secret.A}"}})), "is filled in only in"),
        (server(json!({"command": ["true", "{secret.A}"]})), "is filled in only in"),
        (json!({"hooks": {"after_tool": [hook]}}), "is filled in only in"),
        (json!({"model": two_keys}), "remove this key, or the other"),
        (json!({"sandbox": {"env": [KEY_VARIABLE]}}), "could then decrypt"),
        (header("${HOLDFAST_SECRET_KEY}"), "could then decrypt"),
    ] {
        assert_contains(&with_users(&mut Site::new()).agent(settings).refusal(), cause);
    }
    assert_contains(&Site::new().agent(header("{secret.A}")).refusal(), "no secrets without HOLDFAST_SECRET_KEY");
    let refusal = Site::new().env(KEY_VARIABLE, "dummy").refusal();
    assert!(refusal.contains("64 hex digits") && !refusal.contains("dummy"), "{refusal}");
}

#[test]
fn a_stored_agent_uses_its_templates_secret_and_names_none() {
    let model = Model::new();
    let mut site = Site::new();
    let server = with_users_model_key(with_users(&mut site), &model).start();
    let put_agent = |keys: Value| server.sign_in(ROOT).request(Method::PUT, "/agents/own").json(&keys).fetch();
    for keys in [
        json!({"model": {"provider": "openai", "name": "m", "api_key_secret": "OTHER"}}),
        json!({"model": {"provider": "openai", "name": "m", "base_url": "http://m.test"}}),
        json!({"model": {"provider": "openai", "name": "m", "headers": {"X-A": "{secret.OTHER}"}}}),
        json!({"mcp_servers": {"m": {"url": "http://m.test", "headers": {"X-A": "{secret.TOKEN}"}}}}),
        json!({"sandbox": {"secrets": {"TOKEN": {"hosts": ["m.test"]}}}}),
    ] {
        put_agent(keys).assert_problem(422, "invalid_request");
    }
    put_agent(json!({"model": "openai:other", "system_prompt": "It is {secret.TOKEN}."})).json();
    set(server.sign_in(ANN), "TOKEN", OF_ANN);
    server.post("/executions", json!({"input": "Go.", "agent": "own"})).json();
    let request = model.request();
    assert_eq!(request.headers["authorization"], format!("Bearer {OF_ANN}"));
    assert_contains(request.system_prompt(), "It is {secret.TOKEN}.");
}
