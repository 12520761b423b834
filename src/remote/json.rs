//! Reads the parts of a server's JSON response.

use serde_json::Value;

use super::error::{RemoteAgentError, Result};

/// Returns a string field that the protocol guarantees.
pub(super) fn required_string<'a>(object: &'a Value, field: &str) -> Result<&'a str> {
    object[field].as_str().ok_or_else(|| RemoteAgentError::unreadable(&format!("`{field}` is missing")))
}

/// Returns the items of an array that the protocol guarantees.
pub(super) fn required_array(value: &Value) -> Result<&[Value]> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| RemoteAgentError::unreadable("a list is missing"))
}

/// Returns a string as it is, an empty string for null, and any other value as JSON.
pub(super) fn display_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
