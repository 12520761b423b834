//! A terminal beside other terminals and a server, and one that uses a server.

use super::*;

on_each_database!(
    two_terminals_and_a_server_share_a_database,
    a_server_does_not_run_a_terminals_thread_another_way,
    each_leaves_the_others_cut_work_alone,
);

const KEY: &str = "0123456789abcdef";

fn two_terminals_and_a_server_share_a_database(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let terminals = ["a", "b"].map(|thread| site.holdfast(&["run", "--agent", "agent", "--thread", thread, "Go."]));
    let served = server.begin("Go.");
    [(); 3].map(|()| model.request()).into_iter().for_each(|request| request.say("Done."));
    assert_eq!(terminals.map(|terminal| terminal.exit().stdout), ["Done.", "Done."]);
    assert_eq!(server.settle(&served)["output"], "Done.");
}

fn a_server_does_not_run_a_terminals_thread_another_way(mut site: Site) {
    let server = site.replies([write_file("a", "b"), say("Done.")]).start();
    assert_eq!(site.holdfast(&run(&["Go.", "--no-discover-skills"])).exit().code, Some(3));
    let paused = &server.items("/executions")[0];
    let refusal = server.resume(paused, &[approve()]).assert_problem(409, "configuration_error");
    assert_contains(&refusal, "holdfast run --thread main");
    assert_eq!(server.cancel(paused)["status"], "cancelled");
    let again = json!({"input": "Go.", "thread_id": THREAD});
    server.post("/executions", again).assert_problem(409, "configuration_error");

    // With the very same agent, either may go on.
    assert_eq!(site.holdfast(&run(&["Go.", "--discover-skills"])).exit().code, Some(3));
    assert_eq!(server.resume(&server.items("/executions")[0], &[approve()]).json()["output"], "Done.");
}

fn each_leaves_the_others_cut_work_alone(mut site: Site) {
    let model = Model::new();
    let terminal = site.model(&model).holdfast(&run(&["The terminal's.", "--human-supervised"]));
    let _cut = model.request();
    terminal.signal(Signal::KILL);
    terminal.exit();

    // Each takes the place of the one before, so no lease holds it back.
    let server = site.start();
    server.post("/executions", json!({"input": "The server's."})).json();
    let cut = model.request();
    assert_eq!(cut.transcript(), ["user: The server's."]);
    server.kill();

    let terminal = site.shell("cd tmp; holdfast run --thread main");
    let request = model.request();
    assert_eq!(request.transcript(), ["user: The terminal's."]);
    assert_contains(&request.body["tools"].to_string(), "ask_human");
    request.say("Done.");
    assert_eq!(terminal.exit().stdout, "Done.");
    model.assert_not_asked();
}

#[test]
fn a_thread_that_runs_in_one_terminal_is_refused_to_another() {
    let model = Model::new();
    let mut site = Site::new();
    let first = site.model(&model).holdfast(&run(&["Go."]));
    let request = model.request();
    let second = site.env("HOLDFAST_LEASE_SECONDS", "0.5").holdfast(&run(&[])).exit();
    assert_eq!(second.code, Some(1));
    assert_contains(&second.stderr, "another terminal or a server is running thread main");
    request.say("Done.");
    assert_eq!(first.exit().stdout, "Done.");
}

#[test]
fn metadata_chooses_nothing_for_a_terminal() {
    let mut site = Site::new();
    let server = site.replies([write_file("a", "b"), say("Done.")]).start();
    let chosen = json!({"agent": {"file": site.path("agent/agent.yaml")}, "auto_approve": true});
    server.post("/threads", json!({"id": THREAD, "agent": "tester", "metadata": {"choices": chosen}})).json();
    let unnamed = site.holdfast(&["run", "--thread", THREAD, "Go."]).exit();
    assert_contains(&unnamed.stderr, "the thread's agent is `tester`");
    assert_eq!(site.holdfast(&run(&["Go."])).exit().code, Some(3));
}

#[test]
fn a_server_is_used_with_a_key_and_flags_that_it_cannot_follow_are_refused() {
    let mut site = Site::new();
    let server =
        site.replies([write_file("a", "b"), say("Done.")]).env("HOLDFAST_API_KEYS", format!("ann:{KEY}")).start();
    let line = format!("holdfast run --server {} --thread main Go.", server.url);
    assert_contains(&site.shell(&line).exit().stderr, "set HOLDFAST_API_KEY");

    site.env("HOLDFAST_API_KEY", KEY);
    for flag in ["--skill a", "--tool a", "--workspace a", "--model a:b", "--no-discover-skills", "--data-dir a"] {
        assert_eq!(site.shell(&format!("{line} {flag}")).exit().code, Some(2), "{flag}");
    }
    let paused = site.shell(&line).exit();
    assert_eq!(paused.code, Some(3));
    assert_eq!(output(&site, deciding_command(&paused.stderr)), "Done.");
    assert_eq!(server.sign_in(KEY).file("a").text(), "b");
    assert_eq!(output(&site, &format!("{line} --auto-approve")), "Done.");
}

#[test]
fn a_restart_of_the_server_loses_and_doubles_nothing() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let url = server.url.clone();
    let mut terminal = site.terminal(&["run", "--server", &server.url, "Go."]);
    model.request().call("ls", json!({"path": "/tmp"}));
    let _cut = model.request();
    terminal.expect("/tmp");
    server.kill();

    let _server = site.holdfast(&["serve", "--agent", "agent", "--listen", url.trim_start_matches("http://")]);
    model.request().say("The answer.");
    let (code, screen) = terminal.exit();
    assert_eq!((code, screen.matches('●').count(), screen.matches("The answer.").count()), (Some(0), 1, 1));
}

#[test]
fn a_decision_waits_for_a_server_that_is_away() {
    let mut site = Site::new();
    let server = site.replies([write_file("a", "b"), say("The answer.")]).start();
    let url = server.url.clone();
    let mut terminal = site.terminal(&["run", "--server", &server.url, "Go."]);
    terminal.prompt();
    server.kill();
    terminal.press("y\r").expect("\x1b[?2004l");

    let _server = site.holdfast(&["serve", "--agent", "agent", "--listen", url.trim_start_matches("http://")]);
    terminal.expect("The answer.");
    assert_eq!(terminal.exit().0, Some(0));
}

#[test]
fn one_threads_auto_approve_does_not_answer_the_pause_of_a_servers() {
    let mut site = Site::new();
    let server = site.replies([write_file("a", "b"), say("Done.")]).start();
    server.run("Go.");
    output(&site, "holdfast run --agent agent --thread trusted --auto-approve Go.");
    let mut terminal = site.terminal(&["run", "--thread", "trusted"]);
    terminal.enter("/resume main");
    assert_contains(&terminal.prompt(), "Approve write_file?");
}
