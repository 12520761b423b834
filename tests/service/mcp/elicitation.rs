//! An MCP server's questions reach the user, and no call runs twice because of them.

use std::path::Path;

use crate::support::*;

on_each_database!(answers_reach_an_open_call_through_any_node, a_crash_loses_an_open_call_and_does_not_repeat_it);

fn with_server<'a>(site: &'a mut Site, revision: &str, tool: &str) -> Option<&'a mut Site> {
    if !Path::new("/usr/bin/python3").exists() {
        environment::skip("python3 is not installed");
        return None;
    }
    site.write("agent/server.py", include_str!("asking_server.py"));
    site.agent(json!({"mcp_servers": {"trips": {"command": ["python3", "server.py", revision]}}}));
    Some(site.auto_approve().replies([call(tool, json!({})), say("Done.")]))
}

fn respond(fields: Value) -> Value {
    json!({"type": "respond", "message": fields.to_string()})
}

/// Fills in the form and declines the page. The server must have got both answers.
#[track_caller]
fn answer_both(server: &Server, paused: &Value) {
    assert_fields(&paused["interrupts"][0], json!({"kind": "elicitation", "server": "trips", "message": "Where to?"}));
    let refusal = server.resume(paused, &[respond(json!({"city": "Oslo", "seats": "two"}))]);
    assert_contains(&refusal.assert_problem(422, "invalid_decisions"), "seats");
    assert_contains(&server.resume(paused, &[approve()]).assert_problem(422, "invalid_decisions"), "city");
    let paused = server.resume(paused, &[respond(json!({"city": "Oslo"}))]).json();
    assert_fields(&paused["interrupts"][0], json!({"kind": "elicitation", "url": "https://pay.example/1"}));
    assert_eq!(server.resume(&paused, &[json!({"type": "reject"})]).json()["status"], "completed");
    let answers: Value = serde_json::from_str(text(&results(&server.history(&paused))[0]["content"])).unwrap();
    assert_eq!(answers, json!([{"action": "accept", "content": {"city": "Oslo", "seats": 2}}, {"action": "decline"}]));
}

fn answers_reach_an_open_call_through_any_node(mut site: Site) {
    let Some(site) = with_server(&mut site, "stateful", "trips_book") else { return };
    let first = site.start();
    let paused = first.run("Go.");
    answer_both(&site.start(), &paused);
    assert_eq!(site.read("agent/calls"), "new\n");
}

fn a_crash_loses_an_open_call_and_does_not_repeat_it(mut site: Site) {
    let Some(site) = with_server(&mut site, "stateful", "trips_book") else { return };
    let server = site.env("HOLDFAST_LEASE_SECONDS", "2").start();
    let paused = server.run("Go.");
    server.kill();

    let server = site.start();
    assert_eq!(server.resume(&paused, &[respond(json!({"city": "Oslo"}))]).json()["status"], "completed");
    assert_failed(&results(&server.history(&paused))[0], "outcome_unknown", "not sent again");
    assert_eq!(site.read("agent/calls"), "new\n");
}

#[test]
fn a_call_that_its_server_has_set_aside_outlasts_a_crash() {
    let mut site = Site::new();
    let Some(site) = with_server(&mut site, "stateless", "trips_book") else { return };
    let server = site.start();
    let paused = server.run("Go.");
    server.kill();
    answer_both(&site.start(), &paused);
    assert_eq!(site.read("agent/calls"), "new\ncontinued\n");
}

#[test]
fn a_call_that_was_refused_for_a_page_is_sent_once_the_user_has_been_there() {
    let mut site = Site::new();
    let Some(site) = with_server(&mut site, "stateful", "trips_pay") else { return };
    let server = site.start();
    let paused = server.run("Go.");
    assert_eq!(paused["interrupts"][0]["url"], "https://pay.example/1");
    server.resume(&paused, &[approve()]).json();
    assert_eq!(results(&server.history(&paused))[0]["content"], "\"paid\"");
}

#[test]
fn a_call_that_is_refused_for_a_page_after_its_first_round_does_not_begin_anew() {
    let mut site = Site::new();
    let Some(site) = with_server(&mut site, "stateless", "trips_order") else { return };
    let server = site.start();
    let execution = server.run("Go.");
    assert_eq!(execution["status"], "completed");
    assert_failed(&results(&server.history(&execution))[0], "outcome_unknown", "Pay first.");
    assert_eq!(site.read("agent/calls"), "new\ncontinued\n");
}

#[test]
fn a_terminal_asks_for_each_field_even_under_auto_approve() {
    let mut site = Site::new();
    let Some(site) = with_server(&mut site, "stateful", "trips_book") else { return };
    let mut terminal = site.terminal(&["run", "--agent", "agent", "--auto-approve", "Go."]);
    assert_contains(&terminal.enter("r"), "Where to?");
    terminal.enter("Oslo");
    terminal.enter("3");
    assert_contains(&terminal.enter("y"), "https://pay.example/1");
    terminal.expect("Done.");
    assert_eq!(terminal.exit().0, Some(0));
}
