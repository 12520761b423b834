//! The file tools under `allow`, `deny` and `interrupt` rules.

use super::*;

fn with_secrets(rules: &[&str]) -> SandboxFixture {
    let fixture = SandboxFixture::with_rules(rules);
    for name in ["d/secrets/key", "d/secrets/inner/key", "d/secrets/shared/note.md", "d/plain"] {
        fixture.put(&format!("work/{name}"), format!("text of {name}\n"));
    }
    fixture.link("work/link", "d/secrets");
    fixture
}

pub(super) fn approval_decisions(
    settings: TestAgentSettings,
    fixture: &SandboxFixture,
    name: &str,
    args: &Value,
) -> Option<Vec<DecisionKind>> {
    match block_on(new_executor(settings).review(&tool_call(name, args), &[], &fixture.sandbox)) {
        ToolCallVerdict::Allow { allowed_decisions: ask, .. } => ask,
        refusal => panic!("{refusal:?}"),
    }
}

pub(super) fn without_approvals() -> TestAgentSettings {
    TestAgentSettings { approvals: BTreeMap::new(), ..settings() }
}

/// Returns a call of each tool that can read or change the file.
fn uses_of(file: &str) -> [(&'static str, Value); 6] {
    [
        ("read_file", json!({"file_path": file})),
        ("grep", json!({"pattern": "text", "path": file})),
        ("download_files", json!({"paths": [file]})),
        ("edit_file", json!({"file_path": file, "old_string": "text", "new_string": "words"})),
        ("write_file", json!({"file_path": file, "content": "new"})),
        ("delete", json!({"file_path": file})),
    ]
}

#[test]
fn a_deny_holds_by_every_name_and_even_with_an_approval() {
    for rule in ["deny rw /workspace/d/secrets/**", "deny rw /workspace/d/secrets", "deny rw /**/secret?"] {
        let fixture = with_secrets(&[rule]);
        for file in ["d/secrets/key", "link/key", "/tmp/../workspace/d/secrets/key", "d/secrets/absent", "d/secrets"] {
            for (name, args) in uses_of(file) {
                let context = ToolCallContext { approved: true, ..context(&fixture) };
                let output = block_on(new_executor(settings()).run(name, args.as_object().unwrap(), context));
                assert_eq!(
                    (output.error, output.touched),
                    (Some(PolicyDenied.into()), TouchedFiles::Nothing),
                    "{args}"
                );
                assert_eq!(preview(&fixture, name, args), None);
            }
        }
        assert_eq!(fixture.get("work/d/secrets/key").as_deref(), Some("text of d/secrets/key\n"));
    }
    let fixture = with_secrets(&["deny r /workspace/link"]);
    assert_eq!(run_error(&fixture, "read_file", json!({"file_path": "link/key"})), PolicyDenied);
}

#[test]
fn searches_leave_out_what_is_denied_without_a_trace() {
    let fixture = with_secrets(&["allow r /**/*.absent", "deny r /workspace/d/secrets/**"]);
    assert_eq!(run_ok(&fixture, "ls", json!({"path": "d"})), "/workspace/d/plain (16 bytes)");
    assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "d/**"})), "/workspace/d/plain");
    assert_eq!(run_ok(&fixture, "grep", json!({"pattern": "text"})), "/workspace/d/plain");
    for name in ["inner", "key", "absent"] {
        let refusal = format!("/workspace/d/secrets/{name} may not be read: a rule denies it");
        assert_eq!(
            join_text_blocks(&run(&fixture, "ls", json!({"path": format!("d/secrets/{name}")})).content),
            refusal
        );
    }
}

#[test]
fn an_earlier_allow_stays_reachable_inside_a_denied_folder() {
    let note = "/workspace/d/secrets/shared/note.md";
    for allowed in [note, "/workspace/d/secrets/shared/**", "/**/*.md"] {
        let fixture = with_secrets(&[&format!("allow r {allowed}"), "deny rw /workspace/d/**"]);
        assert_eq!(run_ok(&fixture, "ls", json!({"path": "d"})), "/workspace/d/secrets/");
        assert_eq!(run_ok(&fixture, "ls", json!({"path": "link"})), "/workspace/d/secrets/shared/");
        assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "d/**"})), note);
        assert_eq!(run_ok(&fixture, "grep", json!({"pattern": "text"})), note);
        assert_eq!(
            run_ok(&fixture, "read_file", json!({"file_path": "link/shared/note.md"})),
            "1\ttext of d/secrets/shared/note.md"
        );
        assert_eq!(run_error(&fixture, "delete", json!({"file_path": note})), PolicyDenied);
    }
}

