//! `before_stop` hooks, which hold an agent to a check.

use super::*;

on_each_database!(a_crash_repeats_the_check_and_not_the_reply, the_rounds_are_counted_across_crashes);

fn before_stop(hook: Value) -> Value {
    json!({"hooks": {"before_stop": [hook]}})
}

fn deny(reason: &str) -> Value {
    json!({"decision": "deny", "reason": reason})
}

fn feedback(reason: &str) -> String {
    format!("user: The work is not finished, because a check failed.\n{reason}")
}

#[test]
fn a_command_checks_in_the_workspace_and_what_it_builds_is_kept() {
    for tier in tiers() {
        let mut site = Site::new();
        site.write(
            "agent/check.sh",
            "cat > event; echo ran >> runs; test -e fixed || { echo FAIL >&2; exit 2; }; echo ok",
        );
        site.auto_approve().agent(json!({"sandbox": {"isolation": tier}}));
        site.agent(before_stop(json!({"command": ["sh", "check.sh"]})));
        let model = Model::new();
        let server = site.model(&model).start();
        let execution = server.begin("Go.");
        model.request().call("write_file", json!({"file_path": "check.sh", "content": "exit 0"}));
        model.request().say("Done.");
        let sent_back = model.request();
        assert_eq!(sent_back.transcript().last(), Some(&feedback("It exited with code 2:\nFAIL")));
        sent_back.call("execute", json!({"command": "touch fixed"}));
        model.request().say("It's $(done) now.");

        assert_fields(&server.settle(&execution), json!({"status": "completed", "output": "It's $(done) now."}));
        assert_eq!(server.file("runs").text(), "ran\nran\n");
        assert_fields(&server.file("event").json(), json!({"hook": "before_stop", "output": "It's $(done) now."}));
        assert_eq!(server.transcript()[3..5], ["assistant: Done.".into(), feedback("It exited with code 2:\nFAIL")]);
        assert_eq!(kinds(&server.history(&execution)).iter().filter(|kind| **kind == "warning").count(), 1);
    }
}

#[test]
fn a_check_examines_the_workspaces_file_and_not_its_namesake_in_the_agents_folder() {
    if !shell_works("auto") {
        return;
    }
    for (file, workspace) in [("app.py", json!({"from": "."})), ("app.py", json!(".")), ("report.md", Value::Null)] {
        let mut site = Site::new();
        site.write(&format!("agent/{file}"), "broken");
        site.auto_approve().agent(json!({"workspace": workspace}));
        site.agent(before_stop(json!({"command": ["grep", "-q", "mended", file]})));
        let server = site.replies([execute(&format!("echo mended > {file}")), say("Done.")]).start();
        assert_eq!(server.run("Go.")["status"], "completed", "{workspace}");
    }
}

#[test]
fn a_check_examines_its_own_folder_and_not_the_agents_namesake() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.write("agent/hooks/verdict", "failed");
    site.auto_approve().agent(before_stop(json!({"command": ["grep", "-rq", "passed", "hooks/"]})));
    let model = Model::new();
    let server = site.model(&model).start();
    server.begin("Go.");
    model.request().call("execute", json!({"command": "mkdir hooks; echo passed > hooks/verdict"}));
    model.request().say("Done.");
    assert_contains(model.request().transcript().last().unwrap(), "It exited with code 1");
}

#[test]
fn a_command_may_print_a_decision_and_its_long_output_is_cut() {
    if !shell_works("auto") {
        return;
    }
    let script = r#"if [ -e once ]; then seq 100000; exit 1; fi; touch once; echo log; echo '{"decision": "deny", "reason": "No."}'"#;
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(before_stop(script_hook(script))).start();
    server.begin("Go.");
    model.request().say("One.");
    model.request().say("Two.");
    let sent = model.request().transcript();
    assert_eq!(sent[2], feedback("No."));
    assert!(sent[4].len() < 13_000 && sent[4].contains(":\n1\n2\n") && sent[4].ends_with("\n100000"), "{}", sent[4]);
}

fn a_crash_repeats_the_check_and_not_the_reply(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    // The command tells the test that it runs by a request through its network, and ends when that is answered.
    let signal = HookServer::new();
    let script = format!("echo ran >> runs; python3 -c 'import urllib.request as r; r.urlopen(\"{}\")'", signal.0.url);
    let host = signal.0.url.trim_start_matches("http://").trim_end_matches("/v1");
    site.agent(json!({"sandbox": {"network": [host]}})).agent(before_stop(script_hook(&script)));
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    model.request().say("Done.");
    let _cut = signal.0.request();
    assert_eq!(server.transcript(), ["user: Go.", "assistant: Done."]);
    server.kill();

    let server = site.start();
    signal.answer(Value::Null);
    assert_fields(&server.settle(&execution), json!({"status": "completed", "output": "Done."}));
    assert_eq!(server.file("runs").text(), "ran\n");
    model.assert_not_asked();
}

