//! Refuses the parts of LangGraph's API that Holdfast does not support.

use serde_json::Value;

use crate::core::protocol::{ErrorCode, RequestError};

/// The status is 422 rather than 501, because the JavaScript client would retry a 501.
pub fn unsupported(what: &str, instead: &str) -> RequestError {
    RequestError::invalid(format!("Holdfast does not support {what}; {instead}"))
}

/// Refuses an unsupported field if it asks for something. Clients send null, false or an empty value for a field that
/// they do not use.
pub fn refuse_if_set(field: &str, value: &Value, instead: &str) -> Result<(), RequestError> {
    let is_set = match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    };
    if is_set { Err(unsupported(&format!("`{field}`"), instead)) } else { Ok(()) }
}

/// Turns a `not_found` error into `None`.
pub fn unless_not_found<T>(result: Result<T, RequestError>) -> Result<Option<T>, RequestError> {
    match result {
        Err(error) if error.code == ErrorCode::NotFound => Ok(None),
        result => result.map(Some),
    }
}
