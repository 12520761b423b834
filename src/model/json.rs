//! JSON as models and their servers write it.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::core::protocol::{MAX_JSON_DEPTH, nests_within};

/// Parses `text`, reading each lone surrogate escape as U+FFFD.
pub fn parse<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&without_lone_surrogates(text)))
}

fn without_lone_surrogates(text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        mended.push_str(before);
        let (length, lone) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, false),
            (Some(0xD800..=0xDFFF), _) => (6, true),
            _ if escape.starts_with("\\\\") => (2, false),
            _ => (1, false),
        };
        mended.push_str(if lone { "\\ufffd" } else { &escape[..length] });
        rest = &escape[length..];
    }
    mended + rest
}

pub fn too_deep(value: &Value) -> bool {
    !nests_within(value, MAX_JSON_DEPTH)
}

/// The string, or nothing where the value is absent, null or of another type.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items, or none where the value is no list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A count of tokens, small enough that sums of them cannot overflow.
pub fn count(value: &Value) -> Option<u64> {
    value.as_u64().map(|count| count.min(u32::MAX.into()))
}

/// A call's arguments should be JSON in a string, but some servers send the object itself.
pub fn arguments(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Lays `patch` over `base`: objects merge, null removes, and anything else replaces.
pub fn overlay(base: &mut serde_json::Map<String, Value>, patch: &serde_json::Map<String, Value>) {
    for (key, value) in patch {
        match (base.get_mut(key), value) {
            (_, Value::Null) => drop(base.shift_remove(key)),
            (Some(Value::Object(inner)), Value::Object(patch)) => overlay(inner, patch),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let parsed: String = parse(r#""\ud83d \ude00 \ud83d\ud83d\ude00 \\ud83d é\n\ud83d""#).unwrap();
        assert_eq!(parsed, "\u{fffd} \u{fffd} \u{fffd}😀 \\ud83d é\n\u{fffd}");
    }

    #[test]
    fn broken_escapes_are_errors() {
        for text in [r#""\"#, r#""\ud8"#, r#""\uéééé""#, r#""\é""#, r#""\ud83d\ué"#] {
            assert!(parse::<String>(text).is_err(), "{text}");
        }
    }
}
