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
    let (x, y) = (r#"{"x":1}"#, r#"{"y":2}"#);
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
    let (text, stop) = (delta(json!({"content": "你好 🌍"})), finish("stop"));
    let wire = format!("\u{feff}: hello\r\n\r\ndata:{text}\r\n\r\ndata:\n\ndata: {stop}");
    let bytes = stream::iter(wire.into_bytes()).map(|byte| Ok::<_, std::io::Error>(vec![byte]));
    let whole = json!({"choices": [{"message": {"content": "你好 🌍"}, "finish_reason": "stop"}]});
    for body in [Body::from_stream(bytes), format!("\n\n{whole:#}").into()] {
        let answer = outcome(Provider::OpenAi, respond(200, &[], body)).await;
        assert_eq!(answer, Ok(Answer { reply: Reply::from_text("你好 🌍"), cut: false, warnings: vec![] }));
    }
}

#[tokio::test]
async fn a_refusal_is_text_and_a_cut_is_a_warning() {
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
