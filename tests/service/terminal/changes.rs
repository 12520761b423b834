//! Reviewing a turn's changes to a staged folder.

use super::*;

const PAGER: &str = "Enter goes on";

/// Returns a site whose agent changes `a.txt`, and adds two files and an ignored one, in the folder `project`.
fn site_with_changes() -> Site {
    let mut site = Site::new();
    site.write("project/a.txt", "one\ntwo\n");
    site.write("project/.gitignore", "*.log\n");
    let edit = call("edit_file", json!({"file_path": "a.txt", "old_string": "two", "new_string": "three"}));
    let files = together([write_file("src/b.txt", "b\n"), write_file("src/c.txt", "c\n"), write_file("x.log", "x\n")]);
    site.agent(json!({"workspace": site.path("project"), "review": "effects"}));
    site.replies([edit, files, say("It is fixed.")]);
    site
}

#[test]
fn the_files_and_their_diffs_are_shown_and_one_answer_writes_them() {
    for is_remote in [false, true] {
        let site = site_with_changes();
        let server = is_remote.then(|| site.start());
        let flags = server.as_ref().map_or(["--agent", "agent"], |server| ["--server", &server.url]);
        let mut terminal = site.terminal(&[&["run", "Go."], &flags[..]].concat());
        let shown = terminal.enter("3");
        for part in [
            "Write 3 changed files to the folder? · +3 -1",
            "1  modified    +1    -1  a.txt",
            "2  added       +1        src/b.txt",
            "since it is ignored: x.log",
            "\x1b[31m-two",
            "\x1b[32m+three",
        ] {
            assert_contains(&shown, part);
        }
        let one_file = terminal.prompt();
        assert_eq!(["+c", "+b"].map(|line| one_file.contains(line)), [true, false]);
        assert_eq!(site.read("project/a.txt"), "one\ntwo\n");
        terminal.press("y\r");
        let (code, output) = terminal.exit();
        assert_contains(&output, "Wrote 3 files to the folder");
        assert_eq!((code, output.matches("It is fixed.").count()), (Some(0), 1));
        assert_eq!(site.read("project/a.txt"), "one\nthree\n");
        assert!(!site.path("project/x.log").exists());
    }
}

#[test]
fn only_the_picked_files_are_written() {
    let site = site_with_changes();
    let mut terminal = site.terminal(&run(&["Go."]));
    terminal.enter("p");
    terminal.enter("1 4");
    assert_contains(&terminal.enter("p"), "`4` is no changed file or folder");
    terminal.enter("src/");
    terminal.enter("n");
    terminal.enter("p");
    terminal.enter("1, src/c.txt");
    terminal.expect("Write these 2 of 3 files");
    terminal.press("y\r");
    assert_eq!(terminal.exit().0, Some(0));
    assert_eq!(site.read("project/a.txt"), "one\nthree\n");
    assert_eq!(["b", "c"].map(|name| site.path(&format!("project/src/{name}.txt")).exists()), [false, true]);
}

#[test]
fn a_rejection_and_a_conflict_each_say_why_nothing_was_written() {
    let site = site_with_changes();
    let mut terminal = site.terminal(&run(&["Go."]));
    terminal.enter("n");
    terminal.enter("Not so.");
    terminal.expect("Nothing was written to the folder.");
    drop(terminal);
    assert_eq!(site.read("project/a.txt"), "one\ntwo\n");

    let site = site_with_changes();
    let mut terminal = site.terminal(&run(&["Go."]));
    terminal.prompt();
    site.write("project/a.txt", "one\nmine\n");
    terminal.press("y\r");
    terminal.expect("Not written: ");
    terminal.expect("  a.txt: ");
    assert_eq!(site.read("project/a.txt"), "one\nmine\n");
    assert!(!site.path("project/src").exists());
}

#[test]
fn a_long_diff_is_paged_to_its_last_line_and_controls_are_spelled_out() {
    let mut site = site_with_changes();
    let long: String = (0..1000).map(|number| format!("{number:070}\n")).collect();
    let files = [write_file("long.txt", &format!("{long}THE END\n")), write_file("z\u{202e}", "\x1b[2J\n")];
    let mut terminal = site.replies([together(files), say("Done.")]).terminal(&run(&["Go."]));
    terminal.enter("q");
    assert_contains(&terminal.enter("d"), "The rest of the diff was not shown");
    let mut shown = String::new();
    loop {
        shown += &terminal.prompt();
        if !terminal.expect(": ").contains(PAGER) {
            break;
        }
        terminal.press("\r");
    }
    ["+THE END", "z<U+202E>", "+<U+001B>[2J"].iter().for_each(|part| assert_contains(&shown, part));
    assert!(!shown.contains('\u{202e}') && !shown.contains("\x1b[2J"));
}

#[test]
fn without_a_terminal_the_flag_stages_the_folder_and_a_later_command_decides() {
    let site = site_with_changes();
    let line = "holdfast run --model scripted:agent/script.json --workspace project --review Effects --thread main Go.";
    let paused = site.shell(line).exit();
    assert_eq!((paused.code, &*paused.stdout), (Some(3), ""), "{paused:?}");
    for part in ["staged: the agent works on a copy", "It is fixed.", "modified    +1    -1  a.txt", "│ +three"] {
        assert_contains(&paused.stderr, part);
    }
    assert_eq!(site.read("project/a.txt"), "one\ntwo\n");
    assert_contains(&output(&site, "holdfast threads show main"), "It is fixed.");
    let decided = site.shell(&format!("cd tmp; {}", deciding_command(&paused.stderr))).exit();
    assert_eq!((decided.code, &*decided.stdout), (Some(0), "It is fixed."), "{decided:?}");
    assert_contains(&decided.stderr, "Wrote 3 files to the folder: a.txt, src/b.txt, src/c.txt");
    assert_eq!(site.read("project/a.txt"), "one\nthree\n");
}

#[test]
fn the_flag_replaces_the_files_review_and_keeps_its_rules() {
    let mut site = site_with_changes();
    assert_contains(&site.holdfast(&run(&["Go.", "--review", "calls"])).exit().stderr, "Approve edit_file?");
    site.agent(json!({"review": "calls", "interrupt_on": {"write_file": true}}));
    let paused = site.holdfast(&["run", "--agent", "agent", "--review", "effects", "Go."]).exit();
    assert_contains(&paused.stderr, "Approve write_file?");
}

#[test]
fn a_command_that_reached_for_the_network_names_its_hosts() {
    if !shell_works("auto") {
        return;
    }
    let url = publish(200, json!("A page."));
    let host = url.trim_start_matches("http://").trim_end_matches('/');
    let mut site = Site::new();
    site.agent(json!({"review": "effects", "sandbox": {"network": [host]}}));
    let paused = site.replies([execute(&format!("curl -s {url}")), say("Done.")]).holdfast(&run(&["Go."])).exit();
    assert_eq!(paused.code, Some(3));
    assert_contains(&paused.stderr, "The command tried to reach");
    assert_contains(&paused.stderr, &format!("can reach: {host}"));
}
