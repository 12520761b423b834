use super::*;

fn call_piece(index: Option<u64>, id: &str, name: &str, arguments: &str) -> Value {
    chat_delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
}

async fn decoded_calls(pieces: &[Value], reason: &str) -> Vec<ToolCall> {
    let answer =
        outcome_of_response(ProviderKind::OpenAi, sse(&[pieces, &[chat_finish(reason)]].concat())).await.unwrap();
    answer.reply.calls().cloned().collect()
}

#[tokio::test]
async fn a_reply_streams_and_goes_back_with_its_reasoning_and_attachments() {
    let signature = json!({"google": {"thought_signature": "SIG"}});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 3}});
    let server = QueuedResponseServer::start([sse(&[
        json!({"choices": []}),
        chat_delta(json!({"role": "assistant", "content": null, "reasoning": "Hm"})),
        chat_delta(Value::Null),
        json!({"choices": [{"index": 0}]}),
        chat_delta(json!({"content": "One\u{2028}\u{2029}\u{85}moment"})),
        chat_delta(
            json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "ls"}, "extra_content": signature}]}),
        ),
        call_piece(Some(1), "b", "ls", ""),
        call_piece(Some(0), "", "", r#"{"x":1}"#),
        chat_finish("tool_calls"),
        json!({"choices": [], "usage": usage}),
    ])])
    .await;
    let extra_body = serde_json::from_value(json!({"temperature": 0, "stream_options": {"x": 1}})).unwrap();
    let model = model(&ModelConfig { max_tokens: Some(50), extra_body, ..server.config(ProviderKind::OpenAi) });

    let (attempt, deltas) = attempt_with_deltas(&model, &[user("hi")], RetryProgress::default()).await;
    assert_eq!(deltas, [r#"Reasoning("Hm")"#, r#"Text("One\u{2028}\u{2029}\u{85}moment")"#]);
    let usage = Usage { input_tokens: 9, output_tokens: 4, cached_tokens: 3, ..Usage::default() };
    assert_eq!((attempt.call.model.as_str(), attempt.call.usage), ("openai:m", usage));

    let reply = Arc::new(ConversationTurn::Assistant(attempt.outcome.unwrap().reply));
    let turns = [user("hi"), reply, result("a", [png(), pdf()]), result("b", [TurnBlock::Text("ok".into())])];
    ask(&model, &turns).await.unwrap_err();
    let request = server.request(1);
    assert_eq!(request.path, "/v1/chat/completions");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    let expected = json!({
        "model": "m", "stream": true, "stream_options": {"include_usage": true, "x": 1}, "max_tokens": 50,
        "temperature": 0,
        "tools": [{"type": "function", "function": {"name": "ls", "description": "Lists.", "parameters": {"type": "object", "properties": {}}}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "hi"},
            {"role": "assistant", "content": "One\u{2028}\u{2029}\u{85}moment", "reasoning": "Hm", "tool_calls": [
                {"id": "a", "type": "function", "function": {"name": "ls", "arguments": "{\"x\":1}"}, "extra_content": signature},
                {"id": "b", "type": "function", "function": {"name": "ls", "arguments": "{}"}},
            ]},
            {"role": "tool", "tool_call_id": "a", "content": "(The result is attached below.)"},
            {"role": "tool", "tool_call_id": "b", "content": "ok"},
            {"role": "user", "content": [
                {"type": "text", "text": "Attached to the result of call a:"},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}},
                {"type": "file", "file": {"filename": "file.pdf", "file_data": "data:application/pdf;base64,UERG"}},
            ]},
        ],
    });
    assert_eq!(request.body, expected);
}

