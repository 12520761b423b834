//! Pauses, and the decisions that end them.

use crate::support::*;

on_each_database!(
    each_decision_has_its_effect,
    no_call_of_a_reply_starts_before_the_decision,
    a_resume_must_answer_exactly_what_is_pending,
    an_answer_does_not_carry_over_to_the_next_pause,
    one_of_several_racing_resumes_wins,
    edited_arguments_pass_every_check_again,
    a_moved_workspace_blocks_the_resume_but_not_the_cancel,
    a_removed_tool_blocks_the_resume_until_it_is_back,
);

fn edit(path: &str, content: &str) -> Value {
    json!({"type": "edit", "args": {"file_path": path, "content": content}})
}

fn each_decision_has_its_effect(mut site: Site) {
    let writes = ["approved", "edited", "rejected", "answered"].map(|name| write_file(name, "the model's\n"));
    let server = site.replies([together(writes), say("Done.")]).start();
    let paused = server.run("Write.");
    let expected = json!({
        "name": "write_file",
        "subagent_name": null,
        "allowed_decisions": ["approve", "edit", "reject", "respond"],
        "preview": "--- /dev/null\n+++ /workspace/approved\n@@ -0,0 +1 @@\n+the model's\n",
    });
    assert_fields(&paused["interrupts"][0], expected);

    let respond = json!({"type": "respond", "message": "It exists already."});
    let answers = [approve(), edit("mine", "a person's\n"), json!({"type": "reject"}), respond];
    assert_eq!(server.resume(&paused, &answers).json()["status"], "completed");

    let files = server.items("/threads/main/files/workspace");
    assert_eq!(column(&files, "path"), ["/workspace/approved", "/workspace/mine"]);
    assert_eq!([server.file("approved").text(), server.file("mine").text()], ["the model's\n", "a person's\n"]);
    let results = results(&server.history(&paused));
    assert_eq!(column(&results, "status"), ["ok", "ok", "error", "ok"]);
    assert_contains(text(&results[1]["content"]), "A person changed this call's arguments");
    assert_contains(text(&results[2]["content"]), "A person refused this call, and nothing ran. Do not retry");
    assert_contains(text(&results[3]["content"]), "It exists already.");
}

fn no_call_of_a_reply_starts_before_the_decision(mut site: Site) {
    let calls = together([write_file("free", "x"), call("ls", json!({"path": "/workspace"}))]);
    site.agent(json!({"interrupt_on": {"write_file": false, "ls": true}}));
    let server = site.replies([calls, say("Done.")]).start();
    let paused = server.run("Write, and look.");
    assert_eq!(column(list(&paused["interrupts"]), "name"), ["ls"]);
    server.file("free").assert_problem(404, "not_found");

    server.resume(&paused, &[approve()]).json();
    assert_contains(text(&results(&server.history(&paused))[1]["content"]), "free");
}

fn a_resume_must_answer_exactly_what_is_pending(mut site: Site) {
    site.agent(json!({"interrupt_on": {"write_file": {"allowed_decisions": ["approve", "reject"]}}}));
    let server = site.replies([together([write_file("a", "a"), write_file("b", "b")]), say("Done.")]).start();
    let paused = server.run("Write.");
    let mut stray = decisions(&paused, &[approve(), approve()]);
    stray["decisions"]["0".repeat(32)] = approve();

    for (body, code, cause) in [
        (decisions(&paused, &[]), "invalid_decisions", "has no decision"),
        (decisions(&paused, &[approve()]), "invalid_decisions", text(&paused["interrupts"][1]["id"])),
        (stray, "invalid_decisions", "not the id of a pending interrupt"),
        (decisions(&paused, &[approve(), edit("b", "c")]), "invalid_decisions", "allows approve, reject, not edit"),
        (decisions(&paused, &[approve(), json!({"type": "maybe"})]), "invalid_request", "maybe"),
        (decisions(&paused, &[approve(), json!({"type": "approve", "args": {}})]), "invalid_request", "args"),
    ] {
        assert_contains(&server.post(&format!("{}/resume", at(&paused)), body).assert_problem(422, code), cause);
        assert_eq!(server.get(&at(&paused)).json(), paused);
    }
    server.file("a").assert_problem(404, "not_found");

    assert_eq!(server.resume(&paused, &[approve(), approve()]).json()["status"], "completed");
    server.resume(&paused, &[approve(), approve()]).assert_problem(409, "not_interrupted");
}

fn an_answer_does_not_carry_over_to_the_next_pause(mut site: Site) {
    let server = site.replies([write_file("a", "a"), write_file("a", "a"), say("Done.")]).start();
    let first = server.run("Write twice.");
    let second = server.resume(&first, &[approve()]).json();
    server.resume(&first, &[approve()]).assert_problem(422, "invalid_decisions");
    assert_eq!(server.resume(&second, &[approve()]).json()["status"], "completed");
}

fn one_of_several_racing_resumes_wins(mut site: Site) {
    let server = site.replies([write_file("winner", "nobody"), say("Done.")]).start();
    let paused = server.run("Write.");
    let mut replies = race(8, |racer| server.resume(&paused, &[edit("winner", &racer.to_string())]));

    let winner = replies.iter().position(|reply| reply.status == 200).unwrap();
    assert_eq!(replies.remove(winner).json()["status"], "completed");
    for loser in replies {
        loser.assert_problem(409, "not_interrupted");
    }
    assert_eq!(server.file("winner").text(), winner.to_string());
    assert_eq!(results(&server.history(&paused)).len(), 1);
}

fn edited_arguments_pass_every_check_again(mut site: Site) {
    site.skill("notes", "Takes notes.", "Be brief.");
    let server = site.replies([together([write_file("a", "a"), write_file("b", "b")]), say("Done.")]).start();
    let skill = server.items("/agents/tester/skills").remove(0);
    let paused = server.run("Write.");
    let answers = [edit(text(&skill["path"]), "Be long."), json!({"type": "edit", "args": {"file_path": 7}})];
    assert_eq!(server.resume(&paused, &answers).json()["status"], "completed");

    let errors = ["policy_denied", "invalid_arguments"].map(|code| json!({"code": code, "retryable": false}));
    assert_eq!(column(&results(&server.history(&paused)), "error"), errors);
    assert_contains(&site.read("agent/skills/notes/SKILL.md"), "Be brief.");
}

fn a_moved_workspace_blocks_the_resume_but_not_the_cancel(mut site: Site) {
    let server = site.replies([write_file("a", "a"), say("Done.")]).start();
    let paused = server.run("Write.");
    server.kill();

    let server = site.host_workspace().start();
    assert_contains(&server.resume(&paused, &[approve()]).assert_problem(409, "incompatible_topology"), "/workspace");
    assert_eq!(server.cancel(&paused)["status"], "cancelled");
    assert!(!site.path("workspace/a").exists());

    server.resume(&server.run("Write there."), &[approve()]).json();
    assert_eq!(site.read("workspace/a"), "a");
}

fn a_removed_tool_blocks_the_resume_until_it_is_back(mut site: Site) {
    let server = site.replies([write_file("a", "a"), say("Done.")]).start();
    let paused = server.run("Write.");
    server.kill();

    let server = site.agent(json!({"features": {"deep_agent": false}})).start();
    assert_contains(&server.resume(&paused, &[approve()]).assert_problem(409, "incompatible_topology"), "write_file");
    server.kill();

    site.skill("notes", "An addition breaks no thread.", "Be brief.");
    let server = site.agent(json!({"features": {"deep_agent": true}})).start();
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
}
