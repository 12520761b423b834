use super::*;

#[tokio::test]
async fn every_format_fails_clearly_on_what_is_no_reply() {
    let cases = [
        ("", true, "was empty"),
        ("<html>Sign in</html>", false, "check base_url. It was: <html>Sign in"),
        (r#"{"hello": 1}"#, false, "check base_url"),
        (r#"{"error": {"message": "Asleep"}}"#, true, "Asleep"),
        ("data: nonsense\n\n", true, "nonsense"),
        ("data: {}\n\ndata: [DONE]\n\n", true, "ended before the reply was complete"),
        ("data: {\"error\": {\"code\": 500, \"message\": \"Melted\"}}\n\n", true, "Melted"),
        ("event: error\ndata: {\"code\": 500, \"message\": \"Melted\"}\n\n", true, "Melted"),
    ];
    for provider in PROVIDERS {
        for (body, retryable, expected_text) in cases {
            let failure = outcome_of_response(provider.clone(), respond(200, &[], body)).await.unwrap_err();
            assert!(failure.message.contains(expected_text) && failure.retryable == retryable, "{body}: {failure:?}");
        }
    }
}

#[tokio::test]
async fn a_broken_connection_matters_only_before_the_end() {
    for ended in [false, true] {
        let events = [chat_delta(json!({"content": "a"})), chat_finish(if ended { "stop" } else { "" })];
        let text_arrived = Arc::new(tokio::sync::Notify::new());
        let server_signal = Arc::clone(&text_arrived);
        let disconnect =
            stream::once(async move { Err(std::io::Error::other(format!("{:?}", server_signal.notified().await))) });
        let body = Body::from_stream(stream::iter([Ok(sse_frames(&events))]).chain(disconnect));
        let model = model(&QueuedResponseServer::start([respond(200, &[], body)]).await.config(ProviderKind::OpenAi));
        let request = ModelAttemptRequest {
            scope: &Default::default(),
            system: "",
            turns: &[user("hi")],
            tools: &[],
            cache: &RequestBodyCache::default(),
        };
        let outcome =
            model.attempt(request, RetryProgress::default(), &mut |_| text_arrived.notify_one()).await.outcome;
        let expected = if ended { Ok("a".into()) } else { Err(true) };
        assert_eq!(outcome.map(|answer| answer.reply.text()).map_err(|failure| failure.retryable), expected);
    }
}

#[tokio::test]
async fn only_content_keeps_a_stream_alive() {
    let short = Duration::from_millis(30);
    let never = Duration::MAX;
    for filler in
        [": wait\n\n", "event: ping\ndata: {}\n\n", "data: {\"choices\":[{\"delta\":{\"content\":\"\"}}]}\n\n"]
    {
        let cases = [("", short, never, "first_token_timeout"), ("a", never, short, "idle_timeout")];
        for (text, first_token_timeout, idle_timeout, setting) in cases {
            let server = QueuedResponseServer::start([endless_response(
                sse_frames(&[chat_delta(json!({"content": text}))]),
                filler,
            )])
            .await;
            let config = ModelConfig { first_token_timeout, idle_timeout, ..server.config(ProviderKind::OpenAi) };
            let failure = ask(&model(&config), &[user("hi")]).await.unwrap_err();
            assert!(failure.retryable && failure.message.contains(setting), "{failure:?}");
        }
    }
}

#[tokio::test]
async fn endless_output_meets_a_limit() {
    let block = "x".repeat(1 << 16);
    let call = chat_delta(json!({"tool_calls": [{"function": {"name": "ls", "arguments": "{}"}}]}));
    let cases = [
        ("data: ", block.clone(), "more than 16 MiB in one piece"),
        ("{", block.clone(), "more than 16 MiB in one piece"),
        ("", sse_frames(&[chat_delta(json!({"content": block}))]), "over 8 MiB"),
        ("", sse_frames(&[call]), "more than 1024 parts"),
    ];
    for (start, filler, expected_text) in cases {
        let failure =
            outcome_of_response(ProviderKind::OpenAi, endless_response(start.into(), filler)).await.unwrap_err();
        assert!(!failure.retryable && failure.message.contains(expected_text), "{failure:?}");
    }
}

#[tokio::test]
async fn a_wait_is_taken_from_the_header_or_else_from_the_body() {
    for (headers, seconds) in [(&[("retry-after", "2")][..], 2), (&[], 7)] {
        let failure =
            outcome_of_response(ProviderKind::OpenAi, respond(429, headers, "Try again in 7s.")).await.unwrap_err();
        assert_eq!(
            (failure.cause, failure.retry_after),
            (ModelFailureCause::Unavailable, Some(Duration::from_secs(seconds)))
        );
    }
}

#[tokio::test]
async fn secrets_reach_the_server_and_nothing_else() {
    let echo = json!({"error": {"message": format!("Bad {KEY}, team-secret and literal-secret for app")}});
    let server = QueuedResponseServer::start([respond(401, &[], echo.to_string())]).await;
    let headers = [("X-Team", "id=${TEAM};"), ("X-Auth", "Bearer literal-secret"), ("X-Title", "app")];
    let headers = headers.map(|(name, value)| (name.into(), value.into())).into();
    let model = model(&ModelConfig { headers, ..server.config(ProviderKind::OpenAi) });
    let message = "openai:m: HTTP 401: Bad [redacted], [redacted] and [redacted] for app".into();
    assert_eq!(
        ask(&model, &[user("hi")]).await,
        Err(ModelFailure { message, retryable: false, cause: ModelFailureCause::Permanent, retry_after: None })
    );
    assert_eq!(server.request(0).headers["x-team"], "id=team-secret;");
    assert_eq!(format!("{model:?}"), r#"["openai:m"]"#);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = QueuedResponseServer::start([]).await;
    let failure = outcome_of_response(ProviderKind::Anthropic, respond(307, &[("location", &elsewhere.url)], ""))
        .await
        .unwrap_err();
    assert!(!failure.retryable && failure.message.contains(&elsewhere.url), "{failure:?}");
    assert!(elsewhere.requests.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_server_that_is_down_is_named_and_retried() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let origin = format!("http://{}", socket.local_addr().unwrap());
    let config =
        ModelConfig { base_url: Some(format!("{origin}/v1?a=b")), ..ModelConfig::new(ProviderKind::OpenAi, "m") };
    let failure = ask(&model(&config), &[user("hi")]).await.unwrap_err();
    assert!(failure.message.starts_with(&format!("openai:m: no answer from {origin}: ")), "{failure:?}");
    assert_eq!(failure.cause, ModelFailureCause::Unreachable);
}

#[tokio::test]
async fn dropping_an_attempt_closes_its_request() {
    let (sender, body) = tokio::sync::mpsc::channel::<std::io::Result<String>>(1);
    sender.send(Ok(sse_frames(&[chat_delta(json!({"content": "a"}))]))).await.unwrap();
    let body = Body::from_stream(stream::unfold(body, |mut body| async { Some((body.recv().await?, body)) }));
    let model = model(&QueuedResponseServer::start([respond(200, &[], body)]).await.config(ProviderKind::OpenAi));
    let request = ModelAttemptRequest {
        scope: &Default::default(),
        system: "",
        turns: &[user("hi")],
        tools: &[],
        cache: &RequestBodyCache::default(),
    };
    let text_arrived = tokio::sync::Notify::new();
    let mut on_delta = |_: ReplyDelta<'_>| text_arrived.notify_one();
    tokio::select! {
        attempt = model.attempt(request, RetryProgress::default(), &mut on_delta) => panic!("{attempt:?}"),
        () = text_arrived.notified() => {}
    }
    assert!(tokio::time::timeout(Duration::from_secs(30), sender.closed()).await.is_ok());
}

#[tokio::test]
async fn the_server_may_say_whether_to_retry() {
    for (status, advice) in [(400, true), (503, false)] {
        let response = respond(status, &[("x-should-retry", &advice.to_string())], "no");
        assert_eq!(outcome_of_response(ProviderKind::Anthropic, response).await.unwrap_err().retryable, advice);
    }
}
