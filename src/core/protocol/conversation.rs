//! A conversation in the one form that all providers are translated to and from.
//!
//! These types are stored in the journal, so their JSON may gain optional fields but never change.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ToolError;

/// The arguments of a tool call.
pub type ToolArgs = Map<String, Value>;

/// One message of a conversation, from a user, a model or a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConversationTurn {
    User(Vec<TurnBlock>),
    Assistant(AssistantReply),
    Tool(ToolResult),
}

/// A piece of a user's message or of a tool's result. `data` is in standard base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnBlock {
    Text(String),
    Image { media_type: String, data: String },
    Pdf { data: String },
}

/// Returns the text blocks, joined with newlines.
pub fn join_text_blocks(blocks: &[TurnBlock]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        TurnBlock::Text(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

/// A model's reply, with its parts in the order in which the model produced them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AssistantReply {
    pub parts: Vec<ReplyPart>,
    /// Identifies the model and server that produced the reply. The reasoning, the `opaque` values and the original
    /// call ids are sent back only to that model and server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maker: Option<String>,
    /// A digest of the system prompt, the tools and the messages that were sent before this reply. Reasoning that is
    /// bound to that prefix is sent back only in a request whose prefix has the same digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
}

impl AssistantReply {
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { parts: vec![ReplyPart::Text(text.into())], ..Self::default() }
    }

    /// Returns the reply's text, without its reasoning.
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            ReplyPart::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// Returns the text that comes before a call, or `None` if the reply has no call with this id.
    pub fn text_before_call(&self, id: &str) -> Option<String> {
        let index = self.parts.iter().position(|part| matches!(part, ReplyPart::Call(call) if call.id == id))?;
        let texts = self.parts[..index].iter().filter_map(|part| match part {
            ReplyPart::Text(text) => Some(text.as_str()),
            _ => None,
        });
        Some(texts.collect())
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            ReplyPart::Call(call) => Some(call),
            _ => None,
        })
    }
}

/// A piece of a model's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyPart {
    Text(String),
    Reasoning {
        text: String,
        /// What the provider wants sent back with the reasoning, such as a signature.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        opaque: Option<Value>,
    },
    Call(ToolCall),
}

/// A model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The id has 1 to 40 of the characters `A-Za-z0-9_-`, and is unique in its conversation.
    pub id: String,
    /// The id that the model gave the call, if that id breaks the rules for `id`. It is sent back only to that model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_id: Option<String>,
    pub name: String,
    /// The arguments are empty if `malformed` is set, so that later requests carry valid JSON.
    pub args: ToolArgs,
    /// Why the arguments that the model wrote could not be used. Such a call never runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub malformed: Option<String>,
    /// What the provider wants sent back with the call, such as a thought signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Value>,
}

impl ToolCall {
    const MAX_ID_BYTES: usize = 40;

    /// Returns whether this id is accepted by every provider that has no special rules for ids.
    pub fn is_valid_id(id: &str) -> bool {
        let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        is_plain && (1..=Self::MAX_ID_BYTES).contains(&id.len())
    }
}

/// The result of a tool call. If the call failed, `content` says why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub name: String,
    pub content: Vec<TurnBlock>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ToolError>,
}
