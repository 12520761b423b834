//! `write_file`, `edit_file` and `delete`, and their previews.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Returns the file's content after the edit. Checks that a failed edit leaves the file unchanged.
fn edit(content: impl AsRef<[u8]>, old: &str, new: &str, all: bool) -> std::result::Result<Vec<u8>, ToolErrorCode> {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", &content);
    let args = json!({"file_path": "a", "old_string": old, "new_string": new, "replace_all": all});
    let output = run(&fixture, "edit_file", args);
    let after = std::fs::read(fixture.host("work/a")).unwrap();
    let Some(error) = output.error else { return Ok(after) };
    assert_eq!((after.as_slice(), output.touched), (content.as_ref(), TouchedFiles::Nothing));
    Err(error.code)
}

#[test]
fn a_change_reports_the_path_after_links() {
    let fixture = SandboxFixture::new();
    fixture.put("work/d/keep", "");
    fixture.link("work/link", "d");
    for (name, args, text) in [
        ("write_file", json!({"file_path": "link/a", "content": "x"}), "Created /workspace/d/a (1 byte)."),
        ("write_file", json!({"file_path": "link/a", "content": "xx"}), "Replaced /workspace/d/a (2 bytes)."),
        (
            "edit_file",
            json!({"file_path": "link/a", "old_string": "x", "new_string": "y", "replace_all": true}),
            "Replaced 2 occurrences in /workspace/d/a.",
        ),
        ("delete", json!({"file_path": "link/a"}), "Deleted /workspace/d/a."),
    ] {
        assert_eq!(run(&fixture, name, args), ToolCallOutput::changed(text.into(), path("d/a")));
    }
}

#[test]
fn an_edit_must_be_unambiguous() {
    for (content, old, all) in [("a a", "a", false), ("aaa", "aa", false), ("a", "c", false), ("a", "", true)] {
        assert_eq!(edit(content, old, "b", all), Err(InvalidArguments), "{old:?} in {content:?}");
    }
}

