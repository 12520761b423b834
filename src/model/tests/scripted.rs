use super::*;

const SCRIPT: &str = "\u{feff}- when: greet\r
  replies:
    - text: Reading it.
      calls: [{name: read_file, args: {file_path: no, limit: 2}}]
    - {text: Done., delay_ms: 1}
- when: 404
  replies: [{text: 42}]
";

fn scripted(text: &str) -> Result<ModelChain, BadSetting> {
    try_model(&ModelConfig::new(ProviderKind::Scripted(text.into()), "s"))
}

#[tokio::test]
async fn the_conversation_picks_the_reply() {
    let model = scripted(SCRIPT).unwrap();
    let mut turns = vec![user("404"), assistant([]), user("please greet 404")];
    let (attempt, deltas) = attempt_with_deltas(&model, &turns, RetryProgress::default()).await;
    assert_eq!(deltas, [r#"Text("Reading ")"#, r#"Text("it.")"#]);
    let reply = attempt.outcome.unwrap().reply;
    let id = reply.calls().next().unwrap().id.clone();
    let read = call(&id, "read_file", json!({"file_path": "no", "limit": 2}));
    assert_eq!(reply.parts, [ReplyPart::Text("Reading it.".into()), read]);

    turns.extend([assistant(reply.parts), result(&id, [])]);
    assert_eq!(ask(&model, &turns).await.unwrap().reply, AssistantReply::from_text("Done."));
    assert_eq!(ask(&model, &turns[..1]).await.unwrap().reply, AssistantReply::from_text("42"));
}

#[tokio::test]
async fn having_nothing_to_say_is_a_permanent_failure() {
    let cases = [
        (vec![user("bye")], r#"no script matches the message; it must contain one of ["greet", "404"]"#),
        (vec![user("404"), assistant([])], "script 2 has no reply 2; end it with one that has no calls"),
    ];
    for (turns, expected_text) in cases {
        let failure = ModelFailure {
            message: format!("scripted:s: {expected_text}"),
            retryable: false,
            cause: ModelFailureCause::Permanent,
            retry_after: None,
        };
        assert_eq!(ask(&scripted(SCRIPT).unwrap(), &turns).await, Err(failure));
    }
}

#[test]
fn a_bad_script_is_refused_at_start() {
    assert!(scripted(r#"[{"replies": [{"text": "JSON works"}]}]"#).is_ok());
    let cases =
        [("- replies: [{txet: a}]", "txet"), ("[]", "empty"), ("- replies: []", "no replies"), ("a: b", "a list")];
    for (text, expected_text) in cases {
        let error = scripted(text).unwrap_err();
        assert!(error.key == "model.script" && error.message.contains(expected_text), "{error}");
    }
}
