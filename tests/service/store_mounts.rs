//! Files in the store: namespaces from the context, memory, and two writers of one file.

use crate::support::*;

on_each_database!(
    memory_follows_the_user_and_is_reread_each_turn,
    a_file_that_changed_during_a_command_is_kept_twice,
    a_file_that_changed_during_a_pause_must_be_read_before_it_is_replaced,
    another_threads_change_is_not_overwritten_by_any_route,
    a_command_does_not_replace_a_version_that_the_thread_never_saw,
    what_the_store_cannot_hold_is_said_and_the_rest_kept,
);

fn shared(site: &mut Site) -> &mut Site {
    site.agent(json!({"mounts": {"/m": {"store": ["shared"]}}}))
}

fn put(server: &Server, key: &str, content: &str) {
    let item = json!({"namespace": ["shared"], "key": key, "value": {"content": content, "encoding": "utf-8"}});
    assert!(server.request(Method::PUT, "/store/items").json(&item).fetch().status < 300);
}

/// Returns each item's key and value.
fn stored(server: &Server) -> Vec<(String, Value)> {
    let found = server.post("/store/search", json!({"namespace_prefix": ["shared"]})).json();
    list(&found["items"]).iter().map(|item| (text(&item["key"]).to_owned(), item["value"].clone())).collect()
}

fn memory_follows_the_user_and_is_reread_each_turn(mut site: Site) {
    let model = Model::new();
    let server = site
        .auto_approve()
        .model(&model)
        .agent(json!({
            "mounts": {"/memories": {"store": ["users", "{context.user_id}"]}},
            "context_schema": {"user_id": {"type": "string", "required": true}},
            "memory": ["/memories/AGENTS.md"],
        }))
        .start();
    let start = |thread: &str, context: Value| {
        server.post("/executions", json!({"input": "Hi.", "thread_id": thread, "context": context}))
    };
    assert_contains(&start("a", Value::Null).assert_problem(422, "invalid_request"), "context.user_id is required");

    let first = start("a", json!({"user_id": "ann"})).json();
    model.request().call("write_file", json!({"file_path": "/memories/AGENTS.md", "content": "Likes tea."}));
    let same_turn = model.request();
    assert!(!same_turn.system_prompt().contains("Likes tea."));
    same_turn.say("Noted.");
    server.settle(&first);

    for (thread, context, remembers) in
        [("a", Value::Null, true), ("b", json!({"user_id": "ann"}), true), ("c", json!({"user_id": "bob"}), false)]
    {
        start(thread, context).json();
        assert_eq!(model.request().system_prompt().contains("Likes tea."), remembers, "{thread}");
    }
    assert_eq!(server.get("/threads/b/files/memories/AGENTS.md").text(), "Likes tea.");
    server.get("/threads/c/files/memories/AGENTS.md").assert_problem(404, "not_found");
}

fn a_file_that_changed_during_a_command_is_kept_twice(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    let append = held_command("echo ours >> /m/f; echo too > /m/other", "true");
    let server = shared(&mut site).auto_approve().replies([append, execute("cat /m/f /m/f.*"), say("Done.")]).start();
    put(&server, "/f", "base\n");
    let execution = server.begin("Append.");
    server.watch(&execution).until("tool_output_delta");
    put(&server, "/f", "base\ntheirs\n");
    assert_eq!(stored(&server).len(), 1);
    server.put(&format!("/threads/{THREAD}/files/workspace/go"), "");

    let results = results(&server.history(&execution));
    let stored = stored(&server);
    assert_eq!(results[0]["error"]["code"], "conflict");
    assert_contains(text(&results[0]["content"]), &format!("Yours is at /m{}", stored[1].0));
    assert_eq!(results[1]["content"], "base\ntheirs\nbase\nours\n[Exit code 0]");
    assert_eq!(
        stored.iter().map(|(_, value)| text(&value["content"])).collect::<Vec<_>>(),
        ["base\ntheirs\n", "base\nours\n", "too\n"]
    );
}

fn a_file_that_changed_during_a_pause_must_be_read_before_it_is_replaced(mut site: Site) {
    let replies = [write_file("/m/f", "stale"), read_file("/m/f"), write_file("/m/f", "merged"), say("Done.")];
    let server = shared(&mut site).replies(replies).start();
    put(&server, "/f", "base");
    let paused = server.run("Write.");
    put(&server, "/f", "theirs");
    let paused = server.resume(&paused, &[approve()]).json();
    assert_eq!(stored(&server)[0].1["content"], "theirs");
    server.kill();

    let server = site.start();
    server.resume(&paused, &[approve()]).json();
    let errors = column(&results(&server.history(&paused)), "error");
    assert_eq!(errors, [json!({"code": "conflict", "retryable": false}), Value::Null, Value::Null]);
    assert_eq!(stored(&server)[0].1["content"], "merged");
}

