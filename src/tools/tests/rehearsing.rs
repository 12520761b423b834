//! Nobody is asked to approve a change that cannot work.

use super::*;
use crate::tools::kit::Review;

fn asking(tools: &[&str]) -> Settings {
    let approvals = tools.iter().map(|name| (name.to_string(), DecisionKind::ALL.into())).collect();
    Settings { approvals, ..settings() }
}

const CHANGING: &[&str] = &["write_file", "edit_file", "delete", "execute"];

/// For each call of one reply: `asks`, `runs`, or the refusal.
fn judged(settings: Settings, f: &Fixture, calls: &[(&str, Value)]) -> Vec<String> {
    let call = |(name, args): &(&str, Value)| ToolCall {
        name: name.to_string(),
        args: args.as_object().unwrap().clone(),
        ..ToolCall::default()
    };
    let calls: Vec<_> = calls.iter().map(call).collect();
    let reviews = wait(kit(settings).review_reply(&calls.iter().collect::<Vec<_>>(), &[], &f.sandbox));
    let describe = |review: Review| match review.verdict {
        Verdict::Refuse { message, .. } => message,
        Verdict::Allow { ask: Some(_), .. } => "asks".into(),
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

fn files(f: Fixture) -> Fixture {
    f.put("work/d/a", "one two two\n");
    f.link("work/link", "d/a");
    f
}

#[test]
fn a_change_that_cannot_work_is_refused_unasked() {
    let f = files(Fixture::new());
    for (call, words) in [
        (edit("d/a", "three", "3"), "old_string is not in"),
        (edit("d/a", "two", "2"), "2 times"),
        (edit("absent", "one", "1"), "does not exist"),
        (edit("d", "one", "1"), "is a folder"),
        (write("d", ""), "is a folder"),
        (write("d/a/b", ""), "not a folder"),
        (delete("absent"), "does not exist"),
        (("execute", json!({"command": "ls", "cwd": "absent"})), "does not exist"),
    ] {
        let verdicts = judged(asking(CHANGING), &f, &[call]);
        assert!(verdicts[0].contains(words), "{verdicts:?}");
    }
}

#[test]
fn a_change_that_an_earlier_call_makes_possible_is_asked_about() {
    let f = files(Fixture::new());
    for calls in [
        [write("new", "x"), edit("new", "x", "y")],
        [edit("link", "one", "1"), edit("d/a", "1 two", "1 2")],
        [write("new/b", ""), delete("new")],
        [delete("d"), write("d", "")],
        [delete("d/a"), write("d/a/b", "")],
        [("execute", json!({"command": "echo x > new"})), edit("new", "x", "y")],
        [write("new/b", ""), ("execute", json!({"command": "ls", "cwd": "new"}))],
    ] {
        assert_eq!(judged(asking(CHANGING), &f, &calls), ["asks", "asks"], "{calls:?}");
    }
    assert_eq!(judged(asking(&["edit_file"]), &f, &[write("new", "x"), edit("new", "x", "y")]), ["runs", "asks"]);
    assert_eq!((f.get("work/new"), f.get("work/d/a")), (None, Some("one two two\n".into())));
}

#[test]
fn an_earlier_call_excuses_only_what_it_makes_possible() {
    let f = files(Fixture::new());
    for first in [write("other", "three"), write("d/a", "four"), edit("d/a", "one", "1")] {
        let verdicts = judged(asking(CHANGING), &f, &[first, edit("d/a", "three", "3")]);
        assert!(verdicts[0] == "asks" && verdicts[1].starts_with("old_string is not in"), "{verdicts:?}");
    }
}

#[test]
fn a_refusal_tells_nothing_of_a_file_that_needs_approval_to_read() {
    let guarded = files(Fixture::ruled(&["interrupt r /workspace/d/a"]));
    let free = files(Fixture::new());
    for (tools, f) in [(&[][..], &guarded), (CHANGING, &guarded), (&["read_file", "edit_file"], &free)] {
        for old in ["one two", "one three", "two"] {
            assert_eq!(judged(asking(tools), f, &[edit("link", old, "x")]), ["asks"], "{old}");
        }
    }
}
