//! Edits whose `old_string` is not exactly in the file.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Returns the file's content after the edit, and the text that the model is sent.
fn edit(content: &str, old: &str, new: &str) -> (String, String) {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", content);
    let output = run(&fixture, "edit_file", json!({"file_path": "a", "old_string": old, "new_string": new}));
    let after = fixture.get("work/a").unwrap();
    assert!(output.error.is_none() || after == content);
    (after, join_text_blocks(&output.content))
}

#[test]
fn a_certain_near_match_lands_and_keeps_the_files_own_characters() {
    for (content, old, new, after, expected_text) in [
        (
            "He said “it’s late” and left.",
            "said \"it's late\" and left",
            "said \"it's late\" and sat",
            "He said “it’s late” and sat.",
            "quotes",
        ),
        ("a — b\u{a0}c – d…", "a - b c - d...", "A - b c - D...", "A — b\u{a0}c – D…", "dashes"),
        ("say \"hi\" now", "“hi” now", "“hi” then", "say \"hi\" then", "quotes"),
        ("cafe\u{301} 1, the\u{301} 2", "café 1, thé", "café 3, thé", "cafe\u{301} 3, the\u{301} 2", "accents"),
        ("zero\u{200b}width a", "zerowidth a", "zerowidth b", "zero\u{200b}width b", "look-alike"),
        (
            "one  \r\ntwo\t\r\nend\r\n",
            "one\ntwo\nend",
            "one\nnew\ntwo!\nend",
            "one  \r\nnew\r\ntwo!\t\r\nend\r\n",
            "ends of lines",
        ),
        ("a = 1\nab\n", "a = 1 ", "a = 2 ", "a = 2\nab\n", "at its end"),
        (
            "if a:\n\tb()\n",
            "if a:\n    b()",
            "if a:\n    if c:\n        b()",
            "if a:\n\tif c:\n\t\tb()\n",
            "indentation",
        ),
        (
            "x\n    if a:\n        b\n",
            "if a:\n    b\n",
            "if a:\n    b\nc\n",
            "x\n    if a:\n        b\n    c\n",
            "indentation",
        ),
        (
            "\tif a {\n\t\tb\n\t}\n",
            "if a {\n        b\n    }",
            "if c {\n        d\n    }",
            "\tif c {\n\t\td\n\t}\n",
            "indentation",
        ),
        ("a\nb\n", "    a\n    b", "    a\n      c", "a\n  c\n", "indentation"),
        ("a\n\n  b\n", "1\ta\n2\t\n3\t  b", "1\ta\n2\t\n3\t  c\nd", "a\n\n  c\nd\n", "line numbers"),
        ("a\nb\n", "     2→b", "c", "a\nc\n", "line numbers"),
        ("f(\"\\n\")\ng\n", r#"f(\"\\n\")\ng"#, r#"f(\"\\n\")\nh"#, "f(\"\\n\")\nh\n", "escapes"),
    ] {
        let (edited, text) = edit(content, old, new);
        assert_eq!(edited, after, "{text}");
        assert!(text.contains("was not exact") && text.contains(expected_text), "{text}");
    }
}

#[test]
fn an_exact_match_is_preferred_to_a_near_one() {
    assert_eq!(edit("“a” \"a\"", "\"a\"", "b"), ("“a” b".into(), "Replaced 1 occurrence in /workspace/a.".into()));
}

#[test]
fn an_uncertain_near_match_changes_nothing() {
    for (content, old, new) in [
        ("“a” ”a”", "\"a\"", "b"),
        ("“a”", "\"a\"", "“a”"),
        ("“cafe\u{301}”", "\"cafe", "\"tea"),
        ("\ta\n\tb\n\t\ta\n\t\tb\n", "  a\n  b", "  c\n  d"),
        // The lines are at different depths, so no one rule explains them.
        ("if a:\n    b\nc\n", "if a:\n    b\n    c", "if a:\n    b\n    d"),
        // The new line may belong at six spaces, or at eight.
        ("    a\n    b\n", "  a\n  b", "  a\n    c"),
        ("    a\n    b\n", "  a\n  b", "    a\n    b"),
        ("6\tfoo\n", "5\tfoo", "5\tbar"),
        ("a b", "ab", "c"),
    ] {
        let (after, text) = edit(content, old, new);
        assert!(after == content && text.starts_with("old_string is not in"), "{old:?}: {after:?}, {text}");
    }
}

#[test]
fn a_miss_shows_the_nearest_lines_and_the_difference() {
    let content = "import os\n\ndef total(items):\n    return\u{a0}sum(items) + 1\n\ndef other(items):\n    pass\n";
    let expected = "old_string is not in /workspace/a. The nearest lines are:\n\
                    3\tdef total(items):\n\
                    4\t    return\u{a0}sum(items) + 1\n\
                    The first difference is in line 4. As JSON strings:\n\
                    the file has   \"    return\\u00a0sum(items) + 1\"\n\
                    old_string has \"    return sum(items) + 2\"";
    assert_eq!(edit(content, "total(items):\n    return sum(items) + 2", "x = 0").1, expected);
    let unlike = "old_string is not in /workspace/a. Read the file again, and copy the text from it.";
    assert_eq!(edit(content, "quick brown fox", "jumps").1, unlike);
    assert!(edit(content, "import sys", "import os").1.contains("may have been made already"));
    assert!(edit(content, "(items):", "():").1.contains("2 times (line 3, 6)"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_near_edit_that_only_adds_text_keeps_every_character(
        middle in "(a|“|’|—|…|\u{a0}|e\u{301}|é|\u{200b}| |\n){0,12}"
    ) {
        let content = format!("<“{middle}>");
        let old = crate::text::look_alike::fold(&content).into_owned();
        prop_assert_eq!(edit(&content, &old, &format!("{old}!")).0, format!("{content}!"));
    }

    #[test]
    fn no_strings_crash_an_edit(
        content in "(a|b|“|…|e\u{301}|\u{301}|\u{200b}| |\t|\n|\r\n){0,12}",
        old in "(a|b|\"|\\.|é|\u{301}|\u{200b}| |\t|\n|1\t|\\\\n){1,5}",
        new in "(a|c| |\t|\n){0,5}",
    ) {
        prop_assert!(!edit(&content, &old, &new).1.contains("internal fault"));
    }
}

#[test]
fn a_reading_that_could_change_what_was_meant_does_not_land() {
    for (content, old, new) in [
        ("say(\"a\")\n", r#"say(\"a\")"#, "say(\\\"a\\\")\nsay(\\\"b\\\")"),
        ("x = 'a'\n", r"x = \'a\'", r"x = 'C:\temp\new'"),
        ("1\tapple\n2\tpear\n", "     2\t2\tpear", "2\tplum"),
        ("x = 10\n", "7\tx = 1", "7\tx = 2"),
        ("def f():\n    a()\n    b()\n", "        a()\n        b()", "        a()\ndef g():\n  c()"),
    ] {
        assert_eq!(edit(content, old, new).0, content, "{old}");
    }
    let continued = edit("gcc a.c  \necho done\n", "gcc a.c\necho done", "gcc a.c \\\n&& echo done");
    assert_eq!(continued.0, "gcc a.c \\\n&& echo done\n");
}
