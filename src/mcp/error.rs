//! The ways in which a request to an MCP server can fail.

use rmcp::model::{ErrorCode, ErrorData};
use serde::{Deserialize, Serialize};

use crate::core::protocol::ToolError;
use crate::oauth::OAuthChallenge;

/// The size limit for one message from a server.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The error with which a server refuses a call until the user has visited some pages.
pub(super) const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);

/// A failed tool call, as the model is told about it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct McpCallError {
    /// The error is retryable only if the server did not accept the call.
    pub error: ToolError,
    pub message: String,
}

/// Why a request has no result. The variant says whether the server may have acted on the request.
#[derive(Debug, thiserror::Error)]
pub enum McpRequestError {
    /// The server has forgotten the session, so it did not accept the request.
    #[error("it does not know its own session (HTTP 404)")]
    SessionExpired,
    /// The server certainly did not act.
    #[error("{0}")]
    NotAccepted(String),
    /// The server did not act, and will not until the user has signed in, or has allowed more.
    #[error("it needs a sign-in")]
    NeedsSignIn(OAuthChallenge),
    /// The server may have acted.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// The server acted, but its response is too large to read.
    #[error("its answer is over {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    /// The server responded with a JSON-RPC error.
    #[error("{}", .0.message)]
    ErrorResponse(ErrorData),
}

impl McpRequestError {
    /// Returns whether the server certainly did not act on the request.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::SessionExpired | Self::NotAccepted(_) | Self::NeedsSignIn(_))
    }

    /// Returns what the error means for a call of which the server has accepted an earlier part.
    pub fn after_acceptance(self) -> Self {
        let wants_new_call = matches!(&self, Self::ErrorResponse(error) if error.code == URL_ELICITATION_REQUIRED);
        if self.is_refusal() || wants_new_call { Self::OutcomeUnknown(self.to_string()) } else { self }
    }
}

/// Why a session did not begin.
pub struct McpConnectError {
    pub cause: String,
    /// Whether the server is running and refused the handshake. It may then accept the other handshake.
    pub refused: bool,
    /// Set if the user must sign in first.
    pub challenge: Option<OAuthChallenge>,
}

impl From<String> for McpConnectError {
    fn from(cause: String) -> Self {
        Self { cause, refused: false, challenge: None }
    }
}
