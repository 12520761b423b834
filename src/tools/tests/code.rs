//! Closures and middleware.

use super::*;
use crate::extension::{AgentExtensions, BoxError, Middleware, Tool, ToolOutput, ToolRequest};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct SayArguments {
    text: String,
}

fn say() -> Tool {
    Tool::new("say", "Says.", |SayArguments { text }, _| async move {
        match text.as_str() {
            "fail" => Err(BoxError::from("it failed")),
            "panic" => panic!("on purpose"),
            "wait" => std::future::pending().await,
            _ => Ok(text),
        }
    })
}

struct CensorMiddleware;

impl Middleware for CensorMiddleware {
    async fn before_tool(&self, call: &ToolRequest) -> Result<(), BoxError> {
        if call.args["text"] == "forbidden" { Err("not that".into()) } else { Ok(()) }
    }

    async fn after_tool(&self, _: &ToolRequest, output: &mut ToolOutput) -> Result<(), BoxError> {
        match output.text.as_str() {
            "withhold" => return Err("withheld".into()),
            "stall" => std::future::pending().await,
            "grow" => output.text = "x".repeat(100_000),
            text => output.text = text.replace("secret", "***"),
        }
        Ok(())
    }
}

fn executor_with(tool: Tool) -> ToolExecutor {
    let code = AgentExtensions {
        tools: vec![tool],
        middleware: vec![Arc::new(CensorMiddleware)],
        ..AgentExtensions::default()
    };
    ToolExecutor::new(ToolRegistry::new(&AgentDefinition { code, ..agent("a") }, &options(false)))
}

/// Calls `say`, and cancels the call if it waits. Returns the error code and the text of the result.
fn call_say(fixture: &SandboxFixture, text: Value) -> (Option<ToolErrorCode>, String) {
    let executor = executor_with(say());
    let args = json!({"text": text});
    let context = context(fixture);
    let cancel = context.cancel.clone();
    let running = executor.run("say", args.as_object().unwrap(), context);
    let (output, ()) = block_on(futures_util::future::join(running, async { cancel.cancel() }));
    (output.error.map(|error| error.code), join_text_blocks(&output.content))
}

#[test]
fn a_closure_runs_between_the_hooks() {
    let fixture = SandboxFixture::new();
    for (text, code, result) in [
        ("a secret", None, "a ***"),
        ("fail", Some(ToolFailed), "it failed"),
        ("forbidden", Some(PolicyDenied), "not that"),
        ("withhold", Some(ToolFailed), "withheld"),
    ] {
        assert_eq!(call_say(&fixture, json!(text)), (code, result.into()));
    }
    for (text, code) in [
        (json!([1]), InvalidArguments),
        (json!("panic"), OutcomeUnknown),
        (json!("wait"), Cancelled),
        (json!("stall"), Cancelled),
    ] {
        assert_eq!(call_say(&fixture, text).0, Some(code));
    }
    assert!(call_say(&fixture, json!("grow")).1.contains("bytes are left out"));
}

#[test]
fn a_closure_is_reviewed_by_its_attributes() {
    let fixture = SandboxFixture::new();
    let call = ToolCall {
        name: "say".into(),
        args: [("text".into(), json!("hi"))].into_iter().collect(),
        ..ToolCall::default()
    };
    let review = |tool, loaded: &[String]| block_on(executor_with(tool).review(&call, loaded, &fixture.sandbox));
    let allow = |reach, ask, direct| ToolCallVerdict::Allow {
        effect_scope: reach,
        allowed_decisions: ask,
        is_question: false,
        return_direct: direct,
    };
    assert_eq!(review(say().needs_approval(), &[]), allow(ToolEffectScope::External, Some(DecisionKind::all()), false));
    assert_eq!(review(say().read_only().return_direct(), &[]), allow(ToolEffectScope::ReadOnly, None, true));
    assert!(matches!(review(say().on_demand(), &[]), ToolCallVerdict::Refuse { .. }));
    assert_eq!(review(say().on_demand(), &["say".into()]), allow(ToolEffectScope::External, None, false));
}