fn another_threads_change_is_not_overwritten_by_any_route(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    let first = [execute("ln -s /m/d/f link"), read_file("link"), say("Read.")];
    let edit = call("edit_file", json!({"file_path": "/m/d/f", "old_string": "base", "new_string": "edited"}));
    let later = [
        edit,
        write_file("/m/d/f", "x"),
        write_file("link", "x"),
        call("delete", json!({"file_path": "/m/d"})),
        say("Done."),
    ];
    let script = json!([{"when": "Read", "replies": first}, {"replies": later}]);
    let server = shared(&mut site).auto_approve().script(script).start();
    put(&server, "/d/f", "base");
    server.run("Read.");
    put(&server, "/d/f", "base theirs");
    let codes = column(&column(&results(&server.history(&server.begin("Write.")))[1..], "error"), "code");
    assert_eq!(codes, ["conflict"; 3]);
    assert_eq!(stored(&server)[0].1["content"], "edited theirs");
}

fn a_command_does_not_replace_a_version_that_the_thread_never_saw(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    let later = [
        execute("echo ours > /m/f"),
        execute("rm /m/log"),
        execute("echo ours >> /m/log"),
        execute("cat /m/f"),
        execute("cat /m/f.conflict-* >> /m/f; rm /m/f.conflict-*; sort -o /m/f /m/f"),
        say("Done."),
    ];
    let script = json!([{"when": "Begin", "replies": [say("Begun.")]}, {"replies": later}]);
    let server = shared(&mut site).auto_approve().script(script).start();
    put(&server, "/f", "base\n");
    put(&server, "/log", "base\n");
    server.run("Begin.");
    put(&server, "/f", "theirs\n");
    put(&server, "/log", "theirs\n");
    let results = results(&server.history(&server.begin("Write.")));
    let codes = column(&column(&results, "error"), "code");
    assert_eq!(codes, [json!("conflict"), json!("conflict"), Value::Null, Value::Null, Value::Null]);
    assert_contains(text(&results[0]["content"]), "Someone else has changed /m/f since you last saw it");
    let contents: Vec<_> = stored(&server).into_iter().map(|(_, value)| value["content"].clone()).collect();
    assert_eq!(contents, ["ours\ntheirs\n", "theirs\nours\n"]);
}

fn what_the_store_cannot_hold_is_said_and_the_rest_kept(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    let fill = execute(
        "cd /m; ln -s run link; head -c 9000000 /dev/zero > old; printf '\\377' > run; chmod +x run; rm -r dir; touch item",
    );
    let server = shared(&mut site).auto_approve().replies([fill, execute("ls /m; cat /m/old"), say("Done.")]).start();
    put(&server, "/old", "small\n");
    put(&server, "/dir/f", "x");
    let item = json!({"namespace": ["shared"], "key": "/item", "value": {"theme": "dark"}});
    server.request(Method::PUT, "/store/items").json(&item).fetch();
    let results = results(&server.history(&server.begin("Fill.")));
    assert_contains(
        text(&results[0]["content"]),
        "/m/link was not kept: a store mount holds no links.\n/m/old was not kept",
    );
    assert_eq!(results[1]["content"], "dir\nitem\nold\nrun\nsmall\n[Exit code 0]");
    assert_eq!(
        stored(&server),
        [
            ("/dir/f".into(), json!({"content": "x", "encoding": "utf-8"})),
            ("/item".into(), json!({"theme": "dark"})),
            ("/old".into(), json!({"content": "small\n", "encoding": "utf-8"})),
            ("/run".into(), json!({"content": "/w==", "encoding": "base64", "executable": true})),
        ]
    );
}

#[test]
fn grep_takes_a_glob_alike_in_every_kind_of_mount() {
    let mut site = Site::new();
    let tops = ["/workspace", "/own", "/m", "/host"];
    let host = site.folder("host");
    site.agent(
        json!({"mounts": {"/own": {"state": true}, "/m": {"store": ["a"]}, "/host": {"dir": host, "writable": true}}}),
    );
    let names = ["src/a.py", "src/deep/b.py", "src/c.txt", "d.py", "other/src/e.py"];
    let files: Value = tops.iter().flat_map(|top| names.map(|name| (format!("{top}/{name}"), "hit"))).collect();
    let greps = tops.map(|top| call("grep", json!({"pattern": "hit", "path": top, "glob": "src/**/*.py"})));
    let server = site.script(json!([{"replies": ([&greps[..], &[say("Done.")]].concat())}])).start();
    let execution = server.post("/executions", json!({"input": "Go.", "files": files})).json();
    let expected = tops.map(|top| format!("{top}/src/a.py\n{top}/src/deep/b.py"));
    assert_eq!(column(&results(&server.history(&execution)), "content"), expected);
}
