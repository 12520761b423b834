//! Approvals and questions that nobody answers.

use crate::support::*;

on_each_database!(
    an_approval_expires_into_a_rejection_and_the_model_is_told,
    a_thread_waits_with_a_wake_time_alone_and_an_answer_clears_it,
    it_expires_once_among_the_nodes_that_follow_a_crash,
    an_answer_that_races_the_deadline_wins_or_changes_nothing,
    each_call_has_its_own_deadline,
);

/// A SQLite statement that makes an hour pass for the journal, but not for the threads' wake times.
const AN_HOUR_PASSES: &str =
    "UPDATE holdfast_journal SET body = json_set(body, '$.paused.pending[0].expires_at', 1) WHERE kind = 'paused'";

fn resumes(events: &[Event]) -> Vec<Value> {
    events.iter().filter(|event| event.kind == "execution_resumed").map(|event| event.data.clone()).collect()
}

fn writer(site: &mut Site, timeout: f64) -> &mut Site {
    site.agent(json!({"limits": {"approval_timeout": timeout}})).replies([write_file("a", "a"), say("Done.")])
}

fn an_approval_expires_into_a_rejection_and_the_model_is_told(mut site: Site) {
    let model = Model::new();
    let server = writer(&mut site, 0.05).model(&model).start();
    let execution = server.begin("Write.");
    model.request().call("write_file", json!({"file_path": "a", "content": "a"}));
    let request = model.request();
    assert_contains(&request.transcript()[2], "Nobody answered the request to approve this call in time");
    request.say("Gave up.");

    let events = server.history(&execution);
    let paused = &events.iter().find(|event| event.kind == "execution_interrupted").unwrap().data;
    let call = text(&paused["interrupts"][0]["tool_call_id"]);
    assert_fields(&resumes(&events)[0], json!({"expired": true, "decided_by": null, "decisions": {call: "reject"}}));
    assert_eq!(column(&results(&events), "error"), [json!({"code": "rejected", "retryable": false})]);
    let late = server.post(&format!("{}/resume", at(&execution)), decisions(paused, &[approve()]));
    late.assert_problem(409, "not_interrupted");
    server.file("a").assert_problem(404, "not_found");
}

fn a_thread_waits_with_a_wake_time_alone_and_an_answer_clears_it(mut site: Site) {
    let server = writer(&mut site, 3600.0).start();
    let paused = server.run("Write.");
    let instant = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let expires_at = instant(&paused["interrupts"][0]["expires_at"]);
    assert!((instant(&paused["created_at"])..=instant(&paused["updated_at"])).contains(&(expires_at - 3_600_000)));
    assert_eq!(site.sql("SELECT wake_at FROM holdfast_threads WHERE due IS NULL AND lease_node IS NULL"), [expires_at]);

    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
    assert_eq!(site.sql("SELECT count(wake_at) FROM holdfast_threads"), [0]);
}

fn it_expires_once_among_the_nodes_that_follow_a_crash(mut site: Site) {
    let server = writer(&mut site, 1.0).start();
    let execution = server.begin("Write.");
    server.watch(&execution).until("execution_interrupted");
    server.kill();

    let nodes = race(2, |_| site.start());
    let events = nodes[1].history(&execution);
    assert_eq!(column(&resumes(&events), "expired"), [true]);
    assert_eq!(results(&events).len(), 1);
    assert_eq!(nodes[0].settle(&execution)["status"], "completed");
}

fn an_answer_that_races_the_deadline_wins_or_changes_nothing(mut site: Site) {
    let server = writer(&mut site, 0.03).start();
    race(8, |thread| {
        let execution = server.post("/executions", json!({"input": "Write.", "thread_id": thread.to_string()})).json();
        let paused = server.watch(&execution).until("execution_interrupted").data;
        let answer = server.post(&format!("{}/resume", at(&execution)), decisions(&paused, &[approve()]));
        let resumes = resumes(&server.history(&execution));
        let file = server.get(&format!("/threads/{thread}/files/workspace/a"));
        let outcome = (answer.status, column(&resumes, "expired"), file.status);
        assert!([(200, vec![Value::Null], 200), (409, vec![json!(true)], 404)].contains(&outcome), "{outcome:?}");
    });
}

