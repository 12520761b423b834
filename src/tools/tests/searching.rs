//! `glob` and `grep`.

use super::*;
use crate::sandbox::Mount;
use crate::tools::handler::ToolHandler;

fn tree() -> SandboxFixture {
    let fixture = SandboxFixture::new();
    for name in ["top.rs", "src/mid.rs", "src/a/deep.rs", ".github/workflows/ci.yml"] {
        fixture.put(&format!("work/{name}"), "");
    }
    fixture.link("work/src/loop", "..");
    fixture.link("work/out", fixture.host("outside"));
    fixture
}

#[test]
fn glob_patterns_match_as_documented() {
    let fixture = tree();
    for (pattern, found) in [
        ("*.rs", "src/a/deep.rs src/mid.rs top.rs"),
        ("./*.rs", "top.rs"),
        ("*/*.rs", "src/mid.rs"),
        ("src/**/*.rs", "src/a/deep.rs src/mid.rs"),
        ("/workspace/src/*.{c,rs}", "src/mid.rs"),
        ("src/a/", "src/a/deep.rs"),
        ("**/ci.yml", ".github/workflows/ci.yml"),
        ("private", "No files match."),
        ("absent/*", "No files match."),
    ] {
        let listed = run_ok(&fixture, "glob", json!({"pattern": pattern}));
        assert_eq!(listed.replace("/workspace/", "").replace('\n', " "), found, "{pattern}");
    }
    assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "a/*", "path": "src"})), "/workspace/src/a/deep.rs");
    assert_eq!(run_error(&fixture, "glob", json!({"pattern": "*", "path": "absent"})), NotFound);
    assert_eq!(run_error(&fixture, "glob", json!({"pattern": "../elsewhere/*"})), PolicyDenied);
    assert_eq!(run_error(&fixture, "glob", json!({"pattern": "[a"})), InvalidArguments);
    assert_eq!(run_error(&fixture, "glob", json!({"pattern": "{a,b}".repeat(199)})), InvalidArguments);
}

/// Returns the files that `glob` finds, relative to the workspace.
pub(super) fn glob_files(fixture: &SandboxFixture, args: Value) -> Vec<String> {
    run_ok(fixture, "glob", args)
        .lines()
        .filter_map(|line| line.strip_prefix("/workspace/"))
        .map(String::from)
        .collect()
}

pub(super) fn fixture_with_files(names: &[&str]) -> SandboxFixture {
    let fixture = SandboxFixture::new();
    for name in names {
        fixture.put(&format!("work/{name}"), "hit\n");
    }
    fixture
}

#[test]
fn several_patterns_add_up_and_exclusions_win() {
    let fixture =
        fixture_with_files(&["a.py", "b.js", "docs/c.md", "docs/d.py", "src/docs/e.py", "src/f.py", "x, y.txt"]);
    for (pattern, files) in [
        ("*.js,*.md", &["b.js", "docs/c.md"][..]),
        ("*.js, *.md,", &["b.js", "docs/c.md"]),
        ("*.js *.md", &["b.js", "docs/c.md"]),
        ("*.{js, md},src/*.py", &["b.js", "docs/c.md", "src/f.py"]),
        ("{docs,src}/*.py", &["docs/d.py", "src/f.py"]),
        ("*.md,docs/*", &["docs/c.md", "docs/d.py"]),
        ("*.py,!docs/**", &["a.py", "src/docs/e.py", "src/f.py"]),
        ("!docs,*.py", &["a.py", "src/f.py"]),
        ("!**/docs/**,!*.{txt,js}", &["a.py", "src/f.py"]),
        ("src/**,!docs/", &["src/f.py"]),
        ("!a.py/,!./src,!/workspace/docs,!x*", &["a.py", "b.js"]),
        ("x, y.txt", &["x, y.txt"]),
    ] {
        assert_eq!(glob_files(&fixture, json!({"pattern": pattern})), files, "{pattern}");
        let searched = run_ok(&fixture, "grep", json!({"pattern": "hit", "glob": pattern}));
        assert_eq!(searched.replace("/workspace/", ""), files.join("\n"), "{pattern}");
    }
    assert_eq!(glob_files(&fixture, json!({"path": "src", "pattern": "src/**/*.py,!src/docs/**"})), ["src/f.py"]);
    assert_eq!(
        run_ok(&fixture, "grep", json!({"pattern": "hit", "path": "src/f.py", "glob": "src/*.py"})),
        "/workspace/src/f.py"
    );
}

