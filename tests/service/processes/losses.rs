//! Whatever ends a process from outside, and how the model hears of it.

use super::*;

on_each_database!(
    a_restart_loses_a_process_and_the_model_is_told_once,
    a_rewind_ends_a_process_and_its_id_is_not_used_again,
    a_fork_has_no_processes_and_leaves_the_originals_alone,
    a_cancel_or_a_delete_ends_a_process_from_any_node,
    the_processes_of_a_dead_node_are_lost_to_the_others,
);

/// Starts a sleeper as process 1, and leaves the model waiting for its next reply.
fn start_sleeper(agent: &mut Conversation, server: &Server) -> Sleeper {
    let sleeper = Sleeper::new();
    agent.begin(server).start(&sleeper.command());
    sleeper.wait_until_running();
    sleeper
}

fn a_restart_loses_a_process_and_the_model_is_told_once(mut site: Site) {
    if !works("auto") {
        return;
    }
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().start();
    let sleeper = start_sleeper(&mut agent, &server);
    agent.finish(&server);
    server.terminate();
    assert_eq!(sleeper.state(), None);

    let server = site.start();
    assert_eq!(statuses(&server), ["lost"]);
    let told = agent.begin(&server).loss_reminders();
    assert_contains(&told[0], "Background process 1 (\"setsid");
    agent.call("process", json!({"id": 1}));
    assert_eq!(agent.loss_reminders(), told);
    assert!(agent.start("echo; cat").ends_with("[Running as process 2]"));

    // A crash in the middle of a step is told before that step is asked for again.
    server.kill();
    let server = site.start();
    agent.request = Some(agent.model.request());
    assert_contains(&agent.loss_reminders()[1], "Background process 2");
    assert_eq!(agent.finish(&server), [json!("process_lost"), Value::Null]);
}

fn a_rewind_ends_a_process_and_its_id_is_not_used_again(mut site: Site) {
    if !works("auto") {
        return;
    }
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().start();
    let sleeper = start_sleeper(&mut agent, &server);
    agent.finish(&server);
    let empty = &server.items("/threads/main/checkpoints")[0]["id"];
    server.post("/threads/main/rewind", json!({"checkpoint_id": empty})).json();
    assert_eq!(statuses(&server), ["lost"]);
    until("the process to end", || sleeper.state().is_none());

    agent.begin(&server).call("process", json!({"id": 1}));
    assert!(agent.start("echo; cat").ends_with("[Running as process 2]"));
    assert_eq!(agent.finish(&server)[0], "process_lost");
}

fn a_fork_has_no_processes_and_leaves_the_originals_alone(mut site: Site) {
    if !works("auto") {
        return;
    }
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().start();
    let sleeper = start_sleeper(&mut agent, &server);
    agent.finish(&server);
    server.post("/threads/main/fork", json!({"id": "fork"})).json();
    assert!(server.items("/threads/fork/processes").is_empty());

    assert_contains(&agent.begin_on(&server, "fork").loss_reminders()[0], "rewound or forked");
    agent.call("process", json!({"id": 1, "stop": true}));
    assert!(agent.start("echo; cat").ends_with("[Running as process 2]"));
    assert_eq!(agent.finish(&server)[0], "process_lost");
    assert_eq!((sleeper.state(), statuses(&server)), (Some('T'), vec![json!("running")]));
}

fn a_cancel_or_a_delete_ends_a_process_from_any_node(mut site: Site) {
    if !works("auto") {
        return;
    }
    let mut agent = Conversation::on(&mut site);
    let server = site.agent(json!({"interrupt_on": {"execute": false}})).start();
    let other = site.start();
    let running = start_sleeper(&mut agent, &server);
    assert_eq!(other.cancel(&agent.execution)["status"], "cancelled");
    assert_eq!(running.state(), None);

    let paused = start_sleeper(&mut agent, &server);
    assert_contains(&agent.loss_reminders()[0], "the turn was cancelled");
    agent.request.take().unwrap().call("write_file", json!({"file_path": "a", "content": ""}));
    assert_eq!(server.settle(&agent.execution)["status"], "interrupted");
    assert_eq!(paused.state(), Some('T'));
    assert_eq!(other.cancel(&agent.execution)["status"], "cancelled");
    assert_eq!((paused.state(), statuses(&other)), (None, vec![json!("lost"); 2]));

    let idle = start_sleeper(&mut agent, &server);
    agent.finish(&server);
    other.delete("/threads/main").text();
    until("the process to end", || idle.state().is_none());
}

fn the_processes_of_a_dead_node_are_lost_to_the_others(mut site: Site) {
    if !works("auto") {
        return;
    }
    let mut agent = Conversation::on(&mut site);
    let owner = site.auto_approve().env("HOLDFAST_LEASE_SECONDS", "2").start();
    let survivor = site.start();
    start_sleeper(&mut agent, &owner);
    agent.finish(&owner);
    owner.kill();
    until("the row to lapse", || statuses(&survivor) == ["lost"]);
    assert_contains(&agent.begin(&survivor).loss_reminders()[0], "Background process 1");
}
