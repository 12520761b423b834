//! Who decides, and what a reviewer learns by it.

use super::*;
use crate::webhooks::send_to;

on_each_database!(
    only_a_reviewer_decides_and_sees_nothing_else,
    each_person_decides_their_own_part_of_a_pause,
    racing_reviewers_count_once_each,
    what_is_left_of_a_pause_still_expires,
);

fn only_a_reviewer_decides_and_sees_nothing_else(mut site: Site) {
    let server =
        with_reviewers(&mut site).replies([write_file("a", "a"), write_file("b", "b"), say("Private.")]).start();
    let start = json!({"input": "Private.", "thread_id": THREAD, "metadata": {"note": "Private."}});
    let paused = server.settle(&server.sign_in(ANN).post("/executions", start).json());
    assert_eq!(paused["interrupts"][0]["reviewers"], json!(["finance"]));
    for answers in [vec![approve()], vec![json!({"type": "reject"})], vec![]] {
        assert_contains(&server.resume(&paused, &answers).assert_problem(403, "forbidden"), "[finance]");
    }
    for stranger in [LEO, BOB, ROOT] {
        server.sign_in(stranger).resume(&paused, &[approve()]).assert_problem(404, "not_found");
    }

    let path = format!("{}/resume", at(&paused));
    let stream = server.sign_in(FAY).request(Method::POST, &path).json(&decisions(&paused, &[approve()])).stream();
    assert_eq!(kinds(&stream.stored()), ["execution_resumed"]);
    let second = server.sign_in(ANN).settle(&paused);
    let edit = json!({"type": "edit", "args": {"file_path": "b", "content": "Fay's"}});
    let answer = server.sign_in(FAY).post(&format!("{path}?wait=45&include=state"), decisions(&second, &[edit]));
    assert_fields(&answer.json(), json!({"status": "completed", "output": null, "metadata": {}}));
    assert!(!answer.text().contains("Private"), "{answer:?}");
    for hidden in [at(&paused), format!("{}/events", at(&paused)), "/threads/main/messages".into()] {
        server.get(&hidden).assert_problem(404, "not_found");
    }
    server.resume(&second, &[approve()]).assert_problem(409, "not_interrupted");

    assert_eq!(deciders(&server, &paused), ["fay", "fay"]);
    assert_eq!(server.file("b").text(), "Fay's");
    assert_eq!(site.rows("inbox"), 0);
}

fn each_person_decides_their_own_part_of_a_pause(mut site: Site) {
    let calls = together([write_file("a", "a"), question(), ls()]);
    let server = with_reviewers(&mut site).replies([calls, say("Done.")]).start();
    let paused = server.sign_in(ANN).run("Go.");
    assert_eq!(column(&inbox_of(&server, ANN), "name"), ["ask_human"]);
    assert_eq!(column(&inbox_of(&server, MAX), "name"), ["write_file", "ls"]);
    decide(&server, ANN, &paused, &[(0, approve()), (1, respond())]).assert_problem(403, "forbidden");
    decide(&server, FAY, &paused, &[(0, approve()), (1, respond())]).assert_problem(403, "forbidden");
    decide(&server, MAX, &paused, &[(0, approve())]).assert_problem(422, "invalid_decisions");
    let for_legal = inbox_of(&server, LEO);

    let answer = decide(&server, FAY, &paused, &[(0, approve())]).json();
    assert_fields(&answer, json!({"status": "interrupted", "interrupts": []}));
    decide(&server, FAY, &paused, &[(0, json!({"type": "reject"}))]).assert_problem(409, "not_interrupted");
    assert_eq!(inbox_of(&server, LEO), for_legal);
    server.kill();

    let server = site.start();
    let answer = decide(&server, ANN, &paused, &[(1, respond())]).json();
    assert_fields(&answer, json!({"status": "interrupted", "interrupts": [paused["interrupts"][2]]}));
    server.file("a").assert_problem(404, "not_found");
    assert_eq!(decide(&server, MAX, &paused, &[(2, approve())]).json()["status"], "completed");
    assert_eq!(deciders(&server, &paused), ["fay", "ann", "max"]);
    assert_eq!(column(&results(&server.history(&paused)), "status"), ["ok", "ok", "ok"]);
}

fn racing_reviewers_count_once_each(mut site: Site) {
    let server = with_reviewers(&mut site).replies([together([write_file("a", "a"), ls()]), say("Done.")]).start();
    let paused = server.sign_in(ANN).run("Go.");
    let mut statuses = race(8, |racer| {
        let id = text(&paused["interrupts"][racer % 2]["id"]);
        let request = server.bare(Method::POST, &format!("/api/v1{}/resume", at(&paused)));
        request.bearer_auth([FAY, LEO][racer % 2]).json(&json!({"decisions": {id: approve()}})).fetch().status
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 409, 409, 409, 409, 409, 409]);
    assert_eq!(deciders(&server, &paused).len(), 2);
    assert_eq!(server.file("a").text(), "a");
}

