//! The JSON that callers and models supply.

use serde_json::Value;

/// Low enough that whatever is stored, even inside a journal entry, can be parsed again.
pub const MAX_JSON_DEPTH: usize = 64;

pub fn nests_within(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(members) => levels > 0 && members.iter().all(|member| nests_within(member, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|field| nests_within(field, levels - 1)),
        _ => true,
    }
}
