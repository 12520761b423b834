//! Arguments as models really send them.

use super::*;
use crate::core::protocol::ToolSpec;
use crate::tools::executor::ToolCallReview;

/// Returns the arguments that would run, or the refusal.
fn effective_arguments(executor: &ToolExecutor, name: &str, args: &Value) -> std::result::Result<Value, String> {
    let call = tool_call(name, args);
    match block_on(executor.review_reply(&[&call], &[], &SandboxFixture::new().sandbox)).remove(0) {
        ToolCallReview { verdict: ToolCallVerdict::Refuse { message, .. }, .. } => Err(message),
        ToolCallReview { converted, .. } => {
            let args = converted.unwrap_or(call.args);
            assert_eq!(*executor.convert_arguments(name, &args), args, "a second conversion changed them");
            Ok(args.into())
        }
    }
}

fn executor_with_schema(parameters: Value) -> ToolExecutor {
    let spec = ToolSpec { name: "tool".into(), description: String::new(), parameters };
    new_executor(settings()).with_client_tools(&[spec]).into_owned()
}

fn converted_value(schema: &Value, value: &Value) -> Option<Value> {
    let executor = executor_with_schema(json!({"type": "object", "properties": {"v": schema}, "required": ["v"]}));
    effective_arguments(&executor, "tool", &json!({"v": value})).ok().map(|mut args| args["v"].take())
}

#[test]
fn a_value_with_one_plain_meaning_is_converted() {
    let integer = json!({"type": "integer"});
    let integers = json!({"type": "array", "items": integer});
    let point = json!({"type": "object", "properties": {"x_pos": integer, "y": integer}, "required": ["x_pos"]});
    for (schema, given, meant) in [
        (&integer, json!(" 12 "), json!(12)),
        (&json!({"type": "number"}), json!("-1.5"), json!(-1.5)),
        (&json!({"type": "boolean"}), json!("False"), json!(false)),
        (&json!({"type": "string"}), json!(404), json!("404")),
        (&json!({"type": ["integer", "null"]}), json!("null"), json!(null)),
        (&json!({"type": ["integer", "string"]}), json!("7"), json!("7")),
        (&json!({"anyOf": [integer, {"type": "null"}]}), json!("7"), json!(7)),
        (&json!({"oneOf": [integers, integer]}), json!("7"), json!(7)),
        (&json!({"allOf": [integer, {"minimum": 1}]}), json!("7"), json!(7)),
        (&integers, json!("[1, \"2\"]"), json!([1, 2])),
        (&integers, json!("3"), json!([3])),
        (&json!({"type": "array", "prefixItems": [integer, {"type": "string"}]}), json!(["1", 2]), json!([1, "2"])),
        (&point, json!(r#"{"xPos": "1", "y": null}"#), json!({"x_pos": 1})),
        (&json!({"type": "array", "items": point}), json!({"x_pos": "1", "y": ""}), json!([{"x_pos": 1}])),
        (&json!({"type": "object", "additionalProperties": integer}), json!({"a": "1"}), json!({"a": 1})),
        (&json!({"enum": ["in_progress", "done"]}), json!("In Progress"), json!("in_progress")),
        (&json!({"enum": [1, 2]}), json!("2"), json!(2)),
    ] {
        assert_eq!(converted_value(schema, &given), Some(meant), "{given} for {schema}");
    }
}

#[test]
fn a_value_with_no_certain_meaning_is_refused() {
    let strings = json!({"type": "array", "items": {"type": "string"}});
    for (schema, given) in [
        (&json!({"type": "integer"}), json!("1.5")),
        (&json!({"type": "integer"}), json!("010")),
        (&json!({"type": "integer"}), json!("123456789012345678901234567890")),
        (&json!({"type": "integer", "minimum": 1}), json!("0")),
        (&json!({"type": "number"}), json!("1,000")),
        (&json!({"type": "boolean"}), json!("maybe")),
        (&json!({"type": "string"}), json!(3.1)),
        (&json!({"type": "string"}), json!({"a": 1})),
        (&json!({"type": ["boolean", "integer"]}), json!("1")),
        (&strings, json!("a, b")),
        (&strings, json!("[\"a\"")),
        (&json!({"type": "array"}), json!("[".repeat(100) + &"]".repeat(100))),
        (&json!({"enum": ["mb", "Mb"]}), json!("MB")),
        (&json!({"enum": ["date"]}), json!("-date")),
    ] {
        assert_eq!(converted_value(schema, &given), None, "{given} for {schema}");
    }
}

#[test]
fn references_are_followed_and_a_cycle_of_them_ends() {
    let node = json!({"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/$defs/node"}}});
    let endless = json!({"anyOf": [{"$ref": "#/$defs/endless"}, {"$ref": "#/$defs/endless"}]});
    let executor = executor_with_schema(json!({
        "type": "object",
        "properties": {"list": {"$ref": "#/$defs/node"}, "other": {"$ref": "#/$defs/endless"}},
        "$defs": {"node": node, "endless": endless},
    }));
    let converted = effective_arguments(&executor, "tool", &json!({"list": {"n": "1", "next": "{\"n\": \"2\"}"}}));
    assert_eq!(converted, Ok(json!({"list": {"n": 1, "next": {"n": 2}}})));
    assert_eq!(effective_arguments(&executor, "tool", &json!({"other": "1"})), Ok(json!({"other": "1"})));
}

