//! Works out from a record what a URL or worker hook answered. A journal has only what came of the answer.

use serde_json::{Value, json};

use crate::core::protocol::ToolErrorCode;
use crate::recording::RecordedCall;

/// Answers a `before_tool` event. A call that the record lacks is put to a person, since no hook has judged it.
pub(super) fn before_tool(call: Option<&RecordedCall>) -> Value {
    let Some(call) = call else {
        return json!({"decision": "ask", "reason": "The record has no answer of the hook for this call."});
    };
    if let Some(reason) = call.result.strip_prefix("A hook denied this call: ")
        && call.error == Some(ToolErrorCode::PolicyDenied)
    {
        return json!({"decision": "deny", "reason": reason});
    }
    match call.asks.iter().find(|ask| ask.is_replayed()) {
        Some(ask) => ask.reason.as_ref().map_or(Value::Null, |reason| json!({"decision": "ask", "reason": reason})),
        None => json!({"decision": "allow"}),
    }
}

/// Answers an `after_tool` event.
pub(super) fn after_tool(call: &RecordedCall) -> Value {
    json!({"content": call.result, "is_error": call.error.is_some()})
}

/// Answers a `before_stop` event. `refusal` is the reason for which the record's hook refused this answer.
pub(super) fn before_stop(refusal: Option<String>) -> Value {
    refusal.map_or(Value::Null, |reason| json!({"decision": "deny", "reason": reason}))
}
