//! A person at a terminal.

use super::*;

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CLEAR_LINE: &str = "\x15";
const UP: &str = "\x1b[A";

/// Leaves at the next prompt, and returns the output that came before it.
#[track_caller]
fn leave(mut terminal: Terminal) -> String {
    let before = terminal.prompt();
    terminal.press(CTRL_D);
    assert_eq!(terminal.exit().0, Some(0));
    before
}

#[test]
fn a_reply_streams_and_ctrl_c_cancels_only_the_turn() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    for flags in [["--agent", "agent"], ["--server", &server.url]] {
        let mut terminal = site.terminal(&[&["run"], &flags[..]].concat());
        let opening = terminal.enter("First.");
        ["openai:mock", "sandbox: ", "4 skills", " tools in the catalog"]
            .iter()
            .for_each(|it| assert_contains(&opening, it));
        let request = model.request();
        request.stream("So far\x1b");
        terminal.expect("So far<U+001B>");
        request.stream("[2J\u{9b}\x08");
        terminal.expect("[2J<U+009B><U+0008>");
        terminal.press(CTRL_C);
        request.assert_abandoned();

        assert_contains(&terminal.enter("Second."), "The thread is kept");
        let request = model.request();
        assert_eq!(request.transcript(), ["user: First.", "assistant: So far\x1b[2J\u{9b}\x08", "user: Second."]);
        request.say("The answer.");
        assert_eq!(leave(terminal).matches("The answer.").count(), 1);
    }

    let mut terminal = site.terminal(&run(&["--interactive"]));
    terminal.enter(UP);
    assert_eq!(model.request().transcript(), ["user: Second."]);
}

#[test]
fn changes_are_approved_rejected_and_edited_inline() {
    let mut site = Site::new();
    let calls = together([write_file("a", "one\n"), write_file("b", "two\n"), write_file("c", "three\n")]);
    let mut terminal = site.host_workspace().replies([calls, say("The answer.")]).terminal(&run(&["Go."]));
    assert_contains(&terminal.enter(""), "\x1b[32m+one");
    assert_contains(&terminal.enter("Y"), "Answer, and press Enter");
    assert_contains(&terminal.enter("n"), "2 of 3");
    terminal.enter("Not that.");
    terminal.enter("e");
    terminal.enter(&format!(r#"{CLEAR_LINE}{{"file_path": "c", "content": "mine"}}"#));

    let (code, screen) = terminal.exit();
    assert_eq!((code, screen.matches("The answer.").count()), (Some(0), 1));
    assert_eq!([site.read("workspace/a"), site.read("workspace/c")], ["one\n", "mine"]);
    assert_contains(&transcript(&site)[3], "Not that.");
}

#[test]
fn keys_that_were_typed_ahead_answer_nothing() {
    let model = Model::new();
    let mut site = Site::new();
    let mut terminal = site.host_workspace().model(&model).terminal(&run(&["--interactive"]));
    terminal.enter("Go.\ry");
    let request = model.request();
    terminal.press("yes\r").expect("yes\r\n");
    request.call("write_file", json!({"file_path": "a", "content": "b"}));
    terminal.prompt();
    terminal.press(CTRL_D);
    let (code, screen) = terminal.exit();
    assert_eq!((code, site.path("workspace/a").exists()), (Some(3), false));
    assert_contains(&screen, " --decide ");
}

#[test]
fn a_command_cannot_be_disguised_and_has_no_terminal() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let blanks = "\n".repeat(40);
    let command = format!("echo first # \u{202e}\u{200b}\r\x1b[2K{blanks}printf 'a\\033[2Jb\\n'; cat /dev/tty");
    let mut terminal = site.env("NO_COLOR", "1").replies([execute(&command), say("Done.")]).terminal(&run(&["Go."]));
    let card = terminal.enter("v");
    assert_contains(&card, "│ $ echo first # <U+202E><U+200B><U+000D><U+001B>[2K\r\n");
    assert_contains(&card, "These 42 rows do not fit the screen");
    assert_eq!(card.matches('\x1b').count(), 1, "only the prompt's own");
    assert_contains(&terminal.enter(""), "echo first");
    assert_contains(&terminal.enter("y"), "cat /dev/tty");

    let (code, screen) = terminal.exit();
    assert_eq!(code, Some(0));
    assert_contains(&screen, "a<U+001B>[2Jb");
    assert_contains(&screen, "[Exit code 1]");
}

#[test]
fn a_command_is_edited_in_place_and_its_output_shows_once() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let mut terminal =
        site.env("NO_COLOR", "1").replies([execute("expr 4200 + 1"), say("Done.")]).terminal(&run(&["Go."]));
    terminal.enter("e");
    terminal.enter("23");
    let (code, screen) = terminal.exit();
    assert_eq!((code, screen.matches("│ 4323").count()), (Some(0), 1));
}

