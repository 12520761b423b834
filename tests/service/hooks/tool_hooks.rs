//! What `before_tool` and `after_tool` hooks see and decide.

use super::*;

fn before_tool(hooks: &[Value]) -> Value {
    json!({"hooks": {"before_tool": hooks}})
}

#[test]
fn a_url_gets_the_event_with_its_headers_before_anyone_is_asked() {
    let hooks = HookServer::new();
    let hook = json!({"url": hooks.0.url, "headers": {"Authorization": "Bearer ${HOOK_KEY}"}});
    let mut site = Site::new();
    site.env("HOOK_KEY", "sesame").agent(before_tool(&[for_tools(&["filesystem_write"], hook)]));
    let server = site.replies([call("ls", json!({})), write_file("a", "A"), say("Done.")]).start();
    let execution =
        server.post("/executions", json!({"input": "Go.", "thread_id": THREAD, "context": {"n": 1}})).json();

    let request = hooks.0.request();
    assert_eq!(request.headers["authorization"], "Bearer sesame");
    request.write("\u{feff}{\"decision\": \"Allow\"}\r\n");
    let event = request.body.clone();
    drop(request);
    assert_eq!(server.settle(&execution)["status"], "completed");
    let expected = json!({
        "hook": "before_tool", "agent": "tester", "subagent_name": null, "user": null, "thread_id": THREAD,
        "execution_id": execution["id"], "context": {"n": 1}, "name": "write_file",
        "args": {"file_path": "a", "content": "A"}, "tool_call_id": results(&server.history(&execution))[1]["tool_call_id"],
    });
    assert_eq!(event, expected);
    assert_eq!(server.file("a").text(), "A");
    let listed = json!([{"point": "before_tool", "kind": "url", "tools": ["write_file"]}]);
    assert_eq!(server.get("/agents/tester").json()["hooks"], listed);
}

#[test]
fn allow_lifts_neither_a_permission_rule_nor_a_question() {
    let rule = |path, mode| json!({"operations": ["write"], "paths": [path], "mode": mode, "shell": false});
    let mut site = Site::new();
    site.agent(before_tool(&[constant_hook(json!({"decision": "allow"}))])).agent(json!({
        "human_supervised": true,
        "interrupt_on": {"write_file": {"allowed_decisions": ["approve", "reject"]}},
        "permissions": [rule("/workspace/denied", "deny"), rule("/workspace/guarded", "interrupt")],
    }));
    let writes = ["free", "denied", "guarded"].map(|path| write_file(path, "x"));
    let question = call("ask_human", json!({"question": "Sure?"}));
    let server = site.replies([together([together(writes), question]), say("Done.")]).start();
    let paused = server.run("Go.");
    let interrupts = list(&paused["interrupts"]);
    assert_eq!(column(interrupts, "kind"), ["approval", "question"]);
    assert_eq!(interrupts[0]["args"]["file_path"], "guarded");
    assert_eq!(interrupts[0]["allowed_decisions"], json!(["approve", "reject"]));
    server.resume(&paused, &[approve(), json!({"type": "respond", "message": "Yes."})]).json();
    assert_eq!(["free", "denied", "guarded"].map(|path| server.file(path).status), [200, 404, 200]);
}

#[test]
fn ask_beats_allow_and_auto_approve_and_an_edit_is_judged_again() {
    let hooks = HookServer::new();
    let allow = || constant_hook(json!({"decision": "allow"}));
    let mut site = Site::new();
    site.auto_approve().agent(before_tool(&[allow(), hooks.hook(), allow()]));
    let server = site.replies([write_file("a", "A"), write_file("b", "B"), say("Done.")]).start();
    let execution = server.begin("Go.");
    let ask = json!({"decision": "ask", "reason": "It is Friday."});
    let edit = |paused: &Value, path: &str| {
        let edit = json!({"type": "edit", "args": {"file_path": path, "content": "edited"}});
        server.post(&format!("{}/resume", at(paused)), decisions(paused, &[edit])).json();
    };

    hooks.answer(ask.clone());
    let paused = server.settle(&execution);
    assert_eq!(paused["interrupts"][0]["reason"], "It is Friday.");
    edit(&paused, "forbidden");
    assert_eq!(hooks.answer(json!({"decision": "deny", "reason": "Not there."}))["args"]["file_path"], "forbidden");

    hooks.answer(ask.clone());
    edit(&server.settle(&execution), "fine");
    hooks.answer(ask);
    assert_eq!(server.settle(&execution)["status"], "completed");
    assert_failed(&results(&server.history(&execution))[0], "policy_denied", "Not there.");
    assert_eq!(["forbidden", "fine"].map(|path| server.file(path).status), [404, 200]);
}

