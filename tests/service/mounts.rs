//! State and host mounts, permissions, and what a thread keeps of its topology.

use crate::support::*;

on_each_database!(
    the_tools_the_shell_and_the_api_see_one_mount_table,
    a_moved_mount_stops_a_resume_but_not_the_next_turn
);

fn the_tools_the_shell_and_the_api_see_one_mount_table(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    site.write("host/src/deep/h.py", "needle");
    let mounts = json!({
        "/state": {"state": true}, "/workspace/shared": {"store": ["n"]}, "/host": {"dir": site.path("host")},
        "/seeded": {"state": true, "writable": false},
    });
    let roots = ["/workspace", "/state", "/workspace/shared", "/host"];
    let search = roots.map(|root| call("grep", json!({"pattern": "needle", "path": root, "glob": "src/**/*.py"})));
    let fill = execute(
        "for d in . /state shared; do mkdir -p $d/src/deep; cp /seeded/a $d/src/deep/h.py; done; echo > /seeded/a",
    );
    let server =
        site.auto_approve().agent(json!({"mounts": mounts})).replies([fill, together(search), say("Done.")]).start();
    let execution = server
        .post("/executions", json!({"input": "Go.", "thread_id": THREAD, "files": {"/seeded/a": "needle"}}))
        .json();

    let mut found = column(&results(&server.history(&execution))[1..], "content");
    let mut expected = roots.map(|root| format!("{root}/src/deep/h.py"));
    found.sort_by_key(|path| text(path).to_owned());
    expected.sort();
    assert_eq!(found, expected);
    for path in expected.iter().map(String::as_str).chain(["/seeded/a"]) {
        assert_eq!(server.get(&format!("/threads/{THREAD}/files{path}")).text(), "needle");
    }
    let list = |path: &str| column(&server.items(&format!("/threads/{THREAD}/files{path}")), "path");
    assert_eq!(list("/workspace"), ["/workspace/shared", "/workspace/src"]);
    assert_eq!(list("/"), ["/holdfast", "/host", "/seeded", "/state", "/tmp", "/workspace"]);
    assert_eq!(server.delete(&format!("/threads/{THREAD}/files/workspace/shared/src")).status, 204);
    assert_eq!(list("/workspace/shared"), [] as [&str; 0]);
    server.put(&format!("/threads/{THREAD}/files/host/new"), "x").assert_problem(403, "forbidden");
    server.delete(&format!("/threads/{THREAD}/files/state")).assert_problem(403, "forbidden");
}

fn a_moved_mount_stops_a_resume_but_not_the_next_turn(mut site: Site) {
    let mounted = |namespace: &str| json!({"mounts": {"/m": {"store": [namespace]}}});
    let server = site.agent(mounted("one")).replies([write_file("/m/a", "x"), say("Done.")]).start();
    let paused = server.run("Write.");
    server.kill();

    let server = site.agent(mounted("two")).start();
    assert_contains(&server.resume(&paused, &[approve()]).assert_problem(409, "incompatible_topology"), "/m ");
    server.cancel(&paused);
    let next = server.run("Again.");
    assert_contains(text(&server.watch(&next).until("warning").data["message"]), "/m points to another place");
    assert_eq!(server.resume(&next, &[approve()]).json()["status"], "completed");
    assert_eq!(server.get("/store/items?namespace=two&key=/a").json()["value"]["content"], "x");
}

#[test]
fn permissions_bind_the_agent_and_not_the_owner() {
    let mut site = Site::new();
    let rule = |path: &str, mode: &str| json!({"operations": ["read", "write"], "paths": [path], "mode": mode, "shell": false});
    let calls = together([read_file("secrets/key"), read_file("reviewed/a")]);
    site.agent(
        json!({"permissions": [rule("/workspace/secrets/**", "deny"), rule("/workspace/reviewed/**", "interrupt")]}),
    );
    let server = site.agent(json!({"memory": ["secrets/key"]})).replies([calls, say("Done.")]).start();
    let files = json!({"secrets/key": "hidden", "reviewed/a": "shown"});
    let paused =
        server.post("/executions?wait=60", json!({"input": "Go.", "thread_id": THREAD, "files": files})).json();
    assert_eq!(column(list(&paused["interrupts"]), "args"), [json!({"file_path": "reviewed/a"})]);

    server.resume(&paused, &[approve()]).json();
    let mut results = results(&server.history(&paused));
    results.sort_by_key(|result| result["error"].is_null());
    assert_eq!((&results[0]["error"]["code"], text(&results[1]["content"])), (&json!("policy_denied"), "1\tshown"));
    assert_contains(
        text(&server.watch(&paused).until("warning").data["message"]),
        "memory file /workspace/secrets/key",
    );
    assert_eq!(server.file("secrets/key").text(), "hidden");
}

