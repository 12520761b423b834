//! No setting lifts `reviewers`.

use super::*;

fn put_agent(server: &Server, keys: Value) -> Reply {
    server.request(Method::PUT, "/agents/stored").json(&keys).fetch()
}

fn worker(name: &str) -> Value {
    json!({"name": name, "description": "Runs in the application.", "worker": true})
}

#[test]
fn bad_reviewers_and_reviewers_without_users_stop_the_start() {
    let mut site = Site::new();
    let rules = |reviewers: Value| json!({"ls": {"reviewers": reviewers}});
    let subagent = json!({"name": "helper", "description": "Helps.", "interrupt_on": rules(json!(["legal"]))});
    site.agent(json!({"subagents": [subagent]}));
    assert_contains(&site.refusal(), "subagents.helper.interrupt_on.ls.reviewers: there are no users");
    assert_contains(&site.holdfast(&["run", "--agent", "agent", "Go."]).exit().stderr, "there are no users");

    with_team(&mut site);
    let many: Vec<_> = (0..33).map(|number| format!("g{number}")).collect();
    for (reviewers, cause) in [
        (json!([]), "nobody could decide"),
        (json!("finance"), "expected a list"),
        (json!(many), "at most 32"),
        (json!(["finance"]), "already has the reviewers [finance]"),
    ] {
        assert_contains(&site.agent(json!({"interrupt_on": rules(reviewers)})).refusal(), cause);
    }

    let keyless = Site::new();
    let refused = put_agent(&keyless.start(), json!({"interrupt_on": rules(json!(["legal"]))}));
    assert_contains(&refused.assert_problem(422, "invalid_request"), "there are no users");
}

#[test]
fn auto_approve_a_hook_and_a_subagents_rules_lift_nothing() {
    let mut site = Site::new();
    let subagent = json!({"name": "helper", "description": "Helps.", "interrupt_on": {"write_file": false}});
    let task = call("task", json!({"description": "Child", "subagent_type": "helper"}));
    let script = json!([{"when": "Begin", "replies": [task]}, {"when": "Child", "replies": [write_file("a", "a")]}]);
    with_team(&mut site).auto_approve().script(script).agent(json!({
        "interrupt_on": {"write_file": {"reviewers": ["finance"], "allowed_decisions": ["approve"], "timeout": 3600}},
        "hooks": {"before_tool": [{"url": publish(200, json!({"decision": "allow"}))}]},
        "subagents": [subagent],
    }));
    let server = site.start();
    let interrupt = server.sign_in(ANN).run("Begin")["interrupts"][0].take();
    let expected = json!({"subagent_name": "helper", "reviewers": ["finance"], "allowed_decisions": ["approve"]});
    assert_fields(&interrupt, expected);
    assert!(interrupt["expires_at"].is_string(), "{interrupt}");
}

#[test]
fn what_stands_in_for_a_command_has_the_reviewers_of_execute() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let script = json!({"name": "script", "description": "Runs.", "command": ["true"], "approval": "execute"});
    let input = json!({"id": 1, "input": "touch a\n"});
    let rules = json!({"execute": {"reviewers": ["finance"]}, "process": true, "script": false});
    let calls =
        together([call("process", input.clone()), call("script", json!({})), call("process", json!({"id": 1}))]);
    with_team(&mut site).agent(json!({"tools": [script], "interrupt_on": rules})).replies([calls, say("Done.")]);
    let server = site.start();
    let paused = server.sign_in(ANN).run("Go.");
    assert_eq!(column(list(&paused["interrupts"]), "reviewers"), [json!(["finance"]), json!(["finance"]), json!(null)]);

    decide(&server, ANN, &paused, &[(2, json!({"type": "edit", "args": input}))]).json();
    decide(&server, FAY, &paused, &[(0, json!({"type": "reject"})), (1, approve())]).json();
    let results = results(&server.sign_in(ANN).history(&paused));
    assert_contains(text(&results[2]["content"]), "needs reviewers who have not seen it");

    let widened = json!({"tools": [], "interrupt_on": {"script": {"reviewers": ["legal"]}}});
    assert_contains(&put_agent(server.sign_in(ROOT), widened).assert_problem(422, "invalid_request"), "[finance]");
}

#[test]
fn a_stored_agent_can_only_narrow_its_templates_reviewers() {
    let mut site = Site::new();
    let rules = json!({"pay": {"reviewers": ["finance", "legal"]}});
    with_team(&mut site).auto_approve().agent(json!({"tools": [worker("pay")], "interrupt_on": rules}));
    let server = site.replies([call("pay", json!({}))]).start();
    for rule in [json!(false), json!({"reviewers": ["friends", "legal"]})] {
        put_agent(server.sign_in(ROOT), json!({"interrupt_on": {"pay": rule}})).assert_problem(422, "invalid_request");
    }
    for (keys, reviewers) in [
        (json!({"tools": [worker("pay")], "auto_approve": true}), json!(["finance", "legal"])),
        (json!({"interrupt_on": {"pay": true}}), json!(["finance", "legal"])),
        (json!({"interrupt_on": {"pay": {"reviewers": ["legal"]}}}), json!(["legal"])),
    ] {
        put_agent(server.sign_in(ROOT), keys).json();
        let execution = server.sign_in(ANN).post("/executions", json!({"input": "Go.", "agent": "stored"})).json();
        assert_eq!(server.settle(&execution)["interrupts"][0]["reviewers"], reviewers);
    }
}
