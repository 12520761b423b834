//! What a new thread begins with: a copy of a folder, and the result of `setup`.

use std::fs;
use std::os::unix::fs::symlink;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

on_each_database!(
    setup_runs_once_until_what_it_sees_changes,
    a_seed_outlasts_its_first_thread_until_it_goes_unused,
    a_seed_with_a_users_files_goes_with_its_thread,
    a_seed_keeps_no_attachment_and_no_undone_upload,
);

/// Leaves a file that differs in each run.
const STAMP: &str = "head -c 8 /dev/urandom | od -An -tx8 > stamp";

fn run_on(server: &Server, thread: &str, files: Value) -> Value {
    server.settle(&server.post("/executions", json!({"input": "Go.", "thread_id": thread, "files": files})).json())
}

fn file_of(server: &Server, thread: &str, name: &str) -> Reply {
    server.get(&format!("/threads/{thread}/files/workspace/{name}"))
}

/// Starts a thread, and returns the stamp of the run of `setup` that its files come from.
#[track_caller]
fn stamp_of(server: &Server, thread: &str, files: Value) -> String {
    assert_fields(&run_on(server, thread, files), json!({"status": "completed"}));
    file_of(server, thread, "stamp").text().to_owned()
}

/// Runs the scripted command on [`THREAD`], and returns its output.
#[track_caller]
fn output_of_turn(server: &Server) -> String {
    let execution = server.run("Go.");
    assert_fields(&execution, json!({"status": "completed"}));
    text(&results(&server.history(&execution))[0]["content"]).trim_end_matches("[Exit code 0]").to_owned()
}

#[track_caller]
fn on_host(site: &Site, script: &str) -> String {
    let git = "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b";
    let exit = site.shell(&format!("set -e; {git}; {script}")).exit();
    assert_eq!(exit.code, Some(0), "{exit:?}");
    exit.stdout
}

fn setup_runs_once_until_what_it_sees_changes(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    site.write("agent/project/lock", "1");
    // So many files are committed as a root.
    let setup = format!("mkdir deps; seq 100 | sed s,^,deps/, | xargs touch; cp lock deps/lock; {STAMP}");
    site.agent(json!({"workspace": {"from": "project"}, "setup": setup}));
    site.auto_approve().replies([execute("ls deps | wc -l >> count"), say("Done.")]);
    let server = site.start();
    let stamps = race(4, |number| stamp_of(&server, &format!("racer-{number}"), json!({})));
    assert_eq!(stamps, vec![stamps[0].clone(); 4]);
    assert_eq!(stamp_of(&server, "attached", json!({"task.md": "Fix it."})), stamps[0]);
    assert_eq!(file_of(&server, "attached", "task.md").text(), "Fix it.");
    assert_eq!(file_of(&server, "attached", "count").text(), "101\n");

    server.kill();
    site.write("agent/project/lock", "1");
    let server = site.start();
    assert_eq!(stamp_of(&server, "restarted", json!({})), stamps[0]);
    assert_eq!(file_of(&server, "restarted", "task.md").status, 404);

    site.write("agent/project/lock", "2");
    let changed = stamp_of(&server, "changed", json!({}));
    assert_ne!(changed, stamps[0]);
    assert_eq!(file_of(&server, "changed", "deps/lock").text(), "2");
    assert_eq!(stamp_of(&server, "restarted", json!({})), stamps[0]);

    server.kill();
    let server = site.agent(json!({"system_prompt": "Be brief."})).start();
    assert_ne!(stamp_of(&server, "new-version", json!({})), changed);
    assert_eq!(fs::read_dir(site.path("agent/project")).unwrap().count(), 1);
}

