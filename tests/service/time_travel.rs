//! Checkpoints, diffs, archives, forks and rewinds.

use std::io::Read;

use crate::support::*;

on_each_database!(
    a_rewind_takes_all_back_and_erases_nothing,
    a_fork_outlives_its_original,
    an_old_decision_is_never_reused,
    a_fork_takes_no_decision_along,
    a_thread_goes_on_from_every_checkpoint,
);

fn rewind(server: &Server, checkpoint: &Value) -> Reply {
    server.post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": checkpoint}))
}

fn fork(server: &Server, checkpoint: &Value, id: &str) -> Reply {
    server.post(&format!("/threads/{THREAD}/fork"), json!({"checkpoint_id": checkpoint, "id": id}))
}

fn checkpoints(server: &Server) -> Vec<Value> {
    server.items(&format!("/threads/{THREAD}/checkpoints?limit=1000"))
}

/// Runs two executions, and returns the checkpoint after each.
fn two_turns(site: &mut Site) -> (Server, [Value; 2]) {
    let second = together([write_file("f", "two\n"), write_file("d/extra", "x")]);
    let script = json!([
        {"when": "First", "replies": [write_file("f", "one\n"), say("One.")]},
        {"when": "Second", "replies": [second, say("Two.")]},
        {"replies": [together([read_file("f"), read_file("d/extra")]), say("Seen.")]},
    ]);
    let server = site.auto_approve().script(script).start();
    let marks = ["First.", "Second."].map(|input| server.run(input)["checkpoint_id"].clone());
    (server, marks)
}

/// Returns what the agent finds on its disk.
fn look(server: &Server, thread: &str) -> String {
    let execution = server.post("/executions", json!({"input": "Look.", "thread_id": thread})).json();
    let found = results(&server.history(&execution));
    let word =
        ["one", "two"].into_iter().find(|word| found.iter().any(|it| text(&it["content"]).trim().ends_with(word)));
    format!("{}, {}extra", word.unwrap(), if found.iter().any(|it| it["status"] == "error") { "no " } else { "" })
}

fn a_rewind_takes_all_back_and_erases_nothing(mut site: Site) {
    let (server, [one, two]) = two_turns(&mut site);
    let whole = server.transcript();
    let before = checkpoints(&server);
    assert_fields(&rewind(&server, &one).json(), json!({"id": THREAD, "status": "idle", "unchanged_mounts": []}));
    assert_eq!((server.transcript(), server.file("f").text()), (whole[..4].to_vec(), "one\n"));
    server.file("d").assert_problem(404, "not_found");
    assert_eq!(look(&server, THREAD), "one, no extra");

    let after = checkpoints(&server);
    assert_eq!(column(&after[..before.len()], "id"), column(&before, "id"));
    assert_fields(&after[before.len()], json!({"kind": "rewind", "parent_id": one, "execution_id": null}));
    let abandoned = after.iter().filter(|it| it["abandoned"] == true).map(|it| text(&it["kind"]));
    assert_eq!(Vec::from_iter(abandoned), ["input", "reply", "result", "result", "reply", "end"]);
    assert_eq!(server.file(&format!("f?checkpoint={}", text(&two))).text(), "two\n");

    rewind(&server, &two).json();
    assert_eq!(server.transcript(), whole);
    assert_eq!(look(&server, THREAD), "two, extra");
    rewind(&server, &before[0]["id"]).json();
    assert_eq!((server.transcript(), server.file("").json()["items"].clone()), (Vec::new(), json!([])));
    assert_eq!(server.run("First.")["output"], "One.");
}

fn a_fork_outlives_its_original(mut site: Site) {
    let (server, [one, _]) = two_turns(&mut site);
    assert_eq!(fork(&server, &one, "copy").status, 201);
    fork(&server, &one, "copy").assert_problem(409, "thread_exists");
    assert_eq!(fork(&server, &Value::Null, "latest").status, 201);
    assert_eq!(server.delete(&format!("/threads/{THREAD}")).status, 204);
    server.kill();

    let server = site.start();
    assert_eq!(server.items("/threads/copy/messages").len(), 4);
    assert_eq!([look(&server, "copy"), look(&server, "latest")], ["one, no extra", "two, extra"]);
}

