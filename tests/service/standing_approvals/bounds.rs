//! What no approval covers.

use super::{always, approvals, waiting};
use crate::support::*;

/// Asserts that the one call that waits cannot be approved for the rest of the thread.
#[track_caller]
fn assert_has_no_scopes(server: &Server, paused: &Value) {
    assert_eq!(list(&paused["interrupts"]).len(), 1);
    assert_eq!(paused["interrupts"][0].get("scopes"), None);
    server.resume(paused, &[always("tool")]).assert_problem(422, "invalid_decisions");
}

fn guard(paths: &str, binds_shell: bool) -> Value {
    json!({"permissions": [{"operations": ["write"], "paths": [paths], "mode": "interrupt", "shell": binds_shell}]})
}

#[test]
fn a_guarded_path_is_covered_only_by_an_approval_for_that_path() {
    let mut site = Site::new();
    site.agent(guard("/workspace/deploy/**", true)).replies([
        write_file("free", "x"),
        write_file("deploy/new/a", "x"),
        write_file("deploy/new/a", "y"),
        write_file("deploy/new/b", "x"),
        execute("true"),
    ]);
    let server = site.start();
    let paused = server.resume(&server.run("Go."), &[always("tool")]).json();
    assert_eq!(waiting(&paused, "file_path"), ["deploy/new/a"]);
    let paused = server.resume(&paused, &[always("tool")]).json();
    assert_eq!(waiting(&paused, "file_path"), ["deploy/new/b"]);
    assert_eq!(server.file("deploy/new/a").text(), "y");
    assert!(column(&approvals(&server), "guarded_path").contains(&json!("/workspace/deploy/new/a")));
    assert_has_no_scopes(&server, &server.resume(&paused, &[approve()]).json());
}

#[test]
fn a_link_that_is_redirected_to_another_secret_file_asks_again() {
    let mut site = Site::new();
    site.write("workspace/.env", "FIRST");
    site.write("workspace/prod.env", "SECOND");
    site.host_workspace().agent(json!({"interrupt_on": {"execute": false}})).replies([
        execute("ln -s .env link"),
        read_file("link"),
        read_file("link"),
        together([execute("ln -sf prod.env link"), read_file("link")]),
    ]);
    let server = site.start();
    let paused = server.resume(&server.run("Go."), &[always("call")]).json();
    assert_eq!(waiting(&paused, "file_path"), ["link"]);
    let transcript = server.transcript().join("\n");
    assert_eq!((transcript.matches("FIRST").count(), transcript.matches("SECOND").count()), (2, 0));
}

#[test]
fn a_hook_that_asks_and_a_question_are_never_covered() {
    let mut site = Site::new();
    let question = call("ask_human", json!({"question": "Sure?"}));
    site.script(json!([
        {"when": "Write", "replies": [write_file("a", "x"), say("Done.")]},
        {"when": "Ask", "replies": [question]},
    ]));
    let server = site.start();
    server.resume(&server.run("Write."), &[always("tool")]).json();
    server.terminate();

    let hook = json!({"url": publish(200, json!({"decision": "ask"})), "tools": ["write_file"]});
    let server = site.agent(json!({"human_supervised": true, "hooks": {"before_tool": [hook]}})).start();
    for input in ["Write.", "Ask."] {
        let paused = server.run(input);
        assert_has_no_scopes(&server, &paused);
        server.cancel(&paused);
    }
}

#[test]
fn the_owner_cannot_lift_reviewers() {
    let mut site = crate::groups::team_site(Site::new());
    let server = site.start();
    server.sign_in(&crate::groups::key_of("ann"));
    server.resume(&server.run("Pause."), &[always("tool")]).json();
    server.terminate();

    let server = site.agent(json!({"interrupt_on": {"write_file": {"reviewers": ["finance"]}}})).start();
    let paused = server.sign_in(&crate::groups::key_of("ann")).run("Pause.");
    assert_has_no_scopes(server.sign_in(&crate::groups::key_of("fay")), &paused);
}

