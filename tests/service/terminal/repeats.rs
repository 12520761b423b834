//! Approving for the rest of a thread, and taking back one step.

use super::*;

#[test]
fn a_tool_is_approved_for_the_thread_until_that_is_revoked() {
    let mut site = Site::new();
    site.replies([write_file("a", "1"), write_file("b", "2"), say("Done.")]);
    let mut terminal = site.terminal(&run(&["--interactive"]));
    terminal.enter("Go.");
    terminal.enter("a");
    terminal.enter("t");
    assert_contains(&terminal.enter("/approvals"), "Done.");
    assert_contains(&terminal.enter("/revoke 2"), "every call of write_file");
    assert_contains(&terminal.enter("/revoke 1"), "Expected a number from 1 to 1");
    assert_contains(&terminal.enter("/approvals"), "Asks again: every call of write_file");
    assert_contains(&terminal.enter("Again."), "no standing approvals");
    assert_contains(&terminal.prompt(), "Approve write_file?");
}

#[test]
fn one_call_is_approved_for_the_thread_without_a_terminal() {
    let mut site = Site::new();
    site.replies([write_file("a", "1"), write_file("a", "1"), write_file("b", "2"), say("Done.")]);
    let first = site.holdfast(&run(&["Go."])).exit();
    let second = site.shell(&deciding_command(&first.stderr).replace("=approve", "=approve_always:call")).exit();
    assert_eq!(second.code, Some(3));
    assert_contains(&second.stderr, "│ file_path: b");
}

#[test]
fn one_step_is_listed_and_taken_back() {
    let mut site = Site::new();
    site.auto_approve().replies([write_file("a", "1\n"), read_file("a"), write_file("b", "2\n"), say("Done.")]);
    let mut terminal = site.terminal(&run(&["--interactive"]));
    terminal.enter("Go.");
    terminal.enter("/revert");
    let listed = terminal.enter("/revert 9");
    assert_eq!([listed.matches("write_file").count(), listed.matches("read_file").count()], [2, 0]);
    assert_contains(&terminal.enter("/revert 1"), "Expected the number of a step");
    assert_contains(&terminal.enter("/diff"), "Step 1 is taken back: a");
    let diff = terminal.prompt();
    assert_eq!([diff.contains("+1\x1b"), diff.contains("+2\x1b")], [false, true]);
}
