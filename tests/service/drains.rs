//! Draining a server after SIGTERM.

use crate::support::*;

on_each_database!(
    a_running_command_finishes_and_the_rest_follows_the_restart,
    a_drain_that_runs_out_of_time_stops_the_command,
    a_second_signal_ends_the_drain,
    a_subscriber_to_a_pause_does_not_hold_up_the_exit,
);

/// This is longer than any test waits.
const AN_HOUR: &str = "3600";

fn a_running_command_finishes_and_the_rest_follows_the_restart(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    site.env("HOLDFAST_DRAIN_SECONDS", AN_HOUR).auto_approve().host_workspace();
    let server = site.replies([together([CommandGate::command(), write_file("after", "x")]), say("Done.")]).start();
    let execution = server.begin("Run.");
    let gate = CommandGate::reached(&site, &mut server.watch(&execution));

    server.begin_drain();
    server.get_root("/readyz").assert_problem(503, "unavailable");
    assert_eq!(server.get_root("/healthz").status, 200);
    gate.open();
    assert_eq!(server.exit().code, Some(0));
    assert!(!site.path("workspace/after").exists());

    let server = site.start();
    assert_eq!(server.settle(&execution)["status"], "completed");
    let history = server.history(&execution);
    assert_fields(&results(&history)[0], json!({"status": "ok", "content": "waiting\npassed\n[Exit code 0]"}));
    assert!(!kinds(&history).contains(&"model_retry"));
    assert_eq!([site.read("workspace/runs"), site.read("workspace/after")], ["ran\n", "x"]);
}

fn a_drain_that_runs_out_of_time_stops_the_command(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    site.env("HOLDFAST_DRAIN_SECONDS", "0.05").auto_approve().host_workspace();
    let server = site.replies([CommandGate::command(), say("Done.")]).start();
    let execution = server.begin("Run.");
    let gate = CommandGate::reached(&site, &mut server.watch(&execution));
    assert_eq!(server.terminate().code, Some(0));
    gate.assert_abandoned();

    let server = site.start();
    assert_eq!(server.settle(&execution)["status"], "completed");
    assert_eq!(results(&server.history(&execution))[0]["error"]["code"], "outcome_unknown");
    assert_eq!(site.read("workspace/runs"), "ran\n");
}

fn a_second_signal_ends_the_drain(mut site: Site) {
    let model = Model::new();
    let server = site.env("HOLDFAST_DRAIN_SECONDS", AN_HOUR).model(&model).start();
    let execution = server.begin("Go.");
    let _cut = model.request();
    server.begin_drain();
    assert_eq!(server.terminate().code, Some(0));

    let server = site.start();
    model.request().say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
}

fn a_subscriber_to_a_pause_does_not_hold_up_the_exit(mut site: Site) {
    let server = site.env("HOLDFAST_DRAIN_SECONDS", AN_HOUR).replies([write_file("a", "a"), say("Done.")]).start();
    let paused = server.run("Write.");
    let mut events = server.watch(&paused);
    events.until("execution_interrupted");
    assert_eq!(server.terminate().code, Some(0));
    assert_eq!(events.next(), None);

    assert_eq!(site.start().resume(&paused, &[approve()]).json()["status"], "completed");
}
