use super::*;

fn with_secrets(rules: &[&str]) -> Fixture {
    let f = Fixture::ruled(rules);
    for name in ["d/secrets/key", "d/secrets/inner/key", "d/secrets/shared/note.md", "d/plain"] {
        f.put(&format!("work/{name}"), format!("text of {name}\n"));
    }
    f.link("work/link", "d/secrets");
    f
}

fn call(name: &str, args: &Value) -> ToolCall {
    ToolCall { name: name.into(), args: args.as_object().unwrap().clone(), ..ToolCall::default() }
}

pub(super) fn ask(settings: Settings, f: &Fixture, name: &str, args: &Value) -> Option<Vec<DecisionKind>> {
    match wait(kit(settings).review(&call(name, args), &[], &f.sandbox)) {
        Verdict::Allow { ask, .. } => ask,
        refusal => panic!("{refusal:?}"),
    }
}

pub(super) fn preview(f: &Fixture, name: &str, args: Value) -> Option<String> {
    wait(kit(settings()).preview(name, args.as_object().unwrap(), &f.sandbox))
}

pub(super) fn unasking() -> Settings {
    Settings { approvals: BTreeMap::new(), ..settings() }
}

/// Each way to read or change one file.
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
        let f = with_secrets(&[rule]);
        for file in ["d/secrets/key", "link/key", "/tmp/../workspace/d/secrets/key", "d/secrets/absent", "d/secrets"] {
            for (name, args) in uses_of(file) {
                let context = Context { approved: true, ..context(&f) };
                let output = wait(kit(settings()).run(name, args.as_object().unwrap(), context));
                assert_eq!((output.error, output.touched), (Some(PolicyDenied.into()), Touched::Nothing), "{args}");
                assert_eq!(preview(&f, name, args), None);
            }
        }
        assert_eq!(f.get("work/d/secrets/key").as_deref(), Some("text of d/secrets/key\n"));
    }
    let f = with_secrets(&["deny r /workspace/link"]);
    assert_eq!(fails(&f, "read_file", json!({"file_path": "link/key"})), PolicyDenied);
}

#[test]
fn searches_leave_out_what_is_denied_without_a_trace() {
    let f = with_secrets(&["allow r /**/*.absent", "deny r /workspace/d/secrets/**"]);
    assert_eq!(ok(&f, "ls", json!({"path": "d"})), "/workspace/d/plain (16 bytes)");
    assert_eq!(ok(&f, "glob", json!({"pattern": "d/**"})), "/workspace/d/plain");
    assert_eq!(ok(&f, "grep", json!({"pattern": "text"})), "/workspace/d/plain");
    for name in ["inner", "key", "absent"] {
        let refusal = format!("/workspace/d/secrets/{name} may not be read: a rule denies it");
        assert_eq!(text_of(&run(&f, "ls", json!({"path": format!("d/secrets/{name}")})).content), refusal);
    }
}

#[test]
fn an_earlier_allow_stays_reachable_inside_a_denied_folder() {
    let note = "/workspace/d/secrets/shared/note.md";
    for allowed in [note, "/workspace/d/secrets/shared/**", "/**/*.md"] {
        let f = with_secrets(&[&format!("allow r {allowed}"), "deny rw /workspace/d/**"]);
        assert_eq!(ok(&f, "ls", json!({"path": "d"})), "/workspace/d/secrets/");
        assert_eq!(ok(&f, "ls", json!({"path": "link"})), "/workspace/d/secrets/shared/");
        assert_eq!(ok(&f, "glob", json!({"pattern": "d/**"})), note);
        assert_eq!(ok(&f, "grep", json!({"pattern": "text"})), note);
        assert_eq!(
            ok(&f, "read_file", json!({"file_path": "link/shared/note.md"})),
            "1\ttext of d/secrets/shared/note.md"
        );
        assert_eq!(fails(&f, "delete", json!({"file_path": note})), PolicyDenied);
    }
}

