//! Recordings of threads that were reviewed by effect.

use super::{record, replay};
use crate::support::*;

const LINES: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n";
const EDIT: &str = "ls; sed -i s/one/AGENT/ a; mkdir -p new/deep; echo x > new/deep/x";

/// Stages the folder `workspace`. The agent edits in a turn that says `<edit>`, and otherwise looks.
fn stage(site: &mut Site) {
    site.script(json!([
        {"when": "<edit>", "replies": [execute(EDIT), say("Edited.")]},
        {"replies": [execute("ls; cat a"), say("Looked.")]},
    ]));
    site.host_workspace().agent(json!({"review": "effects"}));
    site.write("workspace/a", LINES);
}

/// Approves each interrupt until the execution has completed.
#[track_caller]
fn approve_each(server: &Server, mut execution: Value) -> Value {
    while execution["status"] == "interrupted" {
        execution = server.resume(&execution, &[approve()]).json();
    }
    assert_fields(&execution, json!({"status": "completed"}));
    execution
}

#[test]
fn approved_changes_replay_although_the_folder_has_them() {
    let mut site = Site::new();
    stage(&mut site);
    let server = site.start();
    let request = json!({"input": "<edit>", "thread_id": THREAD, "files": {"sent": "x"}});
    approve_each(&server, server.settle(&server.post("/executions", request).json()));
    record(&site, &server);
    site.write("workspace/a", "later\n");
    replay(&site, &[], 0);
    assert_eq!(site.read("workspace/a"), "later\n");
    assert_eq!(site.read("workspace/new/deep/x"), "x\n");
}

#[test]
fn a_persons_edit_after_a_rejection_replays_without_the_rejected_changes() {
    let mut site = Site::new();
    stage(&mut site);
    let server = site.start();
    server.resume(&server.run("<edit>"), &[json!({"type": "reject", "message": "No."})]);
    site.write("workspace/a", format!("{LINES}PERSON\n"));
    approve_each(&server, server.run("Look."));
    record(&site, &server);
    replay(&site, &[], 0);
}

#[test]
fn a_conflict_with_a_persons_edit_replays() {
    let mut site = Site::new();
    stage(&mut site);
    let server = site.start();
    let paused = server.run("<edit>");
    site.write("workspace/a", LINES.replace("one", "PERSON"));
    approve_each(&server, paused);
    record(&site, &server);
    replay(&site, &[], 0);
}

#[test]
fn a_write_that_was_rewound_replays() {
    let mut site = Site::new();
    stage(&mut site);
    let server = site.start();
    let first = server.run("Look.");
    approve_each(&server, server.run("<edit>"));
    server.post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": first["checkpoint_id"]}));
    record(&site, &server);
    replay(&site, &[], 0);
    approve_each(&server, server.run("Look."));
    record(&site, &server);
    replay(&site, &[], 0);
}

#[test]
fn a_rule_that_asks_about_a_command_with_hosts_and_a_write_to_a_store_replay() {
    let mut site = Site::new();
    site.agent(json!({
        "review": "effects",
        "sandbox": {"network": ["127.0.0.1:9"]},
        "interrupt_on": {"execute": true},
    }));
    let server = site.replies([execute("echo quiet > log"), say("Done.")]).start();
    approve_each(&server, server.run("Go."));
    record(&site, &server);
    assert!(!site.read("tests/a.yaml").contains("outside"));
    replay(&site, &[], 0);

    let mut site = Site::new();
    site.agent(json!({"review": "effects", "mounts": {"/memories": {"store": ["memories"]}}}));
    let server = site.replies([execute("echo x > /memories/x"), say("Done.")]).start();
    approve_each(&server, server.run("Go."));
    record(&site, &server);
    replay(&site, &[], 0);
}

#[test]
fn a_standing_approval_replays_before_and_after_its_end() {
    let mut site = Site::new();
    let server = site.replies([execute("echo x >> log"), execute("echo x >> log"), say("Done.")]).start();
    server.resume(&server.run("Go."), &[json!({"type": "approve_always", "scope": "tool"})]);
    record(&site, &server);
    replay(&site, &[], 0);

    let approvals = format!("/threads/{THREAD}/approvals");
    let listed = server.get(&approvals).json();
    server.delete(&format!("{approvals}/{}", text(&listed["items"][0]["id"])));
    approve_each(&server, server.run("Again."));
    record(&site, &server);
    replay(&site, &[], 0);
}

#[test]
fn an_isolated_subagents_outside_call_keeps_its_files() {
    let mut site = Site::new();
    site.agent(json!({
        "review": "effects",
        "mounts": {"/memories": {"store": ["memories"]}},
        "subagents": [{"name": "fixer", "description": "d", "isolated": true}],
    }));
    let task = call("task", json!({"subagent_type": "fixer", "description": "<part>"}));
    site.script(json!([
        {"when": "<part>", "replies": [execute("ls /memories; echo x > got"), say("Fixed.")]},
        {"replies": [task, execute("cat got"), say("Done.")]},
    ]));
    let server = site.start();
    approve_each(&server, server.run("Go."));
    record(&site, &server);
    assert_contains(&site.read("tests/a.yaml"), "outside: true");
    replay(&site, &[], 0);
}

#[test]
fn the_recorded_decision_stands_in_for_the_reviewers_of_changes() {
    let mut site = Site::new();
    stage(&mut site);
    let server = site.start();
    approve_each(&server, server.run("<edit>"));
    record(&site, &server);
    site.agent(json!({"interrupt_on": {"write_changes": {"reviewers": ["leads"]}}}));
    replay(&site, &[], 0);
}

#[test]
fn a_value_that_a_program_showed_from_a_secret_file_is_removed() {
    let rule = json!({"operations": ["read"], "paths": ["/workspace/.env"], "mode": "allow"});
    for review in ["effects", "calls"] {
        let mut site = Site::new();
        site.host_workspace().auto_approve().agent(json!({"review": review, "permissions": [rule]}));
        site.write("workspace/.env", "DB=Hunter2-xyz\n");
        site.write("workspace/app.sh", ". ./.env; echo using $DB\n");
        let server = site.replies([execute("sh app.sh"), say("Done.")]).start();
        server.run("Go.");
        let command = ["threads", "record", THREAD, "tests/a.yaml", "--server", &server.url];
        assert_eq!(site.holdfast(&command).exit().code, Some(0));
        assert_contains(&site.read("tests/a.yaml"), "using [secret]");
    }
}
