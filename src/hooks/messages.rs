//! The messages and the tool calls that a hook may answer with, in place of those in its event.

use std::collections::HashMap;

use serde::Deserialize;

use crate::core::protocol::{Content, ContentBlock, Message, MessageCall, ResultStatus, Role, ToolArgs};

/// A message in the form that events have. A message that the hook adds needs only `role` and `content`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AnsweredMessage {
    id: Option<String>,
    role: Role,
    content: AnsweredContent,
    reasoning: Option<String>,
    tool_calls: Option<Vec<AnsweredCall>>,
    tool_call_id: Option<String>,
    status: Option<AnsweredStatus>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, or a list of text, image and file blocks")]
enum AnsweredContent {
    Text(String),
    Blocks(Vec<AnsweredBlock>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum AnsweredBlock {
    Text { text: String },
    Image { media_type: String, data: String },
    File { media_type: String, data: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AnsweredStatus {
    Ok,
    Error,
}

/// A tool call. A call that the hook adds needs no `id`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AnsweredCall {
    id: Option<String>,
    name: String,
    #[serde(default)]
    args: ToolArgs,
}

impl From<AnsweredCall> for MessageCall {
    fn from(call: AnsweredCall) -> Self {
        Self { id: call.id.unwrap_or_default(), name: call.name, args: call.args }
    }
}

impl From<AnsweredContent> for Content {
    fn from(content: AnsweredContent) -> Self {
        let to_block = |block| match block {
            AnsweredBlock::Text { text } => ContentBlock::Text { text },
            AnsweredBlock::Image { media_type, data } => ContentBlock::Image { media_type, data },
            AnsweredBlock::File { media_type, data } => ContentBlock::File { media_type, data },
        };
        match content {
            AnsweredContent::Text(text) => Self::Text(text),
            AnsweredContent::Blocks(blocks) => Self::Blocks(blocks.into_iter().map(to_block).collect()),
        }
    }
}

/// Converts the messages of an answer. A message that the hook has not changed is equal to its original again, and so
/// keeps whatever the provider has signed.
pub(super) fn to_messages(answered: Vec<AnsweredMessage>, originals: &[Message]) -> Vec<Message> {
    let tool_names: HashMap<_, _> =
        originals.iter().filter_map(|message| Some((&message.id, message.tool_name.as_ref()?))).collect();
    let to_message = |message: AnsweredMessage| {
        let id = message.id.unwrap_or_default();
        Message {
            reasoning: message.reasoning,
            tool_calls: message.tool_calls.into_iter().flatten().map(MessageCall::from).collect(),
            tool_call_id: message.tool_call_id,
            tool_name: tool_names.get(&id).map(ToString::to_string),
            status: message.status.map(|status| match status {
                AnsweredStatus::Ok => ResultStatus::Ok,
                AnsweredStatus::Error => ResultStatus::Error,
            }),
            ..Message::new(id, message.role, message.content.into())
        }
    };
    answered.into_iter().map(to_message).collect()
}
