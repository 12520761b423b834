//! Reads single names and values in the loose forms in which models write them.

use serde_json::{Number, Value};

/// Removes letter case and separators from a name, so that `filePath` and `file_path` are equal.
pub(super) fn normalize_name(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).flat_map(char::to_lowercase).collect()
}

/// Returns a string, a number or a boolean as text.
pub(super) fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(super) fn parse_boolean(value: &Value) -> Option<bool> {
    match scalar_text(value)?.trim().to_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

/// Parses a JSON number. Returns `None` for an integer that is too large to keep all of its digits.
pub(super) fn parse_number(text: &str) -> Option<Number> {
    let number: Number = serde_json::from_str(text).ok()?;
    let lost_digits = number.is_f64() && !text.contains(['.', 'e', 'E']);
    (!lost_digits).then_some(number)
}

/// Returns the text of a JSON file that holds `value`.
pub(super) fn json_file_text(value: &Value) -> Value {
    format!("{value:#}\n").into()
}
