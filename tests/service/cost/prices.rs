//! What a call costs, and when that is unknown.

use super::*;

on_each_database!(every_billed_call_counts_at_the_price_of_its_time);

fn costs_of_calls(server: &Server, execution: &Value) -> Value {
    column(&column(&server.items(&format!("{}/model-calls", at(execution))), "usage"), "cost_usd").into()
}

fn every_billed_call_counts_at_the_price_of_its_time(mut site: Site) {
    let model = Model::new();
    let fallback = Model::new();
    let mut settings = priced(&model);
    settings["fallback"] = fallback.settings();
    settings["fallback"]["name"] = json!("spare");
    settings["fallback"]["price"] = json!({"input": 1, "output": 10});
    let server = site.agent(json!({"model": settings})).start();
    let execution = server.begin("Go.");
    two_cents(&model).say("");
    two_cents(&model).call("task", json!({"description": "Look.", "subagent_type": "general-purpose"}));
    two_cents(&model).say("Found.");
    model.request().refuse(401, "No.");
    two_cents(&fallback).say("Done.");
    assert_eq!(server.settle(&execution)["usage"]["cost_usd"], 0.062);
    assert_eq!(costs_of_calls(&server, &execution), json!([0.02, 0.02, 0.02, 0.0, 0.002]));
    let metric = r#"holdfast_model_cost_usd_total{model="openai:spare"} 0.002"#;
    until("the cost to be counted", || server.get_root("/metrics").text().contains(metric));
    server.terminate();

    let server = site.model(&model).start();
    assert_eq!(server.get(&at(&execution)).json()["usage"]["cost_usd"], 0.062);
    let by_model = server.items("/usage?group_by=model");
    assert_eq!(column(&by_model, "key"), ["openai:mock", "openai:spare"]);
    assert_eq!(column(&by_model, "cost_usd"), [0.06, 0.002]);
    assert_eq!(column(&by_model, "executions"), [1, 1]);
}

#[test]
fn the_cache_and_a_long_context_have_their_own_rates() {
    let model = Model::new();
    let mut settings = model.settings();
    settings["price"] = json!({
        "input": 3, "output": 15, "cached": 0.3, "cache_write": 3.75,
        "long_context": {"above": 1000, "input": 6, "output": 30},
    });
    let mut site = Site::new();
    let server = site.agent(json!({"model": settings})).start();
    let costs = [1000, 1001].map(|input| {
        let execution = server.begin("Go.");
        let request = model.request();
        let details = json!({"cached_tokens": 500, "cache_write_tokens": 200});
        let usage = json!({"prompt_tokens": input, "completion_tokens": 10, "prompt_tokens_details": details});
        request.write(&format!("data: {}\n\n", json!({"choices": [], "usage": usage})));
        request.say("Done.");
        server.settle(&execution)["usage"]["cost_usd"].take()
    });
    assert_eq!(costs, [0.00195, 0.006306]);
}

#[test]
fn a_sum_with_a_call_that_reported_no_usage_is_unknown() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.agent(json!({"model": priced(&model)})).start();
    let execution = server.begin("Go.");
    two_cents(&model).call("ls", json!({}));
    model.request().say("Done.");
    let unknown = json!({"cost_usd": null, "partial_cost_usd": 0.02});
    assert_fields(&server.settle(&execution)["usage"], unknown.clone());
    assert_eq!(costs_of_calls(&server, &execution), json!([0.02, null]));
    let total = &server.items("/usage")[0];
    assert_fields(total, unknown);
    assert_fields(total, json!({"key": null, "unknown_cost_calls": 1}));
}

/// No execution is started, so no request is made.
#[test]
fn a_list_price_needs_the_exact_name_and_the_providers_usual_service() {
    let has_price = |keys: Value| {
        let mut settings = json!({"provider": "openai", "name": "gpt-6.2-sol"});
        settings.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let mut site = Site::new();
        site.env("OPENAI_API_KEY", "dummy-key").agent(json!({"model": settings, "limits": {"max_cost": 1}}));
        site.serve(&["--agent", "agent"]).inspect_err(|log| assert_contains(log, "has no known price")).is_ok()
    };
    assert!(has_price(json!({"extra_body": {"temperature": 1}})));
    assert!(!has_price(json!({"name": "gpt-6.2-sol-next"})));
    assert!(!has_price(json!({"base_url": "http://127.0.0.1:1/v1"})));
    assert!(!has_price(json!({"extra_body": {"service_tier": "priority"}})));
}

#[test]
fn a_bad_price_is_named() {
    for (price, wanted) in [
        (json!({"input": 3}), "model.price.output"),
        (json!({"input": -1, "output": 1}), "model.price.input"),
        (json!({"input": 1, "output": 0.0000001}), "a million tokens"),
        (json!({"input": 1, "output": 1, "long_context": {"input": 2, "output": 2}}), "long_context.above"),
    ] {
        let settings = json!({"provider": "scripted", "script": "script.json", "price": price});
        assert_contains(&Site::new().agent(json!({"model": settings})).refusal(), wanted);
    }
}
