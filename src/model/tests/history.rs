mod fuzz;

use super::*;

fn text(text: &str) -> [TurnBlock; 1] {
    [TurnBlock::Text(text.into())]
}

fn damaged_history() -> Vec<Arc<ConversationTurn>> {
    vec![
        result("orphan", text("lost")),
        assistant([ReplyPart::Text(" ".into()), call("a", "my.tool", json!({})), call("b", "", json!({}))]),
        user("meanwhile"),
        result("b", text("first")),
        result("b", text("again")),
        assistant([ReplyPart::Text(" \n".into())]),
        user(" "),
        Arc::new(ConversationTurn::User(vec![png(), pdf()])),
    ]
}

#[tokio::test]
async fn a_damaged_history_is_sent_whole() {
    let server = QueuedResponseServer::start([]).await;
    let model = model(&ModelConfig { vision: None, ..server.config(ProviderKind::OpenAi) });
    assert!(!model.sees_images());
    ask(&model, &damaged_history()).await.unwrap_err();
    let call = |id, name| json!({"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}});
    let notes = "(An image was left out, because this model cannot read it.)\n\
                 (A PDF was left out, because this model cannot read it.)";
    let expected = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "(The conversation begins.)"},
        {"role": "assistant", "content": null, "tool_calls": [call("a", "my_tool"), call("b", "unnamed")]},
        {"role": "tool", "tool_call_id": "a", "content": "No result was recorded for this call."},
        {"role": "tool", "tool_call_id": "b", "content": "first"},
        {"role": "user", "content": format!("meanwhile\n(empty message)\n{notes}")},
    ]);
    assert_eq!(server.request(0).body["messages"], expected);
}

#[tokio::test]
async fn what_one_model_signed_goes_to_no_other() {
    let signed = json!({"id": "a", "function": {"name": "ls"}, "extra_content": "SIGNED"});
    let server = QueuedResponseServer::start([sse(&[
        chat_delta(json!({"reasoning_content": "SIGNED", "tool_calls": [signed]})),
        chat_finish("stop"),
    ])])
    .await;
    let config = server.config(ProviderKind::OpenAi);
    let reply = ask(&model(&config), &[user("hi")]).await.unwrap().reply;
    let turns = [user("hi"), Arc::new(ConversationTurn::Assistant(reply))];

    let renamed = ModelConfig { name: "other".into(), ..config.clone() };
    let others = [renamed, server.config(ProviderKind::Anthropic), server.config(ProviderKind::OpenAiResponses)];
    let mut counts = Vec::new();
    for config in [config].iter().chain(&others) {
        ask(&model(config), &turns).await.unwrap_err();
        counts.push(server.request(counts.len() + 1).body.to_string().matches("SIGNED").count());
    }
    assert_eq!(counts, [2, 0, 0, 0]);
}

#[tokio::test]
async fn a_used_cache_gives_the_same_bytes_as_a_fresh_one() {
    let server = QueuedResponseServer::start([]).await;
    let models = PROVIDERS.map(|provider| model(&server.config(provider)));
    let cache = RequestBodyCache::default();
    let pool = damaged_history();
    let tools = tools();
    let mut random = fastrand::Rng::with_seed(1);
    let mut turns = Vec::new();
    for round in 0..150 {
        let turn = Arc::new(ConversationTurn::clone(&pool[random.usize(..pool.len())]));
        match random.u8(..10) {
            0 => turns.truncate(random.usize(..=turns.len())),
            1 => turns.insert(random.usize(..=turns.len()), turn),
            _ => turns.push(turn),
        }
        let model = &models[random.usize(..3)];
        let system = ["", "x"][random.usize(..2)];
        let tools = &tools[..random.usize(..2)];
        for cache in [&cache, &RequestBodyCache::default()] {
            model
                .attempt(
                    ModelAttemptRequest { scope: &Default::default(), system, turns: &turns, tools, cache },
                    RetryProgress::default(),
                    &mut |_| {},
                )
                .await;
        }
        assert_eq!(server.request(2 * round).bytes, server.request(2 * round + 1).bytes);
    }
}

