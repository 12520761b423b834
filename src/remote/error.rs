//! The error of a request to a remote subagent's server.

use std::time::Duration;

use reqwest::StatusCode;

use crate::core::protocol::ToolErrorCode;

pub(super) type Result<T> = std::result::Result<T, RemoteAgentError>;

/// Why a request to a remote subagent's server failed.
#[derive(Clone, Debug)]
pub struct RemoteAgentError {
    pub code: ToolErrorCode,
    /// A clause about the server, such as "it did not answer in time". It is safe to show.
    pub message: String,
    /// Whether a retry may succeed. If so, the request may also have taken effect.
    pub is_transient: bool,
    pub(super) status: Option<StatusCode>,
    pub(super) retry_after: Option<Duration>,
    /// Whether the response was a Holdfast server's demand for a key.
    pub(super) from_holdfast: bool,
}

impl RemoteAgentError {
    pub(super) fn permanent(code: ToolErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            is_transient: false,
            status: None,
            retry_after: None,
            from_holdfast: false,
        }
    }

    pub(super) fn unreadable(reason: &str) -> Self {
        Self::permanent(ToolErrorCode::ToolFailed, format!("its answer cannot be read: {reason}"))
    }

    /// Returns whether the key or the URL is wrong.
    pub(super) fn is_misconfigured(&self) -> bool {
        self.code == ToolErrorCode::ConfigurationError
    }

    pub(super) fn has_status(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }
}

/// Turns an HTTP 404 into `None`.
pub(super) fn none_if_not_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.has_status(StatusCode::NOT_FOUND) => Ok(None),
        outcome => outcome.map(Some),
    }
}