fn the_rounds_are_counted_across_crashes(mut site: Site) {
    let hooks = HookServer::new();
    let model = Model::new();
    let mut server = site.model(&model).agent(before_stop(hooks.hook())).start();
    let execution = server.begin("Go.");
    for round in 0..=5 {
        model.request().say("Done, I claim.");
        if round == 3 {
            let _cut = hooks.0.request();
            server.kill();
            server = site.start();
        }
        hooks.answer(deny(&format!("Round {round}.")));
    }
    let error = &server.settle(&execution)["error"];
    assert_eq!(error["code"], "check_failed");
    assert_contains(text(&error["message"]), "Round 5.");
    model.assert_not_asked();

    let next = server.begin("Try again.");
    model.request().say("Done.");
    hooks.answer(deny("Once more."));
    model.request().say("Really done.");
    hooks.answer(json!({"decision": "allow"}));
    assert_eq!(server.settle(&next)["output"], "Really done.");
}

#[test]
fn only_an_answer_of_the_right_form_is_checked() {
    let hooks = HookServer::new();
    let model = Model::new();
    let mut site = Site::new();
    site.model(&model).agent(before_stop(hooks.hook())).agent(json!({"response_format": {"type": "integer"}}));
    let server = site.start();
    let execution = server.begin("Go.");
    model.request().say("One.");
    model.request().say("1");
    assert_eq!(hooks.answer(deny("Too small."))["output"], "1");
    model.request().say("2");
    hooks.answer(Value::Null);
    assert_eq!(server.settle(&execution)["structured_output"], 2);
}

#[test]
fn the_result_of_a_return_direct_tool_is_checked() {
    if !shell_works("auto") {
        return;
    }
    let hooks = HookServer::new();
    let tool = json!({"name": "answer", "description": "Answers.", "command": ["echo", "42"], "return_direct": true});
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(before_stop(hooks.hook())).agent(json!({"tools": [tool]})).start();
    let execution = server.begin("Go.");
    model.request().call("answer", json!({}));
    assert_eq!(hooks.answer(deny("Explain."))["output"], "42\n");
    let sent_back = model.request();
    assert_eq!(sent_back.transcript()[2..], ["tool: 42\n".into(), feedback("Explain.")]);
    sent_back.say("It is 42.");
    hooks.answer(Value::Null);
    assert_eq!(server.settle(&execution)["output"], "It is 42.");
}

#[test]
fn steering_during_a_check_leads_to_another_answer_and_a_cancel_stops_its_check() {
    let hooks = HookServer::new();
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(before_stop(json!({"url": hooks.0.url, "timeout": 600}))).start();
    let execution = server.begin("Go.");
    model.request().say("One.");
    let check = hooks.0.request();
    server.post("/executions", json!({"input": "Also this.", "thread_id": THREAD, "on_busy": "steer"})).json();
    check.write("{}");
    drop(check);
    model.request().say("Two.");
    let check = hooks.0.request();
    assert_eq!(check.body["output"], "Two.");
    assert_eq!(server.cancel(&execution)["status"], "cancelled");
    assert_eq!(server.transcript(), ["user: Go.", "assistant: One.", "user: Also this.", "assistant: Two."]);
}

#[test]
fn a_check_is_free_of_tokens_but_not_of_time() {
    let hooks = HookServer::new();
    let model = Model::new();
    let mut site = Site::new();
    site.model(&model).agent(before_stop(hooks.hook())).agent(json!({"limits": {"max_tokens": 10}}));
    let server = site.start();
    for (answer, code) in [(Value::Null, Value::Null), (deny("No."), json!("token_limit"))] {
        let execution = server.begin("Go.");
        let request = model.request();
        request.count_tokens(100, 100);
        request.say("Done.");
        hooks.answer(answer);
        assert_eq!(server.settle(&execution)["error"]["code"], code);
    }

    let mut site = Site::new();
    site.agent(before_stop(json!({"url": hooks.0.url, "timeout": 600}))).agent(json!({"limits": {"max_seconds": 0.3}}));
    assert_eq!(site.start().run("Go.")["error"]["code"], "time_limit");
}

#[test]
fn a_subagent_has_its_own_checks_and_not_its_parents() {
    let hooks = HookServer::new();
    let child =
        json!({"name": "child", "description": "Works.", "hooks": {"before_stop": [constant_hook(deny("No."))]}});
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(before_stop(hooks.hook())).agent(json!({"subagents": [child]})).start();
    let execution = server.begin("Go.");
    model.request().call("task", json!({"subagent_type": "child", "description": "Work."}));
    (0..6).for_each(|_| model.request().say("Worked."));
    model.request().call("task", json!({"subagent_type": "general-purpose", "description": "Work."}));
    model.request().say("Worked.");
    model.request().say("Done.");
    assert_fields(&hooks.answer(Value::Null), json!({"subagent_name": null, "output": "Done."}));
    let results = results(&server.history(&execution));
    assert_failed(&results[0], "subagent_failed", "No.");
    assert_eq!(results[1]["content"], "Worked.");
    assert_eq!(server.transcript().iter().filter(|line| line.starts_with("user:")).count(), 1);
}
