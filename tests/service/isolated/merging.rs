//! What becomes of a subagent's changes when it returns.

use super::*;

on_each_database!(changes_to_one_file_are_merged, a_conflict_merges_nothing_and_saves_everything);

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n";

fn changes_to_one_file_are_merged(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    with_fixer(&mut site).auto_approve().script(json!([
        works("Go.", [together([fix("First"), fix("Second")]), execute("cat a new /tmp/note; ls")]),
        works("First", [execute("sed -i s/1/ONE/ a; rm old; echo note > /tmp/note")]),
        works("Second", [execute("sed -i s/8/EIGHT/ a"), write_file("new", "new\n")]),
    ]));
    let server = site.start();
    let execution = begin_with(&server, json!({"a": LINES, "old": "x"}));
    let merged = LINES.replace('1', "ONE").replace('8', "EIGHT");
    let seen = results_named(&server, &execution, "execute").pop().unwrap();
    assert_eq!(seen["content"], format!("{merged}new\nnote\na\nnew\n[Exit code 0]"));
    assert_eq!((server.file("a").text(), server.file("old").status), (&*merged, 404));
    for result in results_named(&server, &execution, "task") {
        assert_contains(text(&result["content"]), "Its changes were merged into your files: \"/workspace/a\"");
    }
    until("the forks' folders to go", || fork_folders(&site).is_empty());
}

fn a_conflict_merges_nothing_and_saves_everything(mut site: Site) {
    let work = together([
        write_file("a", "theirs"),
        write_file("extra", "extra"),
        call("delete", json!({"file_path": "old"})),
    ]);
    with_fixer(&mut site).script(json!([works("Go.", [fix("Clash")]), works("Clash", [work])]));
    let server = site.start();
    let paused = server.settle(&begin_with(&server, json!({"a": "base", "old": "x"})));
    server.put(&format!("/threads/{THREAD}/files/workspace/a"), "uploaded");
    assert_eq!(server.resume(&paused, &[approve(), approve(), approve()]).json()["status"], "completed");

    let result = &results_named(&server, &paused, "task")[0];
    assert_failed(result, "conflict", "\"/workspace/a\": both sides changed the same lines");
    assert_eq!(
        (server.file("a").text(), server.file("old").text(), server.file("extra").status),
        ("uploaded", "x", 404)
    );
    let saved = ["/workspace/a", "/workspace/extra", "/deleted.txt"].map(|path| saved_file(&server, result, path));
    assert_eq!(saved, ["theirs", "extra", "/workspace/old\n"]);
}

#[test]
fn what_tools_leave_behind_causes_no_conflict() {
    if !shell_works("auto") {
        return;
    }
    let work = |name: &str| {
        execute(&format!(
            "mkdir -p __pycache__ target out; touch target/CACHEDIR.TAG {name} out/{name}
             for f in __pycache__/a.pyc target/app run.log /tmp/scratch .git/index .git/HEAD; do echo {name} > $f; done
             touch .git/{name}"
        ))
    };
    let mut site = Site::new();
    with_fixer(&mut site).auto_approve().script(json!([
        works("Go.", [together([fix("First"), fix("Second")]), execute("ls . out .git")]),
        works("First", [work("one")]),
        works("Second", [work("two")]),
    ]));
    let server = site.start();
    let execution =
        begin_with(&server, json!({".gitignore": "*.log\nout\n", ".git/HEAD": "base", ".git/index": "base"}));
    let tasks = results_named(&server, &execution, "task");
    assert_eq!(column(&tasks, "error"), [Value::Null, Value::Null]);
    let [winner, loser] = if server.file("run.log").text() == "one\n" { ["one", "two"] } else { ["two", "one"] };
    let listing =
        format!(".:\n__pycache__\none\nout\nrun.log\ntarget\ntwo\n\n.git:\nHEAD\nindex\n{winner}\n\nout:\none\ntwo\n");
    assert_eq!(results_named(&server, &execution, "execute")[2]["content"], listing + "[Exit code 0]");
    assert_contains(text(&tasks[1]["content"]), "its git commits are not in your repository");
    for path in ["/workspace/run.log", "/workspace/.git/HEAD", "/tmp/scratch"] {
        assert_eq!(saved_file(&server, &tasks[1], path), format!("{loser}\n"));
    }
}

#[test]
fn a_subagent_that_fails_has_its_changes_saved_and_not_merged() {
    let mut site = Site::new();
    let fixer = json!({"name": "fixer", "description": "Fixes.", "isolated": true, "limits": {"max_steps": 1}});
    site.auto_approve().agent(json!({"subagents": [fixer]}));
    let server = site.script(json!([works("Go.", [fix("Half")]), works("Half", [write_file("a", "half")])])).start();
    let result = &results_named(&server, &server.begin("Go."), "task")[0];
    assert_failed(result, "subagent_failed", "None of the changes of fixer were merged, because it did not finish.");
    assert_eq!((server.file("a").status, saved_file(&server, result, "/workspace/a")), (404, "half".into()));
}

