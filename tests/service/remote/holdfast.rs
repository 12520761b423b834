//! With a second Holdfast as the remote.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::relay::{Listening, Relay, RelayFault};
use super::*;
use crate::users::{ANN, BOB, with_keys};

on_each_database!(
    a_task_is_started_steered_awaited_and_cancelled,
    a_start_and_an_update_that_a_kill_cuts_take_effect_once,
    a_task_whose_start_is_cancelled_can_still_be_found,
    a_fork_only_watches_a_rewind_forgets_and_another_user_reaches_nothing,
);

/// The other server, behind a relay.
struct Other {
    relay: Relay,
    server: Server,
    model: Model,
    site: Site,
}

impl Other {
    fn new() -> Self {
        let mut site = Site::new();
        let model = Model::new();
        let server = site.model(&model).env("HOLDFAST_API_KEYS", format!("parent:{KEY}")).start();
        server.sign_in(KEY);
        Self { relay: Relay::to(&server.url), server, model, site }
    }

    fn parent(&self, site: Site) -> Parent {
        Parent::new(site, far(self.relay.url()))
    }

    fn executions(&self) -> Vec<Value> {
        self.server.items("/executions")
    }
}

fn a_task_is_started_steered_awaited_and_cancelled(site: Site) {
    let other = Other::new();
    let parent = Parent::new(site, far(&format!("{}/langgraph/", other.relay.url())));
    let task = parent.start();
    let first = other.model.request();
    assert_eq!(first.transcript(), ["user: Count the rows."]);
    let labels = json!({"subagent_name": "far", "parent_thread_id": THREAD});
    assert_fields(&other.executions()[0], json!({"thread_id": task, "metadata": labels}));
    assert_stands(&parent.on("check_async_task", &task), "running", "");
    assert_stands(&parent.call("wait_async_task", json!({"task_id": task, "timeout": 0.01})), "running", "goes on");

    let update = |message: &str| parent.call("update_async_task", json!({"task_id": task, "message": message}));
    assert_stands(&update("And the columns."), "running", "It was sent.");
    let waiting = parent.begin("wait_async_task", json!({"task_id": task}));
    first.say("Seven rows.");
    let second = other.model.request();
    assert_eq!(second.transcript().last().unwrap(), "user: And the columns.");
    second.say("Seven by \0three.");
    assert_stands(&parent.finish(&waiting), "success", "\nSeven by \0three.");
    assert_stands(&parent.on("cancel_async_task", &task), "success", "");

    update("Again.");
    let third = other.model.request();
    assert_eq!([parent.statuses("running"), parent.statuses("success")], [vec![json!("running")], vec![]]);
    assert_stands(&parent.on("cancel_async_task", &task), "cancelled", "");
    third.assert_abandoned();
    assert_eq!(column(&other.executions(), "status"), ["cancelled", "completed"]);
    assert_eq!(parent.site.files_holding("data", KEY), [""; 0].map(std::path::PathBuf::from));
}

fn a_start_and_an_update_that_a_kill_cuts_take_effect_once(site: Site) {
    let other = Other::new();
    let parent = other.parent(site);
    other.relay.play(Method::POST, "/executions", RelayFault::Swallow);
    let starting = parent.begin("start_async_task", work());
    other.relay.until_played(1);
    other.model.request().say("Seven.");
    let parent = parent.crash();
    let task = id(&parent.finish(&starting));
    assert_eq!(column(&other.executions(), "thread_id"), [task.as_str()]);
    assert_stands(&parent.on("wait_async_task", &task), "success", "Seven.");

    other.relay.play(Method::POST, "/executions", RelayFault::Swallow);
    let updating = parent.begin("update_async_task", json!({"task_id": task, "message": "More."}));
    other.relay.until_played(2);
    let parent = parent.crash();
    assert_eq!(id(&parent.finish(&updating)), task);

    let looks = other.relay.seen("wait=").len();
    let waiting = parent.begin("wait_async_task", json!({"task_id": task}));
    until("the wait", || other.relay.seen("wait=").len() > looks);
    let parent = parent.crash();
    other.model.request().say("Eight.");
    assert_stands(&parent.finish(&waiting), "success", "Eight.");
    let said = column(&other.server.items(&format!("/threads/{task}/messages")), "content");
    assert_eq!(said, ["Count the rows.", "Seven.", "More.", "Eight."]);
}

fn a_task_whose_start_is_cancelled_can_still_be_found(site: Site) {
    let other = Other::new();
    let parent = other.parent(site);
    for (trick, played) in [(RelayFault::Stall, 1), (RelayFault::Swallow, 2)] {
        other.relay.play(Method::POST, "/executions", trick);
        let starting = parent.begin("start_async_task", work());
        other.relay.until_played(played);
        assert_eq!(parent.server.cancel(&starting)["status"], "cancelled");
        assert_fails(&results(&parent.server.history(&starting))[0], "outcome_unknown", "Check the task");
    }
    let _running = other.model.request();
    assert_eq!(parent.statuses("all"), ["running", "missing"]);
}

