//! Turns what the user types into the values of a form that an MCP server has sent.

use serde_json::Value;

use crate::cli::client::{json_items, json_str};
use crate::text::harmless;

/// Returns a line that says what the field is for, and what it takes.
pub fn describe_field(name: &str, field: &Value, schema: &Value) -> String {
    let choices = choices(field);
    let is_required = json_items(&schema["required"]).iter().any(|required| required == name);
    let parts = [
        field["title"].as_str().map(String::from),
        field["description"].as_str().map(String::from),
        (!choices.is_empty()).then(|| choices.join(" | ")),
        (field["type"] == "boolean").then(|| "yes | no".into()),
        (field["type"] == "array").then(|| "with commas between them".into()),
        field.get("default").map(|default| format!("default {default}")),
        (!is_required && field.get("default").is_none()).then(|| "optional".into()),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    harmless::visible(&format!("{name}: {}", parts.join(" · "))).replace('\n', " ")
}

fn choices(field: &Value) -> Vec<&str> {
    let field = field.get("items").unwrap_or(field);
    let titled = ["oneOf", "anyOf"].into_iter().flat_map(|key| json_items(&field[key])).map(|choice| &choice["const"]);
    json_items(&field["enum"]).iter().chain(titled).map(json_str).collect()
}

/// Text that is not of the field's type stays text, and the server's refusal then names the field.
pub fn field_value(field: &Value, typed: &str) -> Value {
    match (json_str(&field["type"]), typed.trim().to_lowercase().as_str()) {
        ("boolean", "y" | "yes" | "true") => true.into(),
        ("boolean", "n" | "no" | "false") => false.into(),
        ("number" | "integer", number) => number.parse().map_or_else(|_| typed.into(), Value::Number),
        ("array", _) => typed.split(',').map(str::trim).collect(),
        _ => typed.into(),
    }
}
