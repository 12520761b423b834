use super::*;
use crate::sandbox::Mount;
use crate::tools::tool::Tool;

fn tree() -> Fixture {
    let f = Fixture::new();
    for name in ["top.rs", "src/mid.rs", "src/a/deep.rs", ".github/workflows/ci.yml"] {
        f.put(&format!("work/{name}"), "");
    }
    f.put("work/.gitignore", "*\n");
    f.link("work/src/loop", "..");
    f.link("work/out", f.host("outside"));
    f
}

#[test]
fn glob_patterns_match_as_documented() {
    let f = tree();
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
        let listed = ok(&f, "glob", json!({"pattern": pattern}));
        assert_eq!(listed.replace("/workspace/", "").replace('\n', " "), found, "{pattern}");
    }
    assert_eq!(ok(&f, "glob", json!({"pattern": "a/*", "path": "src"})), "/workspace/src/a/deep.rs");
    assert_eq!(fails(&f, "glob", json!({"pattern": "*", "path": "absent"})), NotFound);
    assert_eq!(fails(&f, "glob", json!({"pattern": "../elsewhere/*"})), PolicyDenied);
    assert_eq!(fails(&f, "glob", json!({"pattern": "[a"})), InvalidArguments);
    assert_eq!(fails(&f, "glob", json!({"pattern": "{a,".repeat(249) + &"}".repeat(249)})), InvalidArguments);
}

#[test]
fn grep_has_three_modes_and_is_literal_by_default() {
    let f = tree();
    f.put("work/a", "f(x)\nf(y)\nf(x) again");
    f.put("work/binary", "\0f(x)");
    f.link("work/private", f.host("outside/private"));
    let grep = |args| ok(&f, "grep", args);
    assert_eq!(grep(json!({"pattern": "f(x"})), "/workspace/a");
    assert_eq!(grep(json!({"pattern": "f(x", "output_mode": "count"})), "/workspace/a:2");
    assert_eq!(grep(json!({"pattern": "f.y", "regex": true, "output_mode": "content"})), "/workspace/a:2:f(y)");
    assert_eq!(grep(json!({"pattern": "HOST-MARK"})), "No matches.");
    assert!(grep(json!({"pattern": "x|y"})).contains("set regex"));
    assert_eq!(fails(&f, "grep", json!({"pattern": "f(x", "regex": true})), InvalidArguments);
}

#[test]
fn grep_and_read_file_number_lines_alike() {
    let f = Fixture::new();
    let text = "a\x0cb\rc\u{2028}d\r\nhit\r\n";
    for content in [text.into(), format!("\u{feff}{text}").into(), text.replace("\r\n", "\n").into(), utf16(text)] {
        f.put("work/a", content);
        let args = json!({"pattern": "^hit$", "regex": true, "path": "a", "output_mode": "content"});
        assert_eq!(ok(&f, "grep", args), "/workspace/a:2:hit");
        assert_eq!(ok(&f, "read_file", json!({"file_path": "a", "offset": 1})), "2\thit");
    }
}

#[test]
fn a_glob_selects_alike_in_every_mount() {
    let f = Fixture::with(false, |mount| vec![Mount { writable: true, ..mount("/data", "data") }]);
    for (at, host) in [("/workspace", "work"), ("/data", "data"), ("/holdfast/skills/s", "skill")] {
        for name in ["src/a.py", "src/d/b.py", "src/c.md", "d.py"] {
            f.put(&format!("{host}/{name}"), "hit");
        }
        let found = ok(&f, "grep", json!({"pattern": "hit", "path": at, "glob": "src/**/*.py"}));
        assert_eq!(found, format!("{at}/src/a.py\n{at}/src/d/b.py"));
    }
}

#[test]
fn a_search_says_when_it_is_cut_and_only_then() {
    let f = Fixture::new();
    f.put("work/a", "x\nx\n");
    let grep = |most| ok(&f, "grep", json!({"pattern": "x", "output_mode": "content", "max_count": most}));
    assert_eq!(grep(2), "/workspace/a:1:x\n/workspace/a:2:x");
    assert_eq!(grep(1), "/workspace/a:1:x\n[Cut after 1 result; there are more. Narrow the search.]");
}

#[test]
fn a_match_in_a_long_line_is_shown_with_its_column() {
    let f = Fixture::new();
    f.put("work/a", format!("{0}MARK{0}", "€".repeat(50_000)));
    let found = ok(&f, "grep", json!({"pattern": "MARK", "output_mode": "content"}));
    let part = format!("{}MARK{}", "€".repeat(41), "€".repeat(125));
    assert_eq!(found, format!("/workspace/a:1:{part} [from column 149877 of a line of 300004 bytes]"));
    let page = ok(&f, "read_file", json!({"file_path": "a", "column": 149_877}));
    assert!(page.starts_with(&format!("1\t{part}")));
}

#[test]
fn reading_stops_on_a_cancel() {
    let f = tree();
    let read_file = read::ReadFile { result_bytes: 80_000, sees_images: false };
    let calls: [(&dyn Tool, _); 3] = [
        (&glob::Glob, json!({"pattern": "*"})),
        (&grep::Grep, json!({"pattern": "x"})),
        (&read_file, json!({"file_path": "top.rs"})),
    ];
    for (tool, args) in calls {
        let context = context(&f);
        context.cancel.cancel();
        let output = wait(async { tool.run(args, context).await }).unwrap_or_else(Output::from);
        assert_eq!(output.error, Some(Cancelled.into()));
    }
}
