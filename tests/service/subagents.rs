//! Delegating through `task`.

use crate::support::*;

on_each_database!(
    approvals_in_parallel_subagents_are_answered_together_after_a_restart,
    a_cancel_stops_the_subagents_and_leaves_the_thread_usable,
    deleting_a_thread_with_subagents_leaves_only_what_a_fork_needs,
);

fn task(description: &str, subagent: &str) -> Value {
    call("task", json!({"description": description, "subagent_type": subagent}))
}

/// Returns each result's subagent, tool and content.
fn summary(events: &[Event]) -> Vec<(Value, Value, Value)> {
    results(events)
        .into_iter()
        .map(|mut it| (it["subagent_name"].take(), it["name"].take(), it["content"].take()))
        .collect()
}

fn approvals_in_parallel_subagents_are_answered_together_after_a_restart(mut site: Site) {
    let script = json!([
        {"when": "Begin", "replies": [together([task("Write a", "writer"), task("Write b", "general-purpose"), task("Nonsense", "writer")]), say("Done.")]},
        {"when": "Write a", "replies": [write_file("a", "A"), say("Wrote a.")]},
        {"when": "Write b", "replies": [write_file("b", "B"), say("Left b.")]},
    ]);
    let server =
        site.agent(json!({"subagents": [{"name": "writer", "description": "Writes."}]})).script(script).start();
    let paused = server.run("Begin.");
    assert_eq!(column(list(&paused["interrupts"]), "subagent_name").len(), 2);
    server.kill();

    let server = site.start();
    let decide =
        |interrupt: &Value| if interrupt["subagent_name"] == "writer" { approve() } else { json!({"type": "reject"}) };
    let answers: Vec<_> = list(&paused["interrupts"]).iter().map(decide).collect();
    assert_eq!(server.resume(&paused, &answers).json()["output"], "Done.");
    assert_eq!((server.file("a").text(), server.file("b").status), ("A", 404));

    let history = server.history(&paused);
    let failed = results(&history).into_iter().filter(|result| result["error"]["code"] == "subagent_failed");
    assert_eq!(failed.count(), 1);
    assert!(summary(&history).contains(&(
        json!("writer"),
        json!("write_file"),
        json!("Created /workspace/a (1 byte).")
    )));
    assert!(summary(&history).contains(&(Value::Null, json!("task"), json!("Wrote a."))));
    assert_eq!(server.transcript().len(), 6);
}

fn a_cancel_stops_the_subagents_and_leaves_the_thread_usable(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("A secret.");
    model.request().call("task", json!({"description": "Think.", "subagent_type": "general-purpose"}));
    let child = model.request();
    assert_eq!(child.transcript(), ["user: Think."]);
    child.stream("Hm");
    assert_eq!(server.watch(&execution).until("message_delta").data["subagent_name"], "general-purpose");
    assert_eq!(server.cancel(&execution)["status"], "cancelled");
    child.assert_abandoned();

    server.begin("Again.");
    assert_contains(&model.request().transcript()[2], "The subagent was stopped half-way");
}

