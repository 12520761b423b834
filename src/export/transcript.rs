//! A conversation as Markdown, which is safe to print. The JSON beside it has the exact text.

use serde_json::Value;

use crate::text::harmless;

/// A message's text, with a word in place of each image or file.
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
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut parts = vec![format!("# Thread {}", word(&thread["id"]))];
    for message in messages {
        let text = content_text(&message["content"]);
        match message["role"].as_str() {
            Some("user") => parts.extend(["## User".into(), text]),
            Some("tool") => parts.extend([format!("Result ({}):", word(&message["status"])), fenced(&text)]),
            _ => parts.extend(["## Assistant".into(), text]),
        }
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            parts.extend([format!("Call of `{}`:", word(&call["name"])), fenced(&format!("{:#}", call["args"]))]);
        }
    }
    parts.retain(|part| !part.is_empty());
    harmless::printable(&(parts.join("\n\n") + "\n"))
}

fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end_matches('\n'))
}
