//! A tool's result as text and images. What a model cannot be given is named rather than dropped.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;

use super::{Content, Reply};

pub fn read(result: &Value) -> Reply {
    let mut content: Vec<_> = result["content"].as_array().into_iter().flatten().map(block).collect();
    let details = &result["structuredContent"];
    if !details.is_null() && !content.iter().any(|item| repeats(item, details)) {
        content.push(Content::Text(details.to_string()));
    }
    Reply { content, is_error: result["isError"] == true }
}

/// Servers send structured content as text too, and Python's wrap a plain string as `{"result": ...}`.
fn repeats(item: &Content, details: &Value) -> bool {
    let Content::Text(text) = item else { return false };
    let wrapped = details.as_object().is_some_and(|keys| keys.len() == 1) && details["result"] == **text;
    wrapped || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *details)
}

fn block(block: &Value) -> Content {
    match text(block, "type") {
        "text" => Content::Text(text(block, "text").to_owned()),
        "image" => image(text(block, "data")),
        "resource" => resource(&block["resource"]),
        "resource_link" => {
            let link =
                format!("[Link: {} <{}>] {}", text(block, "name"), text(block, "uri"), text(block, "description"));
            Content::Text(link.trim_end().to_owned())
        }
        kind => Content::Text(format!("[Content of type {kind:?} is not shown.]")),
    }
}

fn resource(resource: &Value) -> Content {
    let uri = text(resource, "uri");
    let kind = text(resource, "mimeType");
    if let Some(text) = resource["text"].as_str() {
        return Content::Text(format!("[Resource: {uri}]\n{text}"));
    }
    if kind.starts_with("image/") {
        return image(text(resource, "blob"));
    }
    Content::Text(match decode(text(resource, "blob")).and_then(|bytes| String::from_utf8(bytes).ok()) {
        Some(text) if !text.contains('\0') => format!("[Resource: {uri}]\n{text}"),
        _ => format!("[Resource: {uri}] It is binary, and is not shown."),
    })
}

fn image(data: &str) -> Content {
    decode(data)
        .map_or_else(|| Content::Text("[An image is not shown: it is not valid base64.]".into()), Content::Image)
}

fn decode(data: &str) -> Option<Vec<u8>> {
    let bare: Vec<_> = data.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').collect();
    STANDARD_NO_PAD.decode(bare).ok()
}

fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}
