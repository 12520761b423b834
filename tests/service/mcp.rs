//! An MCP server's calls and processes, through leases, crashes and exits.

mod elicitation;
mod notes_server;
mod offering;
mod sign_in;

use std::fs::{self, File};
use std::path::Path;

use crate::support::*;

on_each_database!(a_call_that_outlasts_several_leases_is_sent_once, a_call_whose_node_is_killed_is_not_sent_again);

/// The agent calls `m_hold` once. Its server runs behind a script that first starts a child, which locks `alive`.
fn with_server(site: &mut Site) -> Option<&mut Site> {
    if !["/usr/bin/python3", "/usr/bin/flock"].iter().all(|program| Path::new(program).exists()) {
        environment::skip("python3 or flock is not installed");
        return None;
    }
    site.write("agent/server.py", include_str!("support/mcp_server.py"));
    let wrapper = "(exec 9>> alive; flock -s 9; trap '' TERM; sleep 600 & python3 server.py); true";
    site.agent(json!({"mcp_servers": {"m": {"command": ["sh", "-c", wrapper]}}}));
    Some(site.auto_approve().replies([call("m_hold", json!({})), say("Done.")]))
}

fn wait_for_the_call(site: &Site) {
    until("the call", || fs::read(site.path("agent/calls")).is_ok_and(|calls| !calls.is_empty()));
}

fn has_processes(site: &Site) -> bool {
    File::open(site.path("agent/alive")).unwrap().try_lock().is_err()
}

fn a_call_that_outlasts_several_leases_is_sent_once(mut site: Site) {
    let Some(site) = with_server(&mut site) else { return };
    site.env("HOLDFAST_LEASE_SECONDS", "2");
    let server = site.start();
    let _rival = site.start();
    let execution = server.begin("Go.");
    wait_for_the_call(site);
    let lease = || site.sql("SELECT lease_until FROM holdfast_threads")[0];
    let first = lease();
    until("three leases to pass", || lease() > first + 6000);
    site.write("agent/go", "");

    assert_eq!(server.settle(&execution)["status"], "completed");
    let expected = json!({"content": "No luck.\n{\"why\":7}", "error": {"code": "tool_failed", "retryable": false}});
    assert_fields(&results(&server.history(&execution))[0], expected);
    assert_eq!(site.read("agent/calls"), "called\n");
}

fn a_call_whose_node_is_killed_is_not_sent_again(mut site: Site) {
    let Some(site) = with_server(&mut site) else { return };
    let server = site.start();
    let execution = server.begin("Go.");
    wait_for_the_call(site);
    assert!(has_processes(site));
    server.kill();
    until("the server's processes to end", || !has_processes(site));

    let server = site.start();
    assert_eq!(server.settle(&execution)["status"], "completed");
    let errors = column(&results(&server.history(&execution)), "error");
    assert_eq!(errors, [json!({"code": "outcome_unknown", "retryable": false})]);
    assert_eq!(site.read("agent/calls"), "called\n");
}

#[test]
fn an_odd_tool_is_warned_of_and_an_exit_ends_every_process() {
    let mut site = Site::new();
    let Some(site) = with_server(&mut site) else { return };
    site.write("agent/go", "");
    let server = site.start();
    let execution = server.run("Go.");
    assert_contains(text(&server.watch(&execution).until("warning").data["message"]), "m_odd");
    assert!(has_processes(site) && site.read("agent/calls") == "called\n");
    assert_eq!(server.terminate().code, Some(0));
    until("the server's processes to end", || !has_processes(site));
}
