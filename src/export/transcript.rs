//! Renders a conversation as Markdown that is safe to print. The export's JSON file has the exact text.

use serde_json::Value;

use crate::text::harmless;

/// Returns a message's text, with a placeholder for each image or file.
pub fn content_text(content: &Value) -> String {
    let block = |block: &Value| match block["text"].as_str() {
        Some(text) => text.to_owned(),
        None => format!("[{}]", block["media_type"].as_str().unwrap_or("attachment")),
    };
    match content {
        Value::Array(blocks) => blocks.iter().map(block).collect::<Vec<_>>().join("\n"),
        _ => content.as_str().unwrap_or_default().into(),
    }
}

pub fn markdown(thread: &Value, messages: &[Value]) -> String {
    let text_of = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut parts = vec![format!("# Thread {}", text_of(&thread["id"]))];
    for message in messages {
        let text = content_text(&message["content"]);
        match message["role"].as_str() {
            Some("user") => parts.extend(["## User".into(), text]),
            Some("tool") => parts.extend([format!("Result ({}):", text_of(&message["status"])), fenced(&text)]),
            _ => parts.extend(["## Assistant".into(), text]),
        }
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            parts.extend([format!("Call of `{}`:", text_of(&call["name"])), fenced(&format!("{:#}", call["args"]))]);
        }
    }
    parts.retain(|part| !part.is_empty());
    harmless::printable(&(parts.join("\n\n") + "\n"))
}

/// Puts the text in a code fence that is longer than any run of backticks in the text.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end_matches('\n'))
}
