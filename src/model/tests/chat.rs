use super::*;

fn piece(index: Option<u64>, id: &str, name: &str, arguments: &str) -> Value {
    delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
}

async fn calls(pieces: &[Value], reason: &str) -> Vec<ToolCall> {
    let answer = outcome(Provider::OpenAi, sse(&[pieces, &[finish(reason)]].concat())).await.unwrap();
    answer.reply.calls().cloned().collect()
}

#[tokio::test]
async fn a_reply_streams_and_goes_back_with_its_reasoning_and_attachments() {
    let signature = json!({"google": {"thought_signature": "SIG"}});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 3}});
    let server = Server::start([sse(&[
        json!({"choices": []}),
        delta(json!({"role": "assistant", "content": null, "reasoning": "Hm"})),
        delta(Value::Null),
        json!({"choices": [{"index": 0}]}),
        delta(json!({"content": "One\u{2028}\u{2029}\u{85}moment"})),
        delta(json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "ls"}, "extra_content": signature}]})),
        piece(Some(1), "b", "ls", ""),
        piece(Some(0), "", "", r#"{"x":1}"#),
        finish("tool_calls"),
        json!({"choices": [], "usage": usage}),
    ])])
    .await;
    let extra_body = serde_json::from_value(json!({"temperature": 0, "stream_options": {"x": 1}})).unwrap();
    let model = model(&ModelConfig { max_tokens: Some(50), extra_body, ..server.config(Provider::OpenAi) });

    let (attempt, deltas) = ask_at(&model, &[user("hi")], Try::default()).await;
    assert_eq!(deltas, [r#"Reasoning("Hm")"#, r#"Text("One\u{2028}\u{2029}\u{85}moment")"#]);
    let usage = Usage { input_tokens: 9, output_tokens: 4, cached_tokens: 3, ..Usage::default() };
    assert_eq!((attempt.call.model.as_str(), attempt.call.usage), ("openai:m", usage));

    let reply = Arc::new(Turn::Assistant(attempt.outcome.unwrap().reply));
    let turns = [user("hi"), reply, result("a", [png(), pdf()]), result("b", [Block::Text("ok".into())])];
    ask(&model, &turns).await.unwrap_err();
    let seen = server.seen(1);
    assert_eq!(seen.path, "/v1/chat/completions");
    assert_eq!(seen.headers["authorization"], format!("Bearer {KEY}"));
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
    assert_eq!(seen.body, expected);
}

#[tokio::test]
async fn calls_are_told_apart_whatever_their_indexes_and_ids() {
    let x = r#"{"x":1}"#;
    let y = r#"{"y":2}"#;
    let streams = [
        vec![piece(Some(0), "a", "ls", x), piece(Some(0), "b", "ls", y)],
        vec![piece(None, "a", "ls", "{"), piece(None, "b", "ls", y), piece(None, "a", "", &x[1..])],
        vec![piece(None, "", "ls", x), piece(None, "", "ls", y)],
        vec![piece(Some(0), "a", "ls", x), piece(Some(1), "a", "ls", y)],
        vec![piece(Some(0), "a", "ls", "{"), piece(Some(0), "a", "ls", &x[1..]), piece(Some(1), "b", "ls", y)],
        vec![piece(Some(0), "a", "ls", "{"), piece(Some(0), "c", "", &x[1..]), piece(Some(1), "b", "ls", y)],
    ];
    for pieces in streams {
        let calls = calls(&pieces, "stop").await;
        assert_eq!(calls.iter().map(|call| json!(call.args).to_string()).collect::<Vec<_>>(), [x, y], "{pieces:?}");
        assert_ne!(calls[0].id, calls[1].id);
    }
}

#[tokio::test]
async fn unusable_ids_are_replaced() {
    let long = "x".repeat(41);
    let ids = ["fine", "", "functions.ls:0", &long, "old"];
    let pieces: Vec<_> = ids.iter().zip(0..).map(|(id, index)| piece(Some(index), id, "ls", "{}")).collect();
    let server = Server::start([sse(&[pieces, vec![finish("tool_calls")]].concat())]).await;
    let turns = [user("hi"), assistant([call("old", "ls", json!({}))]), result("old", [])];
    let reply = ask(&model(&server.config(Provider::OpenAi)), &turns).await.unwrap().reply;
    let minted: Vec<_> = reply.calls().map(|call| call.id.starts_with("call_") && call.id.len() <= 40).collect();
    assert_eq!(minted, [false, true, true, true, true]);
}

#[tokio::test]
async fn unusable_arguments_mark_the_call() {
    let nested = |levels: usize| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    for arguments in [r#"{"a": "b"c"}"#, r#"{"a": "half"#, "[1]", &nested(65), &nested(5000)] {
        let calls = calls(&[piece(Some(0), "a", "ls", arguments)], "tool_calls").await;
        assert!(calls[0].malformed.is_some() && calls[0].args.is_empty(), "{arguments}");
    }
    let calls = calls(&[piece(Some(0), "a", "ls", &nested(64)), piece(Some(1), "b", "ls", "{}")], "length").await;
    assert_eq!(calls.iter().map(|call| call.malformed.is_some()).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test]
async fn lone_surrogates_become_replacement_characters() {
    let text = r#"data: {"choices":[{"delta":{"content":"a\ud83d"}}]}"#;
    let body = format!("{text}\n\n{}", frames(&[piece(None, "a", "ls", r#"{"x":"\ud83d"}"#), finish("stop")]));
    let reply = outcome(Provider::OpenAi, respond(200, &[], body)).await.unwrap().reply;
    assert_eq!(reply.parts, [Part::Text("a\u{fffd}".into()), call("a", "ls", json!({"x": "\u{fffd}"}))]);
}

#[tokio::test]
async fn framing_does_not_matter() {
    let text = delta(json!({"content": "你好 🌍"}));
    let stop = finish("stop");
    let wire = format!("\u{feff}: hello\r\n\r\ndata:{text}\r\n\r\ndata:\n\ndata: {stop}");
    let bytes = stream::iter(wire.into_bytes()).map(|byte| Ok::<_, std::io::Error>(vec![byte]));
    let whole = json!({"choices": [{"message": {"content": "你好 🌍"}, "finish_reason": "stop"}]});
    for body in [Body::from_stream(bytes), format!("\n\n{whole:#}").into()] {
        let answer = outcome(Provider::OpenAi, respond(200, &[], body)).await;
        assert_eq!(answer, Ok(Answer { reply: Reply::from_text("你好 🌍"), cut: false, warnings: vec![] }));
    }
}

#[tokio::test]
async fn a_refusal_is_text_and_a_cut_is_reported() {
    let answer = outcome(Provider::OpenAi, sse(&[delta(json!({"refusal": "No."})), finish("length")])).await.unwrap();
    assert_eq!(answer.reply, Reply::from_text("No."));
    assert!(answer.cut);
    assert!(!outcome(Provider::OpenAi, sse(&[finish("content_filter")])).await.unwrap_err().retryable);
}

#[tokio::test]
async fn a_blank_reply_is_an_answer() {
    let server = Server::start([says(""), says("")]).await;
    let model = model(&server.config(Provider::OpenAi));
    let turns = [user("hi"), assistant([call("a", "ls", json!({}))]), result("a", [])];
    assert_eq!(ask(&model, &turns).await, Ok(Answer { reply: Reply::default(), cut: false, warnings: vec![] }));
}

#[tokio::test]
async fn only_a_count_far_below_the_words_sent_is_a_warning() {
    let words = user(&"word ".repeat(5000));
    let image = Arc::new(Turn::User(vec![Block::Image { media_type: "image/png".into(), data: "A".repeat(99_996) }]));
    let cases =
        [(&words, 2048, 0, 1), (&words, 5000, 0, 0), (&words, 0, 0, 0), (&words, 5, 5000, 0), (&image, 90, 0, 0)];
    for (turn, counted, cached, warnings) in cases {
        let usage = json!({"usage": {"prompt_tokens": counted, "prompt_tokens_details": {"cached_tokens": cached}}});
        let server = Server::start([sse(&[delta(json!({"content": "ok"})), finish("stop"), usage])]).await;
        let answer = ask(&model(&server.config(Provider::OpenAi)), std::slice::from_ref(turn)).await.unwrap();
        assert_eq!(answer.warnings.len(), warnings, "{counted}");
    }
}

#[tokio::test]
async fn openai_reasoning_models_get_their_own_limit_field() {
    let server = Server::start([]).await;
    let config = ModelConfig { name: "gpt-5".into(), max_tokens: Some(9), ..server.config(Provider::OpenAi) };
    ask(&model(&config), &[user("hi")]).await.unwrap_err();
    let body = server.seen(0).body;
    assert_eq!((body.get("max_tokens"), &body["max_completion_tokens"]), (None, &json!(9)));
}

#[tokio::test]
async fn one_connection_serves_every_step() {
    let server = Server::start([says("a"), respond(503, &[], "busy"), says("c")]).await;
    let model = model(&server.config(Provider::OpenAi));
    for step in 0..3 {
        assert_eq!(ask(&model, &[user("hi")]).await.is_ok(), step != 1);
        assert_eq!(server.seen(step).peer, server.seen(0).peer);
    }
}

#[tokio::test]
async fn bytes_that_are_not_utf8_become_replacement_characters() {
    let text = b"data: {\"choices\":[{\"delta\":{\"content\":\"a\xf0\x9f\"}}]}\n\n";
    let body = [&text[..], frames(&[finish("stop")]).as_bytes()].concat();
    assert_eq!(outcome(Provider::OpenAi, respond(200, &[], body)).await.unwrap().reply.text(), "a\u{fffd}");
}

/// The reply to a greeting, and the message in which the same model gets it back.
async fn round_trip(events: &[Value]) -> (Reply, Value) {
    let server = Server::start([sse(events)]).await;
    let model = model(&server.config(Provider::OpenAi));
    let reply = ask(&model, &[user("hi")]).await.unwrap().reply;
    // Through its stored form, as after a restart.
    let stored = serde_json::from_value(json!(reply)).unwrap();
    ask(&model, &[user("hi"), Arc::new(Turn::Assistant(stored))]).await.unwrap_err();
    (reply, server.seen(1).body["messages"][2].clone())
}

fn reasoning_of(reply: &Reply) -> Option<String> {
    crate::core::protocol::Message::of_reply("", reply).reasoning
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
    let mut events: Vec<_> = pieces.iter().map(|piece| delta(json!({"reasoning_details": [piece]}))).collect();
    events.extend([delta(json!({"content": "So."})), finish("stop")]);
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
        let (reply, sent) = round_trip(&deltas.map(delta).chain([finish("stop")]).collect::<Vec<_>>()).await;
        assert_eq!((reply.text().as_str(), reasoning_of(&reply).as_deref()), ("So.", reasoning));
        expected["role"] = json!("assistant");
        assert_eq!(sent, expected);
    }
}

#[tokio::test]
async fn thinking_in_tags_is_never_streamed_as_text_in_any_format() {
    let pieces = ["<th", "ink>Hm.</thi", "nk> So."];
    let message = json!({"type": "message", "content": [{"text": pieces.concat()}]});
    type Event = fn(&str) -> Value;
    let streams: [(Event, Vec<Value>); 3] = [
        (|text| delta(json!({"content": text})), vec![finish("stop")]),
        (|text| json!({"type": "content_block_delta", "delta": {"text": text}}), vec![json!({"type": "message_stop"})]),
        (
            |text| json!({"type": "response.output_text.delta", "delta": text}),
            vec![json!({"type": "response.output_item.done", "item": message}), json!({"type": "response.completed"})],
        ),
    ];
    for (provider, (event, ending)) in PROVIDERS.into_iter().zip(streams) {
        let server = Server::start([sse(&[pieces.map(event).to_vec(), ending].concat())]).await;
        let (attempt, deltas) = ask_at(&model(&server.config(provider)), &[user("hi")], Try::default()).await;
        assert_eq!(deltas, [r#"Reasoning("Hm.")"#, r#"Text("So.")"#]);
        assert_eq!(attempt.outcome.unwrap().reply.text(), "So.");
    }
}

#[tokio::test]
async fn a_models_own_id_goes_back_to_it_while_the_stored_one_is_safe() {
    let signed = format!("call_1__thought__{}", "AB+/".repeat(500));
    for id in ["functions.ls:0", &signed] {
        let (reply, sent) = round_trip(&[piece(Some(0), id, "functions.ls<|call|>", "{}"), finish("stop")]).await;
        let call = reply.calls().next().unwrap();
        assert!(call.id.starts_with("call_") && call.id.len() <= 40 && call.name == "ls", "{call:?}");
        assert_eq!(sent["tool_calls"][0]["id"], id);
    }
}

#[tokio::test]
async fn a_reply_with_no_finish_reason_is_whole_only_if_the_server_closed_it() {
    let read = |events: &[Value], ending: &str| outcome(Provider::OpenAi, respond(200, &[], frames(events) + ending));
    let done = "data: [DONE]\n\n";
    let whole = [delta(json!({"content": "So."})), piece(Some(0), "a", "ls", r#"{"x": 1}"#)];
    let parts = read(&whole, done).await.unwrap().reply.parts;
    assert_eq!(parts, [Part::Text("So.".into()), call("a", "ls", json!({"x": 1}))]);
    assert!(read(&whole, "").await.unwrap_err().message.contains("ended before the reply was complete"));
    let failure = read(&[piece(Some(0), "a", "ls", r#"{"x": "ha"#)], done).await.unwrap_err();
    assert!(failure.message.contains("ended within the arguments") && failure.cause == Cause::Unusable, "{failure:?}");

    let document = json!({"object": "chat.completion", "choices": [{"message": {"content": "So."}}]});
    assert_eq!(outcome(Provider::OpenAi, respond(200, &[], document.to_string())).await.unwrap().reply.text(), "So.");
}

#[tokio::test]
async fn a_reply_whose_call_was_lost_is_asked_for_again_and_its_tokens_count() {
    let native = json!({"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]});
    let endings = [
        (finish("function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
        (finish("unexpected_tool_call"), "unexpected_tool_call"),
        (finish("tool_calls"), "holds none"),
        (native, "MALFORMED_FUNCTION_CALL"),
    ];
    for (ending, words) in endings {
        let usage = json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 9}});
        let server = Server::start([sse(&[delta(json!({"content": "I will look."})), ending, usage])]).await;
        let (attempt, _) = ask_at(&model(&server.config(Provider::OpenAi)), &[user("hi")], Try::default()).await;
        let failure = attempt.outcome.unwrap_err();
        assert!(failure.message.contains(words) && failure.cause == Cause::Unusable, "{failure:?}");
        assert_eq!(attempt.call.usage.input_tokens, 9);
    }
}

#[tokio::test]
async fn finish_reasons_are_understood_in_each_providers_words() {
    let read = |reason| outcome(Provider::OpenAi, sse(&[delta(json!({"content": "So"})), finish(reason)]));
    assert!(read("MAX_TOKENS").await.unwrap().cut);
    assert!(!read("eos_token").await.unwrap().cut);
    let failure = read("RECITATION").await.unwrap_err();
    assert_eq!(failure.message, "openai:m: the provider's content filter stopped the reply: RECITATION");
}

#[tokio::test]
async fn usage_is_found_where_groq_and_moonshot_put_it() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 4});
    for event in [json!({"x_groq": {"usage": usage}}), json!({"choices": [{"usage": usage}]})] {
        let server = Server::start([sse(&[event, finish("stop")])]).await;
        let (attempt, _) = ask_at(&model(&server.config(Provider::OpenAi)), &[user("hi")], Try::default()).await;
        assert_eq!(attempt.call.usage, Usage { input_tokens: 9, output_tokens: 4, ..Usage::default() });
    }
}
