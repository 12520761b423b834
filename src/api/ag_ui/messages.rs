//! Messages in AG-UI's shape, which has no nulls.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::core::protocol::{Content, ContentBlock, Message, MessageCall, ResultStatus, Role};

/// Marks an event, a message or an interrupt as a subagent's.
pub fn owned_by(subagent: Option<&str>, mut object: Value) -> Value {
    if let Some(subagent) = subagent {
        object["subagentRunId"] = subagent.into();
    }
    object
}

/// Reasoning is a message of its own, before the reply.
pub fn reasoning_id(message: &str) -> String {
    format!("{message}-reasoning")
}

/// A result keeps the id that the front end gave it, so that it replaces the front end's copy.
pub fn result_id(call: &str, given: &HashMap<String, String>) -> String {
    given.get(call).cloned().unwrap_or_else(|| format!("result-{call}"))
}

pub fn arguments(call: &MessageCall) -> String {
    Value::Object(call.args.clone()).to_string()
}

pub fn reasoning(message: &str, text: &str) -> Value {
    json!({"id": reasoning_id(message), "role": "reasoning", "content": text})
}

pub fn result(id: &str, call: &str, text: &str, status: ResultStatus) -> Value {
    let mut message = json!({"id": id, "role": "tool", "toolCallId": call, "content": text});
    if status == ResultStatus::Error {
        message["error"] = text.into();
    }
    message
}

pub fn render(message: &Message, result_ids: &HashMap<String, String>) -> impl Iterator<Item = Value> + use<> {
    let Message { id, content, tool_calls, .. } = message;
    let rendered = match message.role {
        Role::User => json!({"id": id, "role": "user", "content": parts(content)}),
        Role::Assistant => {
            let mut reply = json!({"id": id, "role": "assistant", "content": content.text()});
            let call = |call: &MessageCall| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments(call)}});
            if !tool_calls.is_empty() {
                reply["toolCalls"] = tool_calls.iter().map(call).collect();
            }
            reply
        }
        Role::Tool => {
            let call = message.tool_call_id.as_deref().unwrap_or_default();
            result(&result_id(call, result_ids), call, &content.text(), message.status.unwrap_or(ResultStatus::Ok))
        }
    };
    message.reasoning.as_ref().map(|text| reasoning(id, text)).into_iter().chain([rendered])
}

fn parts(content: &Content) -> Value {
    let inline = |kind: &str, media_type: &str, data: &str| json!({"type": kind, "source": {"type": "data", "value": data, "mimeType": media_type}});
    let part = |block: &ContentBlock| match block {
        ContentBlock::Text { text } => json!({"type": "text", "text": text}),
        ContentBlock::Image { media_type, data } => inline("image", media_type, data),
        ContentBlock::File { media_type, data } => inline("document", media_type, data),
    };
    match content {
        Content::Text(text) => text.as_str().into(),
        Content::Blocks(blocks) => blocks.iter().map(part).collect(),
    }
}
