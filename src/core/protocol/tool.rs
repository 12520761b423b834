//! How a tool is described to a model, how a call can fail, and the agent's todo list.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::IntoStaticStr;
use utoipa::ToSchema;

/// A tool as a model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it does, and when to use it.
    pub description: String,
    /// A JSON Schema for the arguments.
    #[schema(value_type = Object)]
    pub parameters: Value,
}

/// How a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ToolError {
    /// The kind of failure.
    pub code: ToolErrorCode,
    /// Whether the same call may succeed later.
    pub retryable: bool,
}

/// The kinds of failure of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[strum(serialize_all = "snake_case")]
pub enum ToolErrorCode {
    /// The agent has no such tool.
    UnknownTool,
    /// The arguments do not fit the tool.
    InvalidArguments,
    /// What it names does not exist.
    NotFound,
    /// The agent's permissions forbid it.
    PolicyDenied,
    /// Something is too large, or the execution's budget is spent.
    LimitExceeded,
    /// It took too long.
    Timeout,
    /// A read or a write failed.
    IoError,
    /// The tool is not set up to work.
    ConfigurationError,
    /// It does not fit what is there.
    Conflict,
    /// The tool reported a failure.
    ToolFailed,
    /// Something that the tool needs is missing.
    Unavailable,
    /// The subagent gave no answer.
    SubagentFailed,
    /// A person refused it, or nobody answered in time.
    Rejected,
    /// A cancel stopped it.
    Cancelled,
    /// It was cut off, and may have taken effect.
    OutcomeUnknown,
    /// The background process that it names was ended by a restart, a rewind, a cancel or the like.
    ProcessLost,
}

impl From<ToolErrorCode> for ToolError {
    fn from(code: ToolErrorCode) -> Self {
        Self { code, retryable: matches!(code, ToolErrorCode::Timeout | ToolErrorCode::IoError) }
    }
}

/// One item of the agent's plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Todo {
    /// What is to be done.
    pub content: String,
    /// How far it is.
    pub status: TodoStatus,
}

/// How far an item of the plan is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TodoStatus {
    /// Not begun.
    Pending,
    /// Under way.
    InProgress,
    /// Done.
    Completed,
}

/// The tools and the text that a client adds to the main agent. This type is stored in the journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientDeclaration {
    /// The client runs these tools itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    /// The last section of the system prompt.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub notes: String,
}
