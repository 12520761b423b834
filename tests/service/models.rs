//! What is asked of a model, and what is recorded of it.

mod providers;

use crate::support::*;

on_each_database!(
    every_request_is_recorded_and_its_tokens_counted,
    a_refusal_fails_the_execution_in_the_providers_words,
    the_step_limit_holds_for_each_execution,
);

fn every_request_is_recorded_and_its_tokens_counted(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Look.");
    let request = model.request();
    request.count_tokens(5000, 7);
    request.call("ls", json!({"path": "/workspace"}));
    model.request().refuse(503, "Too busy.");
    let request = model.request();
    request.count_tokens(6000, 20);
    request.say("Nothing there.");

    let ended = server.settle(&execution);
    assert_eq!(ended["status"], "completed");
    assert_fields(&ended["usage"], json!({"input_tokens": 11000, "output_tokens": 27}));
    assert_contains(text(&server.watch(&execution).until("model_retry").data["reason"]), "Too busy.");
    let calls = server.items(&format!("{}/model-calls", at(&execution)));
    assert_eq!(column(&calls, "model"), ["openai:mock"; 3]);
    assert_eq!(column(&calls, "outcome"), ["ok", "error", "ok"]);
    assert_eq!(column(&column(&calls, "usage"), "input_tokens"), [5000, 0, 6000]);
    assert_contains(text(&calls[1]["error"]), "Too busy.");

    let next = server.begin("And again.");
    let request = model.request();
    request.count_tokens(7000, 1);
    request.say("No.");
    assert_fields(&server.settle(&next)["usage"], json!({"input_tokens": 7000, "output_tokens": 1}));
    assert_eq!(server.items(&format!("{}/model-calls", at(&next))).len(), 1);
}

fn a_refusal_fails_the_execution_in_the_providers_words(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    model.request().refuse(400, "No such model.");
    let error = server.settle(&execution)["error"].take();
    assert_fields(&error, json!({"code": "model_error", "retryable": false}));
    assert_contains(text(&error["message"]), "No such model.");
    assert_eq!(server.watch(&execution).until("execution_failed").data["error"], error);

    let next = server.begin("Try again.");
    model.request().say("Done.");
    assert_eq!(server.settle(&next)["status"], "completed");
}

fn the_step_limit_holds_for_each_execution(mut site: Site) {
    let look = call("ls", json!({"path": "/workspace"}));
    let done = say("Done.");
    site.script(json!([{"when": "three", "replies": [look, look, done]}, {"when": "two", "replies": [look, done]}]));
    let server = site.agent(json!({"limits": {"max_steps": 2}})).start();

    let failed = server.run("Take three steps.");
    assert_fields(&failed["error"], json!({"code": "step_limit", "retryable": false}));
    assert_eq!(column(&results(&server.history(&failed)), "status"), ["ok", "ok"]);
    assert_eq!(server.run("Take two steps.")["status"], "completed");
}

#[test]
fn a_key_is_sent_to_the_model_and_kept_nowhere() {
    const KEY: &str = "sk-test-4f1c9a7e2b6d";
    let model = Model::new();
    let mut site = Site::new();
    site.env("OPENAI_BASE_URL", &model.url);
    let server = site.model(&model).env("OPENAI_API_KEY", KEY).env("HOLDFAST_LOG", "trace").start();
    let execution = server.begin("Go.");
    let request = model.request();
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    request.refuse(401, &format!("Incorrect key: {KEY}"));

    let answers = format!("{} {}", server.settle(&execution), server.get("/agents").text());
    // A killed server leaves its write-ahead log to be searched too.
    for shown in [answers, server.kill().stderr] {
        assert_contains(&shown, "Incorrect key");
        assert!(!shown.contains(KEY), "{shown}");
    }
    assert!(!site.files_holding("data", "Incorrect key").is_empty());
    assert_eq!(site.files_holding("", KEY), Vec::<std::path::PathBuf>::new());
}
