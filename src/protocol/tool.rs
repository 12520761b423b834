//! What a tool is to a model, and how a call can fail.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// A tool as a model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema for the arguments.
    #[schema(value_type = Object)]
    pub parameters: Value,
}

/// How a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ToolError {
    pub code: ToolErrorCode,
    /// Whether the same call may succeed later.
    pub retryable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolErrorCode {
    UnknownTool,
    InvalidArguments,
    NotFound,
    PolicyDenied,
    LimitExceeded,
    Timeout,
    IoError,
    ConfigurationError,
    Conflict,
    ToolFailed,
    Unavailable,
    SubagentFailed,
    Rejected,
    Cancelled,
    OutcomeUnknown,
}

impl From<ToolErrorCode> for ToolError {
    fn from(code: ToolErrorCode) -> Self {
        Self { code, retryable: matches!(code, ToolErrorCode::Timeout | ToolErrorCode::IoError) }
    }
}

/// One item of the agent's plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Todo {
    pub content: String,
    pub status: TodoStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TodoStatus {
    Pending,
    InProgress,
    Completed,
}
