//! Closures as tools, and the registries.

use holdfast::ToolErrorCode::{InvalidArguments, Rejected, ToolFailed, UnknownTool};
use holdfast::{Decision, Scope};

use super::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    /// In cents.
    amount: u32,
}

fn refund(log: &Log) -> Tool {
    let log = log.clone();
    Tool::new("refund", "Pays back.", move |Refund { amount }, scope: Scope| {
        log.push(format!("{amount} for {} in {}", scope.context["user"], scope.thread_id));
        async move { if amount == 0 { Err("nothing to pay".into()) } else { Ok(json!({"paid": amount})) } }
    })
}

fn names(request: &ModelRequest) -> Vec<&str> {
    request.tools.iter().map(|tool| tool.name.as_str()).collect()
}

#[tokio::test]
async fn a_closure_has_a_derived_schema_and_runs_only_as_it_was_approved() {
    let amounts = [json!("ten"), json!(1), json!(2), json!(3), json!(0)];
    let script = Script::new(amounts.map(|amount| call("refund", json!({"amount": amount}))));
    let log = Log::default();
    let holdfast = start(script.agent("a").tool(refund(&log).needs_approval()).tool(tool("plain"))).await;
    let run = holdfast.run("Go.").thread("t").context(json!({"user": 7})).on_interrupt(|call| async move {
        match call.args["amount"].as_u64().unwrap() {
            2 => Decision::reject("No."),
            3 => Decision::edit([("amount".into(), json!(30))].into_iter().collect()),
            _ => Decision::approve(),
        }
    });
    let (codes, texts) = results(run).await;
    assert_eq!(codes, [Some(InvalidArguments), None, Some(Rejected), None, Some(ToolFailed)]);
    assert_eq!([&texts[1], &texts[4]], [r#"{"paid":1}"#, "nothing to pay"]);
    assert_eq!(log.take(), ["1 for 7 in t", "30 for 7 in t", "0 for 7 in t"]);

    let schema = |name| script.request(0).tools.into_iter().find(|tool| tool.name == name).unwrap().parameters;
    let amount = json!({"description": "In cents.", "type": "integer", "format": "uint32", "minimum": 0});
    assert_eq!(schema("refund"), json!({"type": "object", "properties": {"amount": amount}, "required": ["amount"]}));
    assert_eq!(schema("plain"), json!({"type": "object", "properties": {}}));
}

#[tokio::test]
async fn a_pause_holds_every_pending_call() {
    let script = Script::new([call("one", json!({})).call("two", Default::default())]);
    let direct = |name| tool(name).needs_approval().return_direct();
    let holdfast = start(script.agent("a").tool(direct("one")).tool(direct("two"))).await;
    let pause = paused(holdfast.run("Go.").await);
    assert_eq!(pause.interrupts.iter().map(|it| &it.name).collect::<Vec<_>>(), ["one", "two"]);
    let decisions = pause.interrupts.into_iter().map(|it| (it.id, Decision::approve()));
    let output = completed(holdfast.resume(&pause.execution_id, decisions).await).output;
    assert_eq!(output.split_whitespace().collect::<Vec<_>>(), ["one", "two"]);
}

#[tokio::test]
async fn a_registered_tool_is_attached_by_its_tag_or_loaded_from_the_catalog() {
    let load = call("load_tools", json!({"names": ["spare"]}));
    let spare = call("spare", json!({}));
    let script = Script::new([call("tagged", json!({})), spare.clone(), load, spare]);
    let builder = in_memory(script.agent("a").set("tools", json!([{"tags": ["x"]}])));
    let builder = builder.register_tool(tool("spare")).register_tool(tool("tagged").needs_approval());
    let holdfast = builder.replace_tool(tool("tagged").tag("x")).start().await.unwrap();
    let (codes, texts) = results(holdfast.run("Go.")).await;
    assert_eq!(codes, [None, Some(UnknownTool), None, None]);
    assert_eq!([&texts[0], &texts[3]], ["tagged", "spare"]);
}

#[tokio::test]
async fn a_registered_agent_brings_its_code_and_its_approvals_reach_its_own_subagents() {
    let main = Script::new([task("worker")]);
    let worker = Script::new([task("helper"), call("own", json!({}))]);
    let helper = Agent::new("helper").description("Helps.").tool(tool("own"));
    let entry = worker.agent("worker").tool(tool("its")).subagent(helper).set("interrupt_on", json!({"own": true}));
    let builder = in_memory(main.agent("a").tool(tool("mine")).set("subagents", json!(["w"])));
    let builder = builder.register_agent(Agent::new("worker").description("Old."), &[]).replace_agent(entry, &["w"]);
    let pause = paused(builder.start().await.unwrap().run("Go.").await);
    assert_eq!((&*pause.interrupts[0].name, pause.interrupts[0].subagent_name.as_deref()), ("own", Some("helper")));

    let has = |request: ModelRequest| ["mine", "its", "own"].map(|name| names(&request).contains(&name));
    assert_eq!(has(main.request(0)), [true, false, false]);
    assert_eq!(has(worker.request(0)), [false, true, false]);
    assert_eq!(has(worker.request(1)), [false, false, true]);
}

#[tokio::test]
async fn a_run_goes_on_when_someone_else_answers_its_pause() {
    for handler_answers_too in [false, true] {
        let script = Script::new([call("pay", json!({}))]);
        let holdfast = start(script.agent("a").tool(tool("pay").needs_approval())).await;
        let ids = Log::default();
        let other = holdfast.clone();
        let seen = ids.clone();
        let run = holdfast.run("Pay.").on_event(move |event| seen.push(&event.execution_id));
        let run = run.on_interrupt(move |interrupt| {
            let other = other.clone();
            let id = ids.take().remove(0);
            async move {
                let answering =
                    tokio::spawn(other.resume(&id, [(interrupt.id, holdfast::Decision::approve())]).into_future());
                if !handler_answers_too {
                    std::future::pending::<()>().await;
                }
                answering.await.unwrap().unwrap();
                holdfast::Decision::approve()
            }
        });
        let events: Vec<_> = futures_util::StreamExt::collect(run.stream()).await;
        assert_eq!(events.last().unwrap().as_ref().unwrap().body.name(), "execution_completed");
    }
}
