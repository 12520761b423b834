//! The time of day jumps, for the servers and the database alike.

use super::clock::{Clock, DAY};
use super::{UNDISTURBED, lease_end};
use crate::support::*;
use crate::webhooks::send_to;

on_each_database!(
    a_jump_forwards_takes_no_thread_from_a_live_node,
    a_jump_back_does_not_prolong_a_dead_nodes_lease,
    a_schedule_fires_once_for_a_wrong_year_and_recovers,
    a_jump_back_does_not_put_off_a_webhooks_retry,
);

fn a_jump_forwards_takes_no_thread_from_a_live_node(mut site: Site) {
    let (Some(mut clock), model) = (Clock::of(&mut site), Model::new()) else { return };
    let lease_holder = site.env("HOLDFAST_LEASE_SECONDS", "600").model(&model).start();
    let execution = lease_holder.begin("Go.");
    let request = model.request();
    let other = site.start();
    let before = lease_end(&site);
    other.get(&at(&execution)).json();

    clock.jump(&site, DAY);
    until("a lease by the new clock", || lease_end(&site) > before + DAY * 500);
    request.say("Done.");
    assert_eq!(kinds(&other.history(&execution)), UNDISTURBED);
}

fn a_jump_back_does_not_prolong_a_dead_nodes_lease(mut site: Site) {
    let (Some(mut clock), model) = (Clock::of(&mut site), Model::new()) else { return };
    let lease_holder = site.env("HOLDFAST_LEASE_SECONDS", "600").model(&model).start();
    let execution = lease_holder.begin("Go.");
    let _request = model.request();
    let survivor = site.env("HOLDFAST_LEASE_SECONDS", "1").start();
    survivor.get(&at(&execution)).json();
    lease_holder.kill();

    clock.jump(&site, -DAY);
    model.request().say("Done.");
    assert_eq!(survivor.settle(&execution)["output"], "Done.");
}

fn a_schedule_fires_once_for_a_wrong_year_and_recovers(mut site: Site) {
    let Some(mut clock) = Clock::of(&mut site) else { return };
    let server = site.env("HOLDFAST_LEASE_SECONDS", "2").start();
    // Each day, half a day from now.
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let made = server.post("/schedules", json!({"cron": format!("0 {hour} * * *"), "input": "Go."})).json();
    let schedule = || server.get(&format!("/schedules/{}", text(&made["id"]))).json();

    clock.jump(&site, 365 * DAY);
    server.await_log("clock has jumped by +");
    until("the firing", || schedule()["last_execution_id"].is_string());
    clock.jump(&site, -365 * DAY);
    until("the first plan", || schedule()["next_firing_at"] == made["next_firing_at"]);
    assert_eq!(server.items("/executions").len(), 1);
}

fn a_jump_back_does_not_put_off_a_webhooks_retry(mut site: Site) {
    let (Some(mut clock), receiver) = (Clock::of(&mut site), WebhookReceiver::new()) else { return };
    let site = send_to(&mut site, &[("ci", &receiver, "retry_seconds = [2]")]);
    let server = site.env("HOLDFAST_LEASE_SECONDS", "2").start();
    server.run("Go.");
    let first = receiver.post().answer(503, &[("retry-after", "2")]);
    until("the failure", || server.items("/webhooks/deliveries")[0]["last_error"].is_string());

    clock.jump(site, -DAY);
    assert_eq!(receiver.post().answer(204, &[]), first);
}

#[test]
fn retention_waits_an_hour_for_a_wrong_clock_to_be_put_right() {
    let mut site = Site::new();
    let Some(mut clock) = Clock::of(&mut site) else { return };
    let server = site.env("HOLDFAST_RETENTION_DAYS", "30").start();
    server.run("Go.");

    clock.jump(&site, 365 * DAY);
    let mut minutes = 0;
    until("the deletion", || {
        clock.jump(&site, 60);
        clock.hasten(60);
        minutes += 1;
        server.get("/threads/main").status == 404
    });
    assert!(minutes > 60, "it was deleted after {minutes} minutes");
}

#[test]
fn a_jump_past_a_deadline_rejects_the_call_or_ends_the_execution() {
    let mut site = Site::new();
    let model = Model::new();
    let Some(mut clock) = Clock::of(&mut site) else { return };
    let server = site.agent(json!({"limits": {"approval_timeout": 3600, "max_seconds": 3600}})).model(&model).start();
    let execution = server.begin("Go.");
    model.request().call("write_file", json!({"file_path": "a", "content": "a"}));
    assert_eq!(server.settle(&execution)["status"], "interrupted");

    clock.jump(&site, DAY);
    let request = model.request();
    assert_contains(&request.transcript()[2], "Nobody answered");
    clock.jump(&site, DAY);
    request.call("ls", json!({"path": "/workspace"}));
    assert_eq!(server.settle(&execution)["error"]["code"], "time_limit");
    server.file("a").assert_problem(404, "not_found");
}

#[test]
fn after_a_jump_back_lists_keep_their_order_and_changes_are_seen() {
    let mut site = Site::new();
    let model = Model::new();
    let Some(mut clock) = Clock::of(&mut site).filter(|_| shell_works("auto")) else { return };
    site.auto_approve().model(&model);
    // Only its change time tells the file from the one before.
    let write = |server: &Server, content: &str| {
        let execution = server.begin("Go.");
        model.request().call("execute", json!({"command": format!("printf {content} > a; touch -d @0 a")}));
        model.request().say("Done.");
        assert_eq!(server.settle(&execution)["status"], "completed");
        assert_eq!(server.file("a").text(), content);
        execution["id"].clone()
    };
    let server = site.start();
    let first = write(&server, "1");
    clock.jump(&site, -DAY);
    let second = write(&server, "2");
    server.terminate();
    let server = site.start();
    let third = write(&server, "3");
    assert_eq!(column(&server.items("/executions"), "id"), [third, second, first]);
}
