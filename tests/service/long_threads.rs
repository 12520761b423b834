//! Snapshots: a long thread is not read from its start, but has the same state as if it were.

use crate::support::*;

on_each_database!(
    a_paused_thread_goes_on_without_its_early_entries,
    a_fold_changes_nothing_after_a_fork_a_rewind_or_another_version,
    files_that_keep_changing_are_read_from_a_root_and_keep_their_past,
);

const STEPS: usize = 100;

fn snapshots(site: &Site, kind: &str) -> Vec<i64> {
    site.sql(&format!("SELECT position FROM holdfast_folds WHERE kind = '{kind}'"))
}

fn key_of(thread: &str) -> String {
    format!("(SELECT key FROM holdfast_threads WHERE id = '{thread}')")
}

/// Returns the next request that is not for a summary.
fn step(model: &Model) -> Request {
    loop {
        match model.request() {
            request if request.body["tools"].is_null() => request.say("So far."),
            request => return request,
        }
    }
}

/// Builds a long thread. Returns its execution, which waits for a decision after several summaries.
fn long_thread(site: &mut Site, model: &Model) -> (Server, Value) {
    let mut settings = model.settings();
    settings["context_window"] = json!(16_000);
    let server = site.agent(json!({"model": settings, "interrupt_on": {"write_file": false}})).start();
    let execution = server.begin("The task.");
    for number in 0..STEPS {
        step(model).call("write_file", json!({"file_path": "f", "content": format!("{number:1000}")}));
    }
    step(model).call("delete", json!({"file_path": "f"}));
    let paused = server.settle(&execution);
    until("a fold", || !snapshots(site, "state").is_empty());
    (server, paused)
}

fn spoil_early_entries(site: &Site, thread: &str) {
    let key = key_of(thread);
    site.sql(&format!("UPDATE holdfast_journal SET format = 99 WHERE thread = {key} AND position BETWEEN 3 AND 200"));
}

fn a_paused_thread_goes_on_without_its_early_entries(mut site: Site) {
    let model = Model::new();
    let (server, paused) = long_thread(&mut site, &model);
    server.kill();
    spoil_early_entries(&site, THREAD);

    let server = site.start();
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    let request = step(&model);
    assert_contains(&request.body["messages"][1].to_string(), "The task.");
    request.say("Done.");
    assert_eq!(server.settle(&paused)["output"], "Done.");
    server.file("f").assert_problem(404, "not_found");
    // It is counted only by a lease holder that knows of its beginning.
    let is_counted =
        |line: &str| line.contains("executions_ended") && line.contains("completed") && line.ends_with(" 1");
    until("the execution to be counted", || server.get_root("/metrics").text().lines().any(is_counted));
}

fn a_fold_changes_nothing_after_a_fork_a_rewind_or_another_version(mut site: Site) {
    let model = Model::new();
    let (server, paused) = long_thread(&mut site, &model);
    let late = server.cancel(&paused)["checkpoint_id"].clone();
    let early = server.items(&format!("/threads/{THREAD}/checkpoints?limit=1000"))[10]["id"].clone();
    let fork = |id: &str, checkpoint: &Value| {
        server.post(&format!("/threads/{THREAD}/fork"), json!({"checkpoint_id": checkpoint, "id": id})).json();
    };
    let sent = |thread: &str| {
        let execution = server.post("/executions", json!({"input": "And now?", "thread_id": thread})).json();
        let request = step(&model);
        let messages = list(&request.body["messages"])[1..].to_vec();
        request.say("Done.");
        assert_eq!(server.settle(&execution)["status"], "completed");
        messages
    };
    let from_the_start = |id: &str, checkpoint: &Value| {
        fork(id, checkpoint);
        site.sql(&format!("DELETE FROM holdfast_folds WHERE thread = {}", key_of(id)));
        sent(id)
    };
    let at_early = from_the_start("early", &early);
    let at_late = from_the_start("late", &late);
    assert_ne!(at_early, at_late);

    fork("folded", &late);
    spoil_early_entries(&site, "folded");
    assert_eq!(sent("folded"), at_late);
    // This is another version's snapshot. This version could read it, but would be misled by it.
    let other = format!("version = 0, data = (SELECT data FROM holdfast_folds WHERE thread = {})", key_of("late"));
    until("the fold to be made again", || snapshots(&site, "state").len() == 3);
    for (id, change) in [("other", other.as_str()), ("cut", "data = substr(data, 1, 100)")] {
        fork(id, &late);
        site.sql(&format!("UPDATE holdfast_folds SET {change} WHERE thread = {}", key_of(id)));
        assert_eq!(sent(id), at_late, "{id}");
    }
    for (checkpoint, expected) in [(&early, &at_early), (&late, &at_late), (&early, &at_early)] {
        server.post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": checkpoint})).json();
        assert_eq!(&sent(THREAD), expected);
    }
}

fn files_that_keep_changing_are_read_from_a_root_and_keep_their_past(mut site: Site) {
    let server = site.replies([read_file("7"), say("Done.")]).start();
    let write = |round: usize| {
        let files: Value = (0..200).map(|name| (name.to_string(), format!("round {round}"))).collect();
        let body = json!({"input": "Go.", "thread_id": THREAD, "files": files});
        server.post("/executions?wait=45", body).json()["checkpoint_id"].clone()
    };
    let marks: Vec<_> = (0..8).map(write).collect();
    assert_eq!(site.rows("file_roots"), 8);
    server.post(&format!("/threads/{THREAD}/fork"), json!({"id": "copy"})).json();

    site.sql(&format!("UPDATE holdfast_files SET kind = 'spoilt' WHERE thread = {} AND position < 20", key_of(THREAD)));
    assert_eq!(server.file("7").text(), "round 7");
    assert_contains(text(&results(&server.history(&server.run("Look.")))[0]["content"]), "round 7");

    server.delete(&format!("/threads/{THREAD}")).text();
    assert_eq!(server.get("/threads/copy/files/workspace/7").text(), "round 7");
    server.post("/threads/copy/rewind", json!({"checkpoint_id": marks[1]})).json();
    assert_eq!(server.get("/threads/copy/files/workspace/7").text(), "round 1");
}
