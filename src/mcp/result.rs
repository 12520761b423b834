//! Converts an MCP tool's result into text and images. Content that a model cannot be given is named rather than
//! dropped.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;

/// The result of an MCP tool call.
#[derive(Debug, PartialEq)]
pub struct McpToolResult {
    pub content: Vec<McpContent>,
    pub is_error: bool,
}

/// One block of an MCP tool's result.
#[derive(Debug, PartialEq)]
pub enum McpContent {
    Text(String),
    /// The bytes as the server sent them. They may not be a valid image.
    Image(Vec<u8>),
}

impl McpToolResult {
    pub(super) fn parse(result: &Value) -> Self {
        let mut content: Vec<_> = result["content"].as_array().into_iter().flatten().map(parse_block).collect();
        let structured = &result["structuredContent"];
        if !structured.is_null() && !content.iter().any(|item| duplicates(item, structured)) {
            content.push(McpContent::Text(structured.to_string()));
        }
        McpToolResult { content, is_error: result["isError"] == true }
    }
}

/// Returns whether a block already holds the structured content. Servers send structured content as text too, and
/// Python servers wrap a plain string as `{"result": ...}`.
fn duplicates(item: &McpContent, structured: &Value) -> bool {
    let McpContent::Text(text) = item else { return false };
    let wrapped = structured.as_object().is_some_and(|keys| keys.len() == 1) && structured["result"] == **text;
    wrapped || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *structured)
}

fn parse_block(block: &Value) -> McpContent {
    match string_field(block, "type") {
        "text" => McpContent::Text(string_field(block, "text").to_owned()),
        "image" => parse_image(string_field(block, "data")),
        "resource" => parse_resource(&block["resource"]),
        "resource_link" => {
            let link = format!(
                "[Link: {} <{}>] {}",
                string_field(block, "name"),
                string_field(block, "uri"),
                string_field(block, "description")
            );
            McpContent::Text(link.trim_end().to_owned())
        }
        kind => McpContent::Text(format!("[Content of type {kind:?} is not shown.]")),
    }
}

fn parse_resource(resource: &Value) -> McpContent {
    let uri = string_field(resource, "uri");
    let kind = string_field(resource, "mimeType");
    if let Some(text) = resource["text"].as_str() {
        return McpContent::Text(format!("[Resource: {uri}]\n{text}"));
    }
    if kind.starts_with("image/") {
        return parse_image(string_field(resource, "blob"));
    }
    McpContent::Text(
        match decode_base64(string_field(resource, "blob")).and_then(|bytes| String::from_utf8(bytes).ok()) {
            Some(text) if !text.contains('\0') => format!("[Resource: {uri}]\n{text}"),
            _ => format!("[Resource: {uri}] It is binary, and is not shown."),
        },
    )
}

fn parse_image(data: &str) -> McpContent {
    decode_base64(data)
        .map_or_else(|| McpContent::Text("[An image is not shown: it is not valid base64.]".into()), McpContent::Image)
}

/// Decodes base64, with or without padding and white space.
fn decode_base64(data: &str) -> Option<Vec<u8>> {
    let bare: Vec<_> = data.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').collect();
    STANDARD_NO_PAD.decode(bare).ok()
}

fn string_field<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}
