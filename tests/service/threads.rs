//! Threads, and the lists of things.

use crate::support::*;

on_each_database!(
    a_thread_is_made_read_and_deleted,
    a_patch_sets_and_removes_metadata_by_key,
    pages_add_up_to_the_whole_list,
    executions_are_filtered_by_status_and_thread,
    the_state_holds_messages_todos_and_files,
    a_delete_stops_the_model_and_removes_everything,
    a_delete_kills_the_command_and_leaves_a_host_folder,
);

fn a_thread_is_made_read_and_deleted(site: Site) {
    let server = site.start();
    let new = json!({"id": "a.b:C_1-2", "agent": "tester", "metadata": {"big": u64::MAX}});
    let created = server.post("/threads", new.clone());
    let thread = created.json();
    assert_eq!((created.status, text(&thread["status"])), (201, "idle"));
    assert_fields(&thread, new.clone());
    server.post("/threads", new).assert_problem(409, "thread_exists");
    assert_eq!(server.get("/threads/a.b:C_1-2").json(), thread);
    server.get("/threads/a.b:c_1-2").assert_problem(404, "not_found");

    let unnamed = server.post("/threads", json!({})).json();
    assert_eq!(server.items("/threads"), [unnamed.clone(), thread]);
    assert_eq!(server.delete("/threads/a.b:C_1-2").status, 204);
    server.delete("/threads/a.b:C_1-2").assert_problem(404, "not_found");
    assert_eq!(server.items("/threads"), [unnamed]);
}

fn a_patch_sets_and_removes_metadata_by_key(site: Site) {
    let server = site.start();
    server.post("/threads", json!({"id": THREAD, "metadata": {"kept": 1, "changed": {"a": 1}, "removed": 1}})).json();
    let patch = json!({"metadata": {"changed": {"b": 2}, "removed": null, "added": [3]}});
    let patched = server.request(Method::PATCH, "/threads/main").json(&patch).fetch().json();
    assert_eq!(patched["metadata"], json!({"kept": 1, "changed": {"b": 2}, "added": [3]}));
    assert_eq!(server.get("/threads/main").json(), patched);
}

fn pages_add_up_to_the_whole_list(mut site: Site) {
    let writes = together(["a", "b", "c"].map(|name| write_file(name, name)));
    let server = site.auto_approve().replies([writes, read_file("a"), say("Done.")]).start();
    let several = ["user", "assistant", "user"].map(|role| json!({"role": role, "content": "Text."}));
    let executions = [server.run(several.as_slice()), server.run("Go."), server.run("Go.")];
    for id in ["x", "y", "z"] {
        server.post("/threads", json!({"id": id})).json();
    }

    let model_calls = format!("{}/model-calls", at(&executions[1]));
    for (path, count) in [
        ("/threads", 4),
        ("/executions", 3),
        ("/threads/main/messages", 26),
        ("/threads/main/files/workspace", 3),
        (&model_calls, 3),
    ] {
        let whole = server.items(&format!("{path}?limit=1000"));
        assert_eq!(whole.len(), count, "{path}");
        let mut cursor = Some(String::new());
        for expected in whole.chunks(2) {
            let page = server.get(&format!("{path}?limit=2{}", cursor.unwrap())).json();
            assert_eq!(list(&page["items"]), expected, "{path}");
            cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
        }
        assert_eq!(cursor, None, "{path}");
        for limit in ["-1", "0", "1001", "many", "99999999999999999999"] {
            let refused = server.get(&format!("{path}?limit={limit}"));
            assert_contains(&refused.assert_problem(422, "invalid_request"), "limit");
        }
    }
    assert_contains(&server.get("/threads?cursor=-1").assert_problem(422, "invalid_request"), "cursor");
}

fn executions_are_filtered_by_status_and_thread(mut site: Site) {
    let script = json!([{"when": "Write", "replies": [write_file("a", "a")]}, {"replies": [say("Done.")]}]);
    let server = site.script(script).start();
    let completed = server.run("Go.");
    let paused = server.run("Write.");
    let elsewhere = server.settle(&server.post("/executions", json!({"input": "Go."})).json());
    for (query, expected) in [
        ("status=completed", json!([elsewhere, completed])),
        ("thread_id=main", json!([paused, completed])),
        ("thread_id=main&status=interrupted", json!([paused])),
        ("thread_id=unknown", json!([])),
    ] {
        assert_eq!(server.items(&format!("/executions?{query}")), list(&expected), "{query}");
    }
}

fn the_state_holds_messages_todos_and_files(mut site: Site) {
    let todos = json!([{"content": "Write", "status": "completed"}]);
    let calls = together([write_file("notes/a", "abc"), call("write_todos", json!({"todos": todos}))]);
    let server = site.auto_approve().replies([calls, say("Done.")]).start();
    let state = server.get(&format!("{}?include=state", at(&server.run("Write.")))).json()["state"].take();
    let files = json!([{"path": "/workspace/notes/a", "kind": "file", "size": 3}]);
    assert_eq!(
        state,
        json!({"messages": server.items("/threads/main/messages"), "todos": todos, "files": files, "files_truncated": false,
               "outputs": {}})
    );
}

fn a_delete_stops_the_model_and_removes_everything(mut site: Site) {
    let model = Model::new();
    let server = site.env("WORKSPACE_DIR", site.folder("threads")).model(&model).start();
    let body = json!({"input": "Go.", "thread_id": THREAD, "files": {"a": "private"}});
    let execution = server.post("/executions", body).json();
    let mut events = server.watch(&execution);
    let request = model.request();
    request.stream("So far");
    events.until("message_delta");
    assert_eq!(site.files_holding("threads/.sessions", "private").len(), 1);

    assert_eq!(server.delete("/threads/main").status, 204);
    request.assert_abandoned();
    assert_eq!(events.next(), None);
    server.get(&at(&execution)).assert_problem(404, "not_found");
    until("the folder to go", || site.path("threads/.sessions").read_dir().unwrap().count() == 0);

    server.begin("Afresh.");
    assert_eq!(model.request().transcript(), ["user: Afresh."]);
    server.file("a").assert_problem(404, "not_found");
}

fn a_delete_kills_the_command_and_leaves_a_host_folder(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let server = site.auto_approve().host_workspace().replies([CommandGate::command(), say("Done.")]).start();
    let gate = CommandGate::reached(&site, &mut server.watch(&server.begin("Run.")));
    assert_eq!(server.delete("/threads/main").status, 204);
    gate.assert_abandoned();
    assert_eq!(site.read("workspace/runs"), "ran\n");
}
