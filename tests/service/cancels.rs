//! A cancel, at each stage of an execution.

use crate::support::*;

on_each_database!(
    it_stops_the_model_and_keeps_the_text_so_far,
    it_kills_the_command_and_keeps_what_it_wrote,
    it_ends_a_pause_and_answers_the_pending_call,
    it_takes_a_queued_execution_out_of_the_queue,
    it_leaves_an_ended_execution_as_it_is,
);

fn it_stops_the_model_and_keeps_the_text_so_far(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Tell a story.");
    let mut events = server.watch(&execution);
    let request = model.request();
    request.stream("Once upon");
    events.until("message_delta");

    let cancelled = server.cancel(&execution);
    assert_fields(&cancelled, json!({"status": "cancelled", "output": null, "error": null}));
    request.assert_abandoned();
    assert_eq!(kinds(&events.stored()), ["message_completed", "execution_cancelled"]);
    assert_eq!(server.cancel(&execution), cancelled);
    assert_eq!(column(&server.items(&format!("{}/model-calls", at(&execution))), "outcome"), ["cancelled"]);

    server.begin("Go on.");
    assert_eq!(model.request().transcript(), ["user: Tell a story.", "assistant: Once upon", "user: Go on."]);
}

fn it_kills_the_command_and_keeps_what_it_wrote(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let calls = together([CommandGate::command(), write_file("after", "x")]);
    let server = site.auto_approve().host_workspace().replies([calls, say("Done.")]).start();
    let execution = server.begin("Run.");
    let gate = CommandGate::reached(&site, &mut server.watch(&execution));

    assert_eq!(server.cancel(&execution)["status"], "cancelled");
    gate.assert_abandoned();
    let results = results(&server.history(&execution));
    assert_eq!(column(&results, "error"), vec![json!({"code": "cancelled", "retryable": false}); 2]);
    assert_eq!(results[0]["content"], "waiting\n[Cancelled while it ran]");
    assert_eq!(site.read("workspace/runs"), "ran\n");
    assert!(!site.path("workspace/after").exists());
}

fn it_ends_a_pause_and_answers_the_pending_call(mut site: Site) {
    let script = json!([{"when": "Write", "replies": [write_file("a", "a")]}, {"replies": [say("Hello.")]}]);
    let server = site.script(script).start();
    let paused = server.run("Write.");

    assert_fields(&server.cancel(&paused), json!({"status": "cancelled", "interrupts": []}));
    server.resume(&paused, &[approve()]).assert_problem(409, "not_interrupted");
    server.file("a").assert_problem(404, "not_found");
    server.run("Greet.");
    let answer = "tool: This call did not run, because the execution was cancelled.";
    assert_eq!(server.transcript()[2..], [answer, "user: Greet.", "assistant: Hello."]);
}

fn it_takes_a_queued_execution_out_of_the_queue(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let first = server.begin("First.");
    let request = model.request();
    let body = json!({"input": "Second.", "thread_id": THREAD, "on_busy": "enqueue", "files": {"a": "given"}});
    let queued = server.post("/executions", body).json();

    assert_eq!(server.cancel(&queued)["status"], "cancelled");
    assert_eq!(kinds(&server.history(&queued)), ["execution_cancelled"]);
    request.say("One.");
    assert_eq!(server.settle(&first)["status"], "completed");
    assert_eq!(server.transcript(), ["user: First.", "assistant: One."]);
    server.file("a").assert_problem(404, "not_found");
}

fn it_leaves_an_ended_execution_as_it_is(site: Site) {
    let server = site.start();
    let completed = server.run("Go.");
    assert_eq!(completed["status"], "completed");
    assert_eq!(server.cancel(&completed), completed);
}
