//! The file tools in a host folder: its secret files, and the paths that the host runs or obeys.

use super::permissions::{approval_decisions, without_approvals};
use super::*;

fn with_secret(rules: &[&str]) -> SandboxFixture {
    let fixture = SandboxFixture::in_host_folder(rules);
    fixture.put("work/app/.Env", "USER=ada\nPASSWORD=hunter2\n");
    fixture.put("work/.env.example", "PASSWORD=\n");
    fixture.link("work/notes.txt", "app/.Env");
    fixture
}

fn run_approved(fixture: &SandboxFixture, name: &str, args: Value) -> String {
    let context = ToolCallContext { approved: true, ..context(fixture) };
    join_text_blocks(&block_on(new_executor(settings()).run(name, args.as_object().unwrap(), context)).content)
}

#[test]
fn a_search_passes_over_secret_files_and_says_so() {
    let fixture = with_secret(&[]);
    let expected = "/workspace/.env.example:1:PASSWORD=\n[Passed over, as they may hold secrets: 1 file \
                    (/workspace/app/.Env). Reading one needs a person's approval.]";
    let args = json!({"pattern": "PASSWORD", "output_mode": "content", "ignored": true});
    assert_eq!(approval_decisions(without_approvals(), &fixture, "grep", &args), None);
    assert_eq!([run_ok(&fixture, "grep", args.clone()), run_approved(&fixture, "grep", args)], [expected; 2]);
}

#[test]
fn reading_a_secret_file_asks_by_every_name() {
    let fixture = with_secret(&["allow r /workspace/**"]);
    for file in ["app/.Env", "notes.txt"] {
        let search = json!({"pattern": "PASSWORD", "path": file, "output_mode": "content"});
        let uses =
            [("read_file", json!({"file_path": file})), ("grep", search), ("download_files", json!({"paths": [file]}))];
        for (name, args) in uses {
            assert!(approval_decisions(without_approvals(), &fixture, name, &args).is_some(), "{name} {args}");
            assert_eq!(run_error(&fixture, name, args.clone()), PolicyDenied);
            assert_eq!(run_approved(&fixture, name, args).contains("hunter2"), name != "download_files");
        }
    }
}

#[test]
fn a_rule_can_allow_a_secret_file_and_the_threads_own_are_never_secret() {
    for rule in ["allow r /**/.Env", "allow r /workspace/app/**"] {
        assert!(run_ok(&with_secret(&[rule]), "read_file", json!({"file_path": "app/.Env"})).contains("hunter2"));
    }
    let fixture = with_secret(&[]);
    fixture.put("scratch/.env", "own");
    assert_eq!(run_ok(&fixture, "read_file", json!({"file_path": "/tmp/.env"})), "1\town");
}

#[test]
fn no_preview_or_error_quotes_a_secret_file() {
    let fixture = with_secret(&[]);
    let edit = |old: &str| json!({"file_path": "notes.txt", "old_string": old, "new_string": "USER=bob"});
    let shown = [
        preview(&fixture, "write_file", json!({"file_path": "notes.txt", "content": "new"})).unwrap(),
        preview(&fixture, "delete", json!({"file_path": "app/.Env"})).unwrap(),
        preview(&fixture, "edit_file", edit("USER=ada")).unwrap(),
        run_approved(&fixture, "edit_file", edit("PASSWORD=hunter3")),
    ];
    for text in shown {
        assert!(text.contains("may hold secrets") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn the_file_tools_leave_alone_what_the_host_runs_or_obeys() {
    let fixture = SandboxFixture::in_host_folder(&[]);
    fixture.put("work/.git/config", "[core]\nhooksPath = .husky/_\n[include]\npath = ../shared.cfg\n");
    fixture.put("work/.husky/pre-commit", "");
    fixture.put("work/tools/server.py", "");
    fixture.put("work/vendor/lib/.git/config", "[core]\nhooksPath = hooks\n");
    fixture.put("work/vendor/lib/hooks/pre-push", "");
    fixture.put("work/bare/objects/a", "");
    fixture.put("work/bare/refs/a", "");
    fixture.link("work/alias", ".git");
    let write = |file: &str| json!({"file_path": file, "content": "x"});
    let protected = "agent.yaml Agent.YML holdfast.toml tools/server.py .git/config .git/commondir alias/hooks/x \
                     .husky/pre-commit shared.cfg vendor/lib/.git/hooks/x vendor/lib/hooks/x new/.git new/.GIT/config \
                     bare/HEAD";
    for file in protected.split(' ') {
        assert_eq!(run_error(&fixture, "write_file", write(file)), PolicyDenied, "{file}");
    }
    for file in [".git", ".git/config", ".husky", "tools", "vendor/lib/hooks"] {
        assert_eq!(run_error(&fixture, "delete", json!({"file_path": file})), PolicyDenied, "{file}");
    }
    for file in ["notes", "config", "hooks/x", "tools/other.py", "deploy/agent.yaml", ".git/info/exclude", ".gitignore"]
    {
        run_ok(&fixture, "write_file", write(file));
    }
    run_ok(&fixture, "delete", json!({"file_path": "vendor"}));
}
