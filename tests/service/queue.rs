//! More threads than a node may run at once.

use crate::support::*;

on_each_database!(
    a_full_node_queues_and_still_cancels,
    a_waiting_thread_keeps_its_place,
    a_thread_gives_way_between_its_executions,
    users_take_turns,
);

fn begin(server: &Server, user: &str, thread: &str, input: &str) -> Value {
    let body = json!({"input": input, "thread_id": thread, "on_busy": "enqueue"});
    server
        .request(Method::POST, "/executions")
        .bearer_auth(format!("{user}-0123456789abcdef"))
        .json(&body)
        .fetch()
        .json()
}

/// Answers `count` requests, and returns the last message of each.
fn answer(model: &Model, count: usize) -> Vec<String> {
    let next = |_| {
        let request = model.request();
        let asked = request.transcript().pop().unwrap();
        request.say("Done.");
        asked.replace("user: ", "")
    };
    (0..count).map(next).collect()
}

fn a_full_node_queues_and_still_cancels(mut site: Site) {
    let model = Model::new();
    let server = site.env("HOLDFAST_MAX_RUNNING", "1").model(&model).start();
    let _ = begin(&server, "", "a", "a");
    let running = model.request();
    let waiting = ["b", "c", "d"].map(|name| begin(&server, "", name, name));
    assert_eq!(server.cancel(&waiting[1])["status"], "cancelled");
    // To interrupt a thread that waits is no way past the queue.
    server.post("/executions", json!({"input": "d again", "thread_id": "d", "on_busy": "interrupt"})).json();
    assert_eq!(server.settle(&waiting[2])["status"], "cancelled");
    assert_eq!(server.get(&at(&waiting[0])).json()["status"], "queued");

    running.say("Done.");
    assert_eq!(answer(&model, 2), ["b", "d again"]);
}

fn a_waiting_thread_keeps_its_place(mut site: Site) {
    let model = Model::new();
    let server = site.env("HOLDFAST_MAX_RUNNING", "1").model(&model).start();
    for name in ["a", "b", "c", "d", "e"] {
        begin(&server, "", name, name);
    }
    server.put("/threads/d/files/workspace/f", "x").text();
    server.request(Method::PATCH, "/threads/c").json(&json!({"metadata": {"seen": true}})).fetch().json();
    begin(&server, "", "b", "b again");
    assert_eq!(answer(&model, 6), ["a", "b", "c", "d", "e", "b again"]);
}

fn a_thread_gives_way_between_its_executions(mut site: Site) {
    let model = Model::new();
    let server = site.env("HOLDFAST_MAX_RUNNING", "1").model(&model).start();
    for (thread, input) in [("a", "a1"), ("a", "a2"), ("b", "b1")] {
        begin(&server, "", thread, input);
    }
    assert_eq!(answer(&model, 3), ["a1", "b1", "a2"]);
}

fn users_take_turns(mut site: Site) {
    let model = Model::new();
    site.env("HOLDFAST_API_KEYS", "ann:ann-0123456789abcdef,bob:bob-0123456789abcdef");
    let server = site.env("HOLDFAST_MAX_RUNNING", "1").model(&model).start();
    for name in ["ann1", "ann2", "ann3", "bob1", "bob2"] {
        begin(&server, &name[..3], name, name);
    }
    assert_eq!(answer(&model, 5), ["ann1", "bob1", "ann2", "bob2", "ann3"]);
}

#[test]
fn a_steer_outlasts_the_cancel_of_an_execution_that_never_started() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).env("HOLDFAST_MAX_RUNNING", "1").start();
    server.post("/executions", json!({"input": "Hog.", "thread_id": "other"})).json();
    let hog = model.request();
    let queued = server.begin("North.");
    server.post("/executions", json!({"input": "By boat.", "thread_id": THREAD, "on_busy": "steer"})).json();
    assert_eq!(server.cancel(&queued)["status"], "cancelled");
    assert_eq!(server.transcript(), ["user: North.", "user: By boat."]);

    hog.say("Done.");
    server.begin("Now.");
    assert_contains(&model.request().transcript().concat(), "By boat.");
}
