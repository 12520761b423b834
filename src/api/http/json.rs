//! Parses a JSON request body, within limits on its depth and on its number of values.

use encoding_rs::{Encoding, UTF_8};
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use crate::core::protocol::{ErrorCode, MAX_JSON_DEPTH, RESERVED_JSON_KEY, RequestError};

/// The most values in one request. A value takes as few as two bytes in the body, but some hundred once it is parsed.
pub const MAX_REQUEST_VALUES: usize = 1_000_000;
/// A longer string cannot be the reserved key, even if every character of the key is escaped.
const MAX_ESCAPED_KEY_BYTES: usize = 256;

/// Parses a JSON object in UTF-8, with or without a byte order mark. A blank body stands for `{}`.
pub fn parse_json_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, RequestError> {
    // The body is not decoded here. The JSON parser reads the bytes in place, and refuses invalid UTF-8.
    let mut json = match Encoding::for_bom(body) {
        Some((encoding, bom_length)) if encoding == UTF_8 => &body[bom_length..],
        _ => body,
    };
    if json.trim_ascii().is_empty() {
        json = b"{}";
    }
    // Without this check, serde would accept a list as a struct's fields in order.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("the body must be a JSON object, in UTF-8"));
    }
    check_structure(json)?;
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let value =
        serde_path_to_error::deserialize(&mut deserializer).map_err(|error| match error.inner().classify() {
            Category::Data => RequestError::invalid(format!("{:.1000}", error.to_string())),
            _ => malformed(format!("the body is not JSON: {}", error.inner())),
        })?;
    deserializer.end().map_err(|error| malformed(format!("the body is not JSON: {error}")))?;
    Ok(value)
}

/// Scans the JSON before it is parsed. This refuses JSON that could be stored but not read again, and JSON that would
/// take too much memory.
fn check_structure(json: &[u8]) -> Result<(), RequestError> {
    let mut values = 0;
    let mut depth = 0usize;
    let mut string_start = None;
    let mut bytes = json.iter().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match (byte, string_start) {
            (b'"', None) => string_start = Some(index),
            (b'"', Some(start)) => {
                string_start = None;
                if is_reserved_key(&json[start..=index], &json[index + 1..]) {
                    return Err(malformed(format!("the key {RESERVED_JSON_KEY} is reserved")));
                }
            }
            // The escaped character is skipped, since it may be a quote.
            (b'\\', Some(_)) => _ = bytes.next(),
            (b'[' | b'{', None) if depth == MAX_JSON_DEPTH => {
                return Err(malformed(format!("the body is nested more than {MAX_JSON_DEPTH} levels deep")));
            }
            // One of these characters comes before each value except the outermost.
            (b'[' | b'{' | b',', None) if values == MAX_REQUEST_VALUES => {
                let detail = format!(
                    "the body holds more than {MAX_REQUEST_VALUES} values; send bulk data as text or as a file"
                );
                return Err(RequestError::new(ErrorCode::TooLarge, detail));
            }
            (b'[' | b'{', None) => {
                depth += 1;
                values += 1;
            }
            (b',', None) => values += 1,
            (b']' | b'}', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// `literal` is a JSON string with its quotes, and `rest` is the JSON that follows it.
fn is_reserved_key(literal: &[u8], rest: &[u8]) -> bool {
    literal.len() <= MAX_ESCAPED_KEY_BYTES
        && rest.trim_ascii_start().starts_with(b":")
        && serde_json::from_slice::<String>(literal).is_ok_and(|key| key == RESERVED_JSON_KEY)
}

fn malformed(detail: impl Into<String>) -> RequestError {
    RequestError::new(ErrorCode::MalformedRequest, detail)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn brackets_in_text_are_not_nesting() {
        let body = json!({"a": format!("\\\"{}", "[".repeat(100)), "b": [[1]]});
        assert_eq!(parse_json_body::<Value>(body.to_string().as_bytes()), Ok(body));
    }

    #[test]
    fn nesting_is_accepted_up_to_the_limit() {
        let nested = |levels: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1));
        assert!(parse_json_body::<Value>(nested(MAX_JSON_DEPTH).as_bytes()).is_ok());
        assert_eq!(
            parse_json_body::<Value>(nested(MAX_JSON_DEPTH + 1).as_bytes()).unwrap_err().code,
            ErrorCode::MalformedRequest
        );
    }

    #[test]
    fn json_cannot_hide_in_text() {
        let hidden = br#"{"a": {"\u0024serde_json::private::RawValue" : "[[]]"}}"#;
        assert_eq!(
            parse_json_body::<Value>(hidden).unwrap_err().detail,
            format!("the key {RESERVED_JSON_KEY} is reserved")
        );
        assert_eq!(
            parse_json_body::<Value>(json!({"a": RESERVED_JSON_KEY}).to_string().as_bytes()),
            Ok(json!({"a": RESERVED_JSON_KEY}))
        );
    }

    #[test]
    fn a_byte_order_mark_changes_nothing() {
        assert_eq!(parse_json_body::<Value>("\u{feff}{\"a\": 1}\r\n".as_bytes()), Ok(json!({"a": 1})));
    }

    #[test]
    fn invalid_utf8_is_refused() {
        for body in [&b"{\"a\": \"\xff\"}"[..], b"\xef\xbb\xbf{\"a\": \"\xff\"}", b"\xff\xfe{\0}\0"] {
            assert_eq!(parse_json_body::<Value>(body).unwrap_err().code, ErrorCode::MalformedRequest);
        }
    }
}
