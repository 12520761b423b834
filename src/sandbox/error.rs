//! The error of a sandbox operation, worded so that it is safe to show to a model.

use crate::core::protocol::ToolErrorCode;

pub(super) type Result<T, E = SandboxError> = std::result::Result<T, E>;

/// Why a sandbox operation failed. The message names agent paths, never host paths.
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

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ToolErrorCode::InvalidArguments, message)
    }

    pub(super) fn denied(message: impl Into<String>) -> Self {
        Self::new(ToolErrorCode::PolicyDenied, message)
    }
}
