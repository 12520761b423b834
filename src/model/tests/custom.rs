//! Tests of a provider that is supplied in code, and of the public types that such code sees.

use super::*;
use crate::core::protocol::{Content, Message};
use crate::extension::{self, ModelReply, ModelRequest, ProviderError, TextSink};

/// A provider that behaves as the text of the first message tells it to.
struct CommandedProvider;

impl extension::Provider for CommandedProvider {
    async fn reply(&self, request: &ModelRequest, stream: &mut TextSink<'_>) -> Result<ModelReply, ProviderError> {
        let Content::Text(text) = &request.messages[0].content else { panic!("no text") };
        match text.as_str() {
            "busy" => Err(ProviderError::Passing("busy".into())),
            "long" => Err(ProviderError::TooLong("long".into())),
            "panic" => panic!("on purpose"),
            "silent" => std::future::pending().await,
            "flood" => {
                stream.push(&"x".repeat(reply_draft::MAX_REPLY_BYTES + 1));
                std::future::pending().await
            }
            _ => {
                stream.push("Hel");
                Ok(ModelReply::new("Hello").call("ls", Default::default()))
            }
        }
    }
}

fn custom_model() -> ModelChain {
    let config = ModelConfig { first_token_timeout: Duration::ZERO, ..ModelConfig::new(ProviderKind::OpenAi, "mine") };
    ModelChain::new(&config, Some(Arc::new(CommandedProvider))).unwrap()
}

#[tokio::test]
async fn a_custom_reply_streams_whole_and_its_calls_get_ids() {
    let (attempt, deltas) = attempt_with_deltas(&custom_model(), &[user("hi")], RetryProgress::default()).await;
    assert_eq!(attempt.call.model, "custom:mine");
    assert_eq!(deltas, [r#"Text("Hel")"#, r#"Text("lo")"#]);
    let reply = attempt.outcome.unwrap().reply;
    let id = &reply.calls().next().unwrap().id;
    assert!(id.starts_with("call_"));
    assert_eq!(reply.parts, [ReplyPart::Text("Hello".into()), call(id, "ls", json!({}))]);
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
        let failure = ask(&custom_model(), &[user(text)]).await.unwrap_err();
        let expected = (format!("custom:mine: {message}"), retryable, overflow);
        assert_eq!((failure.message, failure.retryable, failure.cause == ModelFailureCause::Overflow), expected);
    }
}

fn signed_reply() -> AssistantReply {
    let thought = ReplyPart::Reasoning { text: "hm".into(), opaque: Some(json!("signature")) };
    let signed = ToolCall { id: "a".into(), name: "ls".into(), opaque: Some(json!("mark")), ..ToolCall::default() };
    AssistantReply {
        parts: vec![thought, ReplyPart::Text("So".into()), ReplyPart::Call(signed)],
        maker: Some("maker".into()),
        prefix: None,
    }
}

fn public_messages(turns: &[Arc<ConversationTurn>]) -> Vec<Message> {
    let scope = &Scope::default();
    let cache = &RequestBodyCache::default();
    convert::to_public_request(ModelAttemptRequest { scope, system: "", turns, tools: &[], cache }).messages
}

#[test]
fn only_changed_messages_are_made_anew() {
    let turns = [user("secret"), Arc::new(ConversationTurn::Assistant(signed_reply())), result("a", [png(), pdf()])];
    let mut messages = public_messages(&turns);
    messages[0].content = Content::Text("hidden".into());
    let converted = convert::turns_from_public(messages, &turns);
    assert_eq!(converted[0], user("hidden"));
    assert!(Arc::ptr_eq(&converted[1], &turns[1]) && Arc::ptr_eq(&converted[2], &turns[2]));
}

#[test]
fn a_result_follows_its_call_to_a_valid_id() {
    let turns = [assistant([call("a", "ls", json!({}))]), result("a", [png(), pdf()])];
    let mut messages = public_messages(&turns);
    messages[0].tool_calls[0].id = "a b".into();
    messages[1].tool_call_id = Some("a b".into());
    let converted = convert::turns_from_public(messages, &turns);
    let ConversationTurn::Tool(ToolResult { call_id, .. }) = converted[1].as_ref() else { panic!("{converted:?}") };
    assert!(call_id.starts_with("call_"));
    assert_eq!(converted, [assistant([call(call_id, "ls", json!({}))]), result(call_id, [png(), pdf()])]);
}

#[test]
fn an_edited_reply_keeps_its_signatures_and_the_invariants() {
    let mut edited = convert::to_public_reply(&signed_reply(), Usage::default());
    assert_eq!(convert::reply_from_public(edited.clone(), signed_reply(), &[]), Ok(signed_reply()));

    edited.text = "Thus".into();
    let deep = (0..crate::core::protocol::MAX_JSON_DEPTH).fold(json!(1), |inner, _| json!([inner]));
    let edited = edited.call("ls", [("deep".to_owned(), deep)].into_iter().collect());
    let mut reply = convert::reply_from_public(edited, signed_reply(), &[]).unwrap();
    let Some(ReplyPart::Call(added)) = reply.parts.pop() else { panic!("{reply:?}") };
    assert!(added.id.starts_with("call_") && added.malformed.is_some() && added.args.is_empty());
    let mut expected = signed_reply();
    expected.parts[1] = ReplyPart::Text("Thus".into());
    assert_eq!(reply, expected);

    let huge = ModelReply::new("x".repeat(reply_draft::MAX_REPLY_BYTES + 1));
    assert_eq!(convert::reply_from_public(huge, signed_reply(), &[]), Err("the reply is over 8 MiB".into()));
}
