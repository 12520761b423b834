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
    let model = Model::new();
    let mut site = Site::new();
    let mut settings = model.settings();
    settings["idle_timeout"] = 0.2.into();
    settings["max_retries"] = 1.into();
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
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let execution = server.begin("word ".repeat(10_000));
    let request = model.request();
    request.count_tokens(2048, 1);
    request.say("Done.");
    assert_contains(text(&server.watch(&execution).until("warning").data["message"]), "dropped input");
    assert_eq!(server.settle(&execution)["status"], "completed");
}

#[test]
fn a_blank_reply_is_asked_for_again_and_never_taken_for_the_answer() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let execution = server.begin("Look.");
    model.request().call("ls", json!({}));
    model.request().say(" \n");
    let again = model.request();
    assert_contains(again.reminders().last().unwrap(), "Your last reply was empty");
    again.say("Nothing there.");
    assert_eq!(server.settle(&execution)["output"], "Nothing there.");
    assert_eq!(server.transcript().len(), 4);

    let execution = server.begin("Again.");
    (0..4).for_each(|_| model.request().say(""));
    assert_contains(text(&server.settle(&execution)["error"]["message"]), "no text and no tool call");
}

#[test]
fn a_reply_that_is_cut_off_is_continued_into_one_message() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(json!({"response_format": {"type": "object"}})).start();
    let execution = server.begin("Measure.");
    let first = model.request();
    first.count_tokens(100, 10);
    first.cut_off(r#"{"energy": 1.8"#);
    let rest = model.request();
    assert_eq!(rest.transcript(), ["user: Measure.", r#"assistant: {"energy": 1.8"#]);
    rest.count_tokens(120, 3);
    rest.say("79}");

    let completed = server.settle(&execution);
    assert_eq!(completed["structured_output"], json!({"energy": 1.879}));
    assert_fields(&completed["usage"], json!({"input_tokens": 220, "output_tokens": 13}));
    assert_eq!(server.transcript(), ["user: Measure.", r#"assistant: {"energy": 1.879}"#]);
    assert_eq!(server.items(&format!("{}/model-calls", at(&execution))).len(), 2);

    let endless = server.begin("Again.");
    (0..4).for_each(|_| model.request().cut_off("on and on "));
    assert_contains(text(&server.settle(&endless)["error"]["message"]), "raise model.max_tokens");
}

#[test]
fn a_reply_is_not_continued_past_the_token_budget() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(json!({"limits": {"max_tokens": 100}})).start();
    let execution = server.begin("Write.");
    let request = model.request();
    request.count_tokens(90, 20);
    request.cut_off("Once upon");
    assert_eq!(server.settle(&execution)["error"]["code"], "token_limit");
    model.assert_not_asked();
}
