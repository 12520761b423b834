//! `kill -9` in the middle of a step.

use crate::support::*;

on_each_database!(
    a_cut_command_dies_and_never_runs_again,
    a_cut_model_call_is_asked_again_and_a_finished_call_is_not,
    a_cut_command_that_another_overlapped_is_not_run_again,
    a_queued_execution_survives,
    an_execution_that_keeps_dying_fails,
);

fn a_cut_command_dies_and_never_runs_again(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let calls = together([CommandGate::command(), write_file("after", "x")]);
    let server = site.auto_approve().host_workspace().replies([calls, say("Done.")]).start();
    let execution = server.begin("Run.");
    let gate = CommandGate::reached(&site, &mut server.watch(&execution));
    server.kill();
    gate.assert_abandoned();

    let server = site.start();
    assert_eq!(server.settle(&execution)["status"], "completed");
    let errors = column(&results(&server.history(&execution)), "error");
    assert_eq!(errors, [json!({"code": "outcome_unknown", "retryable": false}), Value::Null]);
    assert_eq!([site.read("workspace/runs"), site.read("workspace/after")], ["ran\n", "x"]);
}

fn a_cut_model_call_is_asked_again_and_a_finished_call_is_not(mut site: Site) {
    let model = Model::new();
    let server = site.auto_approve().host_workspace().model(&model).start();
    let execution = server.begin("Write.");
    model.request().call("write_file", json!({"file_path": "a", "content": "the agent's"}));
    let cut = model.request();
    cut.stream("Half a ");
    server.watch(&execution).until("message_delta");
    server.kill();
    site.write("workspace/a", "changed since");

    let server = site.start();
    let again = model.request();
    assert_eq!(again.body, cut.body);
    again.say("Whole.");
    assert_fields(&server.settle(&execution), json!({"status": "completed", "output": "Whole."}));
    let history = server.history(&execution);
    assert_eq!(
        kinds(&history)[3..],
        ["tool_call_completed", "model_retry", "message_completed", "execution_completed"]
    );
    assert_eq!(server.transcript()[3..], ["assistant: Whole."]);
    assert_eq!(site.read("workspace/a"), "changed since");
}

fn a_cut_command_that_another_overlapped_is_not_run_again(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let task =
        |description: &str| call("task", json!({"description": description, "subagent_type": "general-purpose"}));
    let script = json!([
        {"when": "Slow", "replies": [held_command("echo before >> log", "echo after >> log"), say("Slow.")]},
        {"when": "Quick", "replies": [execute("until [ -s log ]; do sleep 0.02; done; echo quick >> other"), say("Quick.")]},
        {"replies": [together([task("Slow"), task("Quick")]), say("Done.")]},
    ]);
    let server = site.auto_approve().script(script).start();
    let execution = server.begin("Go.");
    server.watch(&execution).until("tool_call_completed");
    server.kill();

    let server = site.start();
    assert_eq!(server.settle(&execution)["status"], "completed");
    let errors = column(&results(&server.history(&execution)), "error").into_iter().filter(|error| !error.is_null());
    assert_eq!(Vec::from_iter(errors), [json!({"code": "outcome_unknown", "retryable": false})]);
    assert_eq!([server.file("log").text(), server.file("other").text()], ["before\n", "quick\n"]);
}

fn a_queued_execution_survives(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    server.begin("First.");
    let _cut = model.request();
    let body = json!({"input": "Second.", "thread_id": THREAD, "on_busy": "enqueue", "files": {"a": "given"}});
    let queued = server.post("/executions", body).json();
    server.kill();

    let server = site.start();
    model.request().say("One.");
    model.request().say("Two.");
    assert_eq!(server.settle(&queued)["status"], "completed");
    assert_eq!(server.transcript(), ["user: First.", "assistant: One.", "user: Second.", "assistant: Two."]);
    assert_eq!(server.file("a").text(), "given");
}

fn an_execution_that_keeps_dying_fails(mut site: Site) {
    let model = Model::new();
    let mut server = site.model(&model).start();
    let execution = server.begin("Go.");
    for _ in 0..5 {
        let _cut = model.request();
        server.kill();
        server = site.start();
    }
    assert_fields(&server.settle(&execution)["error"], json!({"code": "crash_loop", "retryable": false}));
    model.assert_not_asked();
}
