//! What an approval covers, and when it begins and ends.

use super::{always, approvals, waiting};
use crate::support::*;

on_each_database!(
    the_same_call_is_covered_in_later_turns_and_after_a_restart,
    a_rewind_keeps_only_what_is_in_force_at_both_ends_and_a_fork_nothing,
    ending_an_approval_stops_the_calls_of_a_running_reply,
);

fn the_same_call_is_covered_in_later_turns_and_after_a_restart(mut site: Site) {
    let lenient = call("write_file", json!({"content": "x", "path": "a"}));
    let script = json!([
        {"when": "First", "replies": [write_file("a", "x"), lenient, say("Done.")]},
        {"when": "Second", "replies": [write_file("a", "x"), write_file("a", "y"), say("Done.")]},
    ]);
    let server = site.script(script).start();
    let paused = server.run("First.");
    let interrupt = &paused["interrupts"][0];
    assert_eq!(interrupt["scopes"], json!(["call", "tool"]));
    assert_eq!(server.resume(&paused, &[always("call")]).json()["status"], "completed");
    let args = json!({"file_path": "a", "content": "x"});
    let listed =
        json!({"id": interrupt["id"], "tool": "write_file", "scope": "call", "args": args, "subagent_name": null});
    assert_eq!(approvals(&server), [listed]);
    let starts = server.history(&paused).into_iter().filter(|event| event.kind == "tool_call_started");
    let expected = [Value::Null, interrupt["id"].clone()];
    assert_eq!(starts.map(|event| event.data["approval_id"].clone()).collect::<Vec<_>>(), expected);
    assert_eq!(server.items("/threads/main/messages")[4]["outcome"]["approval_id"], interrupt["id"]);
    server.kill();

    assert_eq!(waiting(&site.start().run("Second."), "content"), ["y"]);
}

#[test]
fn it_settles_the_calls_of_its_pause_that_have_no_decision_of_their_own() {
    let delete = call("delete", json!({"file_path": "a"}));
    let calls = together([write_file("a", "x"), write_file("b", "x"), delete, write_file("c", "x")]);
    let mut site = Site::new();
    let server = site.replies([calls, write_file("d", "x"), say("Done.")]).start();
    let paused = server.run("Go.");
    let reject = json!({"type": "reject"});
    for answers in [vec![always("tool"), approve()], vec![always("call"), approve(), approve()]] {
        assert_contains(&server.resume(&paused, &answers).assert_problem(422, "invalid_decisions"), "has no decision");
    }
    assert_eq!(approvals(&server).len(), 0);

    assert_eq!(server.resume(&paused, &[always("tool"), reject.clone(), reject]).json()["status"], "completed");
    assert_eq!(["a", "b", "c", "d"].map(|name| server.file(name).status), [200, 404, 200, 200]);
    assert_fields(&approvals(&server)[0], json!({"scope": "tool", "args": null}));
}

fn a_rewind_keeps_only_what_is_in_force_at_both_ends_and_a_fork_nothing(mut site: Site) {
    let server = site.replies([write_file("a", "x"), say("Done.")]).start();
    let rewind = |to: &Value| server.post("/threads/main/rewind", json!({"checkpoint_id": to["checkpoint_id"]})).json();
    let paused = server.run("Go.");
    let granted = server.resume(&paused, &[always("tool")]).json();
    server.run("Again.");
    rewind(&granted);
    assert_eq!(server.run("Again.")["status"], "completed");

    server.post("/threads/main/fork", json!({"id": "copy"})).json();
    server.post("/threads/copy/rewind", json!({"checkpoint_id": granted["checkpoint_id"]})).json();
    assert_eq!(server.items("/threads/copy/approvals").len(), 0);
    let in_fork = server.post("/executions", json!({"input": "Again.", "thread_id": "copy"})).json();
    assert_eq!(server.settle(&in_fork)["status"], "interrupted");

    rewind(&paused);
    assert_eq!(approvals(&server).len(), 0);
    rewind(&granted);
    assert_eq!(approvals(&server).len(), 0);

    let granted = server.resume(&server.run("Again."), &[always("tool")]).json();
    let path = format!("/threads/main/approvals/{}", text(&approvals(&server)[0]["id"]));
    assert_eq!(server.delete(&path).status, 204);
    server.delete(&path).assert_problem(404, "not_found");
    rewind(&granted);
    assert_eq!(server.run("Again.")["status"], "interrupted");
}

fn ending_an_approval_stops_the_calls_of_a_running_reply(mut site: Site) {
    let held = together([held_command("true", "true"), execute("touch late")]);
    let server = site.replies([execute("true"), held, say("Done.")]).start();
    let paused = server.run("Go.");
    let mut events = server.watch(&paused);
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[always("tool")])).json();
    events.until("tool_output_delta");

    let path = format!("/threads/main/approvals/{}", text(&paused["interrupts"][0]["id"]));
    assert_eq!(server.delete(&path).status, 204);
    server.put("/threads/main/files/workspace/go", "").text();
    assert_eq!(waiting(&server.settle(&paused), "command"), ["touch late"]);
    assert_eq!(server.file("late").status, 404);
}

#[test]
fn it_outlasts_a_snapshot_of_the_state() {
    let mut site = Site::new();
    let reads: [Value; 150] = std::array::from_fn(|number| call("glob", json!({"pattern": format!("{number}*")})));
    let task = call("task", json!({"description": "Read.", "subagent_type": "general-purpose"}));
    let script = json!([
        {"when": "Go", "replies": [write_file("a", "x"), task, say("Done.")]},
        {"when": "Read", "replies": [together(reads), say("Read.")]},
        {"when": "Again", "replies": [write_file("b", "x"), say("Done.")]},
    ]);
    let server = site.script(script).start();
    assert_eq!(server.resume(&server.run("Go."), &[always("tool")]).json()["status"], "completed");
    server.terminate();
    assert_eq!(site.sql("SELECT position FROM holdfast_folds WHERE kind = 'state'").len(), 1);
    assert_eq!(site.start().run("Again.")["status"], "completed");
}
