use super::*;

fn item_event(stage: &str, index: Option<u64>, item: &Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item})
}

fn delta_event(what: &str, id: &str, delta: &str) -> Value {
    json!({"type": format!("response.{what}.delta"), "item_id": id, "delta": delta})
}

fn completed() -> Value {
    let usage = json!({"input_tokens": 9, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 3}});
    json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}})
}

#[tokio::test]
async fn a_reply_streams_and_goes_back_with_its_encrypted_reasoning() {
    let summary = json!([{"type": "summary_text", "text": "Hm"}]);
    let reasoning = json!({"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "SEALED"});
    let message = json!({"type": "message", "id": "msg", "phase": "commentary", "content": [{"text": "Looking."}]});
    let function = json!({"type": "function_call", "id": "fc", "call_id": "a", "name": "ls", "arguments": "{\"x\":1}"});
    let server = QueuedResponseServer::start([sse(&[
        item_event("added", Some(0), &json!({"type": "reasoning", "id": "rs", "encrypted_content": "SEA"})),
        delta_event("reasoning_summary_text", "rs", "Hm"),
        item_event("done", Some(0), &reasoning),
        item_event("done", Some(1), &json!({"type": "reasoning", "id": "only-stored", "summary": []})),
        item_event("added", Some(2), &message),
        delta_event("output_text", "msg", "Looking."),
        item_event("done", Some(2), &message),
        item_event("added", Some(3), &function),
        delta_event("function_call_arguments", "fc", "{\"x\""),
        item_event("done", Some(3), &function),
        completed(),
    ])])
    .await;
    let model = model(&server.config(ProviderKind::OpenAiResponses));

    let (attempt, deltas) = attempt_with_deltas(&model, &[user("hi")], RetryProgress::default()).await;
    assert_eq!(deltas, [r#"Reasoning("Hm")"#, r#"Text("Looking.")"#]);
    assert_eq!(attempt.call.usage, Usage { input_tokens: 9, output_tokens: 4, cached_tokens: 3, ..Usage::default() });

    let turns = [
        user("hi"),
        Arc::new(ConversationTurn::Assistant(attempt.outcome.unwrap().reply)),
        result("a", [png(), pdf()]),
    ];
    ask(&model, &turns).await.unwrap_err();
    let expected = json!({
        "model": "m", "stream": true, "store": false, "include": ["reasoning.encrypted_content"],
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "ls", "description": "Lists.", "parameters": {"type": "object", "properties": {}}, "strict": false}],
        "input": [
            {"type": "message", "role": "user", "content": "hi"},
            reasoning,
            {"type": "message", "role": "assistant", "phase": "commentary", "content": [
                {"type": "output_text", "text": "Looking.", "annotations": []},
            ]},
            {"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{\"x\":1}"},
            {"type": "function_call_output", "call_id": "a", "output": [
                {"type": "input_image", "image_url": "data:image/png;base64,UE5H", "detail": "auto"},
                {"type": "input_file", "filename": "file.pdf", "file_data": "data:application/pdf;base64,UERG"},
            ]},
        ],
    });
    let request = server.request(1);
    assert_eq!((request.path.as_str(), request.body), ("/v1/responses", expected));
}

#[tokio::test]
async fn calls_are_matched_without_indexes_or_item_ids() {
    let function =
        |id, arguments| json!({"type": "function_call", "call_id": id, "name": "ls", "arguments": arguments});
    let events = [
        item_event("added", None, &function("a", "")),
        item_event("added", None, &function("b", "")),
        delta_event("function_call_arguments", "a", "{\"x\":1}"),
        delta_event("function_call_arguments", "b", "{\"y\":2}"),
        item_event("done", None, &function("a", "{\"x\":1}")),
        completed(),
    ];
    let reply = outcome_of_response(ProviderKind::OpenAiResponses, sse(&events)).await.unwrap().reply;
    assert_eq!(reply.parts, [call("a", "ls", json!({"x": 1})), call("b", "ls", json!({"y": 2}))]);
}

#[tokio::test]
async fn a_whole_response_is_understood_and_its_cut_reported() {
    let output = json!([{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}]);
    let details = json!({"reason": "max_output_tokens"});
    let body = json!({"object": "response", "status": "incomplete", "incomplete_details": details, "output": output});
    let answer = outcome_of_response(ProviderKind::OpenAiResponses, respond(200, &[], body.to_string())).await.unwrap();
    assert_eq!((answer.reply, answer.truncated), (AssistantReply::from_text("Hi"), true));
}

#[tokio::test]
async fn a_failed_response_gives_its_error() {
    let error = json!({"code": "context_length_exceeded", "message": "Too much."});
    let failed = json!({"type": "response.failed", "response": {"error": error}});
    let failure = outcome_of_response(ProviderKind::OpenAiResponses, sse(&[failed])).await.unwrap_err();
    let message = "openai-responses:m: the server reported an error: Too much.".into();
    assert_eq!(
        failure,
        ModelFailure { message, retryable: false, cause: ModelFailureCause::Overflow, retry_after: None }
    );
}

#[tokio::test]
async fn a_rate_limit_in_the_stream_is_waited_out_as_its_message_asks() {
    for (named, wait) in [("18.5s", 18_500), ("250ms", 250), ("3 seconds", 3000)] {
        let error = json!({"code": "rate_limit_exceeded", "message": format!("Please try again in {named}. Visit")});
        let failed = json!({"type": "response.failed", "response": {"error": error}});
        let failure = outcome_of_response(ProviderKind::OpenAiResponses, sse(&[failed])).await.unwrap_err();
        assert_eq!(failure.retry_after, Some(Duration::from_millis(wait)));
    }
}

#[tokio::test]
async fn encrypted_reasoning_outlasts_a_changed_message_unless_it_is_claudes() {
    let reasoning = json!({"type": "reasoning", "id": "rs", "encrypted_content": "SEALED"});
    let message = json!({"type": "message", "content": [{"text": "So."}]});
    for (name, goes_back) in [("gpt-5.6", true), ("anthropic/claude-opus-5.5", false)] {
        let events = [item_event("done", Some(0), &reasoning), item_event("done", Some(1), &message), completed()];
        let server = QueuedResponseServer::start([sse(&events)]).await;
        let model = model(&ModelConfig { name: name.into(), ..server.config(ProviderKind::OpenAiResponses) });
        let reply = Arc::new(ConversationTurn::Assistant(ask(&model, &[user("hi")]).await.unwrap().reply));
        ask(&model, &[user("changed"), reply, user("and?")]).await.unwrap_err();
        assert_eq!(server.request(1).body.to_string().contains("SEALED"), goes_back, "{name}");
    }
}
