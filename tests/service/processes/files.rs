//! What becomes of the files that a process writes.

use super::*;

on_each_database!(what_a_process_wrote_during_a_model_step_survives_a_crash);

fn what_a_process_wrote_during_a_model_step_survives_a_crash(mut site: Site) {
    if !works("auto") {
        return;
    }
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().start();
    let sleeper = Sleeper::new();
    let command = format!("echo; until [ -e go ]; do sleep 0.02; done; echo built > out; {}", sleeper.command());
    agent.begin(&server).start(&command);
    server.put("/threads/main/files/workspace/go", "").text();
    sleeper.wait_until_running();
    agent.finish(&server);
    server.kill();
    until("the frozen process to die with the server", || sleeper.state().is_none());

    assert_eq!(site.start().file("out").text(), "built\n");
}

#[test]
fn a_write_through_a_memory_map_is_in_the_next_checkpoint() {
    let program = "python3 -u -c \"import mmap, os
file = os.open('a map', os.O_RDWR | os.O_CREAT); os.write(file, b'....'); memory = mmap.mmap(file, 4)
while True: memory[:] = input().encode(); print('written')\"";
    for mut site in sites_of_each_tier() {
        let mut agent = Conversation::on(&mut site);
        let server = site.start();
        agent.begin(&server).start(program);
        // Only the first write to a page moves the file's times.
        for word in ["zero", "four", "five"] {
            let mut result = agent.call("process", json!({"id": 1, "input": format!("{word}\n")}));
            while !result.contains("written") {
                result = agent.call("process", json!({"id": 1, "wait": 0.1}));
            }
            agent.execute("sleep 0.05");
            assert_eq!(server.file("a%20map").text(), word);
        }
    }
}

#[test]
fn a_process_keeps_its_files_and_store_mounts_from_turn_to_turn() {
    if !works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().agent(json!({"mounts": {"/memories": {"store": ["notes"]}}})).start();
    agent.begin(&server).start("exec 3> log; cd /memories; echo; read -r _; cat /workspace/upload | tee kept >&3");
    agent.finish(&server);
    server.put("/threads/main/files/workspace/upload", "sent").text();

    assert_eq!(
        agent.begin(&server).call("process", json!({"id": 1, "input": "\n", "wait": 50})).trim(),
        "[Exit code 0]"
    );
    assert_eq!(server.file("log").text(), "sent");
    assert_eq!(server.get("/threads/main/files/memories/kept").text(), "sent");
}

#[test]
fn passing_the_quota_ends_the_processes_with_the_undo() {
    if !works("auto") {
        return;
    }
    let mut site = Site::new();
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().env("HOLDFAST_QUOTA_FILES", "20").start();
    agent.begin(&server).start("echo; read -r _; touch $(seq 50) done; cat");
    let sent = agent.call("process", json!({"id": 1, "input": "\n"}));
    let waited = if sent.contains("quota") { sent } else { agent.execute("until [ -e done ]; do sleep 0.02; done") };
    assert_contains(&waited, "quota");
    assert_contains(&agent.loss_reminders()[0], "passed their quota");
    assert_eq!(agent.execute("ls"), "[Exit code 0]");
    assert_eq!(statuses(&server), ["lost"]);
}
