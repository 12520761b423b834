//! The JSON that callers and models supply.

use serde_json::{Number, Value};

use super::{ErrorCode, Metadata, RequestError};

/// The deepest nesting. It is low enough that whatever is stored, even inside a journal entry, can be parsed again.
pub const MAX_JSON_DEPTH: usize = 64;
/// serde_json parses the text under this key as more JSON, which would get round the limit on depth.
pub const RESERVED_JSON_KEY: &str = "$serde_json::private::RawValue";
const MAX_METADATA_BYTES: usize = 64 * 1024;

pub fn nests_within(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(members) => levels > 0 && members.iter().all(|member| nests_within(member, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|field| nests_within(field, levels - 1)),
        _ => true,
    }
}

/// Refuses an object in a request that could be stored but not read again. The request counts as the first level.
pub fn check_storable(field: &str, object: &Metadata) -> Result<(), RequestError> {
    let malformed = |detail| Err(RequestError::new(ErrorCode::MalformedRequest, detail));
    if !object.values().all(|value| nests_within(value, MAX_JSON_DEPTH - 2)) {
        return malformed(format!("{field} is nested more than {} levels deep", MAX_JSON_DEPTH - 1));
    }
    if has_reserved_key(object) {
        return malformed(format!("{field}: the key {RESERVED_JSON_KEY} is reserved"));
    }
    Ok(())
}

/// Checks metadata or a context, which are stored in rows that are read often and so must be small.
pub fn check_metadata(field: &str, object: &Metadata) -> Result<(), RequestError> {
    check_storable(field, object)?;
    check_metadata_size(field, object)
}

/// Checks only the size, for an object that wraps values whose depth has been checked.
pub fn check_metadata_size(field: &str, object: &Metadata) -> Result<(), RequestError> {
    if serde_json::to_vec(object).map_err(RequestError::internal)?.len() > MAX_METADATA_BYTES {
        return Err(RequestError::invalid(format!("{field} is larger than {MAX_METADATA_BYTES} bytes as JSON")));
    }
    Ok(())
}

fn has_reserved_key(object: &Metadata) -> bool {
    fn holds_it(value: &Value) -> bool {
        match value {
            Value::Object(fields) => has_reserved_key(fields),
            Value::Array(members) => members.iter().any(holds_it),
            _ => false,
        }
    }
    object.contains_key(RESERVED_JSON_KEY) || object.values().any(holds_it)
}

/// Whether the object has each of the fields, with an equal value.
pub fn has_equal_fields(object: &Metadata, fields: &Metadata) -> bool {
    fields.iter().all(|(name, wanted)| object.get(name).is_some_and(|field| is_equal(field, wanted)))
}

/// Whether the object has each wanted field. A nested object or list may hold more than is wanted of it.
pub fn contains_fields(object: &Metadata, wanted: &Metadata) -> bool {
    fn contains(value: &Value, wanted: &Value) -> bool {
        match (value, wanted) {
            (Value::Object(object), Value::Object(wanted)) => contains_fields(object, wanted),
            (Value::Array(members), Value::Array(wanted)) => {
                wanted.iter().all(|wanted| members.iter().any(|member| contains(member, wanted)))
            }
            _ => is_equal(value, wanted),
        }
    }
    wanted.iter().all(|(name, wanted)| object.get(name).is_some_and(|field| contains(field, wanted)))
}

/// Unlike `==`, this takes 1 and 1.0 for the same number, since many clients cannot choose which they send.
fn is_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a == b || as_integer(a).is_some_and(|a| Some(a) == as_integer(b)),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_equal(a, b)),
        (Value::Object(a), Value::Object(b)) => a.len() == b.len() && has_equal_fields(a, b),
        _ => a == b,
    }
}

/// Returns a whole number exactly. A comparison of floats would round an integer above 2^53.
fn as_integer(number: &Number) -> Option<i128> {
    let is_whole = |float: &f64| float.fract() == 0.0 && float.abs() < i128::MAX as f64;
    number.as_i128().or_else(|| number.as_f64().filter(is_whole).map(|float| float as i128))
}
