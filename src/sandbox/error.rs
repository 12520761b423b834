//! Why the sandbox did not do something, in words that are safe to show a model.

use crate::protocol::ToolErrorCode;

/// The message speaks of agent paths, never of host paths.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct SandboxError {
    pub code: ToolErrorCode,
    pub message: String,
}

impl SandboxError {
    pub fn new(code: ToolErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}