#[test]
fn a_name_is_found_as_it_is_written() {
    let nfd = "re\u{301}sume\u{301}/cafe\u{301}.txt";
    let routes = ["app/(shop)/[[...rest]]/p.tsx", "app/[slug]/p.tsx", "app/[user-id].tsx", "{{name}}/a"];
    let fixture =
        fixture_with_files(&[&routes[..], &[nfd, "日本/ü1.md", "9.15\u{202f}AM.png", "two\nlines/b"]].concat());
    for (pattern, file) in [
        ("app/(shop)/[[...rest]]/*", routes[0]),
        ("app/[slug]/*.tsx", routes[1]),
        (r"**/\[slug\]/*", routes[1]),
        ("app/[[]slug]/*", routes[1]),
        ("[user-id].tsx", routes[2]),
        ("{{name}}/*", routes[3]),
        ("résumé/*", nfd),
        ("*é.txt", nfd),
        ("caf?.txt", nfd),
        ("??/[äöü][[:digit:]].md", "日本/ü1.md"),
        ("[!a-z][0-9].md", "日本/ü1.md"),
        ("u\u{308}*", "日本/ü1.md"),
        ("* AM.png", "9.15\u{202f}AM.png"),
    ] {
        assert_eq!(glob_files(&fixture, json!({"pattern": pattern})), [file], "{pattern}");
    }
    assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "t*/b"})), r#""/workspace/two\nlines/b""#);
}

#[test]
fn a_search_that_finds_nothing_says_what_may_be_wrong() {
    let fixture = fixture_with_files(&["Src/tests/a.py"]);
    for (pattern, hint) in [
        ("**/tests", "matches the folder /workspace/Src/tests."),
        ("src/**", "Did you mean /workspace/Src?"),
        ("*.(py|js)", "alternatives as {a,b}"),
    ] {
        let text = run_ok(&fixture, "glob", json!({"pattern": pattern}));
        assert!(text.starts_with("No files match.\n") && text.contains(hint), "{text}");
    }
}

#[test]
fn grep_merges_context_and_counts_only_matches() {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", "1\n2\nHit\n4\nhit\n6\n7\n8\nhit\n");
    fixture.put("work/b", "hit\r\n2\r\n");
    let grep = |most: u64| {
        let args = json!({"pattern": "HIT", "ignore_case": true, "context": 1, "max_count": most});
        run_ok(&fixture, "grep", args).replace("/workspace/", "").replace('\n', " ")
    };
    let first = "a-2-2 a:3:Hit a-4-4 a:5:hit a-6-6";
    assert_eq!(grep(4), format!("{first} -- a-8-8 a:9:hit -- b:1:hit b-2-2"));
    assert_eq!(grep(2), format!("{first} [Cut after 2 results; there are more. Narrow the search.]"));
    let counted = run_ok(&fixture, "grep", json!({"pattern": "hit", "context": 1, "output_mode": "count"}));
    assert_eq!(counted, "/workspace/a:2\n/workspace/b:1");
}

#[test]
fn grep_finds_an_accent_however_it_is_stored() {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", "caf\u{e9}\ncafe\u{301}\nCAF\u{c9}\ncafe\n");
    let args = json!({"pattern": "café", "ignore_case": true, "output_mode": "count"});
    assert_eq!(run_ok(&fixture, "grep", args), "/workspace/a:3");
}

