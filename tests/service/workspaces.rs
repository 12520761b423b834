//! A thread's folder between calls and between turns: what stays warm, `sandbox.cache`, and a cancel during a save.

use std::fs;

use crate::support::*;

on_each_database!(
    a_warm_workspace_follows_what_others_did,
    a_cache_lasts_through_turns_and_restarts_but_not_a_rewind,
    a_cancel_during_a_large_checkpoint_loses_nothing,
);

const CACHE_NOTICE: &str = "what earlier calls left there may be gone: /workspace/build.";

/// What the model saw in a turn in which it ran one command.
struct CommandTurn {
    output: String,
    /// How many times the model has been told of a reset of the cache, in the whole conversation.
    notices: usize,
    checkpoint: Value,
}

fn turn(server: &Server, model: &Model, command: &str) -> CommandTurn {
    let execution = server.begin("Go.");
    model.request().call("execute", json!({"command": command}));
    let last = model.request();
    let notices = last.reminders().concat().matches(CACHE_NOTICE).count();
    last.say("Done.");
    let result = results(&server.history(&execution)).remove(0);
    let output = text(&result["content"]).trim_end_matches("[Exit code 0]").to_owned();
    CommandTurn { output, notices, checkpoint: server.settle(&execution)["checkpoint_id"].clone() }
}

fn rewind(server: &Server, checkpoint: &Value) {
    server.post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": checkpoint})).json();
}

fn upload(server: &Server, name: &str, content: &'static str) {
    server.put(&format!("/threads/{THREAD}/files/workspace/{name}"), content).text();
}

fn site_with_cache(mut site: Site, model: &Model) -> Site {
    site.auto_approve().model(model).agent(json!({"sandbox": {"cache": ["build"]}}));
    site
}

fn a_warm_workspace_follows_what_others_did(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let server = site.auto_approve().model(&model).start();
    let first = turn(&server, &model, "mkdir d; echo one > d/a; ln d/a b; echo kept > c");
    turn(&server, &model, "echo two >> b; rm b");
    upload(&server, "d/put", "put\n");
    assert_eq!(turn(&server, &model, "cat d/a d/put; ls").output, "one\ntwo\nput\nc\nd\n");

    rewind(&server, &first.checkpoint);
    assert_eq!(turn(&server, &model, "echo three >> b; cat d/*").output, "one\nthree\n");
    assert_eq!(server.file("d/a").text(), "one\nthree\n");

    fs::remove_dir_all(site.path("data/workspaces/.sessions")).unwrap();
    assert_eq!(turn(&server, &model, "cat c b; echo again > c").output, "kept\none\nthree\n");
    assert_eq!(server.file("c").text(), "again\n");
}

