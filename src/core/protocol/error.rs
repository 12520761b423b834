//! Why a request was not carried out.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub code: ErrorCode,
    /// Names the thing, the cause and the next step.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    MalformedRequest,
    InvalidRequest,
    UnsupportedMediaType,
    MethodNotAllowed,
    RequestTimeout,
    TooLarge,
    Unauthorized,
    Forbidden,
    NotFound,
    UnknownAgent,
    ThreadExists,
    ThreadBusy,
    QueueFull,
    RateLimited,
    IdempotencyKeyReused,
    NotInterrupted,
    NotRetryable,
    InvalidDecisions,
    IncompatibleTopology,
    ConfigurationError,
    PreconditionFailed,
    Unavailable,
    Internal,
}

impl Error {
    pub fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into() }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRequest, detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::NotFound, detail)
    }

    /// For a resume, which applies all its decisions or none.
    pub fn undecided(why: impl std::fmt::Display) -> Self {
        Self::new(ErrorCode::InvalidDecisions, format!("{why}; nothing was applied"))
    }

    /// The cause goes to the log, since it may hold what a caller should not see.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "internal error");
        Self::new(ErrorCode::Internal, "the server met an unexpected error; its log has the cause")
    }
}

/// A code as JSON spells it.
pub fn word(code: impl Serialize) -> String {
    serde_json::json!(code).as_str().unwrap_or_default().into()
}
