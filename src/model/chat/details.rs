//! Handles `reasoning_details`, the list in which OpenRouter and other gateways carry any provider's reasoning and
//! signatures.

use serde_json::{Value, json};

use crate::model::json::text;

const CLAUDE_FORMAT: &str = "anthropic-claude-v1";
const GEMINI_FORMAT: &str = "google-gemini-v1";

/// Returns the name of the field that holds a detail's text, for the types of detail that are streamed in pieces.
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

/// Adds a streamed piece, which must be an object, to the list. Returns the number of bytes by which the list grew.
///
/// A piece of text or of a summary is merged into the last detail if that detail has the same type.
pub fn append_piece(list: &mut Value, piece: &Value) -> usize {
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
            Value::String(existing_text) if text_field(piece) == Some(field) => {
                existing_text.push_str(text(value));
                added_bytes += text(value).len();
            }
            existing if existing != value && (existing.is_null() || *existing == "") => {
                *existing = value.clone();
                added_bytes += field.len() + value.to_string().len();
            }
            _ => {}
        }
    }
    added_bytes
}

/// Returns whether `piece` belongs to the detail `last`. Two consecutive blocks of thinking stay separate, because each
/// signature is valid only for its own block.
fn continues(last: &Value, piece: &Value) -> bool {
    let differs = |field: &str| !piece[field].is_null() && piece[field] != "" && piece[field] != last[field];
    let starts_another = has_signature(last) && (differs("signature") || differs("index"));
    text_field(piece).is_some() && piece["type"] == last["type"] && !starts_another
}

pub fn has_signature(detail: &Value) -> bool {
    !text(&detail["signature"]).is_empty() || !text(&detail["data"]).is_empty()
}

/// Returns whether the detail is unsigned thinking by Claude or Gemini. Both refuse thinking that is sent back without
/// its signature.
pub fn lacks_signature(detail: &Value) -> bool {
    let needs_signature =
        detail["type"] == "reasoning.text" && [CLAUDE_FORMAT, GEMINI_FORMAT].contains(&text(&detail["format"]));
    needs_signature && !has_signature(detail)
}

/// Returns whether Claude signed the detail. OpenRouter assumes that signed text with no format is Claude's.
pub fn is_signed_by_claude(detail: &Value) -> bool {
    match detail["format"].as_str() {
        Some(format) => format == CLAUDE_FORMAT && has_signature(detail),
        None => !text(&detail["signature"]).is_empty(),
    }
}

pub fn gemini_signature(call_id: &str, signature: &str) -> Value {
    json!({"type": "reasoning.encrypted", "data": signature, "id": call_id, "format": GEMINI_FORMAT, "index": 0})
}