fn each_call_has_its_own_deadline(mut site: Site) {
    let rules = json!({"ask_human": {"timeout": 0.05}, "write_file": {"timeout": false}});
    let calls = together([call("ask_human", json!({"question": "Which?"})), write_file("a", "a")]);
    writer(&mut site, 0.05).agent(json!({"human_supervised": true, "interrupt_on": rules}));
    let server = site.replies([calls, say("Done.")]).start();
    let execution = server.begin("Go.");
    let mut events = server.watch(&execution);
    let [first, second] = [(); 2].map(|()| events.until("execution_interrupted").data);
    assert_eq!(list(&second["interrupts"]), &list(&first["interrupts"])[1..]);
    assert_eq!(second["interrupts"][0].get("expires_at"), None);

    assert_eq!(server.resume(&server.settle(&execution), &[approve()]).json()["status"], "completed");
    assert_contains(&server.transcript()[2], "Nobody answered this question in time");
    assert_eq!(server.file("a").text(), "a");
}

#[test]
fn a_subagent_inherits_the_timeout() {
    let task = call("task", json!({"description": "Write.", "subagent_type": "scribe"}));
    let script = json!([
        {"when": "Write", "replies": [write_file("a", "a"), say("Could not.")]},
        {"replies": [task, say("Done.")]},
    ]);
    let mut site = Site::new();
    writer(&mut site, 0.05).agent(json!({"subagents": [{"name": "scribe", "description": "Writes."}]}));
    let server = site.script(script).start();
    let results = results(&server.history(&server.begin("Go.")));
    assert_fields(&results[0], json!({"subagent_name": "scribe", "error": {"code": "rejected", "retryable": false}}));
    assert_eq!(results[1]["content"], "Could not.");
}

#[test]
fn a_crowd_of_deadlines_is_worked_off_though_every_slot_is_taken() {
    const CROWD: usize = 80;
    let mut site = Site::new();
    let script = json!([
        {"when": "Hold", "replies": [{"text": "Slowly.", "delay_ms": 3_600_000}]},
        {"replies": [write_file("a", "a"), say("Done.")]},
    ]);
    let server = writer(&mut site, 3600.0).script(script).env("HOLDFAST_MAX_RUNNING", "1").start();
    let begin = || server.post("/executions", json!({"input": "Write."})).json();
    let crowd: Vec<_> = (0..CROWD).map(|_| begin()).collect();
    crowd.iter().for_each(|execution| assert_eq!(server.settle(execution)["status"], "interrupted"));
    server.watch(&server.begin("Hold.")).until("execution_started");

    site.sql(AN_HOUR_PASSES);
    site.sql("UPDATE holdfast_threads SET wake_at = 1 WHERE wake_at IS NOT NULL");
    let rejections = || site.sql("SELECT count(*) FROM holdfast_journal WHERE kind = 'decided'");
    until("every approval to expire", || rejections() == [CROWD as i64]);
}

#[test]
fn a_late_answer_is_refused_before_any_node_has_noticed() {
    let mut site = Site::new();
    let server = writer(&mut site, 3600.0).start();
    let paused = server.run("Write.");
    site.sql(AN_HOUR_PASSES);
    assert_contains(&server.resume(&paused, &[approve()]).assert_problem(409, "not_interrupted"), "has expired");
    assert_eq!(column(&resumes(&server.history(&paused)), "expired"), [true]);
}

#[test]
fn the_library_gives_up_on_a_handler_that_never_answers() {
    let mut site = Site::new();
    writer(&mut site, 0.05).agent(json!({"discover_skills": false}));
    let outcome = RUNTIME.block_on(async {
        let agent = holdfast::Agent::from_yaml_file(site.path("agent"));
        let holdfast = holdfast::Holdfast::builder().agent(agent).in_memory().start().await.unwrap();
        let run = holdfast.run("Write.").on_interrupt(|_| std::future::pending());
        let outcome = tokio::time::timeout(TEST_TIMEOUT, run).await;
        holdfast.shutdown().await;
        outcome.unwrap().unwrap()
    });
    assert!(matches!(outcome, holdfast::Outcome::Completed(_)), "{outcome:?}");
}