#[test]
fn a_file_that_may_only_be_written_is_never_shown() {
    let f = with_secrets(&["deny r /workspace/d/secrets/**"]);
    let [.., (_, edit), (_, write), (_, delete)] = uses_of("link/key");
    let hidden = "[The old content is not shown.]";
    let key = "/workspace/d/secrets/key";
    let replaced = format!("--- {key}\n+++ {key}\n{hidden}\n@@ -0,0 +1 @@\n+new\n\\ No newline at end of file\n");
    assert_eq!(preview(&f, "write_file", write.clone()), Some(replaced));
    assert_eq!(preview(&f, "delete", delete), Some(format!("--- {key}\n+++ /dev/null\n{hidden}\n")));
    assert_eq!((preview(&f, "edit_file", edit.clone()), fails(&f, "edit_file", edit)), (None, PolicyDenied));
    assert_eq!(run(&f, "write_file", write).touched, Touched::Paths(vec![path(key)]));
}

#[test]
fn a_folder_that_holds_something_denied_stays_whole() {
    for rule in ["deny w /**/inner/key", "deny r /workspace/d/secrets/inner"] {
        let f = with_secrets(&[rule]);
        let output = run(&f, "delete", json!({"file_path": "d"}));
        assert_eq!((output.error, output.touched), (Some(PolicyDenied.into()), Touched::Nothing));
        assert!(!text_of(&output.content).contains("key"));
        assert!(["plain", "secrets/key", "secrets/shared/note.md"].iter().all(|at| f.host("work/d").join(at).exists()));
    }
}

#[test]
fn a_call_that_comes_to_a_guarded_path_asks_and_runs_only_if_approved() {
    let broad = [("grep", json!({"pattern": "text"})), ("delete", json!({"file_path": "d"}))];
    for (name, args) in uses_of("d/secrets/key").into_iter().chain(uses_of("link/key")).chain(broad) {
        for auto_approve in [false, true] {
            let f = with_secrets(&["interrupt rw /**/key"]);
            assert_eq!(ask(unasking(), &f, name, &args), Some(DecisionKind::ALL.into()), "{name} {args}");
            let refused = run(&f, name, args.clone());
            assert_eq!((refused.error, refused.touched), (Some(PolicyDenied.into()), Touched::Nothing));
            assert!(text_of(&refused.content).contains("Repeat the call by itself"));

            let kit = kit(Settings { auto_approve, ..unasking() });
            let context = Context { approved: !auto_approve, ..context(&f) };
            assert_eq!(wait(kit.run(name, args.as_object().unwrap(), context)).error, None, "{name} {args}");
        }
    }
}

#[test]
fn names_and_unguarded_files_need_no_approval() {
    let f = with_secrets(&["interrupt rw /workspace/d/secrets/**"]);
    let others = [
        ("ls", json!({"path": "d/secrets"})),
        ("ls", json!({"path": "d/secrets/key"})),
        ("glob", json!({"pattern": "key"})),
        ("grep", json!({"pattern": "text", "glob": "plain"})),
        ("delete", json!({"file_path": "link"})),
    ];
    for (name, args) in others.into_iter().chain(uses_of("d/plain")) {
        assert_eq!((ask(unasking(), &f, name, &args), run(&f, name, args).error), (None, None), "{name}");
    }
}

#[test]
fn an_interrupt_rule_makes_commands_ask_as_the_settings_say() {
    let f = Fixture::ruled(&["interrupt w /workspace/a"]);
    let command = json!({"command": "true"});
    let narrow = vec![DecisionKind::Approve];
    let narrowed = Settings { approvals: [("execute".into(), narrow.clone())].into(), ..settings() };
    let asks = [unasking(), narrowed, Settings { auto_approve: true, ..unasking() }];
    let asks = asks.map(|settings| ask(settings, &f, "execute", &command));
    assert_eq!(asks, [Some(DecisionKind::ALL.into()), Some(narrow), None]);
    assert_eq!(fails(&f, "execute", command.clone()), PolicyDenied);
    assert_eq!(ask(unasking(), &Fixture::ruled(&["interrupt w /workspace/a files-only"]), "execute", &command), None);
}

#[test]
fn a_failed_write_that_made_folders_says_so() {
    let f = Fixture::new();
    let output = run(&f, "write_file", json!({"file_path": format!("made/{}", "n".repeat(300)), "content": ""}));
    assert_eq!((output.error, output.touched), (Some(InvalidArguments.into()), Touched::Anything));
    assert!(f.host("work/made").is_dir());
}
