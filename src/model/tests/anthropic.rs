use super::*;
use crate::protocol::ToolErrorCode;

fn start(index: u64, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn change(index: u64, delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": delta})
}

fn stop(reason: &str) -> Value {
    json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}})
}

#[tokio::test]
async fn a_reply_streams_and_goes_back_with_its_thinking_and_cache_marks() {
    let usage = json!({"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300});
    let server = Server::start([sse(&[
        json!({"type": "message_start", "message": {"usage": usage}}),
        start(0, json!({"type": "thinking", "thinking": "", "signature": ""})),
        change(0, json!({"type": "thinking_delta", "thinking": "Hm "})),
        change(0, json!({"type": "signature_delta", "signature": "SIG"})),
        start(1, json!({"type": "redacted_thinking", "data": "HIDDEN"})),
        start(2, json!({"type": "text", "text": ""})),
        start(3, json!({"type": "tool_use", "id": "a", "name": "ls", "input": {}})),
        change(3, json!({"type": "input_json_delta", "partial_json": "{\"x\""})),
        change(2, json!({"type": "text_delta", "text": "Looking."})),
        json!({"type": "ping"}),
        change(3, json!({"type": "input_json_delta", "partial_json": ":1}"})),
        start(4, json!({"type": "tool_use", "id": "b", "name": "ls"})),
        start(5, json!({"type": "server_tool_use", "id": "c", "name": "web_search"})),
        change(5, json!({"type": "input_json_delta", "partial_json": "{}"})),
        stop("tool_use"),
        json!({"type": "message_stop"}),
    ])])
    .await;
    let model = model(&ModelConfig { name: "claude-x".into(), ..server.config(Provider::Anthropic) });

    let mut turns = vec![user("so"), assistant([Part::Text("Yes?".into())]), user("hi")];
    let (attempt, deltas) = ask_at(&model, &turns, Try::default()).await;
    assert_eq!(deltas, [r#"Reasoning("Hm ")"#, r#"Text("Looking.")"#]);
    assert_eq!(
        attempt.call.usage,
        Usage { input_tokens: 321, output_tokens: 7, cached_tokens: 300, cache_write_tokens: 20, ..Usage::default() }
    );

    let error = Some(ToolErrorCode::NotFound.into());
    let failed = Arc::new(Turn::Tool(ToolResult { call_id: "b".into(), name: "ls".into(), content: vec![], error }));
    let reply = Arc::new(Turn::Assistant(attempt.outcome.unwrap().reply));
    turns.extend([reply, result("a", [png(), pdf()]), failed, user("and?")]);
    ask(&model, &turns).await.unwrap_err();

    let seen = server.seen(1);
    assert_eq!(seen.path, "/v1/messages");
    assert_eq!([&seen.headers["x-api-key"], &seen.headers["anthropic-version"]], [KEY, "2023-06-01"]);
    let mark = json!({"type": "ephemeral"});
    let expected = json!({
        "model": "claude-x", "stream": true, "max_tokens": 32_000,
        "tools": [{"name": "ls", "description": "Lists.", "input_schema": {"type": "object", "properties": {}}}],
        "system": [{"type": "text", "text": "Be brief.", "cache_control": mark}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "so"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "Yes?"}]},
            {"role": "user", "content": [{"type": "text", "text": "hi", "cache_control": mark}]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm ", "signature": "SIG"},
                {"type": "redacted_thinking", "data": "HIDDEN"},
                {"type": "text", "text": "Looking."},
                {"type": "tool_use", "id": "a", "name": "ls", "input": {"x": 1}},
                {"type": "tool_use", "id": "b", "name": "ls", "input": {}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}},
                    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "UERG"}},
                ]},
                {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "(no output)"}], "is_error": true},
                {"type": "text", "text": "and?", "cache_control": mark},
            ]},
        ],
    });
    assert_eq!(seen.body, expected);
}

#[tokio::test]
async fn a_call_cut_before_its_input_never_runs() {
    let events = [start(0, json!({"type": "tool_use", "id": "a", "name": "ls", "input": {}})), stop("max_tokens")];
    let reply = outcome(Provider::Anthropic, sse(&events)).await.unwrap().reply;
    assert!(reply.calls().next().unwrap().malformed.is_some());
}

#[tokio::test]
async fn a_whole_message_is_understood() {
    let content =
        json!([{"type": "text", "text": "Hi"}, {"type": "tool_use", "id": "a", "name": "ls", "input": {"x": 1}}]);
    let body = json!({"type": "message", "content": content, "stop_reason": "tool_use"});
    let reply = outcome(Provider::Anthropic, respond(200, &[], body.to_string())).await.unwrap().reply;
    assert_eq!(reply.parts, [Part::Text("Hi".into()), call("a", "ls", json!({"x": 1}))]);
}

#[tokio::test]
async fn a_failed_result_with_an_image_says_so_in_words() {
    let server = Server::start([]).await;
    let error = Some(ToolErrorCode::ToolFailed.into());
    let failed = Turn::Tool(ToolResult { call_id: "a".into(), name: "ls".into(), content: vec![png()], error });
    let turns = [user("hi"), assistant([call("a", "ls", json!({}))]), Arc::new(failed)];
    ask(&model(&server.config(Provider::Anthropic)), &turns).await.unwrap_err();
    let sent = &server.seen(0).body["messages"][2]["content"][0];
    assert_eq!(sent.get("is_error"), None);
    assert_eq!([&sent["content"][0]["text"], &sent["content"][1]["type"]], ["The call failed.", "image"]);
}

#[tokio::test]
async fn a_refusal_fails_with_its_explanation() {
    let change = json!({"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "Not this."}});
    let failure = outcome(Provider::Anthropic, sse(&[json!({"type": "message_delta", "delta": change})])).await;
    assert_eq!(
        failure.unwrap_err().message,
        "anthropic:m: the provider's content filter withheld the reply: Not this."
    );
}
