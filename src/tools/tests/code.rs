//! Closures and middleware.

use super::*;
use crate::extension::{BoxError, Code, Middleware, Tool, ToolOutput, ToolRequest};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Say {
    text: String,
}

fn say() -> Tool {
    Tool::new("say", "Says.", |Say { text }, _| async move {
        match text.as_str() {
            "fail" => Err(BoxError::from("it failed")),
            "panic" => panic!("on purpose"),
            "wait" => std::future::pending().await,
            _ => Ok(text),
        }
    })
}

struct Censor;

impl Middleware for Censor {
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

fn kit_with(tool: Tool) -> Kit {
    let code = Code { tools: vec![tool], middleware: vec![Arc::new(Censor)], ..Code::default() };
    Kit::new(Roster::new(&Definition { code, ..agent("a") }, &options(false)))
}

/// Cancels the call if it waits.
fn said(f: &Fixture, text: Value) -> (Option<ToolErrorCode>, String) {
    let kit = kit_with(say());
    let args = json!({"text": text});
    let context = context(f);
    let cancel = context.cancel.clone();
    let running = kit.run("say", args.as_object().unwrap(), context);
    let (output, ()) = wait(futures_util::future::join(running, async { cancel.cancel() }));
    (output.error.map(|error| error.code), text_of(&output.content))
}

#[test]
fn a_closure_runs_between_the_hooks() {
    let f = Fixture::new();
    for (text, code, result) in [
        ("a secret", None, "a ***"),
        ("fail", Some(ToolFailed), "it failed"),
        ("forbidden", Some(PolicyDenied), "not that"),
        ("withhold", Some(ToolFailed), "withheld"),
    ] {
        assert_eq!(said(&f, json!(text)), (code, result.into()));
    }
    for (text, code) in [
        (json!([1]), InvalidArguments),
        (json!("panic"), OutcomeUnknown),
        (json!("wait"), Cancelled),
        (json!("stall"), Cancelled),
    ] {
        assert_eq!(said(&f, text).0, Some(code));
    }
    assert!(said(&f, json!("grow")).1.contains("bytes are left out"));
}

#[test]
fn a_closure_is_judged_by_its_traits() {
    let f = Fixture::new();
    let call = ToolCall {
        name: "say".into(),
        args: [("text".into(), json!("hi"))].into_iter().collect(),
        ..ToolCall::default()
    };
    let review = |tool, loaded: &[String]| wait(kit_with(tool).review(&call, loaded, &f.sandbox));
    let allow = |reach, ask, direct| Verdict::Allow { reach, ask, question: false, direct };
    assert_eq!(review(say().needs_approval(), &[]), allow(Reach::Outside, Some(DecisionKind::ALL.into()), false));
    assert_eq!(review(say().read_only().return_direct(), &[]), allow(Reach::Reads, None, true));
    assert!(matches!(review(say().on_demand(), &[]), Verdict::Refuse { .. }));
    assert_eq!(review(say().on_demand(), &["say".into()]), allow(Reach::Outside, None, false));
}
