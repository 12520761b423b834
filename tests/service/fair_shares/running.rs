//! How many of one user's threads a node runs at once.

use crate::support::*;
use crate::users::{ANN, BOB, with_keys};

on_each_database!(
    a_user_at_the_limit_waits_in_order_while_others_go_on,
    a_resume_and_a_takeover_wait_for_the_users_slot,
    by_default_one_user_leaves_room_for_another,
);

fn begin(server: &Server, key: &str, thread: &str, input: &str) -> Value {
    server.sign_in(key).post("/executions", json!({"input": input, "thread_id": thread, "on_busy": "enqueue"})).json()
}

#[track_caller]
fn request_for(model: &Model, input: &str) -> Request {
    let request = model.request();
    let asked = request.transcript().into_iter().rfind(|line| line.starts_with("user: "));
    assert_eq!(asked, Some(format!("user: {input}")));
    request
}

/// Bob's thread passes through the node after whatever Ann has asked for, and nothing of hers begins meanwhile.
fn assert_only_bob_is_served(server: &Server, model: &Model) {
    let execution = begin(server, BOB, "bob", "bob");
    request_for(model, "bob").say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
    model.assert_not_asked();
}

fn a_user_at_the_limit_waits_in_order_while_others_go_on(mut site: Site) {
    let model = Model::new();
    let server = with_keys(&mut site).env("HOLDFAST_USER_MAX_RUNNING", "1").model(&model).start();
    begin(&server, ANN, "a", "a");
    let running = request_for(&model, "a");
    begin(&server, ANN, "a", "a again");
    let waiting = ["b", "c", "d"].map(|name| begin(&server, ANN, name, name));
    assert_eq!(server.cancel(&waiting[1])["status"], "cancelled");
    assert_only_bob_is_served(&server, &model);
    assert_eq!(server.sign_in(ANN).get(&at(&waiting[0])).json()["status"], "queued");

    running.say("Done.");
    for input in ["b", "d", "a again"] {
        request_for(&model, input).say("Done.");
    }
}

fn a_resume_and_a_takeover_wait_for_the_users_slot(mut site: Site) {
    let model = Model::new();
    let server = with_keys(&mut site).env("HOLDFAST_USER_MAX_RUNNING", "2").model(&model).start();
    let paused = begin(&server, ANN, "paused", "paused");
    request_for(&model, "paused").call("write_file", json!({"file_path": "f", "content": "x"}));
    let paused = server.settle(&paused);
    let _cut = ["a", "b"].map(|thread| {
        begin(&server, ANN, thread, "taken over");
        request_for(&model, "taken over")
    });
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    assert_only_bob_is_served(&server, &model);
    server.kill();

    let server = site.env("HOLDFAST_USER_MAX_RUNNING", "1").start();
    for input in ["taken over", "taken over", "paused"] {
        let request = request_for(&model, input);
        assert_only_bob_is_served(&server, &model);
        request.say("Done.");
    }
    assert_eq!(server.sign_in(ANN).settle(&paused)["status"], "completed");
}

fn by_default_one_user_leaves_room_for_another(mut site: Site) {
    let model = Model::new();
    let server = with_keys(&mut site).env("HOLDFAST_MAX_RUNNING", "4").model(&model).start();
    for thread in ["a", "b", "c", "d", "e"] {
        begin(&server, ANN, thread, "ann");
    }
    let _running = [(); 3].map(|()| request_for(&model, "ann"));
    assert_only_bob_is_served(&server, &model);
}
