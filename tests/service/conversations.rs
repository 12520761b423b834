//! Summaries, steering and structured answers.

use crate::support::*;

on_each_database!(
    a_refused_conversation_is_summarised_and_stays_readable,
    steering_reaches_the_model_once_even_as_it_answers
);

fn a_refused_conversation_is_summarised_and_stays_readable(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let body = json!({"input": "The task.", "thread_id": THREAD, "files": {"long": "A line of words.\n".repeat(1900)}});
    let execution = server.post("/executions", body).json();
    model.request().call("read_file", json!({"file_path": "long"}));
    model.request().refuse(400, "the request exceeds the available context size, try increasing it");
    let summary = model.request();
    assert!(summary.body.get("tools").is_none());
    summary.say("It was read.");
    let next = model.request();
    server.kill();

    let server = site.start();
    let again = model.request();
    assert_eq!((&again.body, list(&again.body["messages"]).len()), (&next.body, 2));
    for part in ["The task.", "It was read."] {
        assert_contains(&again.body["messages"][1].to_string(), part);
    }
    again.say("Done.");
    assert_eq!(server.watch(&execution).until("context_compacted").data["summary"], "It was read.");
    assert_eq!((&server.settle(&execution)["output"], server.transcript().len()), (&json!("Done."), 4));
}

#[test]
fn a_first_message_that_is_too_long_fails_with_the_providers_words() {
    let mut site = Site::new();
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("The task.");
    model.request().refuse(400, "This model's maximum context length is 5 tokens.");
    assert_contains(text(&server.settle(&execution)["error"]["message"]), "maximum context length");
}

fn steering_reaches_the_model_once_even_as_it_answers(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("North.");
    let first = model.request();
    let body = json!({"input": "South.", "thread_id": THREAD, "on_busy": "steer"});
    for _ in 0..2 {
        let steered = server.request(Method::POST, "/executions").header("idempotency-key", "k").json(&body).fetch();
        assert_eq!(steered.json()["id"], execution["id"]);
    }
    let with_files = json!({"input": "West.", "thread_id": THREAD, "on_busy": "steer", "files": {"a": "x"}});
    server.post("/executions", with_files).assert_problem(409, "thread_busy");
    first.say("Went north.");
    model.request().say("Went south.");
    assert_eq!(server.settle(&execution)["output"], "Went south.");
    assert_eq!(
        server.transcript(),
        ["user: North.", "assistant: Went north.", "user: South.", "assistant: Went south."]
    );
}