#[test]
fn changes_that_together_pass_the_quota_are_not_merged() {
    let mut site = Site::new();
    let large = "x".repeat(60);
    with_fixer(&mut site).auto_approve().env("HOLDFAST_QUOTA_BYTES", "100").script(json!([
        works("Go.", [together([fix("First"), fix("Second")])]),
        works("First", [write_file("a", &large), write_file("too-much", &large)]),
        works("Second", [write_file("b", &large)]),
    ]));
    let server = site.start();
    let execution = server.begin("Go.");
    assert_failed(&results_named(&server, &execution, "task")[1], "limit_exceeded", "would add 60 bytes");
    let mut statuses = ["a", "b"].map(|name| server.file(name).status);
    statuses.sort();
    assert_eq!((statuses, server.file("too-much").status), ([200, 404], 404));
}

#[test]
fn subagents_share_their_callers_fork_unless_they_are_isolated_too() {
    let inner = json!({"name": "fixer", "description": "Fixes.", "isolated": true});
    let outer = json!({"name": "fixer", "description": "Fixes.", "isolated": true, "subagents": [inner]});
    let helper = call("task", json!({"description": "Help", "subagent_type": "general-purpose"}));
    let mut site = Site::new();
    site.agent(json!({"subagents": [outer], "interrupt_on": {"write_file": false, "ls": true}})).script(json!([
        works("Go.", [fix("Outer")]),
        works("Outer", [write_file("outer", "1"), helper, fix("Inner"), read_file("inner"), call("ls", json!({}))]),
        works("Help", [read_file("outer"), write_file("helper", "2")]),
        works("Inner", [read_file("helper"), write_file("inner", "3")]),
    ]));
    let server = site.start();
    let paused = server.run("Go.");
    let statuses = || ["outer", "helper", "inner"].map(|name| server.file(name).status);
    assert_eq!(statuses(), [404; 3]);
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
    assert_eq!(statuses(), [200; 3]);
    assert_eq!(column(&results_named(&server, &paused, "read_file"), "error"), [const { Value::Null }; 3]);
}

#[test]
fn a_merge_waits_for_a_command_in_the_callers_files() {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let mut site = Site::new();
    let server = with_fixer(&mut site).auto_approve().model(&model).start();
    let execution = begin_with(&server, json!({"a": LINES}));
    let task = |subagent: &str| json!({"description": subagent, "subagent_type": subagent}).to_string();
    model.request().calls(&[("task", &task("fixer")), ("task", &task("general-purpose"))]);
    let mut requests = [model.request(), model.request()];
    requests.sort_by_key(Request::transcript);
    let [fixer, sibling] = requests;
    let held = held_command("sed s/8/EIGHT/ a > b", "mv b a");
    sibling.call("execute", held["calls"][0]["args"].clone());
    server.watch(&execution).until("tool_output_delta");
    fixer.call("edit_file", json!({"file_path": "a", "old_string": "1", "new_string": "ONE"}));
    model.request().say("Fixed.");
    let mut events = server.watch(&execution);
    while !events.until("message_completed").data.to_string().contains("Fixed.") {}
    server.put(&format!("/threads/{THREAD}/files/workspace/go"), "");
    model.request().say("Moved.");
    model.request().say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
    assert_eq!(server.file("a").text(), LINES.replace('1', "ONE").replace('8', "EIGHT"));
}

#[test]
fn a_replay_merges_in_the_recorded_order() {
    let model = Model::new();
    let mut site = Site::new();
    let server = with_fixer(&mut site).auto_approve().model(&model).start();
    let execution = server.begin("Go.");
    let task = json!({"description": "Write.", "subagent_type": "fixer"}).to_string();
    model.request().calls(&[("task", &task), ("task", &task)]);
    let [early, late] = [model.request(), model.request()];
    early.call("write_file", json!({"file_path": "a", "content": "early"}));
    let early = model.request();
    late.call("write_file", json!({"file_path": "a", "content": "late"}));
    model.request().say("Done.");
    until("the first merge", || server.file("a").status == 200);
    early.say("Done.");
    model.request().say("Done.");
    server.settle(&execution);
    let recorded = site.holdfast(&["threads", "record", THREAD, "tests/a.yaml", "--server", &server.url]).exit();
    assert_eq!(recorded.code, Some(0), "{recorded:?}");
    let replayed = site.holdfast(&["test", "tests", "--agent", "agent"]).exit();
    assert_eq!(replayed.code, Some(0), "{replayed:?}");
}
