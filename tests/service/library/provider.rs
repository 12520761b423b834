//! A provider in code, and answers with a schema.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// A provider that breaks off its first attempt.
#[derive(Default)]
struct Flaky(AtomicBool);

impl Provider for Flaky {
    async fn reply(&self, _: &ModelRequest, stream: &mut TextSink<'_>) -> Result<ModelReply, ProviderError> {
        stream.push("Hel");
        if !self.0.swap(true, Ordering::Relaxed) {
            return Err(ProviderError::Passing("overloaded".into()));
        }
        stream.push("lo");
        let mut reply = ModelReply::new("Hello.");
        reply.usage.output_tokens = 2;
        Ok(reply)
    }
}

#[tokio::test]
async fn a_provider_streams_and_is_asked_again_after_a_passing_failure() {
    let holdfast = start(Agent::new("a").set("discover_skills", false).provider(Flaky::default())).await;
    let log = Log::default();
    let seen = log.clone();
    let run = holdfast.run("Hi").on_event(move |event| match &event.body {
        EventBody::MessageDelta { text, .. } => seen.push(text),
        EventBody::ModelRetry { reason, .. } => seen.push(format!("[{reason}]")),
        _ => {}
    });
    let done = completed(run.await);
    assert_eq!((&*done.output, done.usage.output_tokens), ("Hello.", 2));
    assert_eq!(log.take().concat(), "Hel[custom:custom: overloaded]Hello.");
}

#[tokio::test]
async fn a_model_beside_a_provider_lends_its_name_and_settings() {
    let errors = [ProviderError::Passing("busy".into()), ProviderError::Lasting("broken".into())];
    let script = Script::failing(errors.map(Err));
    let model = json!({"provider": "openai", "name": "mine", "max_retries": 0});
    let holdfast = start(script.agent("a").set("model", model)).await;
    for (message, retryable) in [("custom:mine: busy", true), ("custom:mine: broken", false)] {
        let error = holdfast.run("Hi").await.unwrap_err();
        assert_eq!((error.code(), &*error.to_string(), error.is_retryable()), ("model_error", message, retryable));
    }
}

#[tokio::test]
async fn a_subagent_that_names_a_model_does_not_use_its_parents_provider() {
    let script = Script::new([task("child")]);
    let child = Agent::new("child").description("Works.").model("scripted:examples/replies.yaml");
    let holdfast = start(script.agent("a").subagent(child)).await;
    assert_eq!(results(holdfast.run("Go.")).await.1, ["Hello from Holdfast."]);
}

#[tokio::test]
async fn answers_fit_their_schemas_and_a_childs_is_captured() {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let answers = [r#"{"n": 1}"#, r#"{"n": "two"}"#, r#"{"n": 2}"#].map(ModelReply::new);
    let script = Script::new([task("child")].into_iter().chain(answers));
    let child = Agent::new("child").description("Works.").set("response_format", schema.clone());
    let holdfast =
        start(script.agent("a").set("response_format", schema).subagent(child.set("capture_output", true))).await;
    let done = completed(holdfast.run("Go.").with_state().await);
    assert_eq!(done.structured_output, Some(json!({"n": 2})));
    assert_eq!(Value::from(done.state.unwrap().outputs), json!({"child": {"n": 1}}));
}
