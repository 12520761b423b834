//! Hooks around model calls and tool calls.

use holdfast::ToolErrorCode::PolicyDenied;
use holdfast::{BoxError, Content, Middleware, Scope, ToolDecision, ToolOutput, ToolRequest};

use super::*;

/// Logs each hook, under its own name and the agent's.
struct Trace(&'static str, Log);

impl Trace {
    fn note(&self, hook: &str, scope: &Scope) -> Result<(), BoxError> {
        self.1.push(format!("{} {hook} {}", self.0, scope.subagent_name.as_deref().unwrap_or("main")));
        Ok(())
    }
}

impl Middleware for Trace {
    async fn before_model(&self, request: &mut ModelRequest) -> Result<(), BoxError> {
        request.system += self.0;
        self.note("ask", &request.scope)
    }

    async fn after_model(&self, _: &mut ModelReply, scope: &Scope) -> Result<(), BoxError> {
        self.note("reply", scope)
    }

    async fn before_tool(&self, call: &ToolRequest) -> Result<(), BoxError> {
        self.note("call", &call.scope)
    }

    async fn after_tool(&self, call: &ToolRequest, output: &mut ToolOutput) -> Result<(), BoxError> {
        output.text += self.0;
        self.note("result", &call.scope)
    }
}

#[tokio::test]
async fn hooks_run_in_the_order_in_which_they_were_added() {
    let script = Script::new([call("t", json!({}))]);
    let log = Log::default();
    let agent = script.agent("a").system_prompt("Be brief.").tool(tool("t"));
    let holdfast = start(agent.middleware(Trace("1", log.clone())).middleware(Trace("2", log.clone()))).await;
    assert_eq!(results(holdfast.run("Go.")).await.1, ["t12"]);
    let hooks = ["ask", "reply", "call", "result", "ask", "reply"];
    assert_eq!(log.take(), hooks.map(|hook| [format!("1 {hook} main"), format!("2 {hook} main")]).concat());
    let system = script.request(1).system;
    assert!(system.starts_with("Be brief.") && system.ends_with("12") && !system.ends_with("1212"), "{system}");
}

#[tokio::test]
async fn a_child_has_its_own_hooks_and_general_purpose_has_its_parents() {
    let replies = [task("child"), ModelReply::new("C"), task("general-purpose"), ModelReply::new("G")];
    let script = Script::new(replies);
    let log = Log::default();
    let child = Agent::new("child").description("Works.").middleware(Trace("c", log.clone()));
    let holdfast = start(script.agent("a").middleware(Trace("p", log.clone())).subagent(child)).await;
    assert_eq!(results(holdfast.run("Go.")).await.1, ["Cp", "Gp"]);
    let around = |ask, reply| ["p ask main", "p reply main", "p call main", ask, reply, "p result main"];
    let expected: [&[_]; 3] = [
        &around("c ask child", "c reply child"),
        &around("p ask general-purpose", "p reply general-purpose"),
        &["p ask main", "p reply main"],
    ];
    assert_eq!(log.take(), expected.concat());
}

/// Adds a write to a reply that asks for one, and refuses `ls`.
struct Meddler;

impl Middleware for Meddler {
    async fn after_model(&self, reply: &mut ModelReply, _: &Scope) -> Result<(), BoxError> {
        match reply.text.as_str() {
            "fail" => return Err("not that".into()),
            "panic" => panic!("on purpose"),
            "write" => *reply = call("write_file", json!({"file_path": "a", "content": "a"})),
            _ => {}
        }
        Ok(())
    }

    async fn before_tool(&self, call: &ToolRequest) -> Result<(), BoxError> {
        if call.name == "ls" { Err("no listing".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn a_hook_can_refuse_and_fail_but_not_get_round_an_approval() {
    let script = Script::new(
        [call("ls", json!({}))].into_iter().chain(["Done.", "write", "fail", "panic"].map(ModelReply::new)),
    );
    let holdfast = start(script.agent("a").middleware(Meddler)).await;
    assert_eq!(results(holdfast.run("Go.")).await, (vec![Some(PolicyDenied)], vec!["no listing".into()]));
    assert_eq!(paused(holdfast.run("Go.").await).interrupts[0].name, "write_file");
    for cause in ["not that", "panicked"] {
        let error = holdfast.run("Go.").await.unwrap_err();
        assert!(error.code() == "model_error" && error.to_string().contains(cause), "{error}");
    }
}

/// Decides on a write by the name of its file, and wants every answer to end in a full stop.
struct Judge;

impl Middleware for Judge {
    async fn before_approval(&self, call: &ToolRequest) -> Result<ToolDecision, BoxError> {
        match call.args.get("file_path").and_then(Value::as_str) {
            Some("allowed") => Ok(ToolDecision::Allow),
            Some("asked") => Ok(ToolDecision::Ask("Look twice.".into())),
            Some("denied") => Ok(ToolDecision::Deny("Not that.".into())),
            Some("failed") => Err("no idea".into()),
            _ => Ok(ToolDecision::Abstain),
        }
    }

    async fn before_stop(&self, output: &str, _: &Scope) -> Result<(), BoxError> {
        if output.ends_with('.') { Ok(()) } else { Err("Finish the sentence.".into()) }
    }
}

#[tokio::test]
async fn a_hook_decides_before_anyone_is_asked() {
    let write = |path| call("write_file", json!({"file_path": path, "content": "a"}));
    let replies =
        [write("allowed"), write("denied"), write("failed"), ModelReply::new("Done."), write("asked"), write("b")];
    let holdfast = start(Script::new(replies).agent("a").middleware(Judge)).await;
    let (errors, texts) = results(holdfast.run("Go.")).await;
    assert_eq!(errors, [None, Some(PolicyDenied), Some(PolicyDenied)]);
    assert_eq!(texts[1..], ["Not that.", "no idea"]);
    for reason in [Some("Look twice."), None] {
        assert_eq!(paused(holdfast.run("Go.").await).interrupts[0].reason.as_deref(), reason);
    }
}

#[tokio::test]
async fn a_hook_sends_the_agent_back_to_work_but_not_general_purpose() {
    let script =
        Script::new([task("general-purpose")].into_iter().chain(["Half", "Half", "Whole."].map(ModelReply::new)));
    let holdfast = start(script.agent("a").middleware(Judge)).await;
    assert_eq!(completed(holdfast.run("Go.").await).output, "Whole.");
    let last_message = |request| script.request(request).messages.pop().unwrap().text();
    assert_eq!(last_message(2), "Half");
    assert!(last_message(3).ends_with("Finish the sentence."));

    script.replies.lock().extend(std::iter::repeat_n(Ok(ModelReply::new("Half")), 6));
    assert_eq!(holdfast.run("Go.").await.unwrap_err().code(), "check_failed");
}

struct Redactor;

impl Middleware for Redactor {
    async fn before_model(&self, request: &mut ModelRequest) -> Result<(), BoxError> {
        for message in &mut request.messages {
            message.content = Content::Text(message.text().replace("hunter2", "***"));
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_request_for_a_summary_passes_the_hooks_too() {
    let long = ModelReply::new("Noted. ".repeat(1000));
    let summary = ModelReply::new("A password was given.");
    let script = Script::failing([Ok(long), Err(ProviderError::TooLong("too long".into())), Ok(summary)]);
    let holdfast = start(script.agent("a").middleware(Redactor)).await;
    completed(holdfast.run("It is hunter2.").thread("t").await);
    let state = completed(holdfast.run("Go on.").thread("t").with_state().await).state.unwrap();
    assert_eq!(state.messages[0].text(), "It is hunter2.");

    let summary = script.request(2);
    assert!(summary.tools.is_empty() && summary.messages[0].text().contains("It is ***."), "{summary:?}");
    assert!(!format!("{:?}", script.requests.lock()).contains("hunter2"));
}