#[tokio::test]
async fn calls_are_told_apart_whatever_their_indexes_and_ids() {
    let x = r#"{"x":1}"#;
    let y = r#"{"y":2}"#;
    let streams = [
        vec![call_piece(Some(0), "a", "ls", x), call_piece(Some(0), "b", "ls", y)],
        vec![call_piece(None, "a", "ls", "{"), call_piece(None, "b", "ls", y), call_piece(None, "a", "", &x[1..])],
        vec![call_piece(None, "", "ls", x), call_piece(None, "", "ls", y)],
        vec![call_piece(Some(0), "a", "ls", x), call_piece(Some(1), "a", "ls", y)],
        vec![
            call_piece(Some(0), "a", "ls", "{"),
            call_piece(Some(0), "a", "ls", &x[1..]),
            call_piece(Some(1), "b", "ls", y),
        ],
        vec![
            call_piece(Some(0), "a", "ls", "{"),
            call_piece(Some(0), "c", "", &x[1..]),
            call_piece(Some(1), "b", "ls", y),
        ],
    ];
    for pieces in streams {
        let calls = decoded_calls(&pieces, "stop").await;
        assert_eq!(calls.iter().map(|call| json!(call.args).to_string()).collect::<Vec<_>>(), [x, y], "{pieces:?}");
        assert_ne!(calls[0].id, calls[1].id);
    }
}

#[tokio::test]
async fn unusable_ids_are_replaced() {
    let long = "x".repeat(41);
    let ids = ["fine", "", "functions.ls:0", &long, "old"];
    let pieces: Vec<_> = ids.iter().zip(0..).map(|(id, index)| call_piece(Some(index), id, "ls", "{}")).collect();
    let server = QueuedResponseServer::start([sse(&[pieces, vec![chat_finish("tool_calls")]].concat())]).await;
    let turns = [user("hi"), assistant([call("old", "ls", json!({}))]), result("old", [])];
    let reply = ask(&model(&server.config(ProviderKind::OpenAi)), &turns).await.unwrap().reply;
    let is_generated: Vec<_> = reply.calls().map(|call| call.id.starts_with("call_") && call.id.len() <= 40).collect();
    assert_eq!(is_generated, [false, true, true, true, true]);
}

