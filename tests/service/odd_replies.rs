//! Replies that are broken or never end, and how the thread goes on.

use crate::support::*;

on_each_database!(
    broken_arguments_get_an_error_and_go_back_as_json,
    a_lone_surrogate_is_stored_as_a_replacement_character
);

fn broken_arguments_get_an_error_and_go_back_as_json(mut site: Site) {
    let model = Model::new();
    let server = site.auto_approve().model(&model).start();
    let execution = server.begin("Write.");
    model.request().calls(&[("write_file", r#"{"file_path": "a", "content": "say "hi""}"#)]);
    let next = model.request();
    assert_eq!(next.body["messages"][2]["tool_calls"][0]["function"], json!({"name": "write_file", "arguments": "{}"}));
    assert_contains(&next.transcript()[2], "not valid JSON");
    next.say("Done.");

    assert_eq!(server.settle(&execution)["status"], "completed");
    let expected = json!({"status": "error", "error": {"code": "invalid_arguments", "retryable": false}});
    assert_fields(&results(&server.history(&execution))[0], expected);
    server.file("a").assert_problem(404, "not_found");
}

fn a_lone_surrogate_is_stored_as_a_replacement_character(mut site: Site) {
    let model = Model::new();
    let server = site.auto_approve().model(&model).start();
    let execution = server.begin("Write.");
    let request = model.request();
    assert!(request.write("data: {\"choices\": [{\"delta\": {\"content\": \"a\\ud83d\"}}]}\n\n"));
    request.calls(&[("write_file", r#"{"file_path": "a", "content": "b\ud83d"}"#)]);
    let _cut = model.request();
    server.kill();

    let server = site.start();
    let next = model.request();
    assert_eq!(next.transcript()[1], "assistant: a\u{fffd}");
    next.say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
    assert_eq!(server.file("a").text(), "b\u{fffd}");
}

#[test]
fn a_stream_of_only_comments_is_retried_and_then_fails() {
    let (model, mut site) = (Model::new(), Site::new());
    let mut settings = model.settings();
    (settings["idle_timeout"], settings["max_retries"]) = (0.2.into(), 1.into());
    let server = site.agent(json!({"model": settings})).start();
    let execution = server.begin("Go.");
    for _ in 0..2 {
        let request = model.request();
        request.stream("So");
        until("the stream to be given up", || !request.write(": still here\n\n"));
    }
    let error = server.settle(&execution)["error"].take();
    assert_fields(&error, json!({"code": "model_error", "retryable": true}));
    assert_contains(text(&error["message"]), "idle_timeout");
    assert_eq!(kinds(&server.history(&execution)).iter().filter(|kind| **kind == "model_retry").count(), 1);
}

#[test]
fn a_server_that_drops_input_is_warned_of() {
    let (model, mut site) = (Model::new(), Site::new());
    let server = site.model(&model).start();
    let execution = server.begin("word ".repeat(10_000));
    let request = model.request();
    request.count_tokens(2048, 1);
    request.say("Done.");
    assert_contains(text(&server.watch(&execution).until("warning").data["message"]), "dropped input");
    assert_eq!(server.settle(&execution)["status"], "completed");
}
