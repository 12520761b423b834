//! The library's only error type.

use crate::core::protocol::{self, ErrorCode, ExecutionError, ExecutionId};

/// Why a start or a request was refused, or why an execution ended with no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: String,
    message: String,
    retryable: bool,
    execution_id: Option<String>,
}

impl Error {
    /// Returns `cancelled`, or an error code of the HTTP API. A refused request has a code such as
    /// `configuration_error` or `thread_busy`, and a failed execution has a code such as `model_error` or `step_limit`.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        self.retryable
    }

    /// Returns the id of the execution, if an execution had begun.
    pub fn execution_id(&self) -> Option<&str> {
        self.execution_id.as_deref()
    }

    fn new(code: impl Into<&'static str>, message: String, retryable: bool) -> Self {
        Self { code: code.into().to_owned(), message, retryable, execution_id: None }
    }

    pub(super) fn refused(error: protocol::RequestError) -> Self {
        let retryable = matches!(error.code, ErrorCode::Unavailable | ErrorCode::ThreadBusy | ErrorCode::QueueFull);
        Self::new(error.code, error.detail, retryable)
    }

    pub(super) fn configuration(message: String) -> Self {
        Self::new(ErrorCode::ConfigurationError, message, false)
    }

    pub(super) fn stopped() -> Self {
        Self::new(ErrorCode::Unavailable, "Holdfast has been shut down; start it again".into(), false)
    }

    pub(super) fn failed(error: ExecutionError) -> Self {
        Self::new(error.code, error.message, error.retryable)
    }

    pub(super) fn cancelled() -> Self {
        Self::new("cancelled", "the execution was cancelled".into(), false)
    }

    pub(super) fn with_execution(self, execution: ExecutionId) -> Self {
        Self { execution_id: Some(execution.to_string()), ..self }
    }
}
