//! `limits.max_cost` and `user_monthly_cost`.

use super::*;
use crate::users::{ANN, BOB, with_keys};

on_each_database!(a_month_is_capped_for_each_user_across_nodes, deleting_a_thread_does_not_make_its_call_free);

#[test]
fn an_execution_stops_at_its_limit_and_a_request_can_only_lower_it() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.agent(json!({"model": priced(&model), "limits": {"max_cost": 0.04}})).start();
    let start = |max_cost: f64| server.post("/executions", json!({"input": "Go.", "limits": {"max_cost": max_cost}}));
    assert_contains(&start(0.05).assert_problem(422, "invalid_request"), "limits.max_cost: `tester` allows 0.04");
    assert_contains(&start(0.0).assert_problem(422, "invalid_request"), "limits.max_cost: expected 0.000001 to");

    let execution = server.begin("Go.");
    two_cents(&model).call("task", json!({"description": "Look.", "subagent_type": "general-purpose"}));
    two_cents(&model).call("ls", json!({}));
    let error = &server.settle(&execution)["error"];
    assert_eq!(error["code"], "cost_limit");
    assert_contains(text(&error["message"]), "spent $0.04 without finishing, and its limit is $0.04");

    let lowered = start(0.01).json();
    two_cents(&model).cut_off("So far");
    assert_eq!(server.settle(&lowered)["error"]["code"], "cost_limit");

    // A call that reports no usage is charged an estimate.
    let uncounted = start(0.000_001).json();
    model.request().call("ls", json!({}));
    assert_eq!(server.settle(&uncounted)["error"]["code"], "cost_limit");
    model.assert_not_asked();
}

#[test]
fn a_reply_that_breaks_off_inside_a_tool_call_is_charged_an_estimate() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.agent(json!({"model": priced(&model), "limits": {"max_cost": 0.5}})).start();
    let execution = server.begin("Go.");
    let arguments = format!(r#"{{"content": "{}"#, "Some words. ".repeat(2000));
    let call = json!({"index": 0, "function": {"name": "write_file", "arguments": arguments}});
    let request = model.request();
    request.write(&format!("data: {}\n\n", json!({"choices": [{"delta": {"tool_calls": [call]}}]})));
    drop(request);
    assert_eq!(server.settle(&execution)["error"]["code"], "cost_limit");
    model.assert_not_asked();
}

#[test]
fn a_request_that_times_out_with_no_content_is_charged_an_estimate() {
    let model = Model::new();
    let mut impatient = priced(&model);
    impatient["first_token_timeout"] = json!(1);
    let mut site = Site::new();
    let server = site.agent(json!({"model": impatient, "limits": {"max_cost": 0.0001}})).start();
    let execution = server.begin("Go.");
    let _unanswered = model.request();
    assert_eq!(server.settle(&execution)["error"]["code"], "cost_limit");
    model.assert_not_asked();
}

#[test]
fn a_model_without_a_price_stops_the_start() {
    let model = Model::new();
    let mut with_fallback = priced(&model);
    with_fallback["fallback"] = model.settings();
    let subagents = json!([{"name": "helper", "description": "Helps.", "model": model.settings()}]);
    for keys in [json!({"model": with_fallback}), json!({"model": priced(&model), "subagents": subagents})] {
        let mut site = Site::new();
        let server = site.agent(keys).start();
        let refused = server.post("/executions", json!({"input": "Go.", "limits": {"max_cost": 1}}));
        assert_contains(&refused.assert_problem(422, "invalid_request"), "openai:mock");
        server.terminate();
        assert_contains(&site.env("HOLDFAST_USER_MONTHLY_COST", "5").refusal(), "user_monthly_cost cannot be enforced");
        assert_contains(&site.agent(json!({"limits": {"max_cost": 1}})).refusal(), "limits.max_cost");
    }
    assert_contains(&Site::new().env("HOLDFAST_USER_MONTHLY_COST", "lots").refusal(), "US dollars, not `lots`");
}

#[test]
fn a_stored_agent_cannot_get_round_a_budget() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.agent(json!({"model": priced(&model), "limits": {"max_cost": 0.04}})).start();
    let free = json!({"provider": "openai", "name": "mock", "price": {"input": 0, "output": 0}});
    for (keys, wanted) in [
        (json!({"limits": {"max_cost": 0.05}}), "is above the limit"),
        (json!({"model": free}), "model.price"),
        (json!({"model": "openai:other"}), "no known price"),
        (json!({"subagents": [{"name": "a", "description": "A.", "model": "openai:other"}]}), "no known price"),
    ] {
        assert_contains(&put_agent(&server, keys).assert_problem(422, "invalid_request"), wanted);
    }
    put_agent(&server, json!({"model": "openai:mock", "limits": {"max_cost": 0.02}})).json();
    let execution = server.post("/executions", json!({"input": "Go.", "agent": "poet"})).json();
    two_cents(&model).call("ls", json!({}));
    assert_eq!(server.settle(&execution)["error"]["code"], "cost_limit");
    server.terminate();

    let server = site.agent(json!({"limits": {}})).start();
    put_agent(&server, json!({"model": "openai:other"})).json();
    server.terminate();
    let server = site.env("HOLDFAST_USER_MONTHLY_COST", "5").start();
    server.post("/executions", json!({"input": "Go.", "agent": "poet"})).assert_problem(409, "configuration_error");
    put_agent(&server, json!({"model": "openai:third"})).assert_problem(422, "invalid_request");
}

fn a_month_is_capped_for_each_user_across_nodes(mut site: Site) {
    let model = Model::new();
    site.write("holdfast.toml", "user_monthly_cost = 0.05");
    let first = with_keys(&mut site).agent(json!({"model": priced(&model)})).start();
    let second = site.start();
    let execution = first.sign_in(ANN).begin("Go.");
    two_cents(&model).say("Done.");
    first.settle(&execution);
    // The report moves that call from the log to the totals.
    assert_eq!(first.items("/usage")[0]["cost_usd"], 0.02);
    first.delete("/threads/main");

    let execution = second.sign_in(ANN).begin("Go on.");
    two_cents(&model).call("ls", json!({}));
    two_cents(&model).call("ls", json!({}));
    let error = &second.settle(&execution)["error"];
    assert_eq!(error["code"], "cost_limit");
    assert_contains(text(&error["message"]), "spent $0.06 this month, and the limit is $0.05");
    first.post("/executions", json!({"input": "More."})).assert_problem(402, "cost_limit");
    first.post(&format!("{}/retry", at(&execution)), json!({})).assert_problem(402, "cost_limit");
    model.assert_not_asked();

    let run_as = |key: &str| {
        let execution = first.sign_in(key).begin("Go.");
        two_cents(&model).say("Done.");
        assert_eq!(first.settle(&execution)["status"], "completed");
        first.items("/usage");
    };
    run_as(BOB);
    site.sql("UPDATE holdfast_usage_totals SET day = day - 31");
    run_as(ANN);
}

fn deleting_a_thread_does_not_make_its_call_free(mut site: Site) {
    let model = Model::new();
    let server = site.env("HOLDFAST_USER_MONTHLY_COST", "0.001").agent(json!({"model": priced(&model)})).start();
    server.begin("Go.");
    let request = model.request();
    request.stream("Nearly all of the answer");
    assert_eq!(server.delete("/threads/main").status, 204);
    until("the call to be charged", || server.items("/usage")[0]["unknown_cost_calls"] == 1);
    server.post("/executions", json!({"input": "More."})).assert_problem(402, "cost_limit");
}
