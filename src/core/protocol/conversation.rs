//! A conversation in the one form that all providers are translated to and from.
//!
//! These types are stored in the journal, so their JSON may gain optional fields but never change.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ToolError;

/// The arguments of a tool call.
pub type Args = Map<String, Value>;

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    User(Vec<Block>),
    Assistant(Reply),
    Tool(ToolResult),
}

/// A piece of what a user or a tool said. `data` is standard base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Text(String),
    Image { media_type: String, data: String },
    Pdf { data: String },
}

/// The text blocks, a line apart.
pub fn text_of(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Text(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

/// What a model said, in the order in which it said it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub parts: Vec<Part>,
    /// Identifies the model and server that made the reasoning, the `opaque` values and the original ids, which go
    /// back to no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maker: Option<String>,
    /// A digest of the system prompt, the tools and the messages that were sent before this reply. Reasoning that is
    /// bound to them goes back only in a request where they have the same digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
}

impl Reply {
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { parts: vec![Part::Text(text.into())], ..Self::default() }
    }

    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            Part::Call(call) => Some(call),
            _ => None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Reasoning {
        text: String,
        /// What the provider wants back with it, such as a signature.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        opaque: Option<Value>,
    },
    Call(ToolCall),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// 1 to 40 of `A-Za-z0-9_-`, and unique in its conversation.
    pub id: String,
    /// The id that the model gave the call, where that breaks the rules of `id`. It goes back only to that model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_id: Option<String>,
    pub name: String,
    /// Empty where `malformed` is set, so that later requests carry valid JSON.
    pub args: Args,
    /// Why the arguments that the model wrote could not be used. Such a call never runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub malformed: Option<String>,
    /// What the provider wants back with the call, such as a thought signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Value>,
}

impl ToolCall {
    const MAX_ID_BYTES: usize = 40;

    /// Whether every provider without rules of its own takes this id.
    pub fn is_valid_id(id: &str) -> bool {
        let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        is_plain && (1..=Self::MAX_ID_BYTES).contains(&id.len())
    }
}

/// The answer to a call. Where it failed, `content` says why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub name: String,
    pub content: Vec<Block>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ToolError>,
}
