//! `reasoning_details`: the list in which OpenRouter and other gateways carry any provider's reasoning and signatures.

use serde_json::{Value, json};

use crate::model::json::text;

const CLAUDE_FORMAT: &str = "anthropic-claude-v1";
const GEMINI_FORMAT: &str = "google-gemini-v1";

/// The field that holds a detail's words, for the types that are streamed in pieces.
fn text_field(detail: &Value) -> Option<&'static str> {
    match text(&detail["type"]) {
        "reasoning.text" => Some("text"),
        "reasoning.summary" => Some("summary"),
        _ => None,
    }
}

pub fn readable_text(detail: &Value) -> &str {
    text_field(detail).map_or("", |field| text(&detail[field]))
}

/// Adds a streamed piece, which is an object, to the list. Gives the number of bytes that the list grew by.
///
/// A piece of text or of a summary continues the last detail if that has the same type.
pub fn add(list: &mut Value, piece: &Value) -> usize {
    let Value::Array(details) = list else {
        *list = json!([piece]);
        return piece.to_string().len();
    };
    let continued = details.last_mut().filter(|last| continues(last, piece)).and_then(Value::as_object_mut);
    let Some(last) = continued else {
        details.push(piece.clone());
        return piece.to_string().len();
    };
    let mut added_bytes = 0;
    for (field, value) in piece.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match last.entry(field).or_insert(Value::Null) {
            Value::String(words) if text_field(piece) == Some(field) => {
                words.push_str(text(value));
                added_bytes += text(value).len();
            }
            known if known != value && (known.is_null() || *known == "") => {
                *known = value.clone();
                added_bytes += field.len() + value.to_string().len();
            }
            _ => {}
        }
    }
    added_bytes
}

/// Two blocks of thinking in a row stay apart, since each signature fits only its own block.
fn continues(last: &Value, piece: &Value) -> bool {
    let differs = |field: &str| !piece[field].is_null() && piece[field] != "" && piece[field] != last[field];
    let starts_another = has_signature(last) && (differs("signature") || differs("index"));
    text_field(piece).is_some() && piece["type"] == last["type"] && !starts_another
}

pub fn has_signature(detail: &Value) -> bool {
    !text(&detail["signature"]).is_empty() || !text(&detail["data"]).is_empty()
}

/// Claude and Gemini refuse thinking that comes back without its signature.
pub fn lacks_signature(detail: &Value) -> bool {
    let needs_one =
        detail["type"] == "reasoning.text" && [CLAUDE_FORMAT, GEMINI_FORMAT].contains(&text(&detail["format"]));
    needs_one && !has_signature(detail)
}

/// OpenRouter takes signed text that names no format for Claude's.
pub fn is_signed_by_claude(detail: &Value) -> bool {
    match detail["format"].as_str() {
        Some(format) => format == CLAUDE_FORMAT && has_signature(detail),
        None => !text(&detail["signature"]).is_empty(),
    }
}

pub fn gemini_signature(call_id: &str, signature: &str) -> Value {
    json!({"type": "reasoning.encrypted", "data": signature, "id": call_id, "format": GEMINI_FORMAT, "index": 0})
}