#[test]
fn an_edit_keeps_line_endings_and_the_bom() {
    for (content, old, new, after) in [
        ("\u{feff}a\r\nb\r\n", "a", "a\nnew", "\u{feff}a\r\nnew\r\nb\r\n"),
        ("one\r\ntwo\r\nthree", "one\ntwo", "1\n2", "1\r\n2\r\nthree"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\r\nc", "\nb", "", "a\r\nc"),
        ("a\r\nb\nc\r\n", "a\nb\nc\n", "a\nb\nb2\nC\n", "a\r\nb\nb2\r\nC\r\n"),
        ("x\r\nx\n", "x", "y\nz", "y\r\nz\r\ny\nz\n"),
        ("a\nb\n", "a\r\nb", "c\r\nd", "c\nd\n"),
        ("a\r\nb\r\n", "\r\n", "\n", "a\nb\n"),
    ] {
        assert_eq!(edit(content, old, new, true).map(String::from_utf8), Ok(Ok(after.into())));
    }
}

#[test]
fn an_edit_keeps_other_encodings_whole() {
    assert_eq!(edit(utf16("é\r\n"), "é", "😀\nb", false), Ok(utf16("😀\r\nb\r\n")));
    assert_eq!(edit(b"caf\xe9 one", "one", "two", false), Ok(b"caf\xe9 two".into()));
    assert_eq!(edit(b"caf\xe9 one", "one", "é", false), Err(InvalidArguments));
    // In Shift JIS, these two bytes are one character.
    assert_eq!(edit(b"\x95\\", "\\", "/", true), Err(InvalidArguments));
    assert_eq!(edit(b"\0one", "one", "two", false), Err(InvalidArguments));
    assert_eq!(edit(b"\xff\xfea\0b", "a", "c", false), Err(InvalidArguments));
}

#[test]
fn an_edit_cannot_grow_without_bound() {
    assert_eq!(edit("a".repeat(100_000), "a", &"b".repeat(100_000), true), Err(LimitExceeded));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_edit_is_a_plain_replacement_but_for_line_endings(
        content in "(a|é|\n|\r\n){0,12}", old in "[aé\n]{1,3}", new in "[aéè\n]{0,4}"
    ) {
        let plain = content.replace("\r\n", "\n");
        let after = edit(&content, &old, &new, true).ok().map(|bytes| String::from_utf8(bytes).unwrap());
        let expected = (old != new && plain.contains(&old)).then(|| plain.replace(&old, &new));
        prop_assert_eq!(after.map(|text| text.replace("\r\n", "\n")), expected);
    }
}

#[test]
fn a_file_that_is_replaced_is_saved_as_it_was() {
    let write = |old: &[u8], content: &str| {
        let fixture = SandboxFixture::new();
        fixture.put("work/a", old);
        let output = run(&fixture, "write_file", json!({"file_path": "a", "content": content}));
        (std::fs::read(fixture.host("work/a")).unwrap(), join_text_blocks(&output.content))
    };
    for (old, content, saved, expected_text) in [
        (&b"\xef\xbb\xbfa\r\n"[..], "b\nc", &b"\xef\xbb\xbfb\r\nc"[..], "CRLF"),
        (b"\xef\xbb\xbfa\n", "\u{feff}b\n", b"\xef\xbb\xbfb\n", "byte-order mark"),
        (&utf16("a\r\n"), "é\n", &utf16("é\r\n"), "UTF-16"),
        (b"a\r\nb\nc\r\n", "a\nnew\nb\nc\n", b"a\r\nnew\r\nb\nc\r\n", "CRLF"),
        (b"a\n", "b\r\n", b"b\r\n", "(3 bytes)."),
        (b"\0\r\n", "b\n", b"b\n", "(2 bytes)."),
        (b"caf\xe9\r\n", "tea\n", b"tea\r\n", "CRLF"),
        (b"caf\xe9\n", "thé\n", "thé\n".as_bytes(), "is now UTF-8"),
        (b"caf\xe9\n", "caf\u{fffd}!\n", b"caf\xe9\n", "would be lost"),
    ] {
        let (after, text) = write(old, content);
        assert!(after == saved && text.contains(expected_text), "{content:?}: {after:?}, {text}");
    }
}

#[test]
fn the_preview_of_a_write_shows_only_the_lines_that_change() {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", "one\r\ntwo\r\n");
    let diff = preview(&fixture, "write_file", json!({"file_path": "a", "content": "one\n2\n"})).unwrap();
    assert!(diff.ends_with("@@\n one\r\n-two\r\n+2\r\n"), "{diff}");
}

#[test]
fn a_preview_is_a_diff_and_changes_nothing() {
    let fixture = SandboxFixture::new();
    fixture.put("work/d/a", "one\ntwo\n");
    fixture.put("work/d/blob", "\0");
    fixture.link("work/link", "d/a");
    let changed = "--- /workspace/d/a\n+++ /workspace/d/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n";
    let folder =
        "--- /workspace/d\n+++ /dev/null\n[A folder, with everything in it.]\n-/workspace/d/a\n-/workspace/d/blob\n";
    for (name, args, diff) in [
        (
            "write_file",
            json!({"file_path": "b", "content": "x\n"}),
            "--- /dev/null\n+++ /workspace/b\n@@ -0,0 +1 @@\n+x\n",
        ),
        ("write_file", json!({"file_path": "link", "content": "one\n2\n"}), changed),
        ("edit_file", json!({"file_path": "link", "old_string": "two", "new_string": "2"}), changed),
        ("delete", json!({"file_path": "d/a"}), "--- /workspace/d/a\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-one\n-two\n"),
        ("delete", json!({"file_path": "d"}), folder),
        (
            "delete",
            json!({"file_path": "link"}),
            "--- /workspace/link\n+++ /dev/null\n[A link. What it points to stays.]\n",
        ),
        (
            "delete",
            json!({"file_path": "d/blob"}),
            "--- /workspace/d/blob\n+++ /dev/null\n[The old content, 1 byte, is not shown.]\n",
        ),
    ] {
        assert_eq!(preview(&fixture, name, args).as_deref(), Some(diff));
    }
    let unfit =
        preview(&fixture, "edit_file", json!({"file_path": "d/a", "old_string": "x", "new_string": "y"})).unwrap();
    assert!(unfit.contains("[This does not fit the file") && unfit.ends_with("\n-x\n+y\n"), "{unfit}");
    assert_eq!((fixture.get("work/d/a").as_deref(), fixture.get("work/b")), (Some("one\ntwo\n"), None));
}

#[test]
fn a_long_preview_says_that_it_is_cut() {
    let args = json!({"file_path": "a", "content": "é\n".repeat(50_000)});
    let diff = preview(&SandboxFixture::new(), "write_file", args).unwrap();
    assert!(diff.len() < 65_000 && diff.ends_with("are not shown.]\n"));
}