fn a_fork_only_watches_a_rewind_forgets_and_another_user_reaches_nothing(mut site: Site) {
    let other = Other::new();
    with_keys(&mut site);
    let parent = other.parent(site);
    parent.server.sign_in(ANN);
    let task = parent.start();
    let _running = other.model.request();

    parent.server.post(&format!("/threads/{THREAD}/fork"), json!({"id": "fork"})).json();
    let in_fork = |name| parent.finish(&parent.begin_on("fork", name, json!({"task_id": task})));
    assert_stands(&in_fork("check_async_task"), "running", "");
    assert_fails(&in_fork("cancel_async_task"), "policy_denied", "forked from");

    parent.server.sign_in(BOB);
    assert_fails(&parent.on("check_async_task", &task), "not_found", "no task with that task_id");

    let beginning = json!({"checkpoint_id": "0000000000000000"});
    parent.server.sign_in(ANN).post(&format!("/threads/{THREAD}/rewind"), beginning).json();
    assert_fails(&parent.on("cancel_async_task", &task), "not_found", "no task with that task_id");
    assert_eq!(column(&other.executions(), "status"), ["running"]);
}

#[test]
fn a_remote_that_pauses_fails_or_is_deleted_is_told_as_it_is() {
    let other = Other::new();
    let parent = other.parent(Site::new());
    let task = parent.start();
    other.model.request().call("write_file", json!({"file_path": "a", "content": "x"}));
    assert_stands(&parent.on("wait_async_task", &task), "waiting", r#"write_file {"file_path":"a""#);

    let paused = &other.executions()[0];
    other.server.post(&format!("{}/resume", at(paused)), decisions(paused, &[approve()])).json();
    other.model.request().refuse(400, "Too rude.");
    assert_fails(&parent.on("wait_async_task", &task), "subagent_failed", "Too rude.");

    assert_eq!(other.server.delete(&format!("/threads/{task}")).status, 204);
    let update = parent.call("update_async_task", json!({"task_id": task, "message": "More."}));
    assert_fails(&update, "not_found", "was deleted");
    assert_eq!(other.executions(), [Value::Null; 0]);
}

#[test]
fn a_wait_outlasts_a_restart_of_the_remote_and_does_not_hold_up_a_drain() {
    let other = Other::new();
    let mut site = Site::new();
    site.env("HOLDFAST_DRAIN_SECONDS", "3600");
    let parent = other.parent(site);
    let task = parent.start();
    let _cut = other.model.request();
    let waiting = parent.begin("wait_async_task", json!({"task_id": task}));
    until("the wait", || !other.relay.seen("wait=").is_empty());
    assert_eq!(parent.server.terminate().code, Some(0));
    let parent = Parent { server: parent.site.start(), ..parent };
    assert_stands(&parent.finish(&waiting), "running", "goes on");

    other.server.kill();
    assert_eq!(parent.statuses("success"), ["unknown"]);
    let looks = other.relay.seen("GET").len();
    let waiting = parent.begin("wait_async_task", json!({"task_id": task}));
    until("a failed look", || other.relay.seen("GET").len() > looks);
    let server = other.site.start();
    other.relay.move_to(&server.url);
    other.model.request().say("Seven.");
    assert_stands(&parent.finish(&waiting), "success", "Seven.");
}

#[test]
fn a_server_that_delegates_to_itself_comes_to_an_end() {
    let relay = Relay::to("");
    let mut site = Site::new();
    site.env("FAR_KEY", KEY).agent(json!({"subagents": [far(relay.url())]}));
    let server = site.replies([call("start_async_task", work()), say("Done.")]).start();
    relay.move_to(&server.url);
    server.run("Go.");
    until("the chain to end", || server.items("/executions").iter().all(|it| it["status"] == "completed"));
    let executions = server.items("/executions");
    assert_eq!(executions.len(), 5);
    assert_fails(&results(&server.history(&executions[0]))[0], "limit_exceeded", "4 times");
}

#[test]
fn each_execution_starts_at_most_a_hundred_tasks() {
    let received = Arc::new(AtomicUsize::new(0));
    let count = received.clone();
    let other = Listening::new(axum::Router::new().fallback(async move || {
        count.fetch_add(1, Ordering::Relaxed);
        r#"{"status": "queued"}"#
    }));
    let mut remote = far(&other.url);
    let mut site = Site::new();
    remote["protocol"] = "holdfast".into();
    let starts: [Value; 101] = std::array::from_fn(|_| call("start_async_task", work()));
    site.env("FAR_KEY", KEY).agent(json!({"subagents": [remote]}));
    let server = site.replies([together(starts), say("Done.")]).start();
    for started in [100, 200] {
        let results = results(&server.history(&server.run("Go.")));
        assert_fails(&results[100], "limit_exceeded", "100 remote tasks");
        assert_eq!(received.load(Ordering::Relaxed), started);
    }
}

#[test]
fn a_task_outlasts_a_summary_that_leaves_out_its_id() {
    let other = Other::new();
    let parent = other.parent(Site::new());
    let task = parent.start();
    other.model.request().say("Seven.");

    let body = json!({"input": "Read.", "thread_id": THREAD, "files": {"long": "A line of words.\n".repeat(1900)}});
    let reading = parent.server.post("/executions", body).json();
    parent.model.request().call("read_file", json!({"file_path": "long"}));
    parent.model.request().refuse(400, "the request exceeds the available context size, try increasing it");
    parent.model.request().say("It was read.");
    let summarised = parent.model.request();
    assert!(!summarised.body.to_string().contains(&task));
    summarised.say("Done.");
    assert_eq!(parent.server.settle(&reading)["status"], "completed");

    assert_eq!(id(&parent.call("list_async_tasks", json!({}))), task);
    assert_stands(&parent.on("wait_async_task", &task), "success", "Seven.");
}
