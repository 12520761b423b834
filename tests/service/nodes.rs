//! Several processes on one database.

use crate::support::*;

on_each_database!(
    all_of_several_that_start_at_once_serve,
    one_resumes_and_streams_what_another_began,
    racing_resumes_on_two_nodes_have_one_winner,
    a_cancel_reaches_the_node_that_runs_it,
    a_cancel_succeeds_while_the_owner_is_dead,
    a_survivor_takes_over_once_the_lease_runs_out,
);

fn all_of_several_that_start_at_once_serve(site: Site) {
    let servers = race(3, |_| site.start());
    for server in &servers {
        assert_eq!(server.run("Go.")["status"], "completed");
    }
    assert_eq!(servers[0].transcript(), ["user: Go.", "assistant: Done."].repeat(3));
}

fn one_resumes_and_streams_what_another_began(mut site: Site) {
    site.replies([write_file("a", "shared"), say("Done.")]);
    let (first, second) = (site.start(), site.start());
    let paused = first.run("Write.");
    let streams = [first.watch(&paused), second.watch(&paused)];

    assert_eq!(second.resume(&paused, &[approve()]).json()["status"], "completed");
    let history = first.history(&paused);
    assert_eq!(history.last().unwrap().kind, "execution_completed");
    assert_eq!(streams.map(Events::stored), [history.clone(), history]);
    assert_eq!(first.file("a").text(), "shared");
}

fn racing_resumes_on_two_nodes_have_one_winner(mut site: Site) {
    site.replies([write_file("a", "a"), say("Done.")]);
    let servers = [site.start(), site.start()];
    let paused = servers[0].run("Write.");
    let mut statuses = race(4, |racer| servers[racer % 2].resume(&paused, &[approve()]).status);
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409]);
    assert_eq!(results(&servers[1].history(&paused)).len(), 1);
}

fn a_cancel_reaches_the_node_that_runs_it(mut site: Site) {
    let model = Model::new();
    let (owner, other) = (site.model(&model).start(), site.start());
    let execution = owner.begin("Go.");
    let request = model.request();
    request.stream("So far");
    owner.watch(&execution).until("message_delta");

    assert_eq!(other.cancel(&execution)["status"], "cancelled");
    request.assert_abandoned();
    assert_eq!(other.transcript(), ["user: Go.", "assistant: So far"]);
}

fn a_cancel_succeeds_while_the_owner_is_dead(mut site: Site) {
    let model = Model::new();
    let owner = site.env("HOLDFAST_LEASE_SECONDS", "1").model(&model).start();
    // It serves another agent, so it cannot take the execution over before the cancel comes.
    let other = site.agent(json!({"name": "other", "model": "scripted:script.json"})).start();
    let execution = owner.begin("Go.");
    let _cut = model.request();
    owner.kill();

    assert_eq!(other.cancel(&execution)["status"], "cancelled");
    let next = other.post("/executions", json!({"input": "Go.", "thread_id": THREAD, "agent": "other"})).json();
    assert_eq!(other.settle(&next)["status"], "completed");
}

fn a_survivor_takes_over_once_the_lease_runs_out(mut site: Site) {
    let model = Model::new();
    let owner = site.env("HOLDFAST_LEASE_SECONDS", "2").model(&model).start();
    let survivor = site.env("HOLDFAST_LEASE_SECONDS", "60").start();
    let execution = owner.begin("Go.");
    let _cut = model.request();
    let events = survivor.watch(&execution);
    owner.kill();

    model.request().say("Done.");
    assert_eq!(
        kinds(&events.stored()),
        ["execution_started", "model_retry", "message_completed", "execution_completed"]
    );
}