#[test]
fn an_answer_that_breaks_the_schema_goes_back_to_the_model_three_times() {
    let mut site = Site::new();
    let model = Model::new();
    let server = site.model(&model).agent(json!({"response_format": {"type": "object", "required": ["n"]}})).start();
    let execution = server.begin("Count.");
    model.request().say("{}");
    let corrected = model.request();
    assert_contains(corrected.transcript().last().unwrap(), r#""n" is a required property"#);
    corrected.say(r#"{"n": 1}"#);
    assert_eq!(server.settle(&execution)["structured_output"], json!({"n": 1}));

    let execution = server.begin("Again.");
    (0..4).for_each(|_| model.request().say("One."));
    assert_eq!(server.settle(&execution)["error"]["code"], "invalid_output");
}

#[test]
fn steering_is_read_before_a_retry() {
    let mut site = Site::new();
    let model = Model::new();
    let server = site.model(&model).start();
    server.begin("North.");
    let first = model.request();
    server.post("/executions", json!({"input": "South.", "thread_id": THREAD, "on_busy": "steer"})).json();
    first.refuse(503, "busy");
    assert_contains(model.request().transcript().last().unwrap(), "South.");
}

#[test]
fn results_that_together_exceed_the_window_are_summarised_by_a_request_that_fits() {
    const WINDOW: usize = 16_000;
    let model = Model::new();
    let mut site = Site::new();
    let mut settings = model.settings();
    settings["context_window"] = WINDOW.into();
    let server = site.agent(json!({"model": settings})).start();
    let files = json!({"long": "A line of words.\n".repeat(600)});
    let execution = server.post("/executions", json!({"input": "The task.", "files": files})).json();
    model.request().calls(&[("read_file", r#"{"file_path": "long"}"#); 15]);

    let summary = model.request();
    assert_eq!(summary.transcript()[0].matches("Result of read_file").count(), 15);
    assert!(summary.body.to_string().len() < WINDOW * 2);
    summary.say("It was read.");
    let next = model.request();
    assert!(next.body.to_string().len() < WINDOW * 3);
    next.say("Done.");
    assert_eq!(server.settle(&execution)["output"], "Done.");
}

#[test]
fn a_saved_result_of_one_long_line_is_read_in_pieces_that_are_not_saved_again() {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let mut site = Site::new();
    let server = site.auto_approve().model(&model).start();
    let execution = server.begin("Go.");
    model.request().call("execute", json!({"command": "head -c 100000 /dev/zero | tr '\\0' '~'"}));
    let saved = |text: &str| {
        Some(format!("/holdfast/results/{}.txt", text.split_once("/holdfast/results/")?.1.split_once(".txt")?.0))
    };
    let mut request = model.request();
    let path = saved(request.transcript().last().unwrap()).unwrap();

    let mut next = Some(0);
    let mut pieces = Vec::new();
    while let Some(from) = next {
        request.call("read_file", json!({"file_path": path, "column": from}));
        request = model.request();
        let piece = request.transcript().pop().unwrap();
        next = piece.split_once("column=").map(|(_, rest)| rest.split(',').next().unwrap().parse::<u64>().unwrap());
        pieces.push(piece.matches('~').count());
    }
    assert!(pieces.len() > 1 && pieces.iter().sum::<usize>() == 100_000, "{pieces:?}");
    request.say("Done.");
    server.settle(&execution);
    assert_eq!(column(&server.items("/threads/main/files/holdfast/results"), "path"), [path]);
}

#[test]
fn what_is_saved_of_a_command_that_prints_without_end_is_capped_and_says_so() {
    if !shell_works("auto") {
        return;
    }
    let endless = call("execute", json!({"command": "yes", "timeout": 2}));
    let mut site = Site::new();
    let server = site.auto_approve().replies([endless, say("Done.")]).start();
    assert_eq!(results(&server.history(&server.run("Go.")))[0]["error"]["code"], "timeout");
    let path = server.items("/threads/main/files/holdfast/results")[0]["path"].clone();
    let saved = server.get(&format!("/threads/main/files{}", text(&path)));
    assert!(saved.text().len() < (2 << 20) + 1000);
    assert!(saved.text().contains(" bytes of output dropped]"));
}

/// Begins a task whose next step is over 80% of the window, but within it.
fn nearly_full(site: &mut Site, model: &Model) -> (Server, Value) {
    let mut settings = model.settings();
    settings["context_window"] = 100_000.into();
    settings["max_tokens"] = 1000.into();
    let server = site.agent(json!({"model": settings})).start();
    let execution = server.begin("The task.");
    let first = model.request();
    first.stream(&"Some early words. ".repeat(4000));
    first.call("ls", json!({}));
    let second = model.request();
    second.count_tokens(90_000, 10);
    second.call("glob", json!({"pattern": "*"}));
    (server, execution)
}

#[test]
fn only_a_whole_summary_replaces_the_history() {
    let model = Model::new();
    let mut site = Site::new();
    let (server, execution) = nearly_full(&mut site, &model);
    model.request().cut_off("The user wa");
    model.request().say("I'm sorry, but I can't help with that.");
    model.request().call("ls", json!({}));
    let last = model.request();
    assert_contains(&last.transcript()[0], "at most 66 words");
    last.say("Files were listed.");
    model.request().say("Done.");
    let summaries = server.history(&execution).into_iter().filter(|event| event.data["type"] == "context_compacted");
    assert_eq!(summaries.map(|event| event.data["summary"].clone()).collect::<Vec<_>>(), ["Files were listed."]);
}

#[test]
fn without_a_usable_summary_the_agent_goes_on_while_its_history_fits() {
    let model = Model::new();
    let mut site = Site::new();
    let (server, execution) = nearly_full(&mut site, &model);
    (0..4).for_each(|_| model.request().say(""));
    let step = model.request();
    assert_contains(&step.transcript()[1], "Some early words.");
    step.count_tokens(120_000, 10);
    step.call("ls", json!({}));
    (0..4).for_each(|_| model.request().say(""));
    assert_contains(text(&server.settle(&execution)["error"]["message"]), "summary of the conversation was empty");
}