#[test]
fn a_failed_switch_changes_nothing_and_tools_stay_restricted() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.agent(json!({"catalog": catalog()}))
        .write("other.json", json!([{"replies": [say("Another model.")]}]).to_string());
    site.write(
        "b/agent.yaml",
        json!({"name": "b", "model": "scripted:../other.json", "catalog": catalog()}).to_string(),
    );
    let mut terminal = site.terminal(&run(&["--tool", "second", "--tool", "second"]));
    assert_contains(&terminal.enter("/model nobody:x"), "1 tool in the catalog");
    assert_contains(&terminal.enter("/agent absent"), "Nothing was changed");
    assert_contains(&terminal.enter("Go."), "Nothing was changed");
    assert_contains(&terminal.enter("/model scripted:other.json"), "Done.");
    assert_contains(&terminal.enter("Go."), "1 tool in the catalog");
    assert_contains(&terminal.enter("/agent b"), "Another model.");
    assert_contains(&terminal.enter("/tools"), "1 tool in the catalog");
    let tools = terminal.enter("/sk\t");
    assert_eq!((tools.contains("second  "), tools.contains("first  ")), (true, false));
    assert_contains(&terminal.enter("/hepl"), "skill-creator");
    assert_contains(&terminal.enter("/help"), "Did you mean /help?");
    assert_contains(&leave(terminal), "/rewind [N]");
    assert_contains(&site.holdfast(&["run", "--thread", THREAD, "Go."]).exit().stderr, "b · scripted:other.json");
}

#[test]
fn a_thread_is_resumed_and_rewound() {
    let site = Site::new();
    output(&site, "for message in First. Second.; do holdfast run --agent agent --thread main $message; done");
    let mut terminal = site.terminal(&["run", "--agent", "agent"]);
    terminal.enter("/threads");
    assert_contains(&terminal.enter("/resume absent"), "First.");
    assert_contains(&terminal.enter("/resume"), "there is no thread absent");
    assert_contains(&terminal.enter("/rewind"), "Second.");
    assert_contains(&terminal.enter("/rewind 3"), "Second.");
    assert_contains(&terminal.enter("/rewind 2"), "from 1 to 2");
    terminal.enter("Third.");
    leave(terminal);
    assert_eq!(transcript(&site), ["user: First.", "assistant: Done.", "user: Third.", "assistant: Done."]);
}

#[test]
fn sigterm_at_a_prompt_leaves_the_terminal_as_it_was() {
    let site = Site::new();
    let mut terminal = site.terminal(&run(&[]));
    terminal.prompt();
    terminal.signal(Signal::TERM);
    assert_eq!(terminal.exit().0, Some(130));
}

#[test]
fn an_answer_after_a_deadline_does_not_count_and_what_is_left_is_asked_again() {
    let mut site = Site::new();
    let calls = together([write_file("a", "one"), write_file("b", "two")]);
    site.host_workspace().agent(json!({"limits": {"approval_timeout": 36_000}})).replies([calls, say("The answer.")]);
    assert_eq!(site.holdfast(&run(&["Go."])).exit().code, Some(3));
    site.sql(
        "UPDATE holdfast_journal SET body = json_set(body, '$.paused.pending[1].expires_at', 1) WHERE kind = 'paused'",
    );

    let mut terminal = site.terminal(&run(&[]));
    assert_contains(&terminal.enter("y"), "expires in 9 h");
    assert_contains(&terminal.enter("y"), "expires in 0 s");
    assert_contains(&terminal.enter("y"), "It had expired");
    terminal.expect("The answer.");
    assert_eq!((&*site.read("workspace/a"), site.path("workspace/b").exists()), ("one", false));
}

#[test]
fn flags_that_another_agent_cannot_follow_are_set_aside_until_one_can() {
    let mut site = Site::new();
    site.agent(json!({"catalog": catalog()}));
    site.write("mine/deploy/SKILL.md", "---\nname: deploy\ndescription: d\ndisable-model-invocation: true\n---\n");
    let flags = ["--skill", "mine", "--tool", "second", "--model", "scripted:agent/script.json"];
    let mut terminal = site.terminal(&run(&flags));
    terminal.enter("/agent single_agent");
    let opening = terminal.enter("/agent agent");
    ["0 skills", "--skill is set aside", "--tool is set aside"].iter().for_each(|part| assert_contains(&opening, part));
    assert_contains(&terminal.enter("/skills"), "1 tool in the catalog");
    assert_contains(&terminal.enter("/deploy to staging"), "mine, on request");
    assert_contains(&terminal.enter("/agent single_agent"), "Done.");
    terminal.enter("Go.");
    leave(terminal);

    assert_eq!(site.holdfast(&["run", "--thread", THREAD, "Go."]).exit().code, Some(0));
    let refused = site.holdfast(&["run", "--thread", THREAD, "--skill", "mine", "Go."]).exit();
    assert_contains(&refused.stderr, "--skill: the agent `single_agent` cannot read files");
}
