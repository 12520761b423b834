//! Lenient reading of the JSON that models and their servers write.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::core::protocol::{MAX_JSON_DEPTH, nests_within};

/// Parses `text`, reading each lone surrogate escape as U+FFFD.
pub fn parse<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&without_lone_surrogates(text)))
}

fn without_lone_surrogates(text: &str) -> String {
    let code_unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(index) = rest.find('\\') {
        let (before, escape) = rest.split_at(index);
        result.push_str(before);
        let (length, is_lone) = match (code_unit(escape), escape.get(6..).and_then(code_unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, false),
            (Some(0xD800..=0xDFFF), _) => (6, true),
            _ if escape.starts_with("\\\\") => (2, false),
            _ => (1, false),
        };
        result.push_str(if is_lone { "\\ufffd" } else { &escape[..length] });
        rest = &escape[length..];
    }
    result + rest
}

pub fn is_too_deep(value: &Value) -> bool {
    !nests_within(value, MAX_JSON_DEPTH)
}

/// Returns the string, or an empty string if the value is absent, null or of another type.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the items of an array, or no items if the value is not an array.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Reads a number of tokens, clamped so that sums of such numbers cannot overflow.
pub fn token_count(value: &Value) -> Option<u64> {
    value.as_u64().map(|count| count.min(u32::MAX.into()))
}

/// Returns a string unchanged, null as an empty string, and any other value as JSON. For example, a tool call's
/// arguments should be JSON in a string, but some servers send the object itself.
pub fn to_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Applies `patch` to `base`. Objects are merged, a null removes its key, and any other value replaces the old value.
pub fn overlay(base: &mut serde_json::Map<String, Value>, patch: &serde_json::Map<String, Value>) {
    for (key, value) in patch {
        match (base.get_mut(key), value) {
            (_, Value::Null) => {
                base.shift_remove(key);
            }
            (Some(Value::Object(inner)), Value::Object(patch)) => overlay(inner, patch),
            _ => {
                base.insert(key.clone(), value.clone());
            }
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
