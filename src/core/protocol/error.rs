//! Why a request was not carried out.

use serde::Serialize;
use strum::IntoStaticStr;
use utoipa::ToSchema;

/// Why a request to the engine was not carried out. Each API turns this error into its own form.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{detail}")]
pub struct RequestError {
    pub code: ErrorCode,
    /// A message that names the thing, the cause and the next step.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErrorCode {
    MalformedRequest,
    InvalidRequest,
    UnsupportedMediaType,
    MethodNotAllowed,
    RequestTimeout,
    TooLarge,
    QuotaExceeded,
    Unauthorized,
    Forbidden,
    NotFound,
    UnknownAgent,
    AgentExists,
    ThreadExists,
    ThreadBusy,
    QueueFull,
    RateLimited,
    CostLimit,
    IdempotencyKeyReused,
    NotInterrupted,
    NotRetryable,
    CallEnded,
    Conflict,
    InvalidDecisions,
    IncompatibleTopology,
    ConfigurationError,
    PreconditionFailed,
    Unavailable,
    Internal,
}

impl RequestError {
    pub fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into() }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRequest, detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::NotFound, detail)
    }

    /// Returns the error for a resume with invalid decisions. A resume applies all its decisions or none.
    pub fn invalid_decisions(why: impl std::fmt::Display) -> Self {
        Self::new(ErrorCode::InvalidDecisions, format!("{why}; nothing was applied"))
    }

    /// Logs the cause and returns a general error, because the cause may hold details that a caller should not see.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "internal error");
        Self::new(ErrorCode::Internal, "the server met an unexpected error; its log has the cause")
    }
}
