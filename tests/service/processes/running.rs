//! Starting, reading, feeding and stopping a process, and how long it lasts.

use super::*;

on_each_database!(a_thread_goes_back_to_the_node_that_has_its_processes);

#[test]
fn a_process_takes_input_and_gives_each_piece_of_output_once() {
    for mut site in sites_of_each_tier() {
        let mut agent = Conversation::on(&mut site);
        let server = site.start();
        let started = agent.begin(&server).start("echo ready; read -r word; echo got $word; exit 7");
        let rest = agent.call("process", json!({"id": 1, "input": "it\n", "wait": 50}));
        assert_eq!(
            started.strip_suffix("[Running as process 1]").unwrap().to_owned() + &rest,
            "ready\ngot it\n[Exit code 7]"
        );
        assert_eq!(agent.call("process", json!({"id": 1})), "[Exit code 7]");
        assert_contains(&agent.call("process", json!({"id": 1, "input": "more\n"})), "took no input");
        assert_contains(&agent.call("process", json!({"id": 2})), "There is no process 2");
        assert_eq!(agent.finish(&server)[3..], ["tool_failed", "not_found"]);
        let listed = server.items("/threads/main/processes");
        let command = "echo ready; read -r word; echo got $word; exit 7";
        assert_eq!(listed, [json!({"id": 1, "command": command, "status": "exited", "exit_code": 7})]);
    }
}

#[test]
fn a_process_is_frozen_between_turns_and_a_stop_kills_all_of_it() {
    for mut site in sites_of_each_tier() {
        let mut agent = Conversation::on(&mut site);
        let server = site.start();
        let sleeper = Sleeper::new();
        agent.begin(&server).start(&sleeper.command());
        sleeper.wait_until_running();
        agent.finish(&server);
        assert_eq!((sleeper.state(), statuses(&server)), (Some('T'), vec![json!("running")]));

        agent.begin(&server);
        sleeper.wait_until_running();
        assert!(agent.call("process", json!({"id": 1, "stop": true})).ends_with("[Stopped]\n[Exit code 137]"));
        assert_eq!((sleeper.state(), statuses(&server)), (None, vec![json!("exited")]));
    }
}

#[test]
fn only_input_asks_and_no_setting_of_the_tool_lifts_that() {
    let asks_by_default = json!({"interrupt_on": {"process": false}});
    let rule = json!({"operations": ["write"], "paths": ["/workspace/deploy/**"], "mode": "interrupt"});
    let asks_by_rule = json!({"interrupt_on": {"execute": false}, "permissions": [rule]});
    for settings in [asks_by_default, asks_by_rule].into_iter().filter(|_| works("auto")) {
        let mut site = Site::new();
        let read = call("process", json!({"id": 1}));
        let feed = call("process", json!({"id": 1, "input": "echo $((6 * 7)); exit\n", "wait": 50}));
        let server = site.agent(settings).replies([background("sh"), read, feed, say("Done.")]).start();
        let paused = server.resume(&server.run("Go."), &[approve()]).json();
        assert_contains(text(&paused["interrupts"][0]["args"]["input"]), "echo");
        assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
        assert_eq!(results(&server.history(&paused))[2]["content"], "42\n[Exit code 0]");
    }
}

#[test]
fn output_that_nobody_reads_blocks_nothing_and_keeps_both_ends() {
    if !works("auto") {
        return;
    }
    let mut site = Site::new();
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().start();
    agent.begin(&server).start("until [ -e go ]; do sleep 0.02; done; seq 1000000; touch done");
    agent.execute("touch go; until [ -e done ]; do sleep 0.02; done");
    agent.call("process", json!({"id": 1, "wait": 50}));
    let saved = agent
        .execute("f=$(echo /holdfast/results/*); head -n 1 $f; grep -c 'bytes of output dropped' $f; tail -n 2 $f");
    assert_eq!(saved, "1\n1\n1000000\n[Exit code 0]\n[Exit code 0]");
}

#[test]
fn processes_are_bounded_in_number_and_in_memory() {
    if !works("auto") {
        return;
    }
    let mut site = Site::new();
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().agent(json!({"sandbox": {"memory_mb": 64}})).start();
    agent.begin(&server).start("python3 -c 'print(flush=True); input(); held = b\"x\" * (200 << 20); input()'");
    let stopped = agent.call("process", json!({"id": 1, "input": "\n", "wait": 50}));
    assert_contains(&stopped, "[Stopped at a limit: the limit of 64 MB of memory]");
    for id in 2..=17 {
        assert!(agent.start("echo; cat").ends_with(&format!("[Running as process {id}]")));
    }
    assert_contains(&agent.start("cat"), "at most 16 background processes");
    agent.call("process", json!({"id": 2, "stop": true}));
    assert!(agent.start("echo; cat").ends_with("[Running as process 18]"));
}

#[test]
fn a_command_says_when_it_took_its_children_with_it() {
    for mut site in sites_of_each_tier() {
        let mut agent = Conversation::on(&mut site);
        let server = site.start();
        assert_contains(&agent.begin(&server).execute("nohup sleep 600 > /dev/null 2>&1 &"), "`background: true`");
        assert_eq!(agent.execute("sleep 0 & wait"), "[Exit code 0]");
        let started = agent.start("nohup sleep 600 > /dev/null 2>&1 &");
        let ended = agent.call("process", json!({"id": 1, "wait": 50}));
        assert_contains(&format!("{started}{ended}"), "start it without `&`");
    }
}

fn a_thread_goes_back_to_the_node_that_has_its_processes(mut site: Site) {
    if !works("auto") {
        return;
    }
    let mut agent = Conversation::on(&mut site);
    let first = site.auto_approve().start();
    let second = site.start();
    agent.begin(&first).start("read -r word; echo got $word");
    agent.finish(&first);
    assert_eq!(statuses(&second), ["running"]);

    let result = agent.begin(&second).call("process", json!({"id": 1, "input": "it\n", "wait": 50}));
    assert_eq!(result, "got it\n[Exit code 0]");
}