#[test]
fn a_warm_workspace_is_not_used_after_the_database_went_back() {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let mut site = Site::new();
    let server = site.auto_approve().model(&model).start();
    turn(&server, &model, "echo one > a");
    let exit = site.holdfast(&["backup", "backup.db"]).exit();
    assert_eq!(exit.code, Some(0), "{exit:?}");
    turn(&server, &model, "echo forgotten > a");

    // Every table is put back as it was in the backup, under the running server.
    let tables = site.texts("SELECT name FROM sqlite_schema WHERE type = 'table' AND name LIKE 'holdfast%'");
    let refill = |table| {
        // This list leaves out the generated columns.
        let columns = site.texts(&format!("SELECT name FROM pragma_table_info('{table}')")).join(", ");
        format!("DELETE FROM main.{table}; INSERT INTO main.{table} ({columns}) SELECT {columns} FROM old.{table};")
    };
    let refills: String = tables.iter().map(refill).collect();
    let backup = site.path("backup.db");
    site.sql(&format!("PRAGMA foreign_keys = OFF; ATTACH '{}' AS old; BEGIN; {refills} COMMIT", backup.display()));
    // The journal grows past the position at which the workspace was closed.
    (0..10).for_each(|_| upload(&server, "b", "new\n"));
    assert_eq!(turn(&server, &model, "cat a b").output, "one\nnew\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_deleted_thread_leaves_no_warm_workspace() {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let mut site = Site::new();
    let server =
        site.auto_approve().model(&model).launcher(&["/bin/sh", "-c", r#"echo $$ > pid; exec "$0" "$@""#]).start();
    let has_watches = || {
        let mut descriptors = fs::read_dir(format!("/proc/{}/fdinfo", site.read("pid").trim())).unwrap().flatten();
        descriptors.any(|entry| fs::read_to_string(entry.path()).is_ok_and(|info| info.contains("inotify wd:")))
    };
    turn(&server, &model, "echo one > a");
    // The folder is put out of the removal's reach, because the kernel would end its watches with it.
    fs::rename(site.path("data/workspaces/.sessions"), site.path("moved")).unwrap();
    assert!(has_watches());
    assert_eq!(server.delete(&format!("/threads/{THREAD}")).status, 204);
    until("the watches to be given back", || !has_watches());
}

fn a_cache_lasts_through_turns_and_restarts_but_not_a_rewind(site: Site) {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let site = site_with_cache(site, &model);
    let count = "mkdir -p build; echo >> build/log; wc -l < build/log | tee count";
    let server = site.start();
    let first = turn(&server, &model, count);
    upload(&server, "beside", "x");
    assert_eq!(turn(&server, &model, count).output, "2\n");
    server.terminate();

    let server = site.start();
    let restarted = turn(&server, &model, count);
    assert_eq!((restarted.output.as_str(), restarted.notices), ("3\n", 0));
    assert_eq!((server.file("count").text(), server.file("build/log").status), ("3\n", 404));

    rewind(&server, &first.checkpoint);
    let rewound = turn(&server, &model, count);
    assert_eq!((rewound.output.as_str(), rewound.notices), ("1\n", 1));
    assert_eq!(turn(&server, &model, count).notices, 1);

    upload(&server, "build/seed", "seed\n");
    let seeded = turn(&server, &model, "ls build; echo changed > build/seed");
    assert_eq!((seeded.output.as_str(), seeded.notices), ("seed\n", 2));
    assert_eq!(server.file("build/seed").text(), "seed\n");
}

#[test]
fn a_cache_counts_towards_the_quota_and_goes_with_an_undo() {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let mut site = site_with_cache(Site::new(), &model);
    let server = site.env("HOLDFAST_QUOTA_BYTES", "4000000").start();
    assert_eq!(turn(&server, &model, "mkdir build; truncate -s 3000000 build/a; echo ok").output, "ok\n");
    let refused = turn(&server, &model, "truncate -s 2000000 build/b");
    assert_contains(&refused.output, "/workspace/build was not kept");
    assert_eq!(refused.notices, 1);
    assert_eq!(turn(&server, &model, "truncate -s 2000000 b; ls").output, "b\n");
}

#[test]
fn a_command_that_is_run_again_after_a_crash_finds_no_cache() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let command = held_command("mkdir -p build; echo x >> build/log", "cp build/log out");
    site.auto_approve().agent(json!({"sandbox": {"cache": ["build"]}})).replies([command, say("Done.")]);
    let server = site.start();
    let execution = server.begin("Run.");
    server.watch(&execution).until("tool_output_delta");
    server.kill();

    let server = site.start();
    server.watch(&execution).until("tool_output_delta");
    upload(&server, "go", "");
    server.settle(&execution);
    assert_eq!(server.file("out").text(), "x\n");
}

fn a_cancel_during_a_large_checkpoint_loses_nothing(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let server = site.auto_approve().model(&model).start();
    turn(&server, &model, "echo kept > kept");
    let execution = server.begin("Fill.");
    let fill = "rm kept; head -c 40000000 /dev/urandom > a";
    model.request().call("execute", json!({"command": fill}));
    until("the checkpoint to begin", || site.rows("drafts") > 0);
    assert_eq!(server.cancel(&execution)["status"], "cancelled");

    // The next turn waits for the files, and finds all of them.
    assert_eq!(turn(&server, &model, "ls; wc -c < a").output, "a\n40000000\n");
    assert!(results(&server.history(&execution))[0]["error"].is_null());
    assert_eq!((server.file("kept").status, server.file("a").status), (404, 200));
}
