//! The files that searches skip.

use super::searching::{fixture_with_files, glob_files};
use super::*;

fn checkout() -> SandboxFixture {
    let fixture = fixture_with_files(&[
        ".git/hooks/a.py",
        "build/out/b.py",
        "env/lib/c.py",
        "src/app.py",
        "src/gen.py",
        "target/d.py",
        "web/node_modules/dep/e.py",
    ]);
    fixture.put("work/.gitignore", "build/*\ngen.py\n");
    fixture.put("work/env/pyvenv.cfg", "");
    fixture.put("work/env/.gitignore", "*\n");
    fixture.put("work/target/CACHEDIR.TAG", "");
    fixture
}

#[test]
fn ignored_paths_are_passed_over_and_the_result_says_so() {
    let fixture = checkout();
    let result = "/workspace/src/app.py\n[Passed over as ignored: 5 folders (.git, env, target, build/out, \
                  web/node_modules) and 1 file. To search them, set ignored to true, or name one in path.]";
    assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "**/*.py"})), result);
    assert_eq!(run_ok(&fixture, "grep", json!({"pattern": "hit"})), result);
    assert_eq!(glob_files(&fixture, json!({"pattern": "*.py", "ignored": true})).len(), 7);
    assert_eq!(run_ok(&fixture, "grep", json!({"pattern": "hit", "ignored": true})).lines().count(), 7);
    assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "*/a*.py,!.git,!env/**,!target"})), "/workspace/src/app.py");
}

#[test]
fn an_ignored_path_is_searched_when_it_is_named() {
    let fixture = checkout();
    for (path, pattern, file) in [
        ("env", "*.py", "env/lib/c.py"),
        ("env/lib", "*.py", "env/lib/c.py"),
        ("build", "*.py", "build/out/b.py"),
        ("src/gen.py", "*", "src/gen.py"),
        ("", ".git/**", ".git/hooks/a.py"),
        ("", "{target,absent}/*.py", "target/d.py"),
        ("web", "node_modules/**/*.py", "web/node_modules/dep/e.py"),
        ("", "src/gen.py", "src/gen.py"),
        ("", "gen.py", "src/gen.py"),
        ("src", "*.py", "src/app.py"),
    ] {
        assert_eq!(glob_files(&fixture, json!({"path": path, "pattern": pattern})), [file], "{pattern} in {path}");
    }
}

#[test]
fn ignore_files_nest_and_rank_as_in_ripgrep() {
    let names = ["a.x", "keep.x", "local.x2", "sub/a.x", "sub/b.x", "sub/top.x2", "top.x2", "vendor/a.x", "z/a.x"];
    let fixture = fixture_with_files(&names);
    fixture.put("work/.gitignore", "*.x\n!keep.x\n/top.x2\n[bad\n");
    fixture.put("work/.git/info/exclude", "local.x2\nkeep.x\n");
    fixture.put("work/sub/.gitignore", "!*.x\n");
    fixture.put("work/.ignore", "b.x\n");
    fixture.put("work/vendor/.git", "gitdir: elsewhere");
    assert_eq!(glob_files(&fixture, json!({"pattern": "*.x*"})), ["keep.x", "sub/a.x", "sub/top.x2", "vendor/a.x"]);
    assert_eq!(glob_files(&fixture, json!({"pattern": "*.x", "path": "sub"})), ["sub/a.x"]);
}

#[test]
fn an_ignore_file_counts_however_it_was_saved() {
    let fixture = fixture_with_files(&["a.x", "b.x", "c.x"]);
    for content in [b"\xef\xbb\xbfa.x\r\nb.x\r\n".to_vec(), b"# caf\xe9\na.x  \nb.x".to_vec(), utf16("a.x\r\nb.x\r\n")]
    {
        fixture.put("work/.gitignore", content);
        assert_eq!(glob_files(&fixture, json!({"pattern": "*.x"})), ["c.x"]);
    }
    fixture.put("work/.gitignore", "*.x\n".repeat(300_000));
    let result = run_ok(&fixture, "glob", json!({"pattern": "a.*"}));
    assert!(result.starts_with("/workspace/a.x\n[An ignore file in /workspace was not used."), "{result}");
}

#[test]
fn an_ignore_file_is_read_only_where_the_agent_could_read_it() {
    let fixture = fixture_with_files(&["HOST-MARK"]);
    fixture.link("work/.gitignore", fixture.host("outside/private"));
    assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "H*"})), "/workspace/HOST-MARK");
    for rule in ["deny r /workspace/.gitignore", "interrupt r /workspace/.gitignore"] {
        let fixture = SandboxFixture::with_rules(&[rule, "allow r /**/*.absent", "deny r /workspace/node_modules"]);
        for name in [".gitignore", "a", "node_modules/a"] {
            fixture.put(&format!("work/{name}"), "a\n");
        }
        assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "a*"})), "/workspace/a");
    }
}

#[test]
fn an_ignored_folder_is_not_walked() {
    // A walk would report a folder that nests this deep as one that could not be searched.
    let fixture = fixture_with_files(&[&format!("node_modules/{}a", "d/".repeat(300))]);
    let is_reported = |ignored| {
        run_ok(&fixture, "glob", json!({"pattern": "*", "ignored": ignored})).contains("could not be searched")
    };
    assert_eq!([false, true].map(is_reported), [false, true]);
}

#[test]
fn naming_an_ignored_folder_still_passes_over_its_dependencies() {
    let fixture =
        fixture_with_files(&["vendor/click/app.py", "vendor/click/node_modules/a.py", "vendor/click/.venv/b.py"]);
    fixture.put("work/vendor/click/.venv/pyvenv.cfg", "");
    fixture.put("work/.gitignore", "vendor/");
    let result = run_ok(&fixture, "glob", json!({"pattern": "**/*.py", "path": "vendor/click"}));
    assert!(result.starts_with("/workspace/vendor/click/app.py\n[Passed over"), "{result}");
}

#[test]
fn patterns_that_come_as_json_are_read_and_a_glob_that_selects_nothing_is_pointed_out() {
    let fixture = fixture_with_files(&["a.py", "b.js"]);
    let grep = |glob: &str| run_ok(&fixture, "grep", json!({"pattern": "hit", "glob": glob}));
    assert_eq!(grep(r#"["*.py", "*.js"]"#).lines().count(), 2);
    assert!(grep("py").contains("No file matches glob"));
}