#[tokio::test]
async fn each_request_starts_with_the_bytes_of_the_last() {
    let text_reply = assistant([ReplyPart::Text("Seen.".into())]);
    let turns = [user("hi"), assistant([call("a", "ls", json!({}))]), result("a", [png()]), text_reply, user("more")];
    for provider in [ProviderKind::OpenAi, ProviderKind::OpenAiResponses] {
        let server = QueuedResponseServer::start([]).await;
        for length in [1, 3, 5] {
            ask(&model(&server.config(provider.clone())), &turns[..length]).await.unwrap_err();
        }
        for index in 0..2 {
            assert!(
                server.request(index + 1).bytes.starts_with(server.request(index).bytes.strip_suffix(b"]}").unwrap())
            );
        }
    }
}

#[tokio::test]
async fn a_request_without_tools_says_nothing_of_them() {
    let server = QueuedResponseServer::start([]).await;
    let extra_body = serde_json::from_value(json!({"tool_choice": "auto", "stream_options": null})).unwrap();
    let model = model(&ModelConfig { extra_body, ..server.config(ProviderKind::OpenAi) });
    let request = ModelAttemptRequest {
        scope: &Default::default(),
        system: "",
        turns: &[user("hi")],
        tools: &[],
        cache: &RequestBodyCache::default(),
    };
    model.attempt(request, RetryProgress::default(), &mut |_| {}).await;
    let expected = json!({"model": "m", "stream": true, "messages": [{"role": "user", "content": "hi"}]});
    assert_eq!(server.request(0).body, expected);
}

#[tokio::test]
async fn a_conversation_never_ends_with_a_reply_or_has_two_in_a_row() {
    let server = QueuedResponseServer::start([]).await;
    let text_reply = |text: &str| assistant([ReplyPart::Text(text.into())]);
    ask(&model(&server.config(ProviderKind::OpenAi)), &[user("hi"), text_reply("One."), text_reply("Two.")])
        .await
        .unwrap_err();
    let sent = server.request(0).body;
    let texts: Vec<_> = json::items(&sent["messages"]).iter().map(|message| &message["content"]).collect();
    assert_eq!(texts, ["Be brief.", "hi", "One.", "(Continue.)", "Two.", "(Continue.)"]);
}

#[tokio::test]
async fn a_history_that_was_already_sent_can_be_made_strict() {
    let server = QueuedResponseServer::start([]).await;
    let model = model(&server.config(ProviderKind::OpenAi));
    let cache = RequestBodyCache::default();
    let turns = [user("hi"), assistant([call("call_1", "ls", json!({}))]), result("call_1", [png()]), user("and?")];
    let request =
        ModelAttemptRequest { scope: &Default::default(), system: "", turns: &turns, tools: &[], cache: &cache };
    model.attempt(request, RetryProgress::default(), &mut |_| {}).await;
    cache.set_strict();
    model.attempt(request, RetryProgress::default(), &mut |_| {}).await;

    let sent_messages = |index| json::items(&server.request(index).body["messages"]).to_vec();
    let before = sent_messages(0);
    let after = sent_messages(1);
    let roles = |messages: &[Value]| messages.iter().map(|message| message["role"].clone()).collect::<Vec<_>>();
    assert_eq!(roles(&before), ["user", "assistant", "tool", "user"]);
    assert_eq!(roles(&after), ["user", "assistant", "tool", "assistant", "user"]);
    assert_eq!(before[2]["tool_call_id"], "call_1");
    // If this id changed between releases, every thread with such a model would lose its cached prompt.
    assert_eq!([&after[1]["tool_calls"][0]["id"], &after[2]["tool_call_id"]], ["nOaYJ1eCr"; 2]);
}
