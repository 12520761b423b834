//! A provider in code, and the forms that code sees.

use super::*;
use crate::core::protocol::{Content, Message};
use crate::extension::{self, ModelReply, ModelRequest, ProviderError, TextSink};

/// Does what the last message says.
struct Obliging;

impl extension::Provider for Obliging {
    async fn reply(&self, request: &ModelRequest, stream: &mut TextSink<'_>) -> Result<ModelReply, ProviderError> {
        let Content::Text(text) = &request.messages[0].content else { panic!("no text") };
        match text.as_str() {
            "busy" => Err(ProviderError::Passing("busy".into())),
            "long" => Err(ProviderError::TooLong("long".into())),
            "panic" => panic!("on purpose"),
            "silent" => std::future::pending().await,
            "flood" => {
                stream.push(&"x".repeat(draft::MAX_REPLY_BYTES + 1));
                std::future::pending().await
            }
            _ => {
                stream.push("Hel");
                Ok(ModelReply::new("Hello").call("ls", Default::default()))
            }
        }
    }
}

fn custom() -> Model {
    let config = ModelConfig { first_token_timeout: Duration::ZERO, ..ModelConfig::new(Provider::OpenAi, "mine") };
    Model::new(&config, Some(Arc::new(Obliging))).unwrap()
}

#[tokio::test]
async fn a_custom_reply_streams_whole_and_its_calls_get_ids() {
    let (attempt, deltas) = ask_at(&custom(), &[user("hi")], Try::default()).await;
    assert_eq!(attempt.call.model, "custom:mine");
    assert_eq!(deltas, [r#"Text("Hel")"#, r#"Text("lo")"#]);
    let reply = attempt.outcome.unwrap().reply;
    let id = &reply.calls().next().unwrap().id;
    assert!(id.starts_with("call_"));
    assert_eq!(reply.parts, [Part::Text("Hello".into()), call(id, "ls", json!({}))]);
}

#[tokio::test]
async fn a_custom_provider_fails_as_any_other() {
    for (text, message, retryable, overflow) in [
        ("busy", "busy", true, false),
        ("long", "long", false, true),
        ("panic", "the provider panicked", false, false),
        ("silent", "no reply began within 0ns (first_token_timeout)", true, false),
        ("flood", "the reply is over 8 MiB; set max_tokens", false, false),
    ] {
        let failure = ask(&custom(), &[user(text)]).await.unwrap_err();
        let expected = (format!("custom:mine: {message}"), retryable, overflow);
        assert_eq!((failure.message, failure.retryable, failure.cause == Cause::Overflow), expected);
    }
}

fn signed() -> Reply {
    let thought = Part::Reasoning { text: "hm".into(), opaque: Some(json!("signature")) };
    let signed = ToolCall { id: "a".into(), name: "ls".into(), opaque: Some(json!("mark")), ..ToolCall::default() };
    Reply {
        parts: vec![thought, Part::Text("So".into()), Part::Call(signed)],
        maker: Some("maker".into()),
        prefix: None,
    }
}

fn shown(turns: &[Arc<Turn>]) -> Vec<Message> {
    let scope = &Scope::default();
    let cache = &Encodings::default();
    exchange::show(Request { scope, system: "", turns, tools: &[], cache }).messages
}

#[test]
fn only_changed_messages_are_made_anew() {
    let turns = [user("secret"), Arc::new(Turn::Assistant(signed())), result("a", [png(), pdf()])];
    let mut messages = shown(&turns);
    messages[0].content = Content::Text("hidden".into());
    let taken = exchange::take_turns(messages, &turns);
    assert_eq!(taken[0], user("hidden"));
    assert!(Arc::ptr_eq(&taken[1], &turns[1]) && Arc::ptr_eq(&taken[2], &turns[2]));
}

#[test]
fn a_result_follows_its_call_to_a_valid_id() {
    let turns = [assistant([call("a", "ls", json!({}))]), result("a", [png(), pdf()])];
    let mut messages = shown(&turns);
    (messages[0].tool_calls[0].id, messages[1].tool_call_id) = ("a b".into(), Some("a b".into()));
    let taken = exchange::take_turns(messages, &turns);
    let Turn::Tool(ToolResult { call_id, .. }) = taken[1].as_ref() else { panic!("{taken:?}") };
    assert!(call_id.starts_with("call_"));
    assert_eq!(taken, [assistant([call(call_id, "ls", json!({}))]), result(call_id, [png(), pdf()])]);
}

#[test]
fn an_edited_reply_keeps_its_signatures_and_the_invariants() {
    let mut edited = exchange::show_reply(&signed(), Usage::default());
    assert_eq!(exchange::take_reply(edited.clone(), signed(), &[]), Ok(signed()));

    edited.text = "Thus".into();
    let deep = (0..crate::core::protocol::MAX_JSON_DEPTH).fold(json!(1), |inner, _| json!([inner]));
    let edited = edited.call("ls", [("deep".to_owned(), deep)].into_iter().collect());
    let mut reply = exchange::take_reply(edited, signed(), &[]).unwrap();
    let Some(Part::Call(added)) = reply.parts.pop() else { panic!("{reply:?}") };
    assert!(added.id.starts_with("call_") && added.malformed.is_some() && added.args.is_empty());
    let mut expected = signed();
    expected.parts[1] = Part::Text("Thus".into());
    assert_eq!(reply, expected);

    let huge = ModelReply::new("x".repeat(draft::MAX_REPLY_BYTES + 1));
    assert_eq!(exchange::take_reply(huge, signed(), &[]), Err("the reply is over 8 MiB".into()));
}
