//! Declaring remote subagents, their policy, and `doctor`.

use super::stand_in::StandIn;
use super::*;

fn with(mut remote: Value, key: &str, value: impl Into<Value>) -> Value {
    remote[key] = value.into();
    remote
}

#[test]
fn a_bad_entry_stops_the_start() {
    let good = || far("http://127.0.0.1:1");
    let local = json!({"name": "far", "description": "Here."});
    for (subagents, refusal) in [
        (json!([with(good(), "url", Value::Null)]), "subagents[0].url: is missing"),
        (json!([with(good(), "agent", Value::Null)]), "subagents[0].agent: is missing"),
        (json!([with(good(), "url", "ftp://127.0.0.1")]), "subagents[0].url: expected a URL"),
        (json!([with(good(), "system_prompt", "Hi.")]), "system_prompt: a remote subagent is set up on its own server"),
        (json!([with(good(), "protocol", "langraph")]), "did you mean `langgraph`?"),
        (json!([with(good(), "name", "general-purpose")]), "cannot be remote"),
        (json!([with(good(), "api_key_env", "UNSET")]), "subagents.far.api_key_env: UNSET is not set"),
        (json!([with(good(), "headers", json!({"Idempotency-Key": "a"}))]), "belongs to the HTTP client"),
        (json!([local, good()]), "subagents[1]: two subagents are called `far`"),
    ] {
        assert_contains(&Site::new().env("FAR_KEY", KEY).agent(json!({"subagents": subagents})).refusal(), refusal);
    }
}

#[test]
fn task_points_to_the_right_tool_and_a_start_can_need_approval() {
    let other = StandIn::new();
    let mut site = Site::new();
    site.agent(json!({"interrupt_on": {"start_async_task": true}}));
    let parent = Parent::new(site, far(&other.listening.url));
    assert_eq!(parent.server.get("/agents/tester").json()["subagents"], json!(["general-purpose", "far"]));
    assert_fails(&parent.call("task", work()), "invalid_arguments", "Start it with start_async_task");

    let paused = parent.server.settle(&parent.begin("start_async_task", work()));
    assert_eq!((&paused["status"], other.requests().len()), (&json!("interrupted"), 0));
    let edit = json!({"type": "edit", "args": with(work(), "description", "Count less.")});
    parent.server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[edit])).json();
    id(&parent.finish(&paused));
    assert_eq!(other.requests()[0]["input"]["messages"][0]["content"], "Count less.");
}

#[test]
fn doctor_tries_each_remote() {
    let graphs = StandIn::new();
    let mut other = Site::new();
    let server = other.env("HOLDFAST_API_KEYS", format!("parent:{KEY}")).start();
    let named = |name: &str, url: &str| with(far(url), "name", name);
    let subagents = [
        named("a", &server.url),
        named("b", &graphs.listening.url),
        with(named("c", &server.url), "agent", "nobody"),
        with(named("d", &server.url), "api_key_env", Value::Null),
        named("e", &publish(404, json!({}))),
    ];
    let mut site = Site::new();
    site.env("FAR_KEY", KEY).agent(json!({"subagents": subagents}));
    let report = site.holdfast(&["doctor", "--agent", "agent"]).exit().stdout;
    for line in [
        "ok       remote    a: tester on a Holdfast",
        "ok       remote    b: tester on a LangGraph server",
        "PROBLEM  remote    c: it has no agent `nobody`",
        "PROBLEM  remote    d: it refuses access with HTTP 401",
        "PROBLEM  remote    e: it answers neither as Holdfast nor as a LangGraph server",
    ] {
        assert_contains(&report, line);
    }
}
