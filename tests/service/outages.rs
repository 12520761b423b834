//! A provider that is down, or limits the rate, is waited for.

use crate::support::*;

on_each_database!(
    a_waiting_thread_holds_no_place_and_goes_on_after_a_restart,
    a_waiting_execution_can_be_steered_and_cancelled,
    the_time_limit_holds_during_a_wait,
    a_subagent_waits_while_its_sibling_finishes,
);

fn a_waiting_thread_holds_no_place_and_goes_on_after_a_restart(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).env("HOLDFAST_MAX_RUNNING", "1").start();
    let long = server.post("/executions", json!({"input": "Long.", "thread_id": "long"})).json();
    model.request().refuse(429, "Try again in 20m.");
    let waiting = server.watch(&long).until("model_retry").data;
    assert!(waiting["delay_ms"].as_u64().unwrap() >= 1_200_000 && waiting["retry_at"].is_string(), "{waiting}");

    let short = server.begin("Short.");
    let request = model.request();
    assert_eq!(request.transcript(), ["user: Short."]);
    request.refuse(429, "Try again in 2s.");
    server.watch(&short).until("model_retry");
    server.kill();

    let server = site.start();
    let request = model.request();
    assert_eq!(request.transcript(), ["user: Short."]);
    request.say("Done.");
    assert_eq!(server.settle(&short)["output"], "Done.");
    assert_eq!(kinds(&server.history(&short)).iter().filter(|kind| **kind == "model_retry").count(), 1);
    assert_eq!(server.get(&at(&long)).json()["status"], "running");
    model.assert_not_asked();
}

fn a_waiting_execution_can_be_steered_and_cancelled(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("North.");
    model.request().refuse(429, "Try again in 20m.");
    server.watch(&execution).until("model_retry");
    server.post("/executions", json!({"input": "South.", "thread_id": THREAD, "on_busy": "steer"})).json();
    assert_eq!(server.cancel(&execution)["status"], "cancelled");
    assert_eq!(server.transcript(), ["user: North.", "user: South."]);

    let next = server.begin("West.");
    model.request().say("Done.");
    assert_eq!(server.settle(&next)["status"], "completed");
}

fn the_time_limit_holds_during_a_wait(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).agent(json!({"limits": {"max_seconds": 3}})).start();
    let execution = server.begin("Go.");
    model.request().refuse(429, "Try again in 20m.");
    assert_eq!(server.settle(&execution)["error"]["code"], "time_limit");
}

fn a_subagent_waits_while_its_sibling_finishes(mut site: Site) {
    let model = Model::new();
    let helper = json!({"name": "helper", "description": "Helps.", "system_prompt": "Help."});
    let server = site.model(&model).agent(json!({"subagents": [helper]})).start();
    let execution = server.begin("Go.");
    let task = |description| json!({"subagent_type": "helper", "description": description}).to_string();
    model.request().calls(&[("task", &task("One.")), ("task", &task("Two."))]);
    let [first, second] = [model.request(), model.request()];
    let waiting = first.transcript();
    first.refuse(429, "Try again in 1s.");
    second.say("Finished.");

    let again = model.request();
    assert_eq!(again.transcript(), waiting);
    again.say("Finished too.");
    model.request().say("Done.");
    assert_eq!(server.settle(&execution)["output"], "Done.");
}

#[test]
fn an_outage_that_outlasts_retry_for_fails_the_execution() {
    let model = Model::new();
    let mut settings = model.settings();
    settings["retry_for"] = 0.1.into();
    let mut site = Site::new();
    let server = site.agent(json!({"model": settings})).start();
    let execution = server.begin("Go.");
    model.request().refuse(503, "Down.");
    model.request().refuse(503, "Still down.");
    let error = server.settle(&execution)["error"].take();
    assert_fields(&error, json!({"code": "model_error", "retryable": true}));
    assert_contains(text(&error["message"]), "Still down. (it was tried for 0.1 s, which is model.retry_for)");
}
