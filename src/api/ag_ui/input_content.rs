//! Reads the content of a front end's messages. Each error says what is wrong with the content.

use serde::Deserialize;
use serde_json::Value;

use crate::core::protocol::{InputBlock, InputMessage, InputRole, TextOr};

/// Translates a message of the user or of the assistant.
pub fn input_message(id: &str, role: InputRole, content: &Value) -> Result<InputMessage, String> {
    let content = match content {
        Value::Array(parts) => TextOr::Other(parts.iter().map(input_block).collect::<Result<_, _>>()?),
        // Only text is left as a valid content. For anything else, serde describes what it found instead.
        other => TextOr::deserialize(other).map_err(|error| error.to_string())?,
    };
    Ok(InputMessage { id: Some(id.to_owned()), ..InputMessage::new(role, content) })
}

fn input_block(part: &Value) -> Result<InputBlock, String> {
    match part["type"].as_str().unwrap_or_default() {
        "text" => Ok(InputBlock::Text { text: String::deserialize(&part["text"]).map_err(|error| error.to_string())? }),
        "image" => Ok(InputBlock::Image { data: base64_data(&part["source"])?, media_type: None }),
        "document" => Ok(InputBlock::File { data: base64_data(&part["source"])?, media_type: None }),
        other => Err(format!("a part is text, an image or a document, not `{other:.40}`")),
    }
}

fn base64_data(source: &Value) -> Result<String, &'static str> {
    let value = source["value"].as_str().unwrap_or_default();
    let data = match source["type"].as_str() {
        Some("data") => Some(value),
        Some("url") => value.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")).map(|(_, data)| data),
        _ => None,
    };
    data.map(str::to_owned)
        .ok_or("a part's source must be `data` or a base64 `data:` URL, since Holdfast fetches nothing")
}

/// Returns the text of a `tool` message, as `Err` if the message says that the tool failed.
pub fn tool_result(message: &Value) -> Result<String, String> {
    let text = match &message["content"] {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Array(parts) => {
            let texts =
                parts.iter().map(|part| part["text"].as_str().unwrap_or("[A part that is not text was left out.]"));
            texts.collect::<Vec<_>>().join("\n")
        }
        other => other.to_string(),
    };
    match message["error"].as_str() {
        None | Some("") => Ok(text),
        Some(error) if text.contains(error) => Err(text),
        Some(error) => Err(format!("{error}\n{text}").trim_end().into()),
    }
}
