//! Fuzzes the parsing of what people and clients write: text files, YAML, agent definitions and request bodies.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{as_yaml, check_property, json_depth, mutated_bytes, mutated_texts, mutated_values};
use crate::text::{harmless, read_text_from, yaml};

const AGENT: &str = r#"
name: reviewer
model: {provider: openai, name: m, base_url: "http://127.0.0.1:1/v1", context_window: 32_768, idle_timeout: 0.5}
system_prompt: >-
  Review it.
interrupt_on: {write_file: false, execute: {allowed_decisions: [approve, reject], timeout: 60}}
sandbox: &box {timeout: 300, env: [TZ], network: [a.example, "*.b.example:8443"], memory_mb: 512}
context_schema:
  user_id: {type: string, required: true}
mounts:
  /memories: {store: [users, "{context.user_id}", memories]}
memory: [/memories/AGENTS.md]
permissions:
  - {operations: [read, write], paths: ["/workspace/{a,b}/**/*.[ch]"], mode: deny}
catalog: []
tools:
  - {name: today, description: Tell the date., command: [date], parameters: {type: object, required: [zone]}}
subagents:
  - name: checker
    description: 'Checks it''s right.'
    sandbox: {<<: *box, timeout: 10}
response_format: {type: object, properties: {n: {type: integer}}}
limits: {max_steps: 200, max_seconds: 1e3}
"#;

#[test]
fn a_text_file_is_refused_or_has_only_plain_line_ends() {
    let text = "\u{feff}é: a\r\n🌍\rb\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    check_property(mutated_bytes(vec![text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]), |bytes| {
        let text = read_text_from(&bytes[..], 1 << 20).ok()?;
        assert!(!text.contains(['\r', '\0']) && !text.starts_with('\u{feff}'));
        assert_eq!(read_text_from(text.as_bytes(), 1 << 20).unwrap(), text);
        Some(())
    });
}

#[test]
fn harmless_text_has_no_controls_and_harmless_json_means_the_same() {
    check_property(mutated_texts(&["a\x1b[2J\u{9b}\r\n\u{202e}\u{e0041}é"]), |text| {
        for shown in [harmless::printable(&text), harmless::visible(&text)] {
            assert!(!shown.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')));
        }
        assert_eq!(serde_json::from_str::<String>(&harmless::json(&json!(text).to_string())).unwrap(), text);
        Some(())
    });
}

#[test]
fn yaml_is_bounded_and_reads_back_from_its_json_or_is_refused_with_a_line() {
    let small = "a: &a [1, -0.5, '1', !!str 2, ~, \"\\u00e9\"]\nb:\n  - *a\n  - ? k\n    : |+\n      text\n\n";
    check_property(mutated_texts(&[AGENT, small, include_str!("../agent/starter/agent.yaml")]), |text| {
        let lines = 1..=text.split(['\n', '\r']).count() + 1;
        let value = yaml::parse(&text).inspect_err(|error| assert!(lines.contains(&error.line))).ok()?.to_json();
        assert!(json_depth(&value) <= 32);
        assert_eq!(yaml::parse(&as_yaml(&value)?).unwrap().to_json(), value);
        Some(())
    });
}

#[test]
fn an_agent_loads_or_the_error_names_its_file_and_cannot_steer_a_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().canonicalize().unwrap().join("agent.yaml");
    let reshaped = mutated_values(vec![yaml::parse(AGENT).unwrap().to_json()]);
    check_property(
        prop_oneof![mutated_texts(&[AGENT]), reshaped.prop_map(|agent| harmless::json(&agent.to_string()))],
        |text| {
            std::fs::write(&file, text).unwrap();
            let check_error = |error: String| {
                assert!(error.starts_with(&format!("{}:", file.display())), "{error}");
                assert!(!error.contains(['\x1b', '\0']), "{error:?}");
            };
            let agent = crate::agent::load(&file).map_err(|error| check_error(error.to_string())).ok()?;
            assert!((1..=64).contains(&agent.name.len()) && agent.max_steps > 0);
            assert!(agent.subagents.iter().all(|subagent| subagent.sandbox.network.is_within(&agent.sandbox.network)));
            Some(())
        },
    );
}

#[test]
fn a_body_that_is_taken_can_be_stored_and_read_again() {
    let body = json!({"input": [{"role": "user", "content": "a \"[{\\ é"}], "metadata": {"n": [1.5, {"k": "[]"}]}});
    let text = body.to_string();
    check_property(
        prop_oneof![mutated_texts(&[&text]), mutated_values(vec![body]).prop_map(|body| body.to_string())],
        |text| {
            let value: Value = crate::api::http::parse_json_body(text.as_bytes()).ok()?;
            assert!(value.is_object() && json_depth(&value) <= 64);
            assert_eq!(crate::api::http::parse_json_body(value.to_string().as_bytes()), Ok(value));
            Some(())
        },
    );
}
