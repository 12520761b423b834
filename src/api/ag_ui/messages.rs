//! Renders messages in AG-UI's shape. The protocol has no nulls, so a field without a value is left out.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::core::protocol::{Content, ContentBlock, Message, MessageCall, ResultStatus, Role};

/// Marks an event, a message or an interrupt as belonging to a subagent. The main agent's objects have no mark.
pub fn with_subagent(subagent: Option<&str>, mut object: Value) -> Value {
    if let Some(subagent) = subagent {
        object["subagentRunId"] = subagent.into();
    }
    object
}

/// Returns the id of a reply's reasoning, which AG-UI shows as a separate message before the reply.
pub fn reasoning_id(message_id: &str) -> String {
    format!("{message_id}-reasoning")
}

/// Returns the id of a call's result. A result keeps any id that the front end gave it, so that it replaces the front
/// end's copy.
pub fn result_id(call_id: &str, front_end_ids: &HashMap<String, String>) -> String {
    front_end_ids.get(call_id).cloned().unwrap_or_else(|| format!("result-{call_id}"))
}

pub fn arguments_text(call: &MessageCall) -> String {
    Value::Object(call.args.clone()).to_string()
}

pub fn reasoning_message(message_id: &str, text: &str) -> Value {
    json!({"id": reasoning_id(message_id), "role": "reasoning", "content": text})
}

pub fn result_message(id: &str, call_id: &str, text: &str, status: ResultStatus) -> Value {
    let mut message = json!({"id": id, "role": "tool", "toolCallId": call_id, "content": text});
    if status == ResultStatus::Error {
        message["error"] = text.into();
    }
    message
}

/// Returns the AG-UI messages for one of the thread's messages: its reasoning, if it has any, and then the message
/// itself.
pub fn render_message(message: &Message, result_ids: &HashMap<String, String>) -> impl Iterator<Item = Value> + use<> {
    let Message { id, content, tool_calls, .. } = message;
    let rendered = match message.role {
        Role::User => json!({"id": id, "role": "user", "content": render_content(content)}),
        Role::Assistant => {
            let mut reply = json!({"id": id, "role": "assistant", "content": content.text()});
            if !tool_calls.is_empty() {
                reply["toolCalls"] = tool_calls.iter().map(render_call).collect();
            }
            reply
        }
        Role::Tool => {
            let call_id = message.tool_call_id.as_deref().unwrap_or_default();
            let status = message.status.unwrap_or(ResultStatus::Ok);
            result_message(&result_id(call_id, result_ids), call_id, &content.text(), status)
        }
    };
    let reasoning = message.reasoning.as_ref().map(|text| reasoning_message(id, text));
    reasoning.into_iter().chain([rendered])
}

fn render_call(call: &MessageCall) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}})
}

fn render_content(content: &Content) -> Value {
    match content {
        Content::Text(text) => text.as_str().into(),
        Content::Blocks(blocks) => blocks.iter().map(render_block).collect(),
    }
}

fn render_block(block: &ContentBlock) -> Value {
    let source = |media_type: &str, data: &str| json!({"type": "data", "value": data, "mimeType": media_type});
    match block {
        ContentBlock::Text { text } => json!({"type": "text", "text": text}),
        ContentBlock::Image { media_type, data } => json!({"type": "image", "source": source(media_type, data)}),
        ContentBlock::File { media_type, data } => json!({"type": "document", "source": source(media_type, data)}),
    }
}
