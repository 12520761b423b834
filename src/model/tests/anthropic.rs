use super::*;
use crate::agent::{ModelPrice, TokenRates};
use crate::core::protocol::ToolErrorCode;

fn block_start(index: u64, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn block_delta(index: u64, delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": delta})
}

fn message_delta(reason: &str) -> Value {
    let usage = json!({"output_tokens": 7, "output_tokens_details": {"thinking_tokens": 2}});
    json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})
}

#[tokio::test]
async fn a_reply_streams_and_goes_back_with_its_thinking_and_cache_marks() {
    let usage = json!({"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300});
    let server = QueuedResponseServer::start([sse(&[
        json!({"type": "message_start", "message": {"usage": usage}}),
        block_start(0, json!({"type": "thinking", "thinking": "", "signature": ""})),
        block_delta(0, json!({"type": "thinking_delta", "thinking": "Hm "})),
        block_delta(0, json!({"type": "signature_delta", "signature": "SIG"})),
        block_start(1, json!({"type": "redacted_thinking", "data": "HIDDEN"})),
        block_start(2, json!({"type": "text", "text": ""})),
        block_start(3, json!({"type": "tool_use", "id": "a", "name": "ls", "input": {}})),
        block_delta(3, json!({"type": "input_json_delta", "partial_json": "{\"x\""})),
        block_delta(2, json!({"type": "text_delta", "text": "Looking."})),
        json!({"type": "ping"}),
        block_delta(3, json!({"type": "input_json_delta", "partial_json": ":1}"})),
        block_start(4, json!({"type": "tool_use", "id": "b", "name": "ls"})),
        block_start(5, json!({"type": "server_tool_use", "id": "c", "name": "web_search"})),
        block_delta(5, json!({"type": "input_json_delta", "partial_json": "{}"})),
        message_delta("tool_use"),
        json!({"type": "message_stop"}),
    ])])
    .await;
    let model = model(&ModelConfig { name: "claude-x".into(), ..server.config(ProviderKind::Anthropic) });

    let mut turns = vec![user("so"), assistant([ReplyPart::Text("Yes?".into())]), user("hi")];
    let (attempt, deltas) = attempt_with_deltas(&model, &turns, RetryProgress::default()).await;
    assert_eq!(deltas, [r#"Reasoning("Hm ")"#, r#"Text("Looking.")"#]);
    assert_eq!(
        attempt.call.usage,
        Usage {
            input_tokens: 321,
            output_tokens: 7,
            cached_tokens: 300,
            cache_write_tokens: 20,
            reasoning_tokens: 2,
            ..Usage::default()
        }
    );

    let error = Some(ToolErrorCode::NotFound.into());
    let failed =
        Arc::new(ConversationTurn::Tool(ToolResult { call_id: "b".into(), name: "ls".into(), content: vec![], error }));
    let reply = Arc::new(ConversationTurn::Assistant(attempt.outcome.unwrap().reply));
    turns.extend([reply, result("a", [png(), pdf()]), failed, user("and?")]);
    ask(&model, &turns).await.unwrap_err();

    let request = server.request(1);
    assert_eq!(request.path, "/v1/messages");
    assert_eq!([&request.headers["x-api-key"], &request.headers["anthropic-version"]], [KEY, "2023-06-01"]);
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
    assert_eq!(request.body, expected);
}

#[tokio::test]
async fn a_reply_that_breaks_off_has_no_known_cost() {
    let rates = TokenRates { input: 10.0, output: 100.0, cached: 10.0, cache_write: 10.0 };
    let price = Some(ModelPrice { rates, long_context: None });
    for text in ["", "Much of a long reply"] {
        let server = QueuedResponseServer::start([sse(&[
            json!({"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}}),
            block_start(0, json!({"type": "text", "text": text})),
        ])])
        .await;
        let model = model(&ModelConfig { price, ..server.config(ProviderKind::Anthropic) });
        let (attempt, _) = attempt_with_deltas(&model, &[user("hi")], RetryProgress::default()).await;
        assert_eq!(attempt.call.usage, Usage { input_tokens: 10, ..Usage::default() }, "{text}");
    }
}

#[tokio::test]
async fn a_call_cut_before_its_input_never_runs() {
    let events = [
        block_start(0, json!({"type": "tool_use", "id": "a", "name": "ls", "input": {}})),
        message_delta("max_tokens"),
    ];
    let reply = outcome_of_response(ProviderKind::Anthropic, sse(&events)).await.unwrap().reply;
    assert!(reply.calls().next().unwrap().malformed.is_some());
}

#[tokio::test]
async fn a_whole_message_is_understood() {
    let content =
        json!([{"type": "text", "text": "Hi"}, {"type": "tool_use", "id": "a", "name": "ls", "input": {"x": 1}}]);
    let body = json!({"type": "message", "content": content, "stop_reason": "tool_use"});
    let reply = outcome_of_response(ProviderKind::Anthropic, respond(200, &[], body.to_string())).await.unwrap().reply;
    assert_eq!(reply.parts, [ReplyPart::Text("Hi".into()), call("a", "ls", json!({"x": 1}))]);
}

#[tokio::test]
async fn a_failed_result_with_an_image_says_so_in_words() {
    let server = QueuedResponseServer::start([]).await;
    let error = Some(ToolErrorCode::ToolFailed.into());
    let failed =
        ConversationTurn::Tool(ToolResult { call_id: "a".into(), name: "ls".into(), content: vec![png()], error });
    let turns = [user("hi"), assistant([call("a", "ls", json!({}))]), Arc::new(failed)];
    ask(&model(&server.config(ProviderKind::Anthropic)), &turns).await.unwrap_err();
    let sent = &server.request(0).body["messages"][2]["content"][0];
    assert_eq!(sent.get("is_error"), None);
    assert_eq!([&sent["content"][0]["text"], &sent["content"][1]["type"]], ["The call failed.", "image"]);
}

#[tokio::test]
async fn a_refusal_fails_with_its_explanation() {
    let change = json!({"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "Not this."}});
    let failure =
        outcome_of_response(ProviderKind::Anthropic, sse(&[json!({"type": "message_delta", "delta": change})])).await;
    assert_eq!(failure.unwrap_err().message, "anthropic:m: the provider's content filter stopped the reply: Not this.");
}

#[tokio::test]
async fn only_the_stop_reasons_of_a_finished_reply_are_complete() {
    let text_block = block_start(0, json!({"type": "text", "text": "So"}));
    let outcome_for =
        |reason| outcome_of_response(ProviderKind::Anthropic, sse(&[text_block.clone(), message_delta(reason)]));
    for reason in ["end_turn", "stop_sequence"] {
        assert!(!outcome_for(reason).await.unwrap().truncated, "{reason}");
    }
    for reason in ["max_tokens", "model_context_window_exceeded", "pause_turn", "compaction", "server_timeout"] {
        assert!(outcome_for(reason).await.unwrap().truncated, "{reason}");
    }
    for reason in ["schema_enforcement_failed", "tool_use", "added_next_year"] {
        let failure = outcome_for(reason).await.unwrap_err();
        assert!(failure.message.contains(reason) && failure.cause == ModelFailureCause::Unusable, "{failure:?}");
    }
}

fn thinking(index: u64) -> Value {
    block_start(index, json!({"type": "thinking", "thinking": "Hm.", "signature": "SIG"}))
}

fn tool_use(index: u64, input: Value) -> Value {
    block_start(index, json!({"type": "tool_use", "id": format!("call_{index}"), "name": "ls", "input": input}))
}

#[tokio::test]
async fn thinking_after_a_changed_message_goes_back_only_to_models_that_do_not_bind_it() {
    let cases = [("claude-opus-5-5", false), ("an-alias", false), ("claude-opus-4-6", true), ("kimi-k2", true)];
    for (name, goes_back) in cases {
        let server =
            QueuedResponseServer::start([sse(&[thinking(0), tool_use(1, json!({})), message_delta("tool_use")])]).await;
        let model = model(&ModelConfig { name: name.into(), ..server.config(ProviderKind::Anthropic) });
        let reply = Arc::new(ConversationTurn::Assistant(ask(&model, &[user("hi")]).await.unwrap().reply));
        for first in ["hi", "changed"] {
            ask(&model, &[user(first), Arc::clone(&reply)]).await.unwrap_err();
        }
        let sent = [1, 2].map(|index| server.request(index).body.to_string().contains("SIG"));
        assert_eq!(sent, [true, goes_back], "{name}");
    }
}

#[tokio::test]
async fn thinking_is_not_sent_after_a_part_of_its_own_reply_that_has_changed() {
    let reply_with = async |input| {
        let events = [thinking(0), tool_use(1, input), thinking(2), tool_use(3, json!({})), message_delta("tool_use")];
        outcome_of_response(ProviderKind::Anthropic, sse(&events)).await.unwrap().reply
    };
    assert_eq!(reply_with(json!("{broken")).await.prefix, None);

    let reply = reply_with(json!({})).await;
    for (changed_call, keeps_prefix) in [(0, false), (1, true)] {
        let mut edited = convert::to_public_reply(&reply, Usage::default());
        edited.tool_calls[changed_call].args.insert("path".into(), json!("other"));
        assert_eq!(convert::reply_from_public(edited, reply.clone(), &[]).unwrap().prefix.is_some(), keeps_prefix);
    }
}