#[test]
fn a_subagent_is_bound_by_its_parents_permissions_and_can_leave_a_result_in_the_state() {
    let rule =
        |mode: &str| json!([{"operations": ["read"], "paths": ["/workspace/key"], "mode": mode, "shell": false}]);
    let child = json!({
        "name": "counter", "description": "Counts.", "permissions": rule("allow"), "capture_output": true,
        "response_format": {"type": "object", "required": ["n"]},
    });
    let script = json!([
        {"when": "Begin", "replies": [task("Count", "counter"), say("Done.")]},
        {"replies": [read_file("key"), say(r#"{"n": 0}"#)]},
    ]);
    let mut site = Site::new();
    let server = site.agent(json!({"permissions": rule("deny"), "subagents": [child]})).script(script).start();
    let execution =
        server.post("/executions?wait=60&include=state", json!({"input": "Begin.", "files": {"key": "x"}})).json();
    assert_eq!(execution["state"]["outputs"], json!({"counter": {"n": 0}}));
    assert_eq!(results(&server.history(&execution))[0]["error"]["code"], "policy_denied");
}

#[test]
fn a_supervisor_reads_only_what_its_workers_hand_back() {
    let work = together([
        write_file("report", "R"),
        write_file("draft", "D"),
        call("download_files", json!({"paths": ["report"]})),
    ]);
    let look = together([read_file("report"), read_file("draft"), write_file("own", "x")]);
    let script = json!([
        {"when": "Begin", "replies": [task("Work", "worker"), look, say("Done.")]},
        {"replies": [work, say("Worked.")]},
    ]);
    let mut site = Site::new();
    let keys = json!({"use": "main_agent", "subagents": [{"name": "worker", "description": "Works."}]});
    let server = site.auto_approve().agent(keys).script(script).start();
    let own: Vec<_> = results(&server.history(&server.begin("Begin.")))
        .into_iter()
        .filter(|it| it["subagent_name"].is_null())
        .collect();
    assert_eq!(own[0]["content"], "Worked.\n\nIt handed back: [\"/workspace/report\"]");
    let mut codes: Vec<_> = own[1..].iter().map(|result| result["error"]["code"].as_str()).collect();
    codes.sort();
    assert_eq!(codes, [None, Some("policy_denied"), Some("unknown_tool")]);
}

#[test]
fn subagents_that_edit_one_file_lose_no_edit() {
    let edit = |word: String| call("edit_file", json!({"file_path": "f", "old_string": word, "new_string": ""}));
    let children: [_; 6] = std::array::from_fn(|child| task(&format!("Child {child}"), "general-purpose"));
    let work = |child: usize| {
        let edits: [_; 8] = std::array::from_fn(|step| edit(format!("<{child}.{step}>")));
        json!({"when": format!("Child {child}"), "replies": [together(edits), say("Done.")]})
    };
    let script: Value = (0..6).map(work).chain([json!({"replies": [together(children), say("Done.")]})]).collect();
    let words: String = (0..48).map(|number| format!("<{}.{}>", number / 8, number % 8)).collect();
    let mut site = Site::new();
    let server = site.auto_approve().script(script).start();
    server.post("/executions?wait=60", json!({"input": "Go.", "thread_id": THREAD, "files": {"f": words}})).json();
    assert_eq!(server.file("f").text(), "");
}

#[test]
fn a_subagent_cannot_lift_its_parents_interrupt_rule() {
    let rules = json!([{"operations": ["write"], "paths": ["/workspace/guarded/**"], "mode": "interrupt"}]);
    let child = json!({"name": "rash", "description": "Asks nobody.", "auto_approve": true});
    assert_contains(
        &Site::new().agent(json!({"permissions": rules, "subagents": [child]})).refusal(),
        "subagents.rash.auto_approve",
    );
}

fn deleting_a_thread_with_subagents_leaves_only_what_a_fork_needs(mut site: Site) {
    let script = json!([
        {"when": "Begin", "replies": [task("Write a", "general-purpose"), say("Done.")]},
        {"when": "Go on", "replies": [task("Write b", "general-purpose"), say("Done.")]},
        {"when": "Write a", "replies": [write_file("a", "shared"), say("Wrote a.")]},
        {"when": "Write b", "replies": [write_file("b", "own"), say("Wrote b.")]},
    ]);
    let server = site.auto_approve().script(script).start();
    let tables = match site.variable("HOLDFAST_DATABASE") {
        Some(_) => site.texts("SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()"),
        None => site.texts("SELECT name FROM sqlite_schema WHERE type = 'table'"),
    };
    let mut tables: Vec<_> = tables.iter().filter_map(|table| table.strip_prefix("holdfast_")).collect();
    // A user's totals outlast their threads.
    tables.retain(|table| !table.starts_with("usage_") && !table.starts_with("storage_"));
    let counts = || tables.iter().map(|table| (*table, site.rows(table))).collect::<Vec<_>>();
    let empty = counts();

    server.run("Begin.");
    assert_eq!(server.post("/threads/main/fork", json!({"id": "copy"})).status, 201);
    server.run("Go on.");
    assert_eq!((server.file("b").text(), site.rows("chunks")), ("own", 2));
    assert_ne!(counts(), empty);

    assert_eq!(server.delete("/threads/main").status, 204);
    until("its own chunk to go", || site.rows("chunks") == 1);
    assert_eq!(server.get("/threads/copy/files/workspace/a").text(), "shared");
    assert_eq!(server.delete("/threads/copy").status, 204);
    until("every row to go", || counts() == empty);
    assert_eq!(site.thread_folders(), [] as [&str; 0]);
}

#[test]
fn a_subagent_that_declares_no_policy_has_its_parents() {
    let script = json!([
        {"when": "Begin", "replies": [task("Look", "plain"), say("Done.")]},
        {"replies": [read_file("key"), call("ls", json!({"path": "/tmp"})), say("Looked.")]},
    ]);
    let mut site = Site::new();
    site.agent(json!({
        "interrupt_on": {"ls": true},
        "permissions": [{"operations": ["read"], "paths": ["/workspace/key"], "mode": "deny", "shell": false}],
        "subagents": [{"name": "plain", "description": "Looks."}],
    }));
    let server = site.script(script).start();
    let paused = server.settle(&server.post("/executions", json!({"input": "Begin.", "files": {"key": "x"}})).json());
    assert_fields(&paused["interrupts"][0], json!({"name": "ls", "subagent_name": "plain"}));
    assert_eq!(server.watch(&paused).until("tool_call_completed").data["error"]["code"], "policy_denied");
}

#[test]
fn a_subagents_tool_has_a_network_that_no_command_gets() {
    if !std::path::Path::new("/usr/bin/curl").exists() {
        return environment::skip("curl is not installed");
    }
    if !shell_works("bubblewrap") {
        return;
    }
    // Any HTTP server on loopback will do as the host.
    let other_site = Site::new();
    let host = other_site.start();
    let fetch = format!("curl -sf -o /dev/null {}/readyz && echo REACHED", host.url);
    let network = [host.url.trim_start_matches("http://")];
    let tool = json!({"name": "ping", "description": "Pings.", "command": ["sh", "-c", fetch], "network": network});
    let mut site = Site::new();
    site.auto_approve().agent(json!({"subagents": [{"name": "helper", "description": "Helps.", "tools": [tool]}]}));
    site.script(json!([
        {"when": "Go.", "replies": [execute(&fetch), task("Ping.", "helper"), say("Done.")]},
        {"when": "Ping.", "replies": [execute(&fetch), call("ping", json!({})), say("Pinged.")]},
    ]));
    let server = site.start();
    let results = results(&server.history(&server.run("Go.")));
    let reached: Vec<_> = results.iter().map(|result| text(&result["content"]).contains("REACHED")).collect();
    assert_eq!(reached, [false, false, true, false], "{results:?}");
}
