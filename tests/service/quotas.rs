//! How much a thread's own files may amount to.

use crate::support::*;

on_each_database!(a_call_past_the_quota_is_undone_and_leaves_nothing, uploads_and_requests_past_the_quota_are_refused);

fn codes(results: &[Value]) -> Vec<&str> {
    results.iter().map(|result| result["error"]["code"].as_str().unwrap_or("ok")).collect()
}

fn names(server: &Server) -> Vec<Value> {
    column(&server.items(&format!("/threads/{THREAD}/files/workspace")), "path")
}

fn upload(server: &Server, name: &str, size: usize) -> Reply {
    server.put(&format!("/threads/{THREAD}/files/workspace/{name}"), vec![b'x'; size])
}

fn a_call_past_the_quota_is_undone_and_leaves_nothing(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    site.env("HOLDFAST_QUOTA_BYTES", "4000000").env("HOLDFAST_QUOTA_FILES", "5").auto_approve();
    site.replies([
        execute("echo kept > kept"),
        execute("mv kept moved; head -c 3000000 /dev/urandom > a; head -c 3000000 /dev/urandom > b"),
        execute("mkdir d; touch d/1 d/2 d/3 d/4"),
        write_file("1/2/3/4/5", "x"),
        execute("ls; cat kept"),
        say("Done."),
    ]);
    let server = site.start();
    let results = results(&server.history(&server.begin("Fill.")));
    assert_eq!(codes(&results), ["ok", "limit_exceeded", "limit_exceeded", "limit_exceeded", "ok"]);
    assert_contains(text(&results[1]["content"]), "would add 5.7 MiB, and the thread has room for 3.8 MiB");
    assert_contains(text(&results[1]["content"]), "/workspace/b was not kept");
    assert_contains(text(&results[2]["content"]), "5 more files and folders, and the thread has room for 3");
    assert_eq!(
        (text(&results[4]["content"]), names(&server)),
        ("kept\nkept\n[Exit code 0]", vec![json!("/workspace/kept")])
    );
    // The other chunk is that of /tmp/.gitconfig.
    until("what was written ahead to go", || (site.rows("chunks"), site.rows("drafts")) == (2, 0));
}

#[test]
fn a_thread_over_a_lowered_quota_can_move_replace_and_delete() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let server = site.start();
    server.post("/threads", json!({"id": THREAD})).json();
    ["x", "y", "z"].iter().for_each(|name| assert_eq!(upload(&server, name, 100).status, 201));
    drop(server);
    site.env("HOLDFAST_QUOTA_BYTES", "200").auto_approve().replies([
        execute("mkdir d; mv z d/a"),
        execute("echo more >> x"),
        execute("seq 100000; echo less > x"),
        call("delete", json!({"file_path": "y"})),
        write_file("new", "fits again"),
        say("Done."),
    ]);
    let server = site.start();
    let results = results(&server.history(&server.begin("Tidy.")));
    assert_eq!(codes(&results), ["ok", "limit_exceeded", "ok", "ok", "ok"]);
    assert_eq!(names(&server), ["/workspace/d", "/workspace/new", "/workspace/x"]);
    assert_eq!((server.file("d/a").body.len(), server.file("x").text()), (100, "less\n"));
}

#[test]
fn an_undone_move_out_of_a_store_mount_loses_nothing() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    site.env("HOLDFAST_QUOTA_BYTES", "3").auto_approve().agent(json!({"mounts": {"/m": {"store": ["shared"]}}}));
    let server =
        site.replies([write_file("/m/a", "text"), execute("mv /m/a ."), read_file("/m/a"), say("Done.")]).start();
    let results = results(&server.history(&server.begin("Move.")));
    assert_eq!((codes(&results), text(&results[2]["content"])), (vec!["ok", "limit_exceeded", "ok"], "1\ttext"));
}

#[test]
fn a_command_that_ran_during_an_undoing_is_told() {
    if !shell_works("auto") {
        return;
    }
    let task = |description| call("task", json!({"description": description, "subagent_type": "general-purpose"}));
    let mut site = Site::new();
    site.env("HOLDFAST_QUOTA_BYTES", "100").auto_approve().script(json!([
        {"when": "Begin", "replies": [together([task("Wait"), task("Fill")]), say("Done.")]},
        {"when": "Wait", "replies": [execute("echo x > mine; while [ -e mine ]; do sleep 0.02; done"), say("Waited.")]},
        {"when": "Fill", "replies": [execute("until [ -s mine ]; do sleep 0.02; done; seq 100 > big"), say("Filled.")]},
    ]));
    let server = site.start();
    let mut results = results(&server.history(&server.begin("Begin.")));
    results.retain(|result| result["name"] == "execute");
    assert_eq!((codes(&results), names(&server)), (vec!["limit_exceeded"; 2], vec![]));
    assert_contains(text(&results[1]["content"]), "While this call ran");
}

fn uploads_and_requests_past_the_quota_are_refused(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).env("HOLDFAST_QUOTA_BYTES", "100").env("HOLDFAST_QUOTA_FILES", "3").start();
    let request = |path: &str, size: usize| {
        let files = json!({path: "x".repeat(size)});
        server.post("/executions", json!({"input": "Hi.", "thread_id": THREAD, "files": files, "on_busy": "enqueue"}))
    };
    request("a", 101).assert_problem(413, "too_large");
    assert_eq!(server.get(&format!("/threads/{THREAD}")).status, 404);
    server.begin("Wait.");
    let asking = model.request();
    let queued = request("/tmp/late", 60).json();

    let mut statuses = race(4, |racer| upload(&server, &format!("f{racer}"), 60).status);
    let winner = format!("f{}", statuses.iter().position(|status| *status == 201).unwrap());
    statuses.sort();
    assert_eq!(statuses, [201, 413, 413, 413]);
    assert_contains(&request("/tmp/b", 41).assert_problem(413, "too_large"), "room for 40 bytes");
    assert_contains(&upload(&server, "1/2/3", 0).assert_problem(413, "too_large"), "3 more files");
    assert!(upload(&server, &winner, 100).status < 300);

    asking.say("Done.");
    let error = &server.settle(&queued)["error"];
    assert_eq!(error["code"], "workspace_error");
    assert_contains(text(&error["message"]), "/tmp/late was not kept");
    server.delete(&format!("/threads/{THREAD}/files/workspace/{winner}")).text();
    assert_eq!(upload(&server, "1/2/3", 100).status, 201);
}