#[test]
fn a_changed_tool_a_moved_mount_and_another_agent_ask_again() {
    let mut site = Site::new();
    let pay = |command: &str| json!({"tools": [{"name": "pay", "description": "Pays.", "command": [command], "approval": true}]});
    site.agent(pay("true")).replies([call("pay", json!({})), say("Done.")]);
    let approve_for_good = |server: &Server, agent: &str| {
        let run = || {
            server.settle(
                &server.post("/executions", json!({"input": "Go.", "thread_id": THREAD, "agent": agent})).json(),
            )
        };
        let paused = run();
        assert_eq!(paused["status"], "interrupted");
        server.resume(&paused, &[always("tool")]).json();
        assert_eq!(run()["status"], "completed");
    };
    for change in [json!({}), pay("pwd"), json!({"workspace": site.folder("workspace")})] {
        let server = site.agent(change).start();
        approve_for_good(&server, "tester");
        server.terminate();
    }
    let server = site.agent(json!({"name": "other"})).start();
    approve_for_good(&server, "other");
}

#[test]
fn general_purpose_shares_its_parents_approvals_and_no_other_subagent_does() {
    let task = |subagent: &str| call("task", json!({"description": "Child.", "subagent_type": subagent}));
    let mut site = Site::new();
    site.agent(json!({"subagents": [{"name": "writer", "description": "Writes."}]})).script(json!([
        {"when": "Go", "replies": [write_file("a", "x"), task("general-purpose"), task("writer"), task("writer"), say("Done.")]},
        {"when": "Child", "replies": [write_file("b", "x"), say("Wrote.")]},
    ]));
    let server = site.start();
    let paused = server.resume(&server.run("Go."), &[always("tool")]).json();
    assert_eq!(column(list(&paused["interrupts"]), "subagent_name"), ["writer"]);
    assert_eq!(server.resume(&paused, &[always("tool")]).json()["status"], "completed");
    assert!(column(&approvals(&server), "subagent_name").contains(&json!("writer")));
}

#[test]
fn input_to_a_process_needs_an_approval_of_its_own() {
    let mut site = Site::new();
    site.agent(json!({"interrupt_on": {"process": true}})).replies([
        call("execute", json!({"command": "echo up; cat", "background": true})),
        call("process", json!({"id": 1})),
        call("process", json!({"id": 1, "input": "a\n"})),
        call("process", json!({"id": 1, "input": "b\n"})),
        say("Done."),
    ]);
    let server = site.start();
    let paused = server.resume(&server.run("Go."), &[always("tool")]).json();
    let paused = server.resume(&paused, &[always("tool")]).json();
    assert_eq!(waiting(&paused, "input"), ["a\n"]);
    assert_eq!(server.resume(&paused, &[always("tool")]).json()["status"], "completed");
}

#[test]
fn allowed_decisions_forbid_it_unless_they_list_it_and_a_stored_agent_cannot_add_it() {
    let rule = |decisions: &[&str]| json!({"allowed_decisions": decisions});
    let lasting = rule(&["approve", "approve_always"]);
    let mut site = Site::new();
    site.agent(
        json!({"interrupt_on": {"execute": rule(&["approve", "edit", "reject", "respond"]), "write_file": lasting}}),
    );
    let server = site.replies([together([execute("true"), write_file("a", "x")])]).start();
    for (name, rules) in
        [("wider", json!({"execute": lasting})), ("narrower", json!({"write_file": rule(&["approve"])}))]
    {
        let keys = json!({"use": "tester", "interrupt_on": rules});
        server.request(Method::PUT, &format!("/agents/{name}")).json(&keys).fetch().json();
    }
    let has_scopes = |agent: &str| {
        let paused = server.settle(&server.post("/executions", json!({"input": "Go.", "agent": agent})).json());
        column(list(&paused["interrupts"]), "scopes").iter().map(Value::is_array).collect::<Vec<_>>()
    };
    assert_eq!(["tester", "wider", "narrower"].map(has_scopes), [[false, true], [false, true], [false, false]]);
    server.terminate();

    let refusal = site.agent(json!({"interrupt_on": {"execute": rule(&["approve_always"])}})).refusal();
    assert_contains(&refusal, "list `approve` too");
}
