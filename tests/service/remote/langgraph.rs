//! With a stand-in for a LangGraph server as the remote, and with Holdfast's own LangGraph API.

use super::relay::{Relay, RelayFault};
use super::stand_in::StandIn;
use super::*;

on_each_database!(a_start_and_an_update_that_a_kill_cuts_make_one_run_each);

fn pair(site: Site) -> (StandIn, Relay, Parent) {
    let other = StandIn::new();
    let relay = Relay::to(&other.listening.url);
    let parent = Parent::new(site, far(relay.url()));
    (other, relay, parent)
}

fn messages(other: &StandIn) -> Vec<Value> {
    other.requests().iter().map(|run| run["input"]["messages"][0]["content"].clone()).collect()
}

fn a_start_and_an_update_that_a_kill_cuts_make_one_run_each(site: Site) {
    let (other, relay, parent) = pair(site);
    relay.play(Method::POST, "/runs", RelayFault::Stall);
    relay.play(Method::POST, "/runs", RelayFault::Swallow);
    let starting = parent.begin("start_async_task", work());
    relay.until_played(1);
    let parent = parent.crash();
    relay.until_played(2);
    let parent = parent.crash();
    let task = id(&parent.finish(&starting));

    relay.play(Method::POST, "/runs", RelayFault::Swallow);
    let updating = parent.begin("update_async_task", json!({"task_id": task, "message": "More."}));
    relay.until_played(3);
    let parent = parent.crash();
    assert_stands(&parent.finish(&updating), "running", "It was sent.");
    assert_eq!(messages(&other), ["Count the rows.", "More."]);
    assert_eq!(column(&other.requests(), "multitask_strategy"), ["reject", "interrupt"]);
}

#[test]
fn each_way_that_a_run_can_end_is_told() {
    let (other, relay, parent) = pair(Site::new());
    let task = parent.start();
    assert_eq!(relay.seen("/runs")[0]["x-api-key"], KEY);
    assert_stands(&parent.on("cancel_async_task", &task), "cancelled", "");

    let interrupts = json!({"t": [{"id": "i", "value": "May I?"}]});
    other.end(&task, "success", json!({"status": "interrupted", "interrupts": interrupts}));
    assert_stands(&parent.on("check_async_task", &task), "waiting", "May I?");
    assert_stands(&parent.on("cancel_async_task", &task), "waiting", "can cancel only what runs");

    other.end(&task, "error", json!({"status": "error", "error": {"message": format!("Bad key {KEY}.")}}));
    assert_fails(&parent.on("check_async_task", &task), "subagent_failed", "Bad key [redacted].");

    other.end(&task, "running", json!({"status": "busy"}));
    let looks = relay.seen("GET").len();
    let waiting = parent.begin("wait_async_task", json!({"task_id": task}));
    until("a look", || relay.seen("GET").len() > looks);
    let content = json!([{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Seven."}]);
    other.end(&task, "success", json!({"status": "idle", "values": {"messages": [{"content": content}]}}));
    assert_stands(&parent.finish(&waiting), "success", "}\nSeven.");

    other.forget(&task);
    assert_fails(&parent.on("check_async_task", &task), "not_found", "was deleted");
}

#[test]
fn a_failed_request_is_tried_again_only_where_that_can_help() {
    let (other, relay, parent) = pair(Site::new());
    let answer = |status, name, value: &str, body: String| RelayFault::Answer(status, (name, value.into()), body);
    relay.play(Method::POST, "/runs", answer(429, "retry-after", "0.01", String::new()));
    relay.play(Method::POST, "/runs", RelayFault::Garble);
    let task = parent.start();
    assert_eq!(messages(&other), ["Count the rows."]);

    let elsewhere = Relay::to(&other.listening.url);
    let quoting = json!({"detail": format!("{KEY} is wrong")}).to_string();
    for (trick, code, words) in [
        (answer(503, "retry-after", "9999", String::new()), "unavailable", "a wait of 9999 s"),
        (answer(307, "location", elsewhere.url(), String::new()), "configuration_error", "redirects"),
        (answer(403, "x", "", quoting), "configuration_error", "HTTP 403: [redacted] is wrong"),
        (answer(200, "x", "", "<html>".into()), "tool_failed", "not JSON"),
        (answer(200, "x", "", " ".repeat(17 << 20)), "limit_exceeded", "larger than 16 MiB"),
    ] {
        relay.play(Method::GET, "/runs", trick);
        assert_fails(&parent.call("update_async_task", json!({"task_id": task, "message": "More."})), code, words);
    }
    assert_eq!((messages(&other).len(), elsewhere.seen("").len()), (1, 0));
    assert!(!parent.server.terminate().stderr.contains(KEY));
}

#[test]
fn a_silent_server_is_given_up_on() {
    let relay = Relay::to("");
    let mut site = Site::new();
    (0..4).for_each(|_| relay.play(Method::POST, "/threads", RelayFault::Stall));
    let mut remote = far(relay.url());
    remote["timeout"] = 0.05.into();
    remote["protocol"] = "langgraph".into();
    site.env("FAR_KEY", KEY).agent(json!({"subagents": [remote]}));
    let server = site.replies([call("start_async_task", work()), say("Done.")]).start();
    assert_fails(&results(&server.history(&server.run("Go.")))[0], "timeout", "may have arrived");
    assert_eq!(relay.seen("GET").len(), 0);
}

#[test]
fn holdfast_serves_as_a_langgraph_server() {
    let mut site = Site::new();
    let model = Model::new();
    site.model(&model).agent(json!({"limits": {"max_steps": 1}}));
    let other = site.env("HOLDFAST_API_KEYS", format!("parent:{KEY}")).start();
    let mut remote = far(&format!("{}/langgraph", other.url));
    remote["protocol"] = "langgraph".into();
    let parent = Parent::new(Site::new(), remote);
    let task = parent.start();
    let update = || parent.call("update_async_task", json!({"task_id": task, "message": "More."}));
    let first = model.request();
    update();
    first.assert_abandoned();
    model.request().say("Seven.");
    assert_stands(&parent.on("wait_async_task", &task), "success", "\nSeven.");

    update();
    model.request().call("ls", json!({"path": "/workspace"}));
    assert_fails(&parent.on("wait_async_task", &task), "subagent_failed", "raise limits.max_steps");

    update();
    let last = model.request();
    parent.on("cancel_async_task", &task);
    last.assert_abandoned();
    assert_stands(&parent.on("wait_async_task", &task), "cancelled", "");
}