fn a_seed_outlasts_its_first_thread_until_it_goes_unused(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    let server = site.agent(json!({"setup": STAMP})).start();
    let first = stamp_of(&server, "first", json!({}));
    server.delete("/threads/first").text();
    until("the thread to be cleared", || site.rows("threads") == 1);
    assert_eq!(server.items("/threads"), [] as [Value; 0]);
    assert_eq!(stamp_of(&server, "second", json!({})), first);

    server.kill();
    site.sql("UPDATE holdfast_threads SET updated_at = 0");
    let server = site.start();
    until("the seed to expire", || site.rows("seeds") == 0);
    server.post("/threads/second/fork", json!({"id": "fork"})).json();
    server.delete("/threads/second").text();
    assert_eq!(stamp_of(&server, "fork", json!({})), first);
    server.delete("/threads/fork").text();
    until("the chunks to go", || site.rows("chunks") == 0);
}

fn a_seed_with_a_users_files_goes_with_its_thread(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    let server = site.agent(json!({"setup": format!("mv lock installed; {STAMP}")})).start();
    let first = stamp_of(&server, "a", json!({"lock": "1"}));
    assert_eq!(stamp_of(&server, "b", json!({"lock": "1"})), first);
    assert_ne!(stamp_of(&server, "c", json!({"lock": "2"})), first);
    for (thread, lock) in [("d", "3"), ("e", "3"), ("f", "4")] {
        server.post("/threads", json!({"id": thread})).json();
        server.put(&format!("/threads/{thread}/files/workspace/lock"), lock).text();
    }
    let uploaded = ["d", "e", "f"].map(|thread| stamp_of(&server, thread, json!({})));
    assert_eq!([uploaded[0] == uploaded[1], uploaded[0] == uploaded[2]], [true, false]);

    server.delete("/threads/a").text();
    for (thread, lock) in [("b", "1"), ("c", "2"), ("e", "3"), ("f", "4")] {
        assert_eq!(file_of(&server, thread, "installed").text(), lock);
        assert_eq!(file_of(&server, thread, "lock").status, 404);
    }
    for thread in ["b", "c", "d", "e", "f"] {
        server.delete(&format!("/threads/{thread}")).text();
    }
    until("the chunks to go", || site.rows("chunks") + site.rows("seeds") == 0);
}

fn a_seed_keeps_no_attachment_and_no_undone_upload(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    site.write("agent/project/lock", "1");
    let server = site.agent(json!({"workspace": {"from": "project"}, "setup": STAMP})).start();
    server.post("/threads", json!({"id": "rewound"})).json();
    server.put("/threads/rewound/files/workspace/diary", "private").text();
    server.post("/threads/rewound/rewind", json!({"checkpoint_id": "0000000000000000"})).json();
    stamp_of(&server, "rewound", json!({}));
    server.delete("/threads/rewound").text();
    until("the upload to go", || site.rows("chunks") == 0);

    // This is so large that it is stored as a set, of at least 12 chunks.
    let attachment = BASE64_STANDARD.encode(noise(1, 3 << 20));
    let first = stamp_of(&server, "attached", json!({"large": {"base64": attachment}}));
    server.delete("/threads/attached").text();
    until("the attachment to go", || site.rows("threads") == 1 && site.rows("chunks") < 12);
    assert_eq!(stamp_of(&server, "later", json!({})), first);
}

#[test]
fn a_failing_setup_fails_the_execution_and_leaves_nothing() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let server = site.agent(json!({"setup": ["echo half >> log", "cat lock && true", "echo whole >> log"]})).start();
    let failed = server.run("Go.");
    assert_fields(&failed["error"], json!({"code": "configuration_error"}));
    assert_contains(text(&failed["error"]["message"]), "`setup` failed with exit code 1:\ncat: lock: No such file");
    assert_eq!(server.file("log").status, 404);

    server.put(&format!("/threads/{THREAD}/files/workspace/lock"), "1").text();
    for _ in 0..2 {
        assert_fields(&server.run("Go."), json!({"status": "completed"}));
        assert_eq!(server.file("log").text(), "half\nwhole\n");
    }
}

