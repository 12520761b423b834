//! Executions that are capped in tokens and in time.

use crate::support::*;

on_each_database!(tokens_add_up_over_subagents_and_a_crash, time_that_no_node_ran_counts);

fn failure(execution: &Value) -> (&str, &str) {
    assert_eq!(execution["status"], "failed", "{execution}");
    (text(&execution["error"]["code"]), text(&execution["error"]["message"]))
}

fn slow_reply() -> Value {
    json!({"text": "Slowly.", "delay_ms": 3_600_000})
}

fn tokens_add_up_over_subagents_and_a_crash(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).auto_approve().agent(json!({"limits": {"max_tokens": 1000}})).start();
    let execution = server.begin("Go.");
    let request = model.request();
    request.count_tokens(500, 100);
    request.call("task", json!({"description": "Write.", "subagent_type": "general-purpose"}));
    let _cut = model.request();
    server.kill();

    // The limit that it started with holds.
    let server = site.agent(json!({"limits": {}})).start();
    let request = model.request();
    request.count_tokens(300, 100);
    request.call("write_file", json!({"file_path": "a", "content": "a"}));

    let failed = server.settle(&execution);
    assert_eq!(failure(&failed).0, "token_limit");
    assert_contains(failure(&failed).1, "used 1000 tokens");
    let results = results(&server.history(&execution));
    let told = ["This call did not run", "The subagent was stopped half-way"]
        .map(|what| format!("{what}, because the execution reached its token limit."));
    assert_eq!(column(&results, "content"), told);
    assert_eq!(column(&results, "error"), vec![json!({"code": "limit_exceeded", "retryable": false}); 2]);
    server.file("a").assert_problem(404, "not_found");
    model.assert_not_asked();
}

#[test]
fn an_answer_that_crosses_the_limit_is_kept_and_the_next_execution_starts_afresh() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(json!({"limits": {"max_tokens": 100}})).start();
    for _ in 0..2 {
        let execution = server.begin("Go.");
        let request = model.request();
        request.count_tokens(500, 100);
        request.say("Done.");
        assert_eq!(server.settle(&execution)["output"], "Done.");
    }
}

#[test]
fn a_summary_is_charged() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let first = server.begin("One.");
    model.request().say("Two.");
    server.settle(&first);

    let body = json!({"input": "Three.", "thread_id": THREAD, "limits": {"max_tokens": 1000}});
    let execution = server.post("/executions", body).json();
    model.request().refuse(400, "This model's maximum context length is 8192 tokens.");
    let summary = model.request();
    summary.count_tokens(900, 100);
    summary.say("They counted.");
    assert_eq!(kinds(&server.history(&execution))[2..], ["context_compacted", "execution_failed"]);
    assert_eq!(failure(&server.settle(&execution)).0, "token_limit");
}

#[test]
fn a_provider_that_counts_nothing_is_bounded_by_an_estimate() {
    let mut site = Site::new();
    let replies = vec![call("ls", json!({"path": "/workspace"})); 100];
    let server = site.script(json!([{"replies": replies}])).agent(json!({"limits": {"max_tokens": 30_000}})).start();
    let failed = server.run("Go.");
    assert_eq!(failure(&failed).0, "token_limit");
    assert_fields(&failed["usage"], json!({"input_tokens": 0, "output_tokens": 0}));
    assert!((2..50).contains(&server.items(&format!("{}/model-calls", at(&failed))).len()));
}

#[test]
fn a_model_call_is_stopped_when_time_is_up() {
    let mut site = Site::new();
    let server = site.replies([slow_reply()]).start();
    let failed =
        server.settle(&server.post("/executions", json!({"input": "Go.", "limits": {"max_seconds": 0.2}})).json());
    assert_eq!(failure(&failed).0, "time_limit");
    assert_contains(failure(&failed).1, "its limit of 0.2 s");
}

#[test]
fn a_command_is_stopped_when_time_is_up_and_its_result_says_why() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.auto_approve().agent(json!({"limits": {"max_seconds": 3}}));
    let server = site.replies([together([execute("sleep 3600"), write_file("a", "a")])]).start();
    let failed = server.run("Go.");
    assert_eq!(failure(&failed).0, "time_limit");
    let results = results(&server.history(&failed));
    assert_eq!(column(&results, "error"), vec![json!({"code": "limit_exceeded", "retryable": false}); 2]);
    assert_contains(text(&results[0]["content"]), "It was stopped because the execution reached its time limit.");
    assert_eq!(results[1]["content"], "This call did not run, because the execution reached its time limit.");
}

#[test]
fn waiting_for_a_person_takes_no_time() {
    let mut site = Site::new();
    let server =
        site.agent(json!({"limits": {"max_seconds": 600}})).replies([write_file("a", "a"), say("Done.")]).start();
    let paused = server.run("Go.");
    site.sql("UPDATE holdfast_journal SET at = at - 3600000");
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
}

fn time_that_no_node_ran_counts(mut site: Site) {
    let server = site.agent(json!({"limits": {"max_seconds": 600}})).replies([slow_reply()]).start();
    let execution = server.begin("Go.");
    server.watch(&execution).until("execution_started");
    server.kill();
    site.sql("UPDATE holdfast_journal SET at = at - 3600000");
    assert_eq!(failure(&site.start().settle(&execution)).0, "time_limit");
}

#[test]
fn a_request_can_only_lower_the_limits() {
    let mut site = Site::new();
    let server = site.agent(json!({"limits": {"max_tokens": 1000, "max_seconds": 600}})).start();
    let start = |limits: Value| server.post("/executions", json!({"input": "Go.", "limits": limits}));
    for (limits, why) in [
        (json!({"max_tokens": 1001}), "limits.max_tokens: `tester` allows 1000"),
        (json!({"max_seconds": 600.5}), "limits.max_seconds: `tester` allows 600"),
        (json!({"max_tokens": 0}), "limits.max_tokens: expected 1 to"),
        (json!({"max_seconds": -1}), "limits.max_seconds: expected 0.001 to"),
        (json!({"max_steps": 1}), "unknown field"),
    ] {
        assert_contains(&start(limits).assert_problem(422, "invalid_request"), why);
    }
    assert_eq!(start(json!({"max_tokens": 1000, "max_seconds": 599})).status, 201);
}

#[test]
fn limits_that_cannot_hold_are_refused_at_start() {
    let subagent = json!({"name": "s", "description": "Helps.", "limits": {"max_tokens": 1}});
    for (keys, why) in [
        (json!({"subagents": [subagent]}), "set it on the main agent"),
        (json!({"limits": {"approval_timeout": "soon"}}), "expected false, or a number of seconds"),
        (json!({"interrupt_on": {"ask_human": {"allowed_decisions": ["respond"]}}}), "set only its `timeout`"),
    ] {
        assert_contains(&Site::new().agent(keys).refusal(), why);
    }
}
