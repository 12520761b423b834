use super::*;

const SCRIPT: &str = "\u{feff}- when: greet\r
  replies:
    - text: Reading it.
      calls: [{name: read_file, args: {file_path: no, limit: 2}}]
    - {text: Done., delay_ms: 1}
- when: 404
  replies: [{text: 42}]
";

fn scripted(text: &str) -> Result<Model, BadSetting> {
    try_model(&ModelConfig::new(Provider::Scripted(text.into()), "s"))
}

#[tokio::test]
async fn the_conversation_picks_the_reply() {
    let model = scripted(SCRIPT).unwrap();
    let mut turns = vec![user("404"), assistant([]), user("please greet 404")];
    let (attempt, deltas) = ask_at(&model, &turns, Try::default()).await;
    assert_eq!(deltas, [r#"Text("Reading ")"#, r#"Text("it.")"#]);
    let reply = attempt.outcome.unwrap().reply;
    let id = reply.calls().next().unwrap().id.clone();
    let read = call(&id, "read_file", json!({"file_path": "no", "limit": 2}));
    assert_eq!(reply.parts, [Part::Text("Reading it.".into()), read]);

    turns.extend([assistant(reply.parts), result(&id, [])]);
    assert_eq!(ask(&model, &turns).await.unwrap().reply, Reply::from_text("Done."));
    assert_eq!(ask(&model, &turns[..1]).await.unwrap().reply, Reply::from_text("42"));
}

#[tokio::test]
async fn having_nothing_to_say_is_a_lasting_failure() {
    let cases = [
        (vec![user("bye")], r#"no script matches the message; it must contain one of ["greet", "404"]"#),
        (vec![user("404"), assistant([])], "script 2 has no reply 2; end it with one that has no calls"),
    ];
    for (turns, words) in cases {
        let failure = Failure {
            message: format!("scripted:s: {words}"),
            retryable: false,
            cause: Cause::Permanent,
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
    for (text, words) in cases {
        let bad = scripted(text).unwrap_err();
        assert!(bad.key == "model.script" && bad.message.contains(words), "{bad}");
    }
}
