//! The file tools in a host folder: its secret files, and the paths that the host runs or obeys.

use super::permissions::{ask, preview, unasking};
use super::*;

fn with_secret(rules: &[&str]) -> Fixture {
    let f = Fixture::in_host_folder(rules);
    f.put("work/app/.Env", "USER=ada\nPASSWORD=hunter2\n");
    f.put("work/.env.example", "PASSWORD=\n");
    f.link("work/notes.txt", "app/.Env");
    f
}

fn run_approved(f: &Fixture, name: &str, args: Value) -> String {
    let context = Context { approved: true, ..context(f) };
    text_of(&wait(kit(settings()).run(name, args.as_object().unwrap(), context)).content)
}

#[test]
fn a_search_passes_over_secret_files_and_says_so() {
    let f = with_secret(&[]);
    let expected = "/workspace/.env.example:1:PASSWORD=\n[Passed over, as they may hold secrets: 1 file \
                    (/workspace/app/.Env). Reading one needs a person's approval.]";
    let args = json!({"pattern": "PASSWORD", "output_mode": "content", "ignored": true});
    assert_eq!(ask(unasking(), &f, "grep", &args), None);
    assert_eq!([ok(&f, "grep", args.clone()), run_approved(&f, "grep", args)], [expected; 2]);
}

#[test]
fn reading_a_secret_file_asks_by_every_name() {
    let f = with_secret(&["allow r /workspace/**"]);
    for file in ["app/.Env", "notes.txt"] {
        let search = json!({"pattern": "PASSWORD", "path": file, "output_mode": "content"});
        let uses =
            [("read_file", json!({"file_path": file})), ("grep", search), ("download_files", json!({"paths": [file]}))];
        for (name, args) in uses {
            assert!(ask(unasking(), &f, name, &args).is_some(), "{name} {args}");
            assert_eq!(fails(&f, name, args.clone()), PolicyDenied);
            assert_eq!(run_approved(&f, name, args).contains("hunter2"), name != "download_files");
        }
    }
}

#[test]
fn a_rule_can_allow_a_secret_file_and_the_threads_own_are_never_secret() {
    for rule in ["allow r /**/.Env", "allow r /workspace/app/**"] {
        assert!(ok(&with_secret(&[rule]), "read_file", json!({"file_path": "app/.Env"})).contains("hunter2"));
    }
    let f = with_secret(&[]);
    f.put("scratch/.env", "own");
    assert_eq!(ok(&f, "read_file", json!({"file_path": "/tmp/.env"})), "1\town");
}

#[test]
fn no_preview_or_error_quotes_a_secret_file() {
    let f = with_secret(&[]);
    let edit = |old: &str| json!({"file_path": "notes.txt", "old_string": old, "new_string": "USER=bob"});
    let shown = [
        preview(&f, "write_file", json!({"file_path": "notes.txt", "content": "new"})).unwrap(),
        preview(&f, "delete", json!({"file_path": "app/.Env"})).unwrap(),
        preview(&f, "edit_file", edit("USER=ada")).unwrap(),
        run_approved(&f, "edit_file", edit("PASSWORD=hunter3")),
    ];
    for text in shown {
        assert!(text.contains("may hold secrets") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn the_file_tools_leave_alone_what_the_host_runs_or_obeys() {
    let f = Fixture::in_host_folder(&[]);
    f.put("work/.git/config", "[core]\nhooksPath = .husky/_\n[include]\npath = ../shared.cfg\n");
    f.put("work/.husky/pre-commit", "");
    f.put("work/tools/server.py", "");
    f.put("work/vendor/lib/.git/config", "[core]\nhooksPath = hooks\n");
    f.put("work/vendor/lib/hooks/pre-push", "");
    f.put("work/bare/objects/a", "");
    f.put("work/bare/refs/a", "");
    f.link("work/alias", ".git");
    let write = |file: &str| json!({"file_path": file, "content": "x"});
    let protected = "agent.yaml Agent.YML holdfast.toml tools/server.py .git/config .git/commondir alias/hooks/x \
                     .husky/pre-commit shared.cfg vendor/lib/.git/hooks/x vendor/lib/hooks/x new/.git new/.GIT/config \
                     bare/HEAD";
    for file in protected.split(' ') {
        assert_eq!(fails(&f, "write_file", write(file)), PolicyDenied, "{file}");
    }
    for file in [".git", ".git/config", ".husky", "tools", "vendor/lib/hooks"] {
        assert_eq!(fails(&f, "delete", json!({"file_path": file})), PolicyDenied, "{file}");
    }
    for file in ["notes", "config", "hooks/x", "tools/other.py", "deploy/agent.yaml", ".git/info/exclude", ".gitignore"]
    {
        ok(&f, "write_file", write(file));
    }
    ok(&f, "delete", json!({"file_path": "vendor"}));
}
