//! Bodies, queries and paths, read within limits and refused with a problem that names the cause.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::body::parsed_body;
use crate::core::protocol::{Error, ErrorCode, ExecutionId, MAX_JSON_DEPTH, ThreadId};

const MAX_JSON_BYTES: u64 = 32 << 20;
/// serde_json parses the text under this key as more JSON, which would get round the limit on depth.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";
/// Each takes up to some hundred bytes once it is parsed, and as few as two before.
pub const MAX_VALUES: usize = 1_000_000;

/// A JSON object. An empty body stands for `{}`.
pub struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let declared = request.headers().get(header::CONTENT_TYPE).map(|value| value.to_str().unwrap_or_default());
        let essence = declared.map(|value| value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase());
        if essence.is_some_and(|essence| essence != "application/json" && !essence.ends_with("+json")) {
            return Err(Error::new(
                ErrorCode::UnsupportedMediaType,
                "send the body with Content-Type: application/json",
            ));
        }
        parsed_body(request, MAX_JSON_BYTES, |bytes| parse(&bytes)).await.map(Self)
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let malformed = |detail: String| Error::new(ErrorCode::MalformedRequest, detail);
    let bytes = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes) {
        blank if blank.trim_ascii().is_empty() => b"{}",
        bytes => bytes,
    };
    // serde would take a list for a struct's fields in order.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("the body must be a JSON object, in UTF-8".into()));
    }
    check_shape(bytes)?;
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| match error.inner().classify() {
        Category::Data => Error::invalid(format!("{:.1000}", error.to_string())),
        _ => malformed(format!("the body is not JSON: {}", error.inner())),
    })?;
    json.end().map_err(|error| malformed(format!("the body is not JSON: {error}")))?;
    Ok(value)
}

/// Refuses what could be stored but not read again, and what would take too much memory.
fn check_shape(json: &[u8]) -> Result<(), Error> {
    let malformed = |detail: String| Error::new(ErrorCode::MalformedRequest, detail);
    let mut values = 0;
    let mut depth = 0usize;
    let mut string_start = None;
    let mut bytes = json.iter().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, string_start) {
            (b'"', None) => string_start = Some(at),
            (b'"', Some(start)) => {
                string_start = None;
                let is_key = at - start < 256 && json[at + 1..].trim_ascii_start().starts_with(b":");
                if is_key && serde_json::from_slice::<String>(&json[start..=at]).is_ok_and(|key| key == RESERVED_KEY) {
                    return Err(malformed(format!("the key {RESERVED_KEY} is reserved")));
                }
            }
            (b'\\', Some(_)) => drop(bytes.next()),
            (b'[' | b'{', None) if depth == MAX_JSON_DEPTH => {
                return Err(malformed(format!("the body is nested more than {MAX_JSON_DEPTH} levels deep")));
            }
            // One of these stands before each value but the outermost.
            (b'[' | b'{' | b',', None) if values == MAX_VALUES => {
                let detail =
                    format!("the body holds more than {MAX_VALUES} values; send bulk data as text or as a file");
                return Err(Error::new(ErrorCode::TooLarge, detail));
            }
            (b'[' | b'{', None) => (depth, values) = (depth + 1, values + 1),
            (b',', None) => values += 1,
            (b']' | b'}', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let query = axum::extract::Query::try_from_uri(&parts.uri).map_err(|rejection| {
            let text = rejection.body_text();
            Error::invalid(format!("in the query: {:.1000}", text.split_once(": ").map_or(&*text, |(_, cause)| cause)))
        })?;
        Ok(Self(query.0))
    }
}

/// The parameters in a route's path.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| Error::new(ErrorCode::MalformedRequest, rejection.body_text()))
    }
}

pub fn execution_id(text: &str) -> Result<ExecutionId, Error> {
    text.parse().map_err(|_| Error::not_found(format!("there is no execution {text:.100}")))
}

pub fn thread_id(text: &str) -> Result<ThreadId, Error> {
    ThreadId::try_from(text.to_owned())
        .map_err(|why| Error::not_found(format!("there is no thread {text:.200}: {why}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn brackets_in_text_are_not_nesting() {
        let body = json!({"a": format!("\\\"{}", "[".repeat(100)), "b": [[1]]});
        assert_eq!(parse::<Value>(body.to_string().as_bytes()), Ok(body));
    }

    #[test]
    fn nesting_is_taken_up_to_the_limit() {
        let nested = |levels: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1));
        assert!(parse::<Value>(nested(MAX_JSON_DEPTH).as_bytes()).is_ok());
        assert_eq!(
            parse::<Value>(nested(MAX_JSON_DEPTH + 1).as_bytes()).unwrap_err().code,
            ErrorCode::MalformedRequest
        );
    }

    #[test]
    fn json_cannot_hide_in_text() {
        let hidden = br#"{"a": {"\u0024serde_json::private::RawValue" : "[[]]"}}"#;
        assert_eq!(parse::<Value>(hidden).unwrap_err().detail, format!("the key {RESERVED_KEY} is reserved"));
        assert_eq!(parse::<Value>(json!({"a": RESERVED_KEY}).to_string().as_bytes()), Ok(json!({"a": RESERVED_KEY})));
    }

    #[test]
    fn a_byte_order_mark_changes_nothing() {
        assert_eq!(parse::<Value>("\u{feff}{\"a\": 1}\r\n".as_bytes()), Ok(json!({"a": 1})));
    }
}