#[test]
fn a_file_that_may_only_be_written_is_never_shown() {
    let fixture = with_secrets(&["deny r /workspace/d/secrets/**"]);
    let [.., (_, edit), (_, write), (_, delete)] = uses_of("link/key");
    let hidden = "[The old content is not shown.]";
    let key = "/workspace/d/secrets/key";
    let replaced = format!("--- {key}\n+++ {key}\n{hidden}\n@@ -0,0 +1 @@\n+new\n\\ No newline at end of file\n");
    assert_eq!(preview(&fixture, "write_file", write.clone()), Some(replaced));
    assert_eq!(preview(&fixture, "delete", delete), Some(format!("--- {key}\n+++ /dev/null\n{hidden}\n")));
    assert_eq!(
        (preview(&fixture, "edit_file", edit.clone()), run_error(&fixture, "edit_file", edit)),
        (None, PolicyDenied)
    );
    assert_eq!(run(&fixture, "write_file", write).touched, TouchedFiles::Paths(vec![path(key)]));
}

#[test]
fn a_folder_that_holds_something_denied_stays_whole() {
    for rule in ["deny w /**/inner/key", "deny r /workspace/d/secrets/inner"] {
        let fixture = with_secrets(&[rule]);
        let output = run(&fixture, "delete", json!({"file_path": "d"}));
        assert_eq!((output.error, output.touched), (Some(PolicyDenied.into()), TouchedFiles::Nothing));
        assert!(!join_text_blocks(&output.content).contains("key"));
        assert!(
            ["plain", "secrets/key", "secrets/shared/note.md"]
                .iter()
                .all(|at| fixture.host("work/d").join(at).exists())
        );
    }
}

#[test]
fn a_call_that_comes_to_a_guarded_path_asks_and_runs_only_if_approved() {
    let broad = [("grep", json!({"pattern": "text"})), ("delete", json!({"file_path": "d"}))];
    for (name, args) in uses_of("d/secrets/key").into_iter().chain(uses_of("link/key")).chain(broad) {
        for auto_approve in [false, true] {
            let fixture = with_secrets(&["interrupt rw /**/key"]);
            assert_eq!(
                approval_decisions(without_approvals(), &fixture, name, &args),
                Some(DecisionKind::all()),
                "{name} {args}"
            );
            let refused = run(&fixture, name, args.clone());
            assert_eq!((refused.error, refused.touched), (Some(PolicyDenied.into()), TouchedFiles::Nothing));
            assert!(join_text_blocks(&refused.content).contains("Repeat the call by itself"));

            let executor = new_executor(TestAgentSettings { auto_approve, ..without_approvals() });
            let context = ToolCallContext { approved: !auto_approve, ..context(&fixture) };
            assert_eq!(block_on(executor.run(name, args.as_object().unwrap(), context)).error, None, "{name} {args}");
        }
    }
}

#[test]
fn names_and_unguarded_files_need_no_approval() {
    let fixture = with_secrets(&["interrupt rw /workspace/d/secrets/**"]);
    let others = [
        ("ls", json!({"path": "d/secrets"})),
        ("ls", json!({"path": "d/secrets/key"})),
        ("glob", json!({"pattern": "key"})),
        ("grep", json!({"pattern": "text", "glob": "plain"})),
        ("delete", json!({"file_path": "link"})),
    ];
    for (name, args) in others.into_iter().chain(uses_of("d/plain")) {
        assert_eq!(
            (approval_decisions(without_approvals(), &fixture, name, &args), run(&fixture, name, args).error),
            (None, None),
            "{name}"
        );
    }
}

#[test]
fn an_interrupt_rule_makes_commands_ask_as_the_settings_say() {
    let fixture = SandboxFixture::with_rules(&["interrupt w /workspace/a"]);
    let command = json!({"command": "true"});
    let narrow = vec![DecisionKind::Approve];
    let narrowed = TestAgentSettings { approvals: [("execute".into(), narrow.clone())].into(), ..settings() };
    let asks = [without_approvals(), narrowed, TestAgentSettings { auto_approve: true, ..without_approvals() }];
    let asks = asks.map(|settings| approval_decisions(settings, &fixture, "execute", &command));
    assert_eq!(asks, [Some(DecisionKind::all()), Some(narrow), None]);
    assert_eq!(run_error(&fixture, "execute", command.clone()), PolicyDenied);
    assert_eq!(
        approval_decisions(
            without_approvals(),
            &SandboxFixture::with_rules(&["interrupt w /workspace/a files-only"]),
            "execute",
            &command
        ),
        None
    );
}

#[test]
fn a_failed_write_that_made_folders_says_so() {
    let fixture = SandboxFixture::new();
    let output = run(&fixture, "write_file", json!({"file_path": format!("made/{}", "n".repeat(300)), "content": ""}));
    assert_eq!((output.error, output.touched), (Some(InvalidArguments.into()), TouchedFiles::Anything));
    assert!(fixture.host("work/made").is_dir());
}