#[test]
fn grep_has_three_modes_and_is_literal_by_default() {
    let fixture = tree();
    fixture.put("work/a", "f(x)\nf(y)\nf(x) again");
    fixture.put("work/binary", "\0f(x)");
    fixture.link("work/private", fixture.host("outside/private"));
    let grep = |args| run_ok(&fixture, "grep", args);
    assert_eq!(grep(json!({"pattern": "f(x"})), "/workspace/a");
    assert_eq!(grep(json!({"pattern": "f(x", "output_mode": "count"})), "/workspace/a:2");
    assert_eq!(grep(json!({"pattern": "f.y", "regex": true, "output_mode": "content"})), "/workspace/a:2:f(y)");
    assert_eq!(
        grep(json!({"pattern": "HOST-MARK"})),
        "No matches.\n[Not searched: 1 binary file.]\n[Not followed: 3 links. Name one in path to search it.]"
    );
    assert!(grep(json!({"pattern": "x|y"})).contains("set regex"));
    assert_eq!(run_error(&fixture, "grep", json!({"pattern": "f(x", "regex": true})), InvalidArguments);
}

#[test]
fn grep_and_read_file_number_lines_alike() {
    let fixture = SandboxFixture::new();
    let text = "a\x0cb\rc\u{2028}d\r\nhit\r\n";
    for content in [text.into(), format!("\u{feff}{text}").into(), text.replace("\r\n", "\n").into(), utf16(text)] {
        fixture.put("work/a", content);
        let args = json!({"pattern": "^hit$", "regex": true, "path": "a", "output_mode": "content"});
        assert_eq!(run_ok(&fixture, "grep", args), "/workspace/a:2:hit");
        assert_eq!(run_ok(&fixture, "read_file", json!({"file_path": "a", "offset": 1})), "2\thit");
    }
}

#[test]
fn a_glob_selects_alike_in_every_mount() {
    let fixture = SandboxFixture::with(false, |mount| vec![Mount { writable: true, ..mount("/data", "data") }]);
    for (at, host) in [("/workspace", "work"), ("/data", "data"), ("/holdfast/skills/s", "skill")] {
        for name in ["src/a.py", "src/d/b.py", "src/c.md", "d.py"] {
            fixture.put(&format!("{host}/{name}"), "hit");
        }
        let found = run_ok(&fixture, "grep", json!({"pattern": "hit", "path": at, "glob": "src/**/*.py"}));
        assert_eq!(found, format!("{at}/src/a.py\n{at}/src/d/b.py"));
    }
}

#[test]
fn a_search_says_when_it_is_cut_and_only_then() {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", "x\nx\n");
    let grep = |most| run_ok(&fixture, "grep", json!({"pattern": "x", "output_mode": "content", "max_count": most}));
    assert_eq!(grep(2), "/workspace/a:1:x\n/workspace/a:2:x");
    assert_eq!(grep(1), "/workspace/a:1:x\n[Cut after 1 result; there are more. Narrow the search.]");
}

#[test]
fn a_match_in_a_long_line_is_shown_with_its_column() {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", format!("{0}MARK{0}", "€".repeat(50_000)));
    let found = run_ok(&fixture, "grep", json!({"pattern": "MARK", "output_mode": "content"}));
    let part = format!("{}MARK{}", "€".repeat(41), "€".repeat(125));
    assert_eq!(found, format!("/workspace/a:1:{part} [from column 149877 of a line of 300004 bytes]"));
    let page = run_ok(&fixture, "read_file", json!({"file_path": "a", "column": 149_877}));
    assert!(page.starts_with(&format!("1\t{part}")));
}

#[test]
fn reading_stops_on_a_cancel() {
    let fixture = tree();
    let placeholders = Arc::new(crate::skills::PlaceholderResolver::new(&agent("a")));
    let read_file = read::ReadFileTool { max_result_bytes: 80_000, sees_images: false, placeholders };
    let calls: [(&dyn ToolHandler, _); 3] = [
        (&glob::GlobTool, json!({"pattern": "*"})),
        (&grep::GrepTool, json!({"pattern": "x"})),
        (&read_file, json!({"file_path": "top.rs"})),
    ];
    for (tool, args) in calls {
        let context = context(&fixture);
        context.cancel.cancel();
        let output = block_on(async { tool.run(args, context).await }).unwrap_or_else(ToolCallOutput::from);
        assert_eq!(output.error, Some(Cancelled.into()));
    }
}