fn what_is_left_of_a_pause_still_expires(mut site: Site) {
    let rules = json!({"write_file": {"reviewers": ["finance"]}, "ls": {"reviewers": ["legal"], "timeout": 2}});
    with_team(&mut site).agent(json!({"interrupt_on": rules}));
    let server = site.replies([together([write_file("a", "a"), ls()]), say("Done.")]).start();
    let paused = server.sign_in(ANN).run("Go.");
    // On a slow machine the expiry comes first, and the decision has to be sent again.
    until("the approval", || decide(&server, FAY, &paused, &[(0, approve())]).status == 200);
    assert_eq!(column(&results(&server.sign_in(ANN).history(&paused)), "status"), ["ok", "error"]);
    assert_eq!(site.rows("inbox"), 0);
}

#[test]
fn a_changed_preview_goes_to_the_reviewers_again() {
    let mut site = Site::new();
    let server = with_reviewers(&mut site).replies([together([write_file("a", "a"), ls()]), say("Done.")]).start();
    let paused = server.sign_in(ANN).run("Go.");
    decide(&server, FAY, &paused, &[(0, approve())]).json();
    server.sign_in(ANN).put("/threads/main/files/workspace/a", "Ann's").text();
    assert_eq!(decide(&server, LEO, &paused, &[(1, approve())]).json()["status"], "interrupted");

    let again = server.sign_in(ANN).settle(&paused);
    server.resume(&again, &[approve()]).assert_problem(403, "forbidden");
    assert_contains(text(&inbox_of(&server, FAY)[0]["preview"]), "-Ann's");
    assert_eq!(server.resume(&again, &[approve()]).json()["status"], "completed");
}

#[test]
fn a_tool_that_changes_after_its_approval_blocks_the_last_decision() {
    let pay = |command: &str| json!({"tools": [{"name": "pay", "description": "Pays.", "command": [command]}]});
    let rules = json!({"pay": {"reviewers": ["finance"]}, "ls": {"reviewers": ["legal"]}});
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    with_team(&mut site).agent(pay("true")).agent(json!({"interrupt_on": rules}));
    let server = site.replies([together([call("pay", json!({})), ls()]), say("Done.")]).start();
    let paused = server.sign_in(ANN).run("Go.");
    decide(&server, FAY, &paused, &[(0, approve())]).json();
    server.kill();

    let server = site.agent(pay("false")).start();
    let detail = decide(&server, LEO, &paused, &[(1, approve())]).assert_problem(409, "incompatible_topology");
    assert!(!detail.contains("pay"), "{detail}");
}

#[test]
fn a_fork_or_a_rewind_does_not_run_the_call() {
    let mut site = Site::new();
    let server = with_reviewers(&mut site).replies([write_file("a", "a"), say("Done.")]).start();
    let paused = server.sign_in(ANN).run("Go.");
    let at_pause = json!({"checkpoint_id": paused["checkpoint_id"]});
    let fork = server.post("/threads/main/fork", at_pause.clone()).json();
    assert_eq!(server.cancel(&paused)["status"], "cancelled");
    server.post("/threads/main/rewind", at_pause).json();

    for thread in [text(&fork["id"]), THREAD] {
        server.settle(&server.post("/executions", json!({"input": "Go on.", "thread_id": thread})).json());
        server.get(&format!("/threads/{thread}/files/workspace/a")).assert_problem(404, "not_found");
    }
    server.sign_in(FAY).resume(&paused, &[approve()]).assert_problem(409, "not_interrupted");
}

#[test]
fn a_webhook_names_the_reviewers_even_without_the_interrupts() {
    let mut site = Site::new();
    let receiver = WebhookReceiver::new();
    with_reviewers(send_to(&mut site, &[("all", &receiver, "")]));
    let server = site.replies([together([write_file("a", &"a".repeat(30_000)), ls()])]).start();
    server.sign_in(ANN).run("Go.");
    assert_fields(&receiver.accept()["data"], json!({"reviewers": ["finance", "legal"], "omitted": ["interrupts"]}));
}

#[test]
fn a_refusal_does_not_tell_a_reviewer_what_the_owner_has_stored() {
    let mut site = Site::new();
    site.env("HOLDFAST_USER_QUOTA_BYTES", "20000");
    let server = with_reviewers(&mut site).replies([write_file("a", "a"), say("Done.")]).start();
    let paused = server.sign_in(ANN).run("Go.");
    let long = json!({"type": "reject", "message": "x".repeat(30_000)});
    let detail = decide(&server, FAY, &paused, &[(0, long)]).assert_problem(413, "quota_exceeded");
    assert_contains(&detail, "the user who asked");
    assert!(!detail.contains(|character: char| character.is_ascii_digit()), "{detail}");
}
