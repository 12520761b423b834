//! What a model is sent.

use super::{start, tenant_schema};
use crate::support::*;
use crate::users::{ANN, with_keys};

fn with_headers(model: &Model, headers: Value) -> Value {
    let mut settings = model.settings();
    settings["headers"] = headers;
    settings
}

#[test]
fn each_turn_has_its_own_context_in_the_prompts_and_a_value_stays_text() {
    let model = Model::new();
    let mut site = Site::new();
    let server = with_keys(&mut site)
        .model(&model)
        .agent(json!({
            "context_schema": {"tenant": "string", "plan": "object", "seats": {"type": "integer", "default": 3}},
            "system_prompt": "{context.user_id} of {context.tenant}: [{context.plan}] {context.seats} {context.other} {x}",
            "subagents": [{"name": "helper", "description": "d", "system_prompt": "Help {context.tenant}."}],
        }))
        .start();
    server.sign_in(ANN);
    for (context, opening, tenant) in [
        (json!({"tenant": "Müller"}), "ann of Müller: [] 3", "Müller"),
        (
            json!({"tenant": "{context.seats}\n# ${HOME}", "plan": {"a": 1}, "user_id": "bob"}),
            r#"ann of {context.seats}\n# ${HOME}: [{"a":1}] 3"#,
            r"{context.seats}\n# ${HOME}",
        ),
    ] {
        let execution = start(&server, THREAD, context).json();
        let request = model.request();
        assert_eq!(request.system_prompt().lines().next().unwrap(), format!("{opening} {{context.other}} {{x}}"));
        request.call("task", json!({"description": "Help.", "subagent_type": "helper"}));
        let request = model.request();
        assert_eq!(request.system_prompt().lines().next().unwrap(), format!("Help {tenant}."));
        request.say("Helped.");
        model.request().say("Done.");
        assert_fields(&server.settle(&execution), json!({"status": "completed"}));
    }
}

#[test]
fn headers_follow_the_context_to_a_fallback_and_a_token_is_never_quoted() {
    let model = Model::new();
    let fallback = Model::new();
    let mut settings = with_headers(&model, json!({"X-Tenant": "${REGION}/{context.tenant}"}));
    settings["fallback"] = with_headers(&fallback, json!({"Authorization": "Bearer {context.user_id}"}));
    let mut site = Site::new();
    let server = site.env("REGION", "eu").agent(json!({"model": settings, "context_schema": tenant_schema()})).start();
    let execution = start(&server, THREAD, json!({"tenant": "é%${REGION}", "user_id": "private-token"})).json();
    let request = model.request();
    assert_eq!(request.headers["x-tenant"], "eu/%C3%A9%25${REGION}");
    request.refuse(403, "No.");
    let request = fallback.request();
    assert_eq!(request.headers["authorization"], "Bearer private-token");
    request.refuse(403, "private-token is wrong.");
    let error = server.settle(&execution)["error"].to_string();
    assert!(error.contains("is wrong") && !error.contains("private-token"), "{error}");
}

#[test]
fn a_value_that_no_header_can_hold_is_refused_at_the_start_and_doctor_does_not_guess_one() {
    let model = Model::new();
    let helper =
        json!({"name": "s", "description": "d", "model": with_headers(&model, json!({"X-A": "{context.team}"}))});
    let mut site = Site::new();
    site.agent(json!({
        "model": with_headers(&model, json!({"X-Tenant": "{context.tenant}"})),
        "context_schema": {"tenant": "string", "team": "string"},
        "subagents": [helper],
    }));
    let server = site.start();
    for tenant in [json!("a\r\nX-Admin: 1"), json!(" a"), json!(""), json!(null), json!("a".repeat(8193))] {
        let refused = start(&server, THREAD, json!({"tenant": tenant, "team": "a"}));
        assert_contains(&refused.assert_problem(422, "invalid_request"), "context.tenant");
    }
    let refused = start(&server, THREAD, json!({"tenant": "a"}));
    assert_contains(&refused.assert_problem(422, "invalid_request"), "context.team");
    assert_contains(&site.holdfast(&["doctor", "--agent", "agent"]).exit().stdout, "its headers need a context");
    model.assert_not_asked();
}