fn an_old_decision_is_never_reused(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Write.");
    model.request().call("write_file", json!({"file_path": "f", "content": "x"}));
    let paused = server.settle(&execution);
    rewind(&server, &paused["checkpoint_id"]).assert_problem(409, "thread_busy");
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    model.request().say("Done.");
    server.settle(&execution);

    let decided = checkpoints(&server).into_iter().find(|it| it["kind"] == "decision").unwrap();
    rewind(&server, &decided["id"]).json();
    let again = server.begin("Again.");
    let request = model.request();
    assert_eq!(request.transcript(), server.transcript());
    assert_contains(&request.transcript()[2], "tool: The thread was taken back");
    request.call("write_file", json!({"file_path": "f", "content": "x"}));
    assert_eq!(server.settle(&again)["status"], "interrupted");
    server.file("f").assert_problem(404, "not_found");
}

fn a_thread_goes_on_from_every_checkpoint(mut site: Site) {
    let task = call("task", json!({"description": "Child.", "subagent_type": "general-purpose"}));
    let script = json!([
        {"when": "Parent", "replies": [together([task.clone(), task, write_file("p", "x")]), say("Done.")]},
        {"when": "Child", "replies": [write_file("c", "x"), say("Wrote.")]},
        {"replies": [say("Here.")]},
    ]);
    let server = site.auto_approve().script(script).start();
    server.run("Parent.");
    let all = checkpoints(&server);
    assert_eq!(all.len(), 14);
    for checkpoint in all {
        rewind(&server, &checkpoint["id"]).json();
        assert_eq!(server.run("Hello?")["output"], "Here.", "from {checkpoint}");
        let messages = server.items(&format!("/threads/{THREAD}/messages"));
        let calls: usize = messages.iter().filter_map(|it| it["tool_calls"].as_array()).map(Vec::len).sum();
        assert_eq!(messages.iter().filter(|it| it["role"] == "tool").count(), calls, "from {checkpoint}");
    }
}

#[test]
fn checkpoints_are_paged_and_a_wrong_id_is_named() {
    let mut site = Site::new();
    let (server, _) = two_turns(&mut site);
    let mut paged = Vec::new();
    let mut query = String::new();
    loop {
        let page = server.get(&format!("/threads/{THREAD}/checkpoints?limit=3{query}")).json();
        paged.extend_from_slice(list(&page["items"]));
        let Some(next) = page["next"].as_str() else { break };
        query = format!("&cursor={next}");
    }
    assert_eq!(paged, checkpoints(&server));
    assert_eq!(column(&paged[1..], "parent_id"), column(&paged[..paged.len() - 1], "id"));
    // The first entry is a request, which is no checkpoint.
    for id in ["", "1", "0000000000000001", "7fffffffffffffff", "ffffffffffffffff", "-000000000000001"] {
        assert_contains(&rewind(&server, &json!(id)).assert_problem(404, "not_found"), "no checkpoint");
    }
}

#[test]
fn a_diff_has_each_path_with_a_patch_for_text() {
    let mut site = Site::new();
    let (server, [one, _]) = two_turns(&mut site);
    server.put(&format!("/threads/{THREAD}/files/workspace/binary"), vec![0, 1]);
    let found = server.items(&format!("/threads/{THREAD}/diff?from={}", text(&one)));
    let line = |it: &Value| format!("{} {} {}", text(&it["change"]), text(&it["kind"]), text(&it["path"]));
    let expected = [
        "added file /workspace/binary",
        "added folder /workspace/d",
        "added file /workspace/d/extra",
        "modified file /workspace/f",
    ];
    assert_eq!(found.iter().map(line).collect::<Vec<_>>(), expected);
    assert_eq!(found[0]["patch"], Value::Null);
    assert_eq!(found[3]["patch"], "--- /workspace/f\n+++ /workspace/f\n@@ -1 +1 @@\n-one\n+two\n");
}

