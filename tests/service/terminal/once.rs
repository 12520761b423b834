//! One task, with no terminal.

use super::*;

on_each_database!(a_pause_prints_a_command_that_decides_it_from_anywhere);

#[test]
fn standard_output_holds_the_answer_alone_and_exactly() {
    let mut site = Site::new();
    let answer = "a\x1b[2J\r\n\u{9b}b ";
    site.replies([json!({"text": "Looking\x1b[2J.", "calls": [{"name": "ls", "args": {}}]}), say(answer)]);
    let exit = site.shell("printf '\\357\\273\\277Go.\\r\\n' | holdfast run --agent agent --thread main").exit();
    assert_eq!((exit.code, &*exit.stdout), (Some(0), answer));
    assert_contains(&exit.stderr, "Looking<U+001B>[2J.\n● ls");
    assert!(!exit.stderr.contains('\x1b'));
    assert_eq!(transcript(&site)[0], "user: Go.");
}

#[test]
fn a_process_shows_how_it_ended_and_a_fetch_its_url() {
    if !shell_works("auto") {
        return;
    }
    let url = publish(200, json!("A page."));
    let mut site = Site::new();
    site.agent(json!({"web": {"fetch": [url.trim_start_matches("http://").trim_end_matches('/')]}})).replies([
        call("execute", json!({"command": "read line; seq 30; exit 3", "background": true})),
        call("process", json!({"id": 1, "input": "\n", "wait": 30})),
        call("web_fetch", json!({"url": url})),
        say("Done."),
    ]);
    let exit = site.holdfast(&run(&["Go.", "--auto-approve"])).exit();
    assert_contains(&exit.stderr, "│ 30\n  │ [Exit code 3]");
    assert_contains(&exit.stderr, &format!("● web_fetch {url}"));
}

#[test]
fn json_is_one_event_to_a_line() {
    let mut site = Site::new();
    let exit =
        site.replies([write_file("a", "b"), say("\u{9b}")]).holdfast(&run(&["Go.", "--json", "--auto-approve"])).exit();
    let mut events: Vec<Value> = exit.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_fields(events.last().unwrap(), json!({"output": "\u{9b}", "thread_id": THREAD}));
    events.retain(|event| event["type"] != "message_delta");
    let kinds = "execution_started message_completed tool_call_started tool_call_completed message_completed execution_completed";
    assert_eq!(column(&events, "type"), kinds.split(' ').collect::<Vec<_>>());
    assert_eq!((exit.code, &*exit.stderr, exit.stdout.contains('\u{9b}')), (Some(0), "", false));
}

fn a_pause_prints_a_command_that_decides_it_from_anywhere(mut site: Site) {
    site.replies([write_file("a.txt", "one"), write_file("b.txt", "two"), say("Done.")]).folder("it's mine");
    let first = site.holdfast(&run(&["Go.", "--workspace", "it's mine", "--data-dir", "other data"])).exit();
    assert_eq!((first.code, &*first.stdout), (Some(3), ""));
    assert_contains(&first.stderr, "│ +one");

    let approve = format!("cd tmp; {}", deciding_command(&first.stderr));
    let second = site.shell(&approve).exit();
    assert_eq!((second.code, &*site.read("it's mine/a.txt")), (Some(3), "one"));
    // The same command cannot answer the next pause, and a prompt does not get past it.
    assert_eq!(site.shell(&approve).exit().code, Some(1));
    assert_eq!(site.holdfast(&run(&["More.", "--data-dir", "other data"])).exit().code, Some(3));
    assert_eq!(output(&site, &deciding_command(&second.stderr).replace("=approve", "=reject:No")), "Done.");
    assert!(!site.path("it's mine/b.txt").exists());
}