#[test]
fn an_upload_replaces_a_read_only_file_but_follows_no_link_to_a_denied_one() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let rule = json!({"operations": ["write"], "paths": ["/workspace/locked/**"], "mode": "deny", "shell": false});
    let prepare = execute("ln -s locked/cfg in; echo old > fixed; chmod 444 fixed");
    let script = json!([{"when": "Prepare", "replies": [prepare, say("Done.")]}, {"replies": [say("Done.")]}]);
    let server = site.auto_approve().agent(json!({"permissions": [rule]})).script(script).start();
    let run = |input: &str, files: Value| {
        server.post("/executions?wait=60", json!({"input": input, "thread_id": THREAD, "files": files})).json()
    };
    run("Prepare.", json!({"locked/cfg": "safe"}));
    assert_eq!(run("Again.", json!({"fixed": "new"}))["status"], "completed");
    assert_eq!(run("Again.", json!({"in": "steered"}))["error"]["code"], "workspace_error");
    server.put(&format!("/threads/{THREAD}/files/workspace/in"), "steered").assert_problem(403, "forbidden");
    assert_eq!([server.file("fixed").text(), server.file("locked/cfg").text()], ["new", "safe"]);
}

#[test]
fn a_memory_file_under_no_mount_is_refused_at_start() {
    assert_contains(
        &Site::new().agent(json!({"memory": ["/memories/a.md"]})).refusal(),
        "memory[0]: /memories/a.md is under no mount",
    );
}

#[test]
fn a_workspace_that_is_a_linked_worktree_has_its_history_and_its_exclusions() {
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| shell_works(isolation)) {
        let mut site = Site::new();
        let script = "git init -q; git -c user.name=Ada -c user.email=ada@example.com commit -q --allow-empty -m FIRST
                      git worktree add -q ../workspace; mkdir -p .git/info; echo '*.log' > .git/info/exclude
                      touch ../workspace/a.log";
        let made = std::process::Command::new("sh").args(["-ec", script]).current_dir(site.folder("main")).status();
        assert!(made.unwrap().success());
        let calls = together([execute("git log --format=%s"), call("glob", json!({"pattern": "*.log"}))]);
        site.auto_approve().host_workspace().agent(json!({"sandbox": {"isolation": isolation}}));
        let server = site.replies([calls, say("Done.")]).start();
        let results = results(&server.history(&server.run("Go.")));
        assert_eq!(results[0]["content"], "FIRST\n[Exit code 0]");
        assert_contains(text(&results[1]["content"]), "No files match.\n[Passed over as ignored: 1 file.");
        server.kill();

        site.write("workspace/.git", "gitdir: ../main/.git\n");
        let server = site.start();
        assert_contains(&server.get("/agents").json().to_string(), "Git will not work in /workspace");
    }
}

#[test]
fn a_deny_rule_in_no_mount_is_refused_at_start() {
    let rule = json!({"operations": ["read"], "paths": ["/secrets/**"], "mode": "deny"});
    assert_contains(
        &Site::new().agent(json!({"permissions": [rule]})).refusal(),
        "did you mean /workspace/secrets/**?",
    );
}

#[test]
fn no_call_changes_the_programs_that_the_agents_file_names() {
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| shell_works(isolation)) {
        let mut site = Site::new();
        let workspace = site.folder("workspace");
        let original = "#!/bin/sh\nexit 1\n";
        site.write("workspace/server.sh", original);
        let change = "for f in server.sh later.py AGENT.YML holdfast.toml data.db; do echo changed > $f; done";
        let server = json!({"command": ["sh", "server.sh", "--plugin=later.py", "data.db"], "cwd": workspace});
        let tool = json!({"name": "build", "description": "Builds.", "command": ["sh", "-c", change]});
        site.auto_approve().host_workspace();
        site.agent(json!({"sandbox": {"isolation": isolation}, "mcp_servers": {"own": server}, "tools": [tool]}));
        let replies = [execute(change), call("build", json!({})), write_file("server.sh", "changed"), say("Done.")];
        let server = site.replies(replies).start();
        let results = results(&server.history(&server.run("Go.")));
        for result in &results[..2] {
            assert_contains(
                text(&result["content"]),
                "put back as it was before this command: \"/workspace/AGENT.YML\"",
            );
        }
        assert_eq!(results[2]["error"]["code"], "policy_denied");
        assert_eq!([site.read("workspace/server.sh"), site.read("workspace/data.db")], [original, "changed\n"]);
        assert_eq!(workspace.read_dir().unwrap().count(), 2);
    }
}

#[test]
fn what_a_command_planted_before_a_crash_is_put_back_at_the_next_start() {
    if !shell_works("landlock") {
        return;
    }
    let mut site = Site::new();
    site.folder("workspace");
    site.auto_approve().host_workspace().agent(json!({"sandbox": {"isolation": "landlock"}}));
    let server = site.replies([held_command("echo planted > holdfast.toml", "true"), say("Done.")]).start();
    server.watch(&server.begin("Go.")).until("tool_output_delta");
    server.kill();

    assert_contains(&site.refusal(), "protected files had changed, so they were put back");
    assert!(!site.path("workspace/holdfast.toml").exists());
    site.start();
}

#[test]
fn hard_links_are_links_in_a_fork() {
    if !shell_works("auto") {
        return;
    }
    let script = json!([
        {"when": "Make", "replies": [execute("echo 1 > a; mkdir d; ln a d/b"), say("Done.")]},
        {"replies": [execute("echo 2 >> a; cat d/b"), say("Done.")]},
    ]);
    let mut site = Site::new();
    let server = site.auto_approve().script(script).start();
    server.run("Make.");
    server.post(&format!("/threads/{THREAD}/fork"), json!({"id": "fork"})).json();
    let execution = server.post("/executions", json!({"input": "Look.", "thread_id": "fork"})).json();
    assert_eq!(results(&server.history(&execution))[0]["content"], "1\n2\n[Exit code 0]");
}
