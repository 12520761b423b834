//! Forks across pauses, crashes, cancels and time travel.

use super::*;

on_each_database!(
    every_command_takes_effect_once_across_kills,
    a_fork_survives_a_lost_disk_and_is_previewed,
    a_cancel_saves_the_changes_of_a_paused_subagent,
    a_thread_goes_on_from_a_checkpoint_inside_a_fork,
);

const STEPS: usize = 16;

/// `HOLDFAST_ISOLATED_COMMANDS` sets the number of commands.
fn every_command_takes_effect_once_across_kills(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let commands: usize = std::env::var("HOLDFAST_ISOLATED_COMMANDS").map_or(160, |count| count.parse().unwrap());
    let tasks = commands / STEPS;
    let work = |task: usize| {
        let step = |step| execute(&format!("echo {step} >> log{task}; echo begun; sleep 0.02; echo end >> log{task}"));
        works(&format!("<{task}>"), std::array::from_fn::<_, STEPS, _>(step))
    };
    let calls = Vec::from_iter((0..tasks).map(|task| fix(&format!("<{task}>"))["calls"][0].clone()));
    let script: Value = (0..tasks).map(work).chain([works("Go.", [json!({"calls": calls})])]).collect();
    let mut server = with_fixer(&mut site).auto_approve().script(script).start();
    let execution = server.begin("Go.");
    for kill in 1..=2 {
        let mut events = server.watch(&execution);
        for _ in 0..kill * commands / 3 {
            events.until("tool_call_completed");
        }
        server.put(&format!("/threads/{THREAD}/files/workspace/upload{kill}"), "x");
        events.until("tool_output_delta");
        server.kill();
        server = site.start();
    }
    let results = results_named(&server, &execution, "execute");
    assert_eq!(results.len(), tasks * STEPS);
    assert_eq!(results.iter().filter(|result| !result["error"].is_null()).count(), 0);
    let expected: String = (0..STEPS).map(|step| format!("{step}\nend\n")).collect();
    for task in 0..tasks {
        assert_eq!(server.file(&format!("log{task}")).text(), expected);
    }
    assert_eq!(["upload1", "upload2"].map(|name| server.file(name).status), [200; 2]);
}

/// Returns an execution whose subagent has written `first` to `a`, and waits for the approval of an edit of it.
fn pause_after_a_write(site: &mut Site) -> (Server, Value) {
    let edit = call("edit_file", json!({"file_path": "a", "old_string": "first", "new_string": "second"}));
    with_fixer(site).agent(json!({"interrupt_on": {"write_file": false}})).script(json!([
        works("Go.", [fix("Edit")]),
        works("Edit", [write_file("a", "first\n"), edit]),
        works("Again.", [fix("Look")]),
        works("Look", [read_file("a")]),
    ]));
    let server = site.start();
    let paused = server.settle(&begin_with(&server, json!({"a": "base\n"})));
    (server, paused)
}

fn a_fork_survives_a_lost_disk_and_is_previewed(mut site: Site) {
    let (server, paused) = pause_after_a_write(&mut site);
    assert_contains(text(&paused["interrupts"][0]["preview"]), "-first\n+second");
    assert_eq!(server.file("a").text(), "base\n");
    server.kill();
    std::fs::remove_dir_all(site.path("data/workspaces/.sessions")).unwrap();

    let server = site.start();
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
    assert_eq!(server.file("a").text(), "second\n");
}

fn a_cancel_saves_the_changes_of_a_paused_subagent(mut site: Site) {
    let (server, paused) = pause_after_a_write(&mut site);
    assert_eq!(server.cancel(&paused)["status"], "cancelled");
    let result = &results_named(&server, &paused, "task")[0];
    assert_eq!((server.file("a").text(), saved_file(&server, result, "/workspace/a")), ("base\n", "first\n".into()));
    until("the forks' folders to go", || fork_folders(&site).is_empty());
}

fn a_thread_goes_on_from_a_checkpoint_inside_a_fork(mut site: Site) {
    let (server, paused) = pause_after_a_write(&mut site);
    assert_eq!(server.post(&format!("/threads/{THREAD}/fork"), json!({"id": "inside"})).status, 201);
    server.resume(&paused, &[approve()]);
    assert_eq!(server.post(&format!("/threads/{THREAD}/fork"), json!({"id": "after"})).status, 201);
    let checkpoints = server.items(&format!("/threads/{THREAD}/checkpoints"));
    let pause = checkpoints.iter().find(|checkpoint| checkpoint["kind"] == "pause").unwrap();
    assert_eq!(server.post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": pause["id"]})).status, 200);
    let read_in = |thread: &str| {
        let execution = server.post("/executions", json!({"input": "Again.", "thread_id": thread})).json();
        text(&results_named(&server, &execution, "read_file")[0]["content"]).to_owned()
    };
    assert_contains(&read_in(THREAD), "base");
    assert_eq!(server.delete(&format!("/threads/{THREAD}")).status, 204);
    until("the thread to be cleared away", || site.rows("trash") == 0);
    assert_contains(&read_in("inside"), "base");
    assert_contains(&read_in("after"), "second");
}

#[test]
fn a_background_process_outlasts_a_pause_and_ends_with_its_subagent() {
    if !shell_works("auto") {
        return;
    }
    let serve = "echo up; until [ -e go ]; do sleep 0.02; done; echo served > log; sleep 1000";
    let mut site = Site::new();
    with_fixer(&mut site).agent(json!({"interrupt_on": {"execute": false}})).script(json!([
        works("Go.", [fix("Serve"), call("process", json!({"id": 1}))]),
        works(
            "Serve",
            [
                call("execute", json!({"command": serve, "background": true})),
                write_file("go", "x"),
                execute("until [ -s log ]; do sleep 0.02; done"),
            ]
        ),
    ]));
    let server = site.start();
    let paused = server.run("Go.");
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
    assert_eq!(server.file("log").text(), "served\n");
    assert_contains(text(&results_named(&server, &paused, "process")[0]["content"]), "[Stopped]");
}

#[test]
fn a_merge_between_two_commands_of_a_sibling_leaves_the_second_undoable() {
    if !shell_works("auto") {
        return;
    }
    let sibling = call("task", json!({"description": "Share", "subagent_type": "general-purpose"}));
    let commands = together([held_command("true", "true"), execute("echo once >> log; echo begun; sleep 1")]);
    let mut site = Site::new();
    with_fixer(&mut site).auto_approve().script(json!([
        works("Go.", [together([fix("Write"), sibling])]),
        works("Write", [write_file("merged", "x")]),
        works("Share", [commands]),
    ]));
    let server = site.start();
    let execution = server.begin("Go.");
    let mut events = server.watch(&execution);
    while !events.until("message_completed").data.to_string().contains("Done.") {}
    server.put(&format!("/threads/{THREAD}/files/workspace/go"), "");
    while !events.until("tool_output_delta").data.to_string().contains("begun") {}
    server.kill();

    let server = site.start();
    assert_eq!(server.settle(&execution)["status"], "completed");
    assert_eq!(column(&results_named(&server, &execution, "execute"), "error"), [Value::Null, Value::Null]);
    assert_eq!((server.file("log").text(), server.file("merged").text()), ("once\n", "x"));
}
