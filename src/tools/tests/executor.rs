//! The checks that the executor applies to every call.

use super::*;
use crate::core::protocol::{Todo, TodoStatus};

fn review(name: &str, args: Value) -> ToolCallVerdict {
    let call = tool_call(name, &args);
    block_on(new_executor(settings()).review(&call, &[], &SandboxFixture::new().sandbox))
}

#[track_caller]
fn assert_refused(verdict: ToolCallVerdict, code: ToolErrorCode, words: &str) {
    let ToolCallVerdict::Refuse { error, message } = verdict else { panic!("{verdict:?}") };
    assert!(error == code.into() && message.contains(words), "{error:?}: {message}");
}

#[test]
fn the_settings_choose_the_tools() {
    let names =
        |settings| new_executor(settings).specs(&[]).iter().map(|spec| spec.name.clone() + " ").collect::<String>();
    let files = "ls read_file write_file edit_file delete glob grep download_files";
    assert_eq!(names(settings()), format!("{files} execute process write_todos "));
    assert_eq!(names(TestAgentSettings { shell: false, ..settings() }), format!("{files} write_todos "));
    assert_eq!(names(TestAgentSettings { deep_agent: false, ..settings() }), "write_todos ");
}

#[test]
fn the_specs_are_valid_and_short() {
    let executor = new_executor(settings());
    assert!(executor.specs(&[]).iter().all(|spec| jsonschema::meta::is_valid(&spec.parameters)));
    let bytes = serde_json::to_string(&executor.specs(&[])).unwrap().len();
    assert!(bytes < 5_400, "{bytes}");
}

#[test]
fn a_good_call_is_allowed_and_null_means_absent() {
    let read = review("read_file", json!({"file_path": "a", "offset": null, "limit": 10.0}));
    assert_eq!(
        read,
        ToolCallVerdict::Allow {
            effect_scope: ToolEffectScope::ReadOnly,
            allowed_decisions: None,
            is_question: false,
            return_direct: false
        }
    );
    let write = review("write_file", json!({"file_path": "a", "content": ""}));
    assert_eq!(
        write,
        ToolCallVerdict::Allow {
            effect_scope: ToolEffectScope::SandboxFiles,
            allowed_decisions: Some(DecisionKind::all()),
            is_question: false,
            return_direct: false
        }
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
    let verdict = block_on(new_executor(settings()).review(&call, &[], &SandboxFixture::new().sandbox));
    assert_refused(verdict, InvalidArguments, "a stray quote");
}

#[test]
fn edited_arguments_pass_every_check_again() {
    let fixture = SandboxFixture::new();
    assert_eq!(
        run_error(&fixture, "write_file", json!({"file_path": "/holdfast/skills/s/a", "content": ""})),
        PolicyDenied
    );
    assert_eq!(run_error(&fixture, "write_file", json!({"file_path": "a"})), InvalidArguments);
    assert_eq!(run_error(&fixture, "execute", json!({"command": "true"})), ConfigurationError);
}

#[test]
fn a_cancelled_call_does_not_start() {
    let fixture = SandboxFixture::new();
    let context = context(&fixture);
    let args = json!({"file_path": "a", "content": ""});
    context.cancel.cancel();
    let output = block_on(new_executor(settings()).run("write_file", args.as_object().unwrap(), context));
    assert_eq!((output.error, fixture.get("work/a")), (Some(Cancelled.into()), None));
}

#[test]
fn an_error_holds_no_host_path() {
    let fixture = SandboxFixture::new();
    let output = run(&fixture, "read_file", json!({"file_path": fixture.host("work/a")}));
    assert!(join_text_blocks(&output.content).starts_with("/workspace/a "), "{output:?}");
}

#[test]
fn an_oversized_result_is_saved_and_can_be_searched() {
    let fixture = SandboxFixture::new();
    let whole = format!("FIRST\0\n{0}\nMIDDLE\n{0}\nLAST", "é".repeat(30_000));
    let output = block_on(result_limit::enforce(
        ToolCallOutput::text(&whole),
        80_000,
        Arc::clone(&fixture.sandbox),
        "call_1".into(),
    ));
    let text = join_text_blocks(&output.content);
    let saved = "/holdfast/results/call_1.txt";
    assert!(text.len() < 9_000 && text.starts_with("FIRST") && text.ends_with("LAST") && text.contains(saved));
    assert_eq!(output.touched, TouchedFiles::Paths(vec![path(saved)]));
    assert_eq!(fixture.get("results/call_1.txt"), Some(whole.replace('\0', "␀")));
    let found = run_ok(&fixture, "grep", json!({"pattern": "MIDDLE", "path": saved, "output_mode": "content"}));
    assert_eq!(found, format!("{saved}:3:MIDDLE"));
}

#[test]
fn a_small_window_lowers_the_limit() {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", "some words\n".repeat(500));
    let small = TestAgentSettings { context_window: Some(4096), ..settings() };
    let output = run_with(small, &fixture, "grep", json!({"pattern": "words", "output_mode": "content"}));
    assert!(join_text_blocks(&output.content).len() < 4096);
    assert_eq!(fixture.get("results/call_1.txt").unwrap().lines().count(), 500);
}

#[test]
fn the_plan_is_in_the_output() {
    let output =
        run(&SandboxFixture::new(), "write_todos", json!({"todos": [{"content": "a", "status": "in_progress"}]}));
    let todos = Some(vec![Todo { content: "a".into(), status: TodoStatus::InProgress }]);
    assert_eq!(output, ToolCallOutput { todos, ..ToolCallOutput::text("The plan is saved: 0 of 1 completed.") });
}

#[test]
fn each_download_gets_a_link_or_an_error() {
    let fixture = SandboxFixture::new();
    fixture.put("work/é #1.txt", "x");
    assert_eq!(
        run_ok(&fixture, "download_files", json!({"paths": ["é #1.txt", "absent", "."]})),
        "/workspace/é #1.txt (1 byte): /files/workspace/%C3%A9%20%231.txt\n\
         Error: /workspace/absent does not exist\nError: /workspace is a folder, not a file"
    );
    assert_eq!(run_error(&fixture, "download_files", json!({"paths": ["absent"]})), NotFound);
}

#[test]
fn a_call_declares_what_it_does_to_files() {
    let fixture = SandboxFixture::new();
    let executor = new_executor(settings());
    let file = json!({"file_path": "a"});
    for (name, args, expected) in [
        ("read_file", &file, DeclaredFileAccess::Shows(path("a"))),
        ("write_file", &file, DeclaredFileAccess::Replaces(path("a"))),
        ("edit_file", &file, DeclaredFileAccess::Edits(path("a"))),
        ("delete", &file, DeclaredFileAccess::Deletes(path("a"))),
        ("delete", &json!({}), DeclaredFileAccess::NoChange),
        ("grep", &json!({"pattern": "a"}), DeclaredFileAccess::NoChange),
        ("execute", &json!({"command": "true"}), DeclaredFileAccess::MayChangeAnything),
        ("absent", &file, DeclaredFileAccess::NoChange),
    ] {
        assert_eq!(executor.file_access(name, args.as_object().unwrap(), &fixture.sandbox), expected, "{name} {args}");
    }
}
