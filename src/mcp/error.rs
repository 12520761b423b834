//! The ways in which a request to an MCP server can fail.

use rmcp::model::ErrorData;

use crate::core::protocol::ToolError;

/// The size limit for one message from a server.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A failed tool call, as the model is told about it.
#[derive(Debug, PartialEq)]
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

/// Why a session did not begin.
pub struct McpConnectError {
    pub cause: String,
    /// Whether the server is running and refused the handshake. It may then accept the other handshake.
    pub refused: bool,
}

impl From<String> for McpConnectError {
    fn from(cause: String) -> Self {
        Self { cause, refused: false }
    }
}