#[test]
fn a_label_is_dropped_unless_it_may_be_meant_for_a_parameter() {
    let properties = json!({"title": {"type": "string"}, "body": {"type": "string"}});
    let executor =
        executor_with_schema(json!({"type": "object", "properties": properties, "additionalProperties": false}));
    let labelled = json!({"title": "a", "body": "b", "description": "File a ticket"});
    assert_eq!(effective_arguments(&executor, "tool", &labelled), Ok(json!({"title": "a", "body": "b"})));
    assert!(effective_arguments(&executor, "tool", &json!({"title": "a", "description": "It fails."})).is_err());
}

#[test]
fn other_agents_spellings_reach_the_built_in_tools() {
    let executor =
        ToolExecutor::new(ToolRegistry::new(&AgentDefinition { auto_approve: true, ..agent("a") }, &options(true)));
    for (name, given, meant) in [
        ("read_file", json!({"path": "a", "limit": "5"}), json!({"file_path": "a", "limit": 5})),
        ("read_file", json!({"arguments": {"filePath": "a"}}), json!({"file_path": "a"})),
        (
            "read_file",
            json!({"file": "a", "start_line": 3, "end_line": 4}),
            json!({"file_path": "a", "offset": 2, "limit": 2}),
        ),
        (
            "write_file",
            json!({"path": "b.json", "content": {"b": 1}}),
            json!({"file_path": "b.json", "content": "{\n  \"b\": 1\n}\n"}),
        ),
        (
            "write_file",
            json!({"path": "a.json", "text": [1]}),
            json!({"file_path": "a.json", "content": "[\n  1\n]\n"}),
        ),
        (
            "edit_file",
            json!({"path": "a", "oldText": "b", "new_str": "", "replaceAll": "true"}),
            json!({"file_path": "a", "old_string": "b", "new_string": "", "replace_all": true}),
        ),
        (
            "grep",
            json!({"pattern": 1, "-i": true, "-n": true, "-A": 3, "-B": "1", "head_limit": 9, "type": "rust"}),
            json!({"pattern": "1", "ignore_case": true, "context": 3, "max_count": 9, "glob": "*.rs"}),
        ),
        (
            "grep",
            json!({"query": "a", "case_sensitive": false, "-C": 2, "include": ["*.c", "*.h"]}),
            json!({"pattern": "a", "ignore_case": true, "context": 2, "glob": "*.c,*.h"}),
        ),
        (
            "execute",
            json!({"cmd": ["bash", "-lc", "ls"], "workdir": "d", "timeout_ms": 1500, "description": "List"}),
            json!({"command": "ls", "cwd": "d", "timeout": 1.5}),
        ),
        ("download_files", json!({"path": "a"}), json!({"paths": ["a"]})),
        ("task", json!({"description": "Title", "prompt": "Work"}), json!({"description": "Title\n\nWork"})),
    ] {
        assert_eq!(effective_arguments(&executor, name, &given), Ok(meant), "{given}");
    }
}

#[test]
fn an_argument_that_could_change_the_meaning_is_refused_by_name() {
    for (name, args, named) in [
        ("write_file", json!({"file_path": "a", "content": "", "append": true}), "append"),
        ("write_file", json!({"file_path": "a", "path": "b", "content": ""}), "'path'"),
        ("write_file", json!({"file_path": "a.toml", "content": {"port": 1}}), "content"),
        ("write_file", json!({"file_path": "a.txt", "content": ["one", "two"]}), "content"),
        ("delete", json!({"file_path": "a", "dry_run": true}), "dry_run"),
        ("execute", json!({"command": "a", "run_as_root": true}), "run_as_root"),
        ("execute", json!({"command": ["cd a", "make"]}), "command"),
        ("grep", json!({"pattern": "a", "-c": 1}), "-c"),
        ("write_file", json!({"path": "/holdfast/skills/s/a", "text": ""}), "read-only"),
    ] {
        let refusal = effective_arguments(&new_executor(settings()), name, &args).unwrap_err();
        assert!(refusal.contains(named), "{refusal}");
    }
}

#[test]
fn permissions_see_the_converted_arguments() {
    let fixture = SandboxFixture::with_rules(&["interrupt r /workspace/key"]);
    fixture.put("work/key", "secret");
    let call = ToolCall {
        name: "read_file".into(),
        args: [("path".into(), "key".into())].into_iter().collect(),
        ..ToolCall::default()
    };
    assert!(matches!(
        block_on(new_executor(settings()).review(&call, &[], &fixture.sandbox)),
        ToolCallVerdict::Allow { allowed_decisions: Some(_), .. }
    ));
    assert_eq!(run_error(&fixture, "read_file", json!({"path": "key"})), PolicyDenied);
}