#[test]
fn auto_approve_answers_a_pause_but_no_question() {
    let mut site = Site::new();
    site.replies([write_file("a", "b"), call("ask_human", json!({"question": "Which?"})), say("Done.")]);
    assert_eq!(site.holdfast(&run(&["Go.", "--human-supervised"])).exit().code, Some(3));
    let asked = site.holdfast(&run(&["--auto-approve"])).exit();
    assert_eq!(asked.code, Some(3));
    assert_eq!(output(&site, &deciding_command(&asked.stderr).replace("YOUR ANSWER", "That one")), "Done.");
    assert_eq!(transcript(&site)[4], "tool: That one");
}

#[test]
fn auto_approve_is_taken_back_by_a_run_that_sends_nothing() {
    let mut site = Site::new();
    site.replies([call("ask_human", json!({"question": "Which?"})), write_file("a", "b"), say("Done.")]);
    site.holdfast(&run(&["Go.", "--human-supervised", "--auto-approve"])).exit();
    let asked = site.holdfast(&run(&["--no-auto-approve"])).exit();
    assert_contains(&site.shell(deciding_command(&asked.stderr)).exit().stderr, "Approve write_file?");
}

#[test]
fn each_failure_names_its_cause() {
    let mut site = Site::new();
    site.script(json!([{"when": "known", "replies": [say("Done.")]}]));
    for (line, code, cause) in [
        ("holdfast run --agent agent Other.", 1, "no script matches"),
        ("holdfast run --agent agent", 1, "there is no prompt"),
        ("printf '\\377' | holdfast run --agent agent", 1, "not UTF-8"),
        ("holdfast run known", 1, "set ANTHROPIC_API_KEY"),
        ("holdfast run --agent agent known --skill absent", 1, "--skill: the folder `absent` does not exist"),
        ("holdfast run --agent agent known --tool absent", 1, "--tool: there is no `absent`"),
        ("holdfast run --agent agent --thread t --decide a=approve", 1, "waits for no decision"),
        ("holdfast run --agent agent --thread t --decide a=reject --decide A=approve", 1, "a is given twice"),
        ("holdfast run --agent agent known --thread a/b", 2, "a thread id is"),
    ] {
        let exit = site.shell(line).exit();
        assert_eq!((exit.code, &*exit.stdout), (Some(code), ""), "{line}");
        assert_contains(&exit.stderr, cause);
    }
}

#[test]
fn a_signal_cancels_the_turn_and_keeps_the_thread() {
    let model = Model::new();
    let mut site = Site::new();
    for signal in [Signal::INT, Signal::TERM] {
        let process = site.model(&model).holdfast(&run(&["Go."]));
        let request = model.request();
        process.signal(signal);
        request.assert_abandoned();
        let exit = process.exit();
        assert_eq!((exit.code, &*exit.stdout), (Some(130), ""));
    }
    assert_contains(&output(&site, "holdfast threads list"), "main  idle");
}

#[test]
fn a_hangup_cancels_the_turn_unless_it_is_ignored() {
    let model = Model::new();
    let mut site = Site::new();
    for (disposition, code) in [("default", 130), ("ignore", 0)] {
        let line = format!("exec /usr/bin/env --{disposition}-signal=HUP \"$0\" run --agent agent Go.");
        let process = site.model(&model).shell(&line);
        let request = model.request();
        process.signal(Signal::HUP);
        if code == 0 {
            request.say("Done.")
        } else {
            request.assert_abandoned()
        }
        assert_eq!(process.exit().code, Some(code));
    }
}

#[test]
fn a_reader_that_leaves_cancels_the_turn() {
    let model = Model::new();
    let mut site = Site::new();
    let line = "{ holdfast run --agent agent --json Go.; echo $? >&2; } | { read -r _; exec <&-; touch left; }";
    let process = site.model(&model).shell(line);
    let request = model.request();
    until("the reader to leave", || site.path("left").exists());
    request.stream("Nobody reads this.");
    assert_eq!(process.exit().stderr, "Cancelled.\n130\n");
}
