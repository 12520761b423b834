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
        for (body, retryable, words) in cases {
            let failure = outcome(provider.clone(), respond(200, &[], body)).await.unwrap_err();
            assert!(failure.message.contains(words) && failure.retryable == retryable, "{body}: {failure:?}");
        }
    }
}

#[tokio::test]
async fn a_broken_connection_matters_only_before_the_end() {
    for ended in [false, true] {
        let events = [delta(json!({"content": "a"})), finish(if ended { "stop" } else { "" })];
        let heard = Arc::new(tokio::sync::Notify::new());
        let cue = Arc::clone(&heard);
        let cut = stream::once(async move { Err(std::io::Error::other(format!("{:?}", cue.notified().await))) });
        let body = Body::from_stream(stream::iter([Ok(frames(&events))]).chain(cut));
        let model = model(&Server::start([respond(200, &[], body)]).await.config(Provider::OpenAi));
        let request = Request {
            scope: &Default::default(),
            system: "",
            turns: &[user("hi")],
            tools: &[],
            cache: &Encodings::default(),
        };
        let outcome = model.attempt(request, Try::default(), &mut |_| heard.notify_one()).await.outcome;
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
        for (text, first_token_timeout, idle_timeout, named) in cases {
            let server = Server::start([endless(frames(&[delta(json!({"content": text}))]), filler)]).await;
            let config = ModelConfig { first_token_timeout, idle_timeout, ..server.config(Provider::OpenAi) };
            let failure = ask(&model(&config), &[user("hi")]).await.unwrap_err();
            assert!(failure.retryable && failure.message.contains(named), "{failure:?}");
        }
    }
}

#[tokio::test]
async fn endless_output_meets_a_limit() {
    let block = "x".repeat(1 << 16);
    let call = delta(json!({"tool_calls": [{"function": {"name": "ls", "arguments": "{}"}}]}));
    let cases = [
        ("data: ", block.clone(), "more than 16 MiB in one piece"),
        ("{", block.clone(), "more than 16 MiB in one piece"),
        ("", frames(&[delta(json!({"content": block}))]), "over 8 MiB"),
        ("", frames(&[call]), "more than 1024 parts"),
    ];
    for (start, filler, words) in cases {
        let failure = outcome(Provider::OpenAi, endless(start.into(), filler)).await.unwrap_err();
        assert!(!failure.retryable && failure.message.contains(words), "{failure:?}");
    }
}

#[tokio::test]
async fn a_wait_is_taken_from_the_header_or_else_from_the_body() {
    for (headers, seconds) in [(&[("retry-after", "2")][..], 2), (&[], 7)] {
        let failure = outcome(Provider::OpenAi, respond(429, headers, "Try again in 7s.")).await.unwrap_err();
        assert_eq!((failure.cause, failure.retry_after), (Cause::Unavailable, Some(Duration::from_secs(seconds))));
    }
}

#[tokio::test]
async fn secrets_reach_the_server_and_nothing_else() {
    let echo = json!({"error": {"message": format!("Bad {KEY}, team-secret and literal-secret for app")}});
    let server = Server::start([respond(401, &[], echo.to_string())]).await;
    let headers = [("X-Team", "id=${TEAM};"), ("X-Auth", "Bearer literal-secret"), ("X-Title", "app")];
    let headers = headers.map(|(name, value)| (name.into(), value.into())).into();
    let model = model(&ModelConfig { headers, ..server.config(Provider::OpenAi) });
    let message = "openai:m: HTTP 401: Bad [redacted], [redacted] and [redacted] for app".into();
    assert_eq!(
        ask(&model, &[user("hi")]).await,
        Err(Failure { message, retryable: false, cause: Cause::Permanent, retry_after: None })
    );
    assert_eq!(server.seen(0).headers["x-team"], "id=team-secret;");
    assert_eq!(format!("{model:?}"), r#"["openai:m"]"#);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::start([]).await;
    let failure = outcome(Provider::Anthropic, respond(307, &[("location", &elsewhere.url)], "")).await.unwrap_err();
    assert!(!failure.retryable && failure.message.contains(&elsewhere.url), "{failure:?}");
    assert!(elsewhere.seen.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_server_that_is_down_is_named_and_retried() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let origin = format!("http://{}", socket.local_addr().unwrap());
    let config = ModelConfig { base_url: Some(format!("{origin}/v1?a=b")), ..ModelConfig::new(Provider::OpenAi, "m") };
    let failure = ask(&model(&config), &[user("hi")]).await.unwrap_err();
    assert!(failure.message.starts_with(&format!("openai:m: no answer from {origin}: ")), "{failure:?}");
    assert_eq!(failure.cause, Cause::Unreachable);
}

#[tokio::test]
async fn dropping_an_attempt_closes_its_request() {
    let (feed, body) = tokio::sync::mpsc::channel::<std::io::Result<String>>(1);
    feed.send(Ok(frames(&[delta(json!({"content": "a"}))]))).await.unwrap();
    let body = Body::from_stream(stream::unfold(body, |mut body| async { Some((body.recv().await?, body)) }));
    let model = model(&Server::start([respond(200, &[], body)]).await.config(Provider::OpenAi));
    let request = Request {
        scope: &Default::default(),
        system: "",
        turns: &[user("hi")],
        tools: &[],
        cache: &Encodings::default(),
    };
    let heard = tokio::sync::Notify::new();
    let mut on_delta = |_: Delta<'_>| heard.notify_one();
    tokio::select! {
        attempt = model.attempt(request, Try::default(), &mut on_delta) => panic!("{attempt:?}"),
        () = heard.notified() => {}
    }
    assert!(tokio::time::timeout(Duration::from_secs(30), feed.closed()).await.is_ok());
}

#[tokio::test]
async fn the_server_may_say_whether_to_retry() {
    for (status, advice) in [(400, true), (503, false)] {
        let response = respond(status, &[("x-should-retry", &advice.to_string())], "no");
        assert_eq!(outcome(Provider::Anthropic, response).await.unwrap_err().retryable, advice);
    }
}