/// Returns each entry of the archive as `path mode content-or-target`.
fn unpack(archive: &Reply) -> Vec<String> {
    assert_eq!(archive.status, 200, "{archive:?}");
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&archive.body[..]));
    let line = |mut entry: tar::Entry<'_, _>| {
        let mut content = entry.link_name().unwrap().map(|it| it.display().to_string()).unwrap_or_default();
        entry.read_to_string(&mut content).unwrap();
        format!("{} {:o} {content}", entry.path().unwrap().display(), entry.header().mode().unwrap())
    };
    archive.entries().unwrap().map(Result::unwrap).map(line).collect()
}

#[test]
fn an_archive_has_modes_links_and_long_names() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let long = "n".repeat(200);
    let make = execute(&format!("mkdir -m 750 empty; printf x > {long}; chmod 4755 {long}; ln -s {long} to"));
    let server = site.auto_approve().replies([make, say("Done.")]).start();
    server.run("Go.");
    let expected =
        ["workspace/empty 750 ".to_owned(), format!("workspace/{long} 755 x"), format!("workspace/to 777 {long}")];
    assert_eq!(unpack(&server.get(&format!("/threads/{THREAD}/archive")))[1..], expected);
    let empty = server.get(&format!("/threads/{THREAD}/archive?checkpoint=0000000000000000"));
    assert_eq!(unpack(&empty), ["workspace 755 "]);
    server.get(&format!("/threads/{THREAD}/archive?path=to")).assert_problem(422, "invalid_request");
}

#[test]
fn host_and_store_mounts_stay_as_they_are() {
    let mut site = Site::new();
    site.host_workspace().agent(json!({"mounts": {"/memories": {"store": ["shared"]}}}));
    let (server, [one, _]) = two_turns(&mut site);
    assert_eq!(rewind(&server, &one).json()["unchanged_mounts"], json!(["/memories", "/workspace"]));
    assert_eq!(site.read("workspace/f"), "two\n");
    server.file(&format!("f?checkpoint={}", text(&one))).assert_problem(422, "invalid_request");
    let entries = unpack(&server.get(&format!("/threads/{THREAD}/archive")));
    let names: Vec<_> = entries.iter().filter_map(|entry| entry.split(' ').next()).collect();
    assert_eq!(names, ["workspace", "workspace/d", "workspace/d/extra", "workspace/f"]);
}

#[test]
fn an_archive_of_the_past_has_nothing_of_the_present() {
    let mut site = Site::new();
    site.agent(json!({"mounts": {"/mnt/own": {"state": true}, "/mnt/store": {"store": ["shared"]}}}));
    let (server, [one, _]) = two_turns(&mut site);
    server.put(&format!("/threads/{THREAD}/files/mnt/store/later"), "x").text();
    let names = |query: &str| {
        let entries = unpack(&server.get(&format!("/threads/{THREAD}/archive?path=/mnt{query}")));
        Vec::from_iter(entries.iter().filter_map(|entry| entry.split(' ').next()).map(String::from))
    };
    assert_eq!(names(""), ["mnt", "mnt/own", "mnt/store", "mnt/store/later"]);
    assert_eq!(names(&format!("&checkpoint={}", text(&one))), ["mnt", "mnt/own"]);
}

fn a_fork_takes_no_decision_along(mut site: Site) {
    let server = site.replies([write_file("f", "x"), say("Done.")]).start();
    let paused = server.run("Write.");
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
    let decided = checkpoints(&server).into_iter().find(|it| it["kind"] == "decision").unwrap();

    for (thread, checkpoint) in [("paused", &paused["checkpoint_id"]), ("decided", &decided["id"])] {
        assert_eq!(fork(&server, checkpoint, thread).status, 201);
        let again = server.settle(&server.post("/executions", json!({"input": "Again.", "thread_id": thread})).json());
        assert_eq!(again["status"], "interrupted");
        assert_ne!(again["interrupts"][0]["id"], paused["interrupts"][0]["id"]);
        let file = || server.get(&format!("/threads/{thread}/files/workspace/f"));
        file().assert_problem(404, "not_found");
        server.resume(&again, &[approve()]).json();
        assert_eq!(file().text(), "x");
    }
}
