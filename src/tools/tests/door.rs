use super::*;
use crate::core::protocol::{Todo, TodoStatus};

fn review(name: &str, args: Value) -> Verdict {
    let call = ToolCall { name: name.into(), args: args.as_object().unwrap().clone(), ..ToolCall::default() };
    wait(kit(settings()).review(&call, &[], &Fixture::new().sandbox))
}

#[track_caller]
fn assert_refused(verdict: Verdict, code: ToolErrorCode, words: &str) {
    let Verdict::Refuse { error, message } = verdict else { panic!("{verdict:?}") };
    assert!(error == code.into() && message.contains(words), "{error:?}: {message}");
}

#[test]
fn the_settings_choose_the_tools() {
    let names = |settings| kit(settings).specs(&[]).iter().map(|spec| spec.name.clone() + " ").collect::<String>();
    let files = "ls read_file write_file edit_file delete glob grep download_files";
    assert_eq!(names(settings()), format!("{files} execute write_todos "));
    assert_eq!(names(Settings { shell: false, ..settings() }), format!("{files} write_todos "));
    assert_eq!(names(Settings { deep_agent: false, ..settings() }), "write_todos ");
}

#[test]
fn the_specs_are_valid_and_short() {
    let kit = kit(settings());
    assert!(kit.specs(&[]).iter().all(|spec| jsonschema::meta::is_valid(&spec.parameters)));
    let bytes = serde_json::to_string(&kit.specs(&[])).unwrap().len();
    assert!(bytes < 4_800, "{bytes}");
}

#[test]
fn a_good_call_is_allowed_and_null_means_absent() {
    let read = review("read_file", json!({"file_path": "a", "offset": null, "limit": 10.0}));
    assert_eq!(read, Verdict::Allow { reach: Reach::Reads, ask: None, question: false, direct: false });
    let write = review("write_file", json!({"file_path": "a", "content": ""}));
    assert_eq!(
        write,
        Verdict::Allow { reach: Reach::Files, ask: Some(DecisionKind::ALL.into()), question: false, direct: false }
    );
}

#[test]
fn a_refusal_names_what_is_wrong() {
    let todos = json!({"todos": [{"content": "a", "status": "done"}]});
    for (name, args, code, words) in [
        ("ReadFile", json!({}), UnknownTool, "Did you mean read_file?"),
        ("read_file", json!({"file_path": null}), InvalidArguments, r#""file_path" is a required"#),
        ("read_file", json!({"file_path": "a", "offset": "three"}), InvalidArguments, r#""offset" is not of type"#),
        ("read_file", json!({"file_path": "a", "offset": -1}), InvalidArguments, r#""offset" is less than"#),
        ("grep", json!({"pattern": "a", "invert_match": true}), InvalidArguments, "invert_match"),
        ("write_todos", todos, InvalidArguments, "todos/0/status"),
        ("execute", json!({"command": "a\0"}), InvalidArguments, "NUL"),
        ("write_file", json!({"file_path": "/holdfast/skills/s/a", "content": ""}), PolicyDenied, "read-only"),
        ("write_file", json!({"file_path": "/elsewhere", "content": ""}), PolicyDenied, "outside"),
        ("delete", json!({"file_path": ""}), PolicyDenied, "mount point"),
    ] {
        assert_refused(review(name, args), code, words);
    }
    let call = ToolCall { name: "ls".into(), malformed: Some("a stray quote".into()), ..ToolCall::default() };
    let verdict = wait(kit(settings()).review(&call, &[], &Fixture::new().sandbox));
    assert_refused(verdict, InvalidArguments, "a stray quote");
}

#[test]
fn edited_arguments_pass_every_check_again() {
    let f = Fixture::new();
    assert_eq!(fails(&f, "write_file", json!({"file_path": "/holdfast/skills/s/a", "content": ""})), PolicyDenied);
    assert_eq!(fails(&f, "write_file", json!({"file_path": "a"})), InvalidArguments);
    assert_eq!(fails(&f, "execute", json!({"command": "true"})), ConfigurationError);
}

#[test]
fn a_cancelled_call_does_not_start() {
    let f = Fixture::new();
    let context = context(&f);
    let args = json!({"file_path": "a", "content": ""});
    context.cancel.cancel();
    let output = wait(kit(settings()).run("write_file", args.as_object().unwrap(), context));
    assert_eq!((output.error, f.get("work/a")), (Some(Cancelled.into()), None));
}

#[test]
fn an_error_holds_no_host_path() {
    let f = Fixture::new();
    let output = run(&f, "read_file", json!({"file_path": f.host("work/a")}));
    assert!(text_of(&output.content).starts_with("/workspace/a "), "{output:?}");
}

#[test]
fn an_oversized_result_is_saved_and_can_be_searched() {
    let f = Fixture::new();
    let whole = format!("FIRST\0\n{0}\nMIDDLE\n{0}\nLAST", "é".repeat(30_000));
    let output = wait(oversize::bound(Output::text(&whole), 80_000, Arc::clone(&f.sandbox), "call_1".into()));
    let text = text_of(&output.content);
    let saved = "/holdfast/results/call_1.txt";
    assert!(text.len() < 9_000 && text.starts_with("FIRST") && text.ends_with("LAST") && text.contains(saved));
    assert_eq!(output.touched, Touched::Paths(vec![path(saved)]));
    assert_eq!(f.get("results/call_1.txt"), Some(whole.replace('\0', "␀")));
    let found = ok(&f, "grep", json!({"pattern": "MIDDLE", "path": saved, "output_mode": "content"}));
    assert_eq!(found, format!("{saved}:3:MIDDLE"));
}

#[test]
fn a_small_window_lowers_the_limit() {
    let f = Fixture::new();
    f.put("work/a", "some words\n".repeat(500));
    let small = Settings { context_window: Some(4096), ..settings() };
    let output = run_with(small, &f, "grep", json!({"pattern": "words", "output_mode": "content"}));
    assert!(text_of(&output.content).len() < 4096);
    assert_eq!(f.get("results/call_1.txt").unwrap().lines().count(), 500);
}

#[test]
fn the_plan_is_in_the_output() {
    let output = run(&Fixture::new(), "write_todos", json!({"todos": [{"content": "a", "status": "in_progress"}]}));
    let todos = Some(vec![Todo { content: "a".into(), status: TodoStatus::InProgress }]);
    assert_eq!(output, Output { todos, ..Output::text("The plan is saved: 0 of 1 completed.") });
}

#[test]
fn each_download_gets_a_link_or_an_error() {
    let f = Fixture::new();
    f.put("work/é #1.txt", "x");
    assert_eq!(
        ok(&f, "download_files", json!({"paths": ["é #1.txt", "absent", "."]})),
        "/workspace/é #1.txt (1 byte): /files/workspace/%C3%A9%20%231.txt\n\
         Error: /workspace/absent does not exist\nError: /workspace is a folder, not a file"
    );
    assert_eq!(fails(&f, "download_files", json!({"paths": ["absent"]})), NotFound);
}
