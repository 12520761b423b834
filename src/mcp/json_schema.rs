//! Look-ups in a JSON Schema, for the code that adapts schemas and the code that converts arguments.

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// Returns the part of `root` that the value of a `$ref` points to. Only references within `root` are resolved.
pub fn resolve_reference<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    let fragment = reference.as_str()?.strip_prefix('#')?;
    root.pointer(&percent_decode_str(fragment).decode_utf8().ok()?)
}

/// Returns the items of an array. Any other value has no items.
pub fn array_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
