//! Nobody is asked to approve a change that cannot work.

use super::*;
use crate::tools::executor::ToolCallReview;

fn requiring_approval(tools: &[&str]) -> TestAgentSettings {
    let approvals = tools.iter().map(|name| (name.to_string(), DecisionKind::all())).collect();
    TestAgentSettings { approvals, ..settings() }
}

const CHANGING_TOOLS: &[&str] = &["write_file", "edit_file", "delete", "execute"];

/// Reviews the calls of one reply. Returns `asks`, `runs` or the refusal for each call.
fn review_reply_of(settings: TestAgentSettings, fixture: &SandboxFixture, calls: &[(&str, Value)]) -> Vec<String> {
    let calls: Vec<_> = calls.iter().map(|(name, args)| tool_call(name, args)).collect();
    let reviews =
        block_on(new_executor(settings).review_reply(&calls.iter().collect::<Vec<_>>(), &[], &fixture.sandbox));
    let describe = |review: ToolCallReview| match review.verdict {
        ToolCallVerdict::Refuse { message, .. } => message,
        ToolCallVerdict::Allow { allowed_decisions: Some(_), .. } => "asks".into(),
        _ => "runs".into(),
    };
    reviews.into_iter().map(describe).collect()
}

fn edit(file: &str, old: &str, new: &str) -> (&'static str, Value) {
    ("edit_file", json!({"file_path": file, "old_string": old, "new_string": new}))
}

fn write(file: &str, content: &str) -> (&'static str, Value) {
    ("write_file", json!({"file_path": file, "content": content}))
}

fn delete(file: &str) -> (&'static str, Value) {
    ("delete", json!({"file_path": file}))
}

fn with_files(fixture: SandboxFixture) -> SandboxFixture {
    fixture.put("work/d/a", "one two two\n");
    fixture.link("work/link", "d/a");
    fixture
}

#[test]
fn a_change_that_cannot_work_is_refused_unasked() {
    let fixture = with_files(SandboxFixture::new());
    for (call, expected_text) in [
        (edit("d/a", "three", "3"), "old_string is not in"),
        (edit("d/a", "two", "2"), "2 times"),
        (edit("absent", "one", "1"), "does not exist"),
        (edit("d", "one", "1"), "is a folder"),
        (write("d", ""), "is a folder"),
        (write("d/a/b", ""), "not a folder"),
        (delete("absent"), "does not exist"),
        (("execute", json!({"command": "ls", "cwd": "absent"})), "does not exist"),
    ] {
        let verdicts = review_reply_of(requiring_approval(CHANGING_TOOLS), &fixture, &[call]);
        assert!(verdicts[0].contains(expected_text), "{verdicts:?}");
    }
}

#[test]
fn a_change_that_an_earlier_call_makes_possible_is_asked_about() {
    let fixture = with_files(SandboxFixture::new());
    for calls in [
        [write("new", "x"), edit("new", "x", "y")],
        [edit("link", "one", "1"), edit("d/a", "1 two", "1 2")],
        [write("new/b", ""), delete("new")],
        [delete("d"), write("d", "")],
        [delete("d/a"), write("d/a/b", "")],
        [("execute", json!({"command": "echo x > new"})), edit("new", "x", "y")],
        [write("new/b", ""), ("execute", json!({"command": "ls", "cwd": "new"}))],
    ] {
        assert_eq!(
            review_reply_of(requiring_approval(CHANGING_TOOLS), &fixture, &calls),
            ["asks", "asks"],
            "{calls:?}"
        );
    }
    assert_eq!(
        review_reply_of(requiring_approval(&["edit_file"]), &fixture, &[write("new", "x"), edit("new", "x", "y")]),
        ["runs", "asks"]
    );
    assert_eq!((fixture.get("work/new"), fixture.get("work/d/a")), (None, Some("one two two\n".into())));
}

#[test]
fn an_earlier_call_excuses_only_what_it_makes_possible() {
    let fixture = with_files(SandboxFixture::new());
    for first in [write("other", "three"), write("d/a", "four"), edit("d/a", "one", "1")] {
        let verdicts =
            review_reply_of(requiring_approval(CHANGING_TOOLS), &fixture, &[first, edit("d/a", "three", "3")]);
        assert!(verdicts[0] == "asks" && verdicts[1].starts_with("old_string is not in"), "{verdicts:?}");
    }
}

#[test]
fn a_refusal_tells_nothing_of_a_file_that_needs_approval_to_read() {
    let guarded = with_files(SandboxFixture::with_rules(&["interrupt r /workspace/d/a"]));
    let free = with_files(SandboxFixture::new());
    for (tools, fixture) in [(&[][..], &guarded), (CHANGING_TOOLS, &guarded), (&["read_file", "edit_file"], &free)] {
        for old in ["one two", "one three", "two"] {
            assert_eq!(
                review_reply_of(requiring_approval(tools), fixture, &[edit("link", old, "x")]),
                ["asks"],
                "{old}"
            );
        }
    }
}