#[test]
fn a_setup_that_is_cut_or_cancelled_begins_afresh() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let setup = "echo begun >> log; until [ -e go ]; do sleep 0.02; done; echo ended >> log";
    let server = site.agent(json!({"setup": setup})).start();
    let has_begun = || !site.files_holding("data/workspaces", "begun").is_empty();
    let cancelled = server.begin("Go.");
    until("setup to begin", has_begun);
    assert_fields(&server.cancel(&cancelled), json!({"status": "cancelled"}));
    assert_eq!(server.file("log").status, 404);

    let execution = server.begin("Go.");
    server.kill();
    let server = site.start();
    server.put(&format!("/threads/{THREAD}/files/workspace/go"), "").text();
    assert_fields(&server.settle(&execution), json!({"status": "completed"}));
    assert_eq!(server.file("log").text(), "begun\nended\n");
}

#[test]
fn an_upload_during_setup_reaches_no_other_thread() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let setup = "echo begun > log; until [ -e private ]; do sleep 0.02; done";
    let server = site.agent(json!({"setup": setup})).start();
    let execution = server.begin("Go.");
    until("setup to begin", || !site.files_holding("data/workspaces", "begun").is_empty());
    server.put(&format!("/threads/{THREAD}/files/workspace/private"), "diary").text();
    assert_fields(&server.settle(&execution), json!({"status": "completed"}));
    assert_eq!(site.rows("seeds"), 0);
}

#[test]
fn a_setup_over_the_quota_is_not_taken_as_done() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.write("holdfast.toml", "quota_files = 10");
    let server = site.agent(json!({"setup": "seq 20 | xargs touch"})).start();
    for _ in 0..2 {
        assert_contains(text(&server.run("Go.")["error"]["message"]), "quota");
    }
}

#[test]
fn setup_sees_another_mount_only_if_it_names_it() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    site.write("agent/wheels/version", "1");
    let mounts = json!({"/wheels": {"dir": "wheels"}, "/memories": {"store": ["all"]}});
    let setup = format!("test ! -e /memor*; cp /wheels/version .; {STAMP}");
    let server = site.agent(json!({"mounts": mounts, "setup": setup})).start();
    let first = stamp_of(&server, "a", json!({}));
    assert_eq!(stamp_of(&server, "b", json!({})), first);
    site.write("agent/wheels/version", "22");
    assert_ne!(stamp_of(&server, "c", json!({})), first);

    server.kill();
    let server = site.agent(json!({"setup": format!("ls /memories; {STAMP}")})).start();
    assert_ne!(stamp_of(&server, "d", json!({})), stamp_of(&server, "e", json!({})));
}

#[test]
fn under_landlock_setup_runs_for_each_thread() {
    if !shell_works("landlock") {
        return;
    }
    let mut site = Site::new();
    let server = site.agent(json!({"sandbox": {"isolation": "landlock"}, "setup": "pwd > stamp"})).start();
    assert_ne!(stamp_of(&server, "a", json!({})), stamp_of(&server, "b", json!({})));
}

#[test]
fn a_cache_path_goes_back_to_what_setup_left() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.agent(json!({"sandbox": {"cache": ["build"]}, "setup": "mkdir build; echo setup > build/log"}));
    let server = site.auto_approve().replies([execute("echo call >> build/log; cat build/log"), say("Done.")]).start();
    assert_eq!(output_of_turn(&server), "setup\ncall\n");
    let checkpoint = server.items(&format!("/threads/{THREAD}/checkpoints")).remove(0);
    assert_eq!(output_of_turn(&server), "setup\ncall\ncall\n");
    server.post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": checkpoint["id"]})).json();
    assert_eq!(output_of_turn(&server), "setup\ncall\n");
}

