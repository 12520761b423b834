//! Reads messages and files, as LangGraph's clients write them, into the engine's types.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::errors::{refuse_if_set, unsupported};
use super::parse::{InvalidField, parse_field};
use crate::api::http::parse_json_body;
use crate::core::protocol::{
    Binary, ImageUrl, InputBlock, InputCall, InputMessage, InputRole, InputStatus, RequestError, TextOr,
};

/// agent-chat-ui makes up results under such ids for calls that have no result. The engine closes those calls itself.
const INVENTED_RESULT_PREFIX: &str = "do-not-render-";

/// The `input` of a run.
pub struct GraphInput {
    pub messages: Vec<ClientMessage>,
    pub files: BTreeMap<String, TextOr<Binary>>,
}

/// A message that a client sent.
///
/// Clients send the whole conversation again, and the messages that the thread already has are dropped. So a malformed
/// field becomes an error only in [`engine_messages`], when the message is known to be new.
pub struct ClientMessage {
    pub id: Option<String>,
    translation: Result<InputMessage, InvalidField>,
}

/// A file of a client's state.
pub struct ClientFile {
    pub path: String,
    /// `None` stands for a deletion.
    pub content: Option<TextOr<Binary>>,
}

impl GraphInput {
    pub fn parse(input: Value) -> Result<Self, RequestError> {
        let mut fields = match input {
            Value::Null => Map::new(),
            Value::Object(fields) => fields,
            _ => return Err(RequestError::invalid(r#"input must be an object, such as {"messages": [...]}"#)),
        };
        let mut take = |name: &str| fields.remove(name).unwrap_or_default();
        refuse_if_set("input.todos", &take("todos"), "the agent writes its own plan")?;
        let given = match take("messages") {
            Value::Null => Vec::new(),
            Value::Array(messages) => messages,
            message => vec![message],
        };
        let mut messages = Vec::new();
        for message in given {
            if message["id"].as_str().is_some_and(|id| id.starts_with(INVENTED_RESULT_PREFIX)) {
                continue;
            }
            let message = MessageParts::of(message)?;
            if !message.is_empty_reply() {
                let id = message.id.as_str().map(str::to_owned);
                messages.push(ClientMessage { id, translation: message.translate() });
            }
        }
        let mut files = BTreeMap::new();
        for ClientFile { path, content } in parse_files(take("files"))? {
            let deletion = || unsupported("deleting a file in a run's input", "update the thread's state");
            files.insert(path, content.ok_or_else(deletion)?);
        }
        Ok(Self { messages, files })
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.files.is_empty()
    }
}

/// Returns the messages as the engine takes them, or the error of the first malformed message.
pub fn engine_messages(messages: Vec<ClientMessage>) -> Result<Vec<InputMessage>, RequestError> {
    let mut translated = Vec::new();
    for (index, message) in messages.into_iter().enumerate() {
        translated.push(message.translation.map_err(|field| field.within(&format!("input[{index}]")))?);
    }
    Ok(translated)
}

/// The parts of a message, in whichever form the client wrote it. Only the role has been checked.
struct MessageParts {
    role: InputRole,
    id: Value,
    content: Value,
    tool_calls: Vec<ToolCallParts>,
    tool_call_id: Value,
    is_error: bool,
}

struct ToolCallParts {
    id: Value,
    name: Value,
    args: Value,
}

impl MessageParts {
    fn of(message: Value) -> Result<Self, RequestError> {
        match message {
            Value::String(_) => Ok(Self::new(InputRole::User, message)),
            Value::Array(mut pair) if pair.len() == 2 => Ok(Self::new(parse_role(pair[0].as_str())?, pair[1].take())),
            Value::Object(_) => Self::of_object(message),
            _ => Err(RequestError::invalid("a message is an object, a text, or a pair of a role and a content")),
        }
    }

    fn of_object(mut message: Value) -> Result<Self, RequestError> {
        let role = parse_role(message["role"].as_str().or(message["type"].as_str()))?;
        let calls = message["tool_calls"].as_array().into_iter().flatten();
        Ok(Self {
            tool_calls: calls.map(ToolCallParts::of).collect::<Result<_, _>>()?,
            id: message["id"].take(),
            tool_call_id: message["tool_call_id"].take(),
            is_error: message["status"] == "error",
            ..Self::new(role, message["content"].take())
        })
    }

    fn new(role: InputRole, mut content: Value) -> Self {
        // A reply's other blocks repeat its calls, or hold reasoning that only its own model can read.
        if role == InputRole::Assistant
            && let Value::Array(blocks) = &mut content
        {
            blocks.retain(|block| !is_call_or_reasoning(block));
        }
        Self { role, id: Value::Null, content, tool_calls: Vec::new(), tool_call_id: Value::Null, is_error: false }
    }

    /// Another graph's conversation may hold a reply that only thinks, or that says nothing.
    fn is_empty_reply(&self) -> bool {
        let is_blank = |text: &Value| text.as_str().is_some_and(|text| text.trim().is_empty());
        let says_nothing = match &self.content {
            Value::Null => true,
            Value::Array(blocks) => blocks.iter().all(|block| is_blank(block) || is_blank(&block["text"])),
            text => is_blank(text),
        };
        self.role == InputRole::Assistant && self.tool_calls.is_empty() && says_nothing
    }

    fn translate(self) -> Result<InputMessage, InvalidField> {
        let id = parse_field("id", self.id)?;
        let mut message = InputMessage { id, ..InputMessage::new(self.role, parse_content(self.role, self.content)?) };
        for (index, call) in self.tool_calls.into_iter().enumerate() {
            message.tool_calls.push(call.translate().map_err(|field| field.within(&format!("tool_calls[{index}]")))?);
        }
        if self.role == InputRole::Tool {
            message.tool_call_id = parse_field("tool_call_id", self.tool_call_id)?;
            message.status = Some(if self.is_error { InputStatus::Error } else { InputStatus::Ok });
        }
        Ok(message)
    }
}

impl ToolCallParts {
    /// Takes LangChain's form, and also OpenAI's form, whose arguments are JSON within a string.
    fn of(call: &Value) -> Result<Self, RequestError> {
        let id = call["id"].clone();
        let Some(function) = call.get("function") else {
            let args = call.get("args").cloned().unwrap_or_else(|| Map::new().into());
            return Ok(Self { id, name: call["name"].clone(), args });
        };
        let arguments = function["arguments"].as_str().filter(|text| !text.trim().is_empty()).unwrap_or("{}");
        let args = parse_json_body(arguments.as_bytes())
            .map_err(|error| RequestError::invalid(format!("a tool call's arguments: {}", error.detail)))?;
        Ok(Self { id, name: function["name"].clone(), args })
    }

    fn translate(self) -> Result<InputCall, InvalidField> {
        Ok(InputCall {
            id: parse_field("id", self.id)?,
            name: parse_field("name", self.name)?,
            args: parse_field("args", self.args)?,
        })
    }
}

fn parse_role(name: Option<&str>) -> Result<InputRole, RequestError> {
    match name {
        Some("user" | "human") => Ok(InputRole::User),
        Some("assistant" | "ai") => Ok(InputRole::Assistant),
        Some("tool") => Ok(InputRole::Tool),
        Some("system" | "developer") => Err(unsupported("system messages", "set the prompt in agent.yaml")),
        Some(other) => Err(unsupported(&format!("messages of type `{other:.64}`"), "send `human` or `ai`")),
        None => Err(RequestError::invalid("a message needs a `type` or a `role`")),
    }
}

fn parse_content(role: InputRole, content: Value) -> Result<TextOr<Vec<InputBlock>>, InvalidField> {
    match content {
        Value::String(text) => Ok(TextOr::Text(text)),
        Value::Array(blocks) if role != InputRole::Tool || blocks.iter().all(is_content_block) => {
            let blocks = blocks.into_iter().enumerate().map(|(index, block)| parse_block(index, block));
            Ok(TextOr::Other(blocks.collect::<Result<_, _>>()?))
        }
        Value::Null if role != InputRole::User => Ok(TextOr::Text(String::new())),
        // A tool may return any JSON.
        json if role == InputRole::Tool => Ok(TextOr::Text(json.to_string())),
        malformed => parse_field("content", malformed),
    }
}

fn is_call_or_reasoning(block: &Value) -> bool {
    let kinds = ["tool_use", "tool_call", "function_call", "thinking", "redacted_thinking", "reasoning"];
    block["type"].as_str().is_some_and(|kind| kinds.contains(&kind))
}

fn is_content_block(item: &Value) -> bool {
    item.is_string() || matches!(item["type"].as_str(), Some("text" | "image" | "image_url" | "file"))
}

/// Takes the engine's own blocks, and also a bare text and LangChain's two short forms of an image's URL.
fn parse_block(index: usize, block: Value) -> Result<InputBlock, InvalidField> {
    if let Value::String(text) = block {
        return Ok(InputBlock::Text { text });
    }
    let url = match block["type"].as_str() {
        Some("image_url") => block["image_url"].as_str(),
        Some("image") => block["url"].as_str(),
        _ => None,
    };
    match url {
        Some(url) => Ok(InputBlock::ImageUrl { image_url: ImageUrl { url: url.to_owned() } }),
        None => parse_field(&format!("content[{index}]"), block),
    }
}

/// Reads the `files` of a state. A file that was shown without its content, and comes back that way, is left out.
pub fn parse_files(files: Value) -> Result<Vec<ClientFile>, RequestError> {
    let by_path = match files {
        Value::Null => Map::new(),
        Value::Object(by_path) => by_path,
        _ => return Err(RequestError::invalid("files must be an object, by path")),
    };
    by_path.into_iter().filter(|(_, file)| file["omitted"] != true).map(|(path, file)| parse_file(path, file)).collect()
}

fn parse_file(path: String, mut file: Value) -> Result<ClientFile, RequestError> {
    if file.is_null() {
        return Ok(ClientFile { path, content: None });
    }
    let invalid = || RequestError::invalid(format!("files: {path:.200}: expected text, or {{content, encoding}}"));
    let is_base64 = match file["encoding"].as_str() {
        None | Some("utf-8") => false,
        Some("base64") => true,
        Some(_) => return Err(invalid()),
    };
    let content = if file.is_object() { file["content"].take() } else { file };
    let text = match content {
        Value::String(text) => text,
        // Older versions of deepagents keep a file as a list of lines.
        Value::Array(lines) => {
            lines.iter().map(Value::as_str).collect::<Option<Vec<_>>>().ok_or_else(invalid)?.join("\n")
        }
        _ => return Err(invalid()),
    };
    let content = if is_base64 { TextOr::Other(Binary { base64: text }) } else { TextOr::Text(text) };
    Ok(ClientFile { path, content: Some(content) })
}
