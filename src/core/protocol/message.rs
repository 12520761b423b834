//! A message as clients see it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    AssistantReply, ConversationTurn, DecisionKind, ReplyPart, ToolArgs, ToolError, ToolResult, TurnBlock,
    join_text_blocks,
};

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Message {
    /// Names it within its thread.
    pub id: String,
    /// Who said it.
    pub role: Role,
    /// What was said.
    pub content: Content,
    /// What the model showed of its reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    /// For an assistant message: the calls that it asks for.
    pub tool_calls: Vec<MessageCall>,
    /// For a tool message: the call that it answers.
    pub tool_call_id: Option<String>,
    #[serde(skip)]
    pub(crate) tool_name: Option<String>,
    /// For a tool message.
    pub status: Option<ResultStatus>,
    /// In a thread's messages: the execution that added it. A result that a rewind added has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_id: Option<String>,
    /// In a thread's messages: the first checkpoint that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_id: Option<String>,
    /// In a thread's messages, for a tool message: what happened to the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) outcome: Option<Box<CallOutcome>>,
}

/// What happened to a call between the model's request and its result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct CallOutcome {
    /// Whether the call was started. One that was rejected, answered or cancelled beforehand was not.
    pub started: bool,
    /// The arguments that took the place of the model's, by a person's edit or by conversion. Otherwise null.
    #[schema(value_type = Option<Object>)]
    pub args: Option<ToolArgs>,
    /// What was decided. Null where nobody was asked, or the execution ended before an answer came.
    pub decision: Option<DecisionKind>,
    /// The user who decided. Null on a server without keys.
    pub decided_by: Option<String>,
    /// The standing approval that the call ran under. Absent where it needed none, or a person decided on this call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    /// Whether the call was rejected because nobody answered in time.
    pub expired: bool,
    /// Why the call failed or did not run.
    pub error: Option<ToolError>,
}

/// Who said a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The caller.
    User,
    /// The model.
    Assistant,
    /// A tool, in answer to a call.
    Tool,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResultStatus {
    /// It succeeded.
    Ok,
    /// It failed, or did not run.
    Error,
}

impl ResultStatus {
    pub(crate) fn of(result: &ToolResult) -> Self {
        if result.error.is_some() { Self::Error } else { Self::Ok }
    }
}

/// Text, or blocks where there is more than text.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Content {
    /// Text alone.
    Text(String),
    /// Text with images or files.
    Blocks(Vec<ContentBlock>),
}

/// `data` is base64.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContentBlock {
    /// Text.
    #[non_exhaustive]
    Text {
        /// The text.
        text: String,
    },
    /// An image.
    #[non_exhaustive]
    Image {
        /// Such as `image/png` or `application/pdf`.
        media_type: String,
        /// In base64.
        data: String,
    },
    /// A document.
    #[non_exhaustive]
    File {
        /// Such as `image/png` or `application/pdf`.
        media_type: String,
        /// In base64.
        data: String,
    },
}

/// A call that a model asks for.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct MessageCall {
    /// Unique in its conversation.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// The arguments.
    #[schema(value_type = Object)]
    pub args: ToolArgs,
}

impl Message {
    /// Returns a turn as clients see it.
    pub(crate) fn from_turn(id: &str, turn: &ConversationTurn) -> Self {
        match turn {
            ConversationTurn::User(blocks) => Self::new(id.to_owned(), Role::User, Content::from_blocks(blocks)),
            ConversationTurn::Assistant(reply) => Self::from_reply(id, reply),
            ConversationTurn::Tool(result) => Self { id: id.to_owned(), ..Self::from_result(result) },
        }
    }

    /// Returns a model's reply as clients see it.
    pub(crate) fn from_reply(id: &str, reply: &AssistantReply) -> Self {
        let thoughts = reply.parts.iter().filter_map(|part| match part {
            ReplyPart::Reasoning { text, .. } => Some(text.as_str()),
            _ => None,
        });
        let reasoning: String = thoughts.collect();
        let calls = reply.calls().map(|call| MessageCall {
            id: call.id.clone(),
            name: call.name.clone(),
            args: call.args.clone(),
        });
        Self {
            reasoning: if reasoning.is_empty() { None } else { Some(reasoning) },
            tool_calls: calls.collect(),
            ..Self::new(id.to_owned(), Role::Assistant, Content::Text(reply.text()))
        }
    }

    /// Returns a tool's result as clients see it. The message's id is derived from the call's id.
    pub(crate) fn from_result(result: &ToolResult) -> Self {
        Self {
            tool_call_id: Some(result.call_id.clone()),
            tool_name: Some(result.name.clone()),
            status: Some(ResultStatus::of(result)),
            ..Self::new(format!("result-{}", result.call_id), Role::Tool, Content::from_blocks(&result.content))
        }
    }

    pub(crate) fn new(id: String, role: Role, content: Content) -> Self {
        Self {
            id,
            role,
            content,
            reasoning: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
            tool_name: None,
            status: None,
            execution_id: None,
            checkpoint_id: None,
            outcome: None,
        }
    }
}

impl Content {
    /// Returns the text without any images or files. Blocks are joined with newlines.
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Blocks(blocks) => {
                let texts = blocks.iter().filter_map(|block| match block {
                    ContentBlock::Text { text } => Some(text.as_str()),
                    _ => None,
                });
                texts.collect::<Vec<_>>().join("\n")
            }
        }
    }

    fn from_blocks(blocks: &[TurnBlock]) -> Self {
        if blocks.iter().all(|block| matches!(block, TurnBlock::Text(_))) {
            return Self::Text(join_text_blocks(blocks));
        }
        let blocks = blocks.iter().cloned().map(|block| match block {
            TurnBlock::Text(text) => ContentBlock::Text { text },
            TurnBlock::Image { media_type, data } => ContentBlock::Image { media_type, data },
            TurnBlock::Pdf { data } => ContentBlock::File { media_type: "application/pdf".into(), data },
        });
        Self::Blocks(blocks.collect())
    }
}