#[test]
fn a_copy_has_no_secrets_and_none_of_the_servers_data() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    for name in [".env", "test.key", "allowed.key", "run.sh", "mine"] {
        site.write(&format!("project/{name}"), "host\n");
    }
    symlink(site.write("outside", "outside"), site.path("project/link")).unwrap();
    on_host(
        &site,
        "cd project; chmod +x run.sh; printf '.env\\n.data\\n' > .gitignore; git init -q; git add .; git commit -qm one
         git branch credentials; git remote add origin https://ann:hunter2@git.example/app.git",
    );
    let allow = json!([{"operations": ["read"], "paths": ["/workspace/allowed.key"], "mode": "allow"}]);
    site.env("HOLDFAST_DATA_DIR", site.path("project/.data"));
    site.agent(json!({"workspace": {"from": site.path("project")}, "permissions": allow}));
    let look = "ls -AF; git status -s; git remote get-url origin; git rev-parse -q credentials >/dev/null && cat mine";
    let server = site.auto_approve().replies([execute(look), say("Done.")]).start();
    server.post("/threads", json!({"id": THREAD})).json();
    server.put(&format!("/threads/{THREAD}/files/workspace/mine"), "upload\n").text();
    assert_eq!(
        output_of_turn(&server),
        ".git/\n.gitignore\nallowed.key\nlink@\nmine\nrun.sh*\n M mine\nhttps://git.example/app.git\nupload\n"
    );
    let execution = server.items("/executions").remove(0);
    let events = format!("{:?}", server.history(&execution));
    assert_contains(&events, "were not copied to the workspace: .env, test.key.");
}

#[test]
fn a_copy_of_a_worktree_is_a_repository_of_its_own() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.write("repository/a", "one\n");
    on_host(&site, "cd repository; git init -q; git add .; git commit -qm one; git worktree add -q -b fix ../fix");
    site.agent(json!({"workspace": {"from": site.path("fix")}}));
    let commit = "git status -s; echo two >> a; git commit -qam two; git branch --show-current; git log --format=%s";
    let server = site.auto_approve().replies([execute(commit), say("Done.")]).start();
    assert_eq!(output_of_turn(&server), "fix\ntwo\none\n");
    assert_eq!(on_host(&site, "cd fix; git status -s; git log --format=%s"), "one\n");
}

#[test]
fn a_copied_virtual_environment_works() {
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| shell_works(isolation)) {
        let mut site = Site::new();
        let project = site.folder("project");
        let tool = format!("#!{}/.venv/bin/python\nprint(6 * 7)\n", project.display());
        on_host(&site, "python3 -m venv --without-pip project/.venv");
        site.write("project/.venv/bin/tool", tool);
        on_host(&site, "chmod +x project/.venv/bin/tool");
        site.agent(json!({"workspace": {"from": project}, "sandbox": {"isolation": isolation}}));
        let server = site.auto_approve().replies([execute(". .venv/bin/activate; tool"), say("Done.")]).start();
        run_on(&server, "earlier", json!({}));
        assert_eq!(output_of_turn(&server), "42\n", "{isolation}");
    }
}

#[test]
fn a_seed_that_cannot_work_stops_the_start() {
    for (settings, cause) in [
        (json!({"workspace": {"from": "missing"}}), "workspace.from"),
        (json!({"workspace": {"from": ".", "dir": "."}}), "the thread's own"),
        (json!({"workspace": {"from": ".", "git": "https://git.example/a"}}), "either a copy or a clone"),
        (json!({"workspace": {"from": ".", "ref": "main"}}), "only a clone"),
        (json!({"workspace": {"git": "git@git.example:a.git"}}), "expected an https:// URL"),
        (json!({"workspace": {"git": "https://a:hunter2@git.example/a"}}), "list a token in `sandbox.secrets`"),
        (json!({"workspace": {"git": "https://hunter2@git.example/a"}}), "list a token in `sandbox.secrets`"),
        (json!({"workspace": {"git": "https://git.example:8443/a"}}), "add git.example:8443 to `sandbox.network`"),
        (json!({"workspace": {"git": "https://git.example/a", "ref": "--all"}}), "a branch, a tag or a commit"),
        (json!({"setup": "true", "sandbox": {"shell": false}}), "setup: this needs a shell"),
        (json!({"subagents": [{"name": "a", "description": "A.", "setup": "true"}]}), "setup"),
    ] {
        let refusal = Site::new().agent(settings).refusal();
        assert_contains(&refusal, cause);
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}