#[tokio::test]
async fn unusable_arguments_mark_the_call() {
    let nested = |levels: usize| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    for arguments in [r#"{"a": "b"c"}"#, r#"{"a": "half"#, "[1]", &nested(65), &nested(5000)] {
        let calls = decoded_calls(&[call_piece(Some(0), "a", "ls", arguments)], "tool_calls").await;
        assert!(calls[0].malformed.is_some() && calls[0].args.is_empty(), "{arguments}");
    }
    let calls =
        decoded_calls(&[call_piece(Some(0), "a", "ls", &nested(64)), call_piece(Some(1), "b", "ls", "{}")], "length")
            .await;
    assert_eq!(calls.iter().map(|call| call.malformed.is_some()).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test]
async fn lone_surrogates_become_replacement_characters() {
    let text = r#"data: {"choices":[{"delta":{"content":"a\ud83d"}}]}"#;
    let body =
        format!("{text}\n\n{}", sse_frames(&[call_piece(None, "a", "ls", r#"{"x":"\ud83d"}"#), chat_finish("stop")]));
    let reply = outcome_of_response(ProviderKind::OpenAi, respond(200, &[], body)).await.unwrap().reply;
    assert_eq!(reply.parts, [ReplyPart::Text("a\u{fffd}".into()), call("a", "ls", json!({"x": "\u{fffd}"}))]);
}

#[tokio::test]
async fn framing_does_not_matter() {
    let text = chat_delta(json!({"content": "你好 🌍"}));
    let stop = chat_finish("stop");
    let wire = format!("\u{feff}: hello\r\n\r\ndata:{text}\r\n\r\ndata:\n\ndata: {stop}");
    let bytes = stream::iter(wire.into_bytes()).map(|byte| Ok::<_, std::io::Error>(vec![byte]));
    let whole = json!({"choices": [{"message": {"content": "你好 🌍"}, "finish_reason": "stop"}]});
    for body in [Body::from_stream(bytes), format!("\n\n{whole:#}").into()] {
        let answer = outcome_of_response(ProviderKind::OpenAi, respond(200, &[], body)).await;
        assert_eq!(
            answer,
            Ok(FinishedReply { reply: AssistantReply::from_text("你好 🌍"), truncated: false, warnings: vec![] })
        );
    }
}

#[tokio::test]
async fn a_refusal_is_text_and_a_cut_is_reported() {
    let answer =
        outcome_of_response(ProviderKind::OpenAi, sse(&[chat_delta(json!({"refusal": "No."})), chat_finish("length")]))
            .await
            .unwrap();
    assert_eq!(answer.reply, AssistantReply::from_text("No."));
    assert!(answer.truncated);
    assert!(
        !outcome_of_response(ProviderKind::OpenAi, sse(&[chat_finish("content_filter")])).await.unwrap_err().retryable
    );
}

#[tokio::test]
async fn a_blank_reply_is_an_answer() {
    let server = QueuedResponseServer::start([chat_reply(""), chat_reply("")]).await;
    let model = model(&server.config(ProviderKind::OpenAi));
    let turns = [user("hi"), assistant([call("a", "ls", json!({}))]), result("a", [])];
    assert_eq!(
        ask(&model, &turns).await,
        Ok(FinishedReply { reply: AssistantReply::default(), truncated: false, warnings: vec![] })
    );
}

#[tokio::test]
async fn only_a_count_far_below_the_words_sent_is_a_warning() {
    let long_text = user(&"word ".repeat(5000));
    let image = Arc::new(ConversationTurn::User(vec![TurnBlock::Image {
        media_type: "image/png".into(),
        data: "A".repeat(99_996),
    }]));
    let cases = [
        (&long_text, 2048, 0, 1),
        (&long_text, 5000, 0, 0),
        (&long_text, 0, 0, 0),
        (&long_text, 5, 5000, 0),
        (&image, 90, 0, 0),
    ];
    for (turn, counted, cached, warnings) in cases {
        let usage = json!({"usage": {"prompt_tokens": counted, "prompt_tokens_details": {"cached_tokens": cached}}});
        let server =
            QueuedResponseServer::start([sse(&[chat_delta(json!({"content": "ok"})), chat_finish("stop"), usage])])
                .await;
        let answer = ask(&model(&server.config(ProviderKind::OpenAi)), std::slice::from_ref(turn)).await.unwrap();
        assert_eq!(answer.warnings.len(), warnings, "{counted}");
    }
}

#[tokio::test]
async fn openai_reasoning_models_get_their_own_limit_field() {
    let server = QueuedResponseServer::start([]).await;
    let config = ModelConfig { name: "gpt-5".into(), max_tokens: Some(9), ..server.config(ProviderKind::OpenAi) };
    ask(&model(&config), &[user("hi")]).await.unwrap_err();
    let body = server.request(0).body;
    assert_eq!((body.get("max_tokens"), &body["max_completion_tokens"]), (None, &json!(9)));
}

#[tokio::test]
async fn one_connection_serves_every_step() {
    let server = QueuedResponseServer::start([chat_reply("a"), respond(503, &[], "busy"), chat_reply("c")]).await;
    let model = model(&server.config(ProviderKind::OpenAi));
    for step in 0..3 {
        assert_eq!(ask(&model, &[user("hi")]).await.is_ok(), step != 1);
        assert_eq!(server.request(step).peer, server.request(0).peer);
    }
}

#[tokio::test]
async fn bytes_that_are_not_utf8_become_replacement_characters() {
    let text = b"data: {\"choices\":[{\"delta\":{\"content\":\"a\xf0\x9f\"}}]}\n\n";
    let body = [&text[..], sse_frames(&[chat_finish("stop")]).as_bytes()].concat();
    assert_eq!(
        outcome_of_response(ProviderKind::OpenAi, respond(200, &[], body)).await.unwrap().reply.text(),
        "a\u{fffd}"
    );
}

/// Returns the reply to a greeting, and the message in which that reply is sent back to the same model.
async fn round_trip(events: &[Value]) -> (AssistantReply, Value) {
    let server = QueuedResponseServer::start([sse(events)]).await;
    let model = model(&server.config(ProviderKind::OpenAi));
    let reply = ask(&model, &[user("hi")]).await.unwrap().reply;
    // Pass the reply through its stored form, as happens after a restart.
    let stored = serde_json::from_value(json!(reply)).unwrap();
    ask(&model, &[user("hi"), Arc::new(ConversationTurn::Assistant(stored))]).await.unwrap_err();
    (reply, server.request(1).body["messages"][2].clone())
}

fn reasoning_of(reply: &AssistantReply) -> Option<String> {
    crate::core::protocol::Message::from_reply("", reply).reasoning
}

#[tokio::test]
async fn streamed_reasoning_details_are_merged_and_go_back() {
    let pieces = [
        json!({"type": "reasoning.summary", "summary": "In ", "index": 0}),
        json!({"type": "reasoning.summary", "summary": "short. ", "format": "unknown", "index": 0}),
        json!({"type": "reasoning.text", "text": "One ", "signature": "", "index": 0}),
        json!({"type": "reasoning.text", "text": "thought. ", "signature": null, "index": 0}),
        json!({"type": "reasoning.text", "signature": "FIRST", "index": 0}),
        json!({"type": "reasoning.text", "text": "Another.", "signature": "SECOND", "index": 1}),
        json!({"type": "reasoning.encrypted", "data": "A"}),
        json!({"type": "reasoning.encrypted", "data": "B"}),
    ];
    let mut events: Vec<_> = pieces.iter().map(|piece| chat_delta(json!({"reasoning_details": [piece]}))).collect();
    events.extend([chat_delta(json!({"content": "So."})), chat_finish("stop")]);
    let (reply, sent) = round_trip(&events).await;
    assert_eq!(reasoning_of(&reply).unwrap(), "In short. One thought. Another.");
    let merged = json!([
        {"type": "reasoning.summary", "summary": "In short. ", "format": "unknown", "index": 0},
        {"type": "reasoning.text", "text": "One thought. ", "signature": "FIRST", "index": 0},
        pieces[5], pieces[6], pieces[7],
    ]);
    assert_eq!(sent, json!({"role": "assistant", "content": "So.", "reasoning_details": merged}));
}

#[tokio::test]
async fn reasoning_goes_back_in_the_place_that_it_came_in() {
    let thinking = |text: &str| json!({"type": "thinking", "thinking": [{"type": "text", "text": text}]});
    let mut signed = thinking("Hm.");
    signed["signature"] = json!("SIG");
    let cases = [
        (vec![json!({"reasoning_content": ""})], None, json!({"content": "So.", "reasoning_content": ""})),
        (vec![json!({"reasoning_content": null})], None, json!({"content": "So."})),
        (
            vec![json!({"reasoning_content": ""}), json!({"reasoning": "Hm."}), json!({"reasoning_content": ""})],
            Some("Hm."),
            json!({"content": "So.", "reasoning": "Hm."}),
        ),
        (
            vec![json!({"content": [thinking("Hm.")]}), json!({"content": [{"type": "thinking", "signature": "SIG"}]})],
            Some("Hm."),
            json!({"content": [signed, {"type": "text", "text": "So."}]}),
        ),
        (
            vec![json!({"content": "<thi"}), json!({"content": "nk>Hm.</"}), json!({"content": "think>\n\n"})],
            Some("Hm."),
            json!({"content": "<think>Hm.</think>\n\nSo."}),
        ),
    ];
    for (deltas, reasoning, mut expected) in cases {
        let deltas = deltas.into_iter().chain([json!({"content": "So."})]);
        let (reply, sent) = round_trip(&deltas.map(chat_delta).chain([chat_finish("stop")]).collect::<Vec<_>>()).await;
        assert_eq!((reply.text().as_str(), reasoning_of(&reply).as_deref()), ("So.", reasoning));
        expected["role"] = json!("assistant");
        assert_eq!(sent, expected);
    }
}

#[tokio::test]
async fn thinking_in_tags_is_never_streamed_as_text_in_any_format() {
    let pieces = ["<th", "ink>Hm.</thi", "nk> So."];
    let message = json!({"type": "message", "content": [{"text": pieces.concat()}]});
    type TextEventBuilder = fn(&str) -> Value;
    let streams: [(TextEventBuilder, Vec<Value>); 3] = [
        (|text| chat_delta(json!({"content": text})), vec![chat_finish("stop")]),
        (|text| json!({"type": "content_block_delta", "delta": {"text": text}}), vec![json!({"type": "message_stop"})]),
        (
            |text| json!({"type": "response.output_text.delta", "delta": text}),
            vec![json!({"type": "response.output_item.done", "item": message}), json!({"type": "response.completed"})],
        ),
    ];
    for (provider, (event, ending)) in PROVIDERS.into_iter().zip(streams) {
        let server = QueuedResponseServer::start([sse(&[pieces.map(event).to_vec(), ending].concat())]).await;
        let (attempt, deltas) =
            attempt_with_deltas(&model(&server.config(provider)), &[user("hi")], RetryProgress::default()).await;
        assert_eq!(deltas, [r#"Reasoning("Hm.")"#, r#"Text("So.")"#]);
        assert_eq!(attempt.outcome.unwrap().reply.text(), "So.");
    }
}

#[tokio::test]
async fn a_models_own_id_goes_back_to_it_while_the_stored_one_is_safe() {
    let signed = format!("call_1__thought__{}", "AB+/".repeat(500));
    for id in ["functions.ls:0", &signed] {
        let (reply, sent) =
            round_trip(&[call_piece(Some(0), id, "functions.ls<|call|>", "{}"), chat_finish("stop")]).await;
        let call = reply.calls().next().unwrap();
        assert!(call.id.starts_with("call_") && call.id.len() <= 40 && call.name == "ls", "{call:?}");
        assert_eq!(sent["tool_calls"][0]["id"], id);
    }
}

#[tokio::test]
async fn a_reply_with_no_finish_reason_is_whole_only_if_the_server_closed_it() {
    let read = |events: &[Value], ending: &str| {
        outcome_of_response(ProviderKind::OpenAi, respond(200, &[], sse_frames(events) + ending))
    };
    let done = "data: [DONE]\n\n";
    let whole = [chat_delta(json!({"content": "So."})), call_piece(Some(0), "a", "ls", r#"{"x": 1}"#)];
    let parts = read(&whole, done).await.unwrap().reply.parts;
    assert_eq!(parts, [ReplyPart::Text("So.".into()), call("a", "ls", json!({"x": 1}))]);
    assert!(read(&whole, "").await.unwrap_err().message.contains("ended before the reply was complete"));
    let failure = read(&[call_piece(Some(0), "a", "ls", r#"{"x": "ha"#)], done).await.unwrap_err();
    assert!(
        failure.message.contains("ended within the arguments") && failure.cause == ModelFailureCause::Unusable,
        "{failure:?}"
    );

    let document = json!({"object": "chat.completion", "choices": [{"message": {"content": "So."}}]});
    assert_eq!(
        outcome_of_response(ProviderKind::OpenAi, respond(200, &[], document.to_string())).await.unwrap().reply.text(),
        "So."
    );
}

#[tokio::test]
async fn a_reply_whose_call_was_lost_is_asked_for_again_and_its_tokens_count() {
    let native = json!({"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]});
    let endings = [
        (chat_finish("function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
        (chat_finish("unexpected_tool_call"), "unexpected_tool_call"),
        (chat_finish("tool_calls"), "holds none"),
        (native, "MALFORMED_FUNCTION_CALL"),
    ];
    for (ending, expected_text) in endings {
        let usage = json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 9}});
        let server =
            QueuedResponseServer::start([sse(&[chat_delta(json!({"content": "I will look."})), ending, usage])]).await;
        let (attempt, _) =
            attempt_with_deltas(&model(&server.config(ProviderKind::OpenAi)), &[user("hi")], RetryProgress::default())
                .await;
        let failure = attempt.outcome.unwrap_err();
        assert!(failure.message.contains(expected_text) && failure.cause == ModelFailureCause::Unusable, "{failure:?}");
        assert_eq!(attempt.call.usage.input_tokens, 9);
    }
}

#[tokio::test]
async fn finish_reasons_are_understood_in_each_providers_words() {
    let read = |reason| {
        outcome_of_response(ProviderKind::OpenAi, sse(&[chat_delta(json!({"content": "So"})), chat_finish(reason)]))
    };
    assert!(read("MAX_TOKENS").await.unwrap().truncated);
    assert!(!read("eos_token").await.unwrap().truncated);
    let failure = read("RECITATION").await.unwrap_err();
    assert_eq!(failure.message, "openai:m: the provider's content filter stopped the reply: RECITATION");
}

#[tokio::test]
async fn usage_is_found_where_groq_and_moonshot_put_it() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 4});
    for event in [json!({"x_groq": {"usage": usage}}), json!({"choices": [{"usage": usage}]})] {
        let server = QueuedResponseServer::start([sse(&[event, chat_finish("stop")])]).await;
        let (attempt, _) =
            attempt_with_deltas(&model(&server.config(ProviderKind::OpenAi)), &[user("hi")], RetryProgress::default())
                .await;
        assert_eq!(attempt.call.usage, Usage { input_tokens: 9, output_tokens: 4, ..Usage::default() });
    }
}