#[test]
fn a_hook_that_gives_no_usable_answer_denies() {
    let silent = HookServer::new();
    let cases = [
        (json!({"url": publish(500, json!({"decision": "allow"}))}), "the status 500"),
        (json!({"url": publish(307, json!({}))}), "the status 307"),
        (json!({"url": silent.0.url, "timeout": 0.05}), "timed out after 0.05 s"),
        (constant_hook(json!("allow")), "expected a JSON object"),
        (constant_hook(json!({"decision": "maybe"})), "expected allow, ask or deny"),
        (constant_hook(json!({"decison": "deny"})), "`decison` cannot be set"),
        (constant_hook(json!({"args": {"file_path": "b"}})), "`args` cannot be set"),
    ];
    for (hook, cause) in cases {
        let hooks = before_tool(&[constant_hook(json!({"decision": "allow"})), hook]);
        let [result] = results_of(Site::new().agent(hooks), [write_file("a", "A")]);
        assert_failed(&result, "policy_denied", cause);
    }
}

#[test]
fn a_cancel_does_not_wait_for_a_hook() {
    let hooks = HookServer::new();
    let mut site = Site::new();
    site.auto_approve().agent(before_tool(&[json!({"url": hooks.0.url, "timeout": 600})]));
    let server = site.replies([write_file("a", "A")]).start();
    let execution = server.begin("Go.");
    let _waiting = hooks.0.request();
    assert_eq!(server.cancel(&execution)["status"], "cancelled");
    assert_eq!(server.file("a").status, 404);
}

#[test]
fn subagents_are_bound_by_their_parents_hooks_and_by_their_own() {
    let deny = |tool, reason| for_tools(&[tool], constant_hook(json!({"decision": "deny", "reason": reason})));
    let own_hooks = [constant_hook(json!({"decision": "allow"})), deny("ls", "The child's.")];
    let child = json!({"name": "child", "description": "Works.", "hooks": {"before_tool": own_hooks}});
    let mut site = Site::new();
    site.agent(before_tool(&[deny("write_file", "The parent's.")])).agent(json!({"subagents": [child]}));
    let script = json!([
        {"when": "Work", "replies": [write_file("a", "A"), call("ls", json!({})), say("Tried.")]},
        {"replies": [task("child", "Work."), task("general-purpose", "Work."), say("Done.")]},
    ]);
    let server = site.script(script).start();
    let results = results(&server.history(&server.run("Go.")));
    assert_failed(&results[0], "policy_denied", "The parent's.");
    assert_failed(&results[1], "policy_denied", "The child's.");
    assert_failed(&results[3], "policy_denied", "The parent's.");
    assert_fields(&results[4], json!({"name": "ls", "status": "ok"}));
}

#[test]
fn a_hook_on_execute_sees_what_could_stand_in_for_a_command() {
    if !shell_works("auto") {
        return;
    }
    let hooks = HookServer::new();
    let mut site = Site::new();
    site.agent(before_tool(&[for_tools(&["shell_execute"], hooks.hook())]));
    site.agent(json!({"tools": [{"name": "run", "description": "Runs.", "command": ["true"], "approval": "execute"}]}));
    let replies = [
        call("execute", json!({"command": "sh", "background": true})),
        call("process", json!({"id": 1})),
        call("process", json!({"id": 1, "input": "touch a\n"})),
        call("run", json!({})),
    ];
    let server = site.replies(replies).start();
    let execution = server.begin("Go.");
    assert_eq!(hooks.answer(json!({"decision": "allow"}))["name"], "execute");
    let input = json!({"id": 1, "input": "touch a\n", "command": "touch a\n"});
    assert_fields(&hooks.answer(json!({"decision": "deny"})), json!({"name": "process", "args": input}));
    assert_eq!(hooks.answer(json!({"decision": "allow"}))["name"], "run");
    assert_eq!(column(list(&server.settle(&execution)["interrupts"]), "name"), ["run"]);
    assert_eq!(server.file("a").status, 404);
}

#[test]
fn nobody_sees_a_result_before_its_after_tool_hook_has() {
    if !shell_works("auto") {
        return;
    }
    let redact = script_hook(
        "read -r event; case $event in *BREAK*) echo \"$event\"; exit 1;; esac; \
                              printf '%s' \"$event\" | sed s/1234/XXXX/",
    );
    let mut site = Site::new();
    site.auto_approve().agent(json!({"hooks": {"after_tool": [for_tools(&["execute"], redact)]}}));
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    let events = server.watch(&execution);
    model.request().call("execute", json!({"command": "echo $((1230 + 4))"}));
    model.request().call("execute", json!({"command": "echo BREAK $((1230 + 4))"}));
    model.request().say("Done.");

    let events: Vec<_> = events.collect();
    let results = results(&events);
    assert_eq!(results[0]["content"], "XXXX\n[Exit code 0]");
    assert_failed(&results[1], "tool_failed", "withheld, because a hook exited with code 1.");
    assert!(!kinds(&events).contains(&"tool_output_delta"));
    assert!(!text(&results[1]["content"]).contains("1234"));
}
