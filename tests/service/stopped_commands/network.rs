//! A command that reaches for the network is stopped, undone and put to a person.

use super::*;

on_each_database!(a_stopped_command_takes_effect_once_after_a_restart);

fn a_stopped_command_takes_effect_once_after_a_restart(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut hosts = [Host::start(), Host::start()];
    hosts.sort_by_key(|host| host.at.parse::<std::net::SocketAddr>().unwrap().port());
    let [other, tried] = &hosts;
    let command = format!("echo loud >> log; rm kept; mkdir made; {}; {}", tried.curl("/a"), other.curl("/b"));
    site.agent(json!({"review": "effects", "sandbox": {"network": [other.at, tried.at]}}));
    let server =
        site.replies([write_file("kept", "1"), execute("echo quiet > log"), execute(&command), say("Done.")]).start();
    let paused = server.run("Go.");
    let interrupt = only_interrupt(&paused);
    assert_fields(interrupt, json!({"kind": "approval", "name": "execute", "hosts": [tried.at, other.at]}));
    assert_contains(text(&interrupt["reason"]), &format!("tried to reach {}", tried.at));
    assert!(tried.requests().is_empty());
    assert_eq!(server.file("log").text(), "quiet\n");
    server.kill();

    let server = site.start();
    assert_eq!(finish(&server, &paused, approve())[2], "served\nserved\n[Exit code 0]");
    assert_eq!([tried.requests(), other.requests()], [["/a"], ["/b"]]);
    assert_eq!(server.file("log").text(), "quiet\nloud\n");
}

#[test]
fn an_approval_is_for_one_call_and_an_unlisted_host_asks_nobody() {
    if !shell_works("landlock") {
        return;
    }
    let mut site = Site::new();
    let host = Host::listed_on(&mut site, "landlock");
    let unlisted = Host::start();
    let second = format!("touch left; {}", host.curl("/second"));
    let calls = [execute(&unlisted.curl("/")), execute(&host.curl("/first")), execute(&second), execute("ls")];
    let server = site.replies([together(calls), say("Done.")]).start();
    let paused = server.run("Go.");
    let edit = json!({"type": "edit", "args": {"command": host.curl("/edited")}});
    let paused = server.resume(&paused, &[edit]).json();
    let results = finish(&server, &paused, json!({"type": "reject", "message": "Not today."}));
    assert_contains(&results[0], "is not in `sandbox.network`");
    assert_contains(&results[2], &format!("tried to reach {}", host.at));
    assert_contains(&results[2], "Not today.");
    assert_eq!(results[3], "[Exit code 0]");
    assert_eq!(host.requests(), ["/edited"]);
    assert!(unlisted.requests().is_empty());
}

#[test]
fn a_command_that_asks_anyway_shows_its_hosts_and_auto_approve_asks_nobody() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let host = Host::listed_on(&mut site, "auto");
    site.agent(json!({"interrupt_on": {"execute": true}})).replies([execute(&host.curl("/")), say("Done.")]);
    let server = site.start();
    let paused = server.run("Go.");
    assert_eq!(only_interrupt(&paused)["hosts"], json!([host.at]));
    assert_eq!(finish(&server, &paused, approve()), ["served\n[Exit code 0]"]);
    server.kill();

    let server = site.auto_approve().start();
    let execution = server.settle(&server.post("/executions", json!({"input": "Go."})).json());
    assert_eq!(contents(&server, &execution), ["served\n[Exit code 0]"]);
}

#[test]
fn a_declared_tool_asks_for_its_own_hosts() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let host = Host::start();
    let script = format!("echo ran >> log; {}", host.curl("/pay"));
    let tool = json!({"name": "pay", "description": "Pays.", "command": ["sh", "-c", script], "network": [host.at]});
    site.agent(json!({"review": "effects", "tools": [tool]}));
    let server = site.replies([call("pay", json!({})), say("Done.")]).start();
    let paused = server.run("Go.");
    assert_fields(only_interrupt(&paused), json!({"name": "pay", "hosts": [host.at]}));
    assert!(host.requests().is_empty());
    assert_eq!(finish(&server, &paused, approve()), ["served\n"]);
    assert_eq!(server.file("log").text(), "ran\n");
}

#[test]
fn an_undo_spares_the_work_of_overlapping_subagents() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let host = Host::listed_on(&mut site, "auto");
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    model.request().calls(&[("task", r#"{"description": "Fetch."}"#), ("task", r#"{"description": "Write."}"#)]);
    let fetcher = model.request();
    let writer = model.request();
    let held = format!("echo fetched >> log; echo waiting; until [ -e go ]; do sleep 0.02; done; {}", host.curl("/"));
    let mut events = server.watch(&execution);
    fetcher.call("execute", json!({"command": held}));
    events.until("tool_output_delta");
    writer.call("execute", json!({"command": "echo written >> log"}));
    events.until("tool_call_started");
    server.put("/threads/main/files/workspace/go", "").text();
    model.request().say("Written.");
    let paused = server.settle(&execution);
    assert_eq!(server.file("log").text(), "written\n");

    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    model.request().say("Fetched.");
    model.request().say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
    assert_eq!(server.file("log").text(), "written\nfetched\n");
    assert_eq!(host.requests(), ["/"]);
}

#[test]
fn a_check_reaches_neither_the_network_nor_the_store() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let host = Host::listed_on(&mut site, "auto");
    let script = format!("{{ {}; echo a > /m/f; }} > said 2>&1; true", host.curl("/"));
    let hooks = json!({"before_stop": [{"command": ["sh", "-c", script]}]});
    let server = site.agent(json!({"hooks": hooks, "mounts": {"/m": {"store": ["shared"]}}})).start();
    assert_eq!(server.run("Go.")["status"], "completed");
    assert_contains(server.file("said").text(), "A check cannot ask");
    assert_contains(server.file("said").text(), "Read-only file system");
    assert!(host.requests().is_empty());
}
