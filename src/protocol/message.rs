//! A message as clients see it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Args, Block, Part, Reply, ToolResult, Turn, text_of};

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Message {
    pub id: String,
    pub role: Role,
    pub content: Content,
    /// What the model showed of its reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    pub tool_calls: Vec<MessageCall>,
    /// For a tool message: the call that it answers.
    pub tool_call_id: Option<String>,
    /// For a tool message.
    pub status: Option<ResultStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ResultStatus {
    Ok,
    Error,
}

impl ResultStatus {
    pub fn of(result: &ToolResult) -> Self {
        if result.error.is_some() { Self::Error } else { Self::Ok }
    }
}

/// Text, or blocks where there is more than text.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Blocks(Vec<ContentBlock>),
}

/// `data` is base64.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ContentBlock {
    Text { text: String },
    Image { media_type: String, data: String },
    File { media_type: String, data: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct MessageCall {
    pub id: String,
    pub name: String,
    #[schema(value_type = Object)]
    pub args: Args,
}

impl Message {
    pub fn of_turn(id: &str, turn: &Turn) -> Self {
        match turn {
            Turn::User(blocks) => Self::new(id.to_owned(), Role::User, Content::of(blocks)),
            Turn::Assistant(reply) => Self::of_reply(id, reply),
            Turn::Tool(result) => Self::of_result(result),
        }
    }

    pub fn of_reply(id: &str, reply: &Reply) -> Self {
        let thoughts = reply.parts.iter().filter_map(|part| match part {
            Part::Reasoning { text, .. } => Some(text.as_str()),
            _ => None,
        });
        let calls = reply.calls().map(|call| MessageCall {
            id: call.id.clone(),
            name: call.name.clone(),
            args: call.args.clone(),
        });
        Self {
            reasoning: Some(thoughts.collect::<String>()).filter(|text| !text.is_empty()),
            tool_calls: calls.collect(),
            ..Self::new(id.to_owned(), Role::Assistant, Content::Text(reply.text()))
        }
    }

    pub fn of_result(result: &ToolResult) -> Self {
        Self {
            tool_call_id: Some(result.call_id.clone()),
            status: Some(ResultStatus::of(result)),
            ..Self::new(format!("result-{}", result.call_id), Role::Tool, Content::of(&result.content))
        }
    }

    fn new(id: String, role: Role, content: Content) -> Self {
        Self { id, role, content, reasoning: None, tool_calls: Vec::new(), tool_call_id: None, status: None }
    }
}

impl Content {
    fn of(blocks: &[Block]) -> Self {
        if blocks.iter().all(|block| matches!(block, Block::Text(_))) {
            return Self::Text(text_of(blocks));
        }
        let blocks = blocks.iter().cloned().map(|block| match block {
            Block::Text(text) => ContentBlock::Text { text },
            Block::Image { media_type, data } => ContentBlock::Image { media_type, data },
            Block::Pdf { data } => ContentBlock::File { media_type: "application/pdf".into(), data },
        });
        Self::Blocks(blocks.collect())
    }
}
