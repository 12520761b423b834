//! Converts errors to responses of the type `application/problem+json` (RFC 9457).

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::core::protocol::{ErrorCode, RequestError};

pub const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Serialize, ToSchema)]
pub struct Problem {
    status: u16,
    /// The status in words.
    title: &'static str,
    /// Stable, for programs. Later versions may add codes.
    code: ErrorCode,
    /// The cause, for people.
    detail: String,
}

fn http_status(code: ErrorCode) -> StatusCode {
    use ErrorCode::*;
    match code {
        MalformedRequest => StatusCode::BAD_REQUEST,
        Unauthorized => StatusCode::UNAUTHORIZED,
        Forbidden => StatusCode::FORBIDDEN,
        NotFound | UnknownAgent => StatusCode::NOT_FOUND,
        MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        RequestTimeout => StatusCode::REQUEST_TIMEOUT,
        AgentExists | CallEnded | Conflict | ThreadExists | ThreadBusy | NotInterrupted | NotRetryable
        | IncompatibleTopology | ConfigurationError => StatusCode::CONFLICT,
        PreconditionFailed => StatusCode::PRECONDITION_FAILED,
        TooLarge | QuotaExceeded => StatusCode::PAYLOAD_TOO_LARGE,
        UnsupportedMediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        InvalidRequest | InvalidDecisions | IdempotencyKeyReused => StatusCode::UNPROCESSABLE_ENTITY,
        RateLimited | QueueFull => StatusCode::TOO_MANY_REQUESTS,
        CostLimit => StatusCode::PAYMENT_REQUIRED,
        Internal => StatusCode::INTERNAL_SERVER_ERROR,
        Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl IntoResponse for RequestError {
    fn into_response(self) -> Response {
        let status = http_status(self.code);
        let title = status.canonical_reason().unwrap_or_default();
        let problem = Problem { status: status.as_u16(), title, code: self.code, detail: self.detail };
        let retry_after =
            matches!(self.code, ErrorCode::QueueFull | ErrorCode::Unavailable).then_some([(header::RETRY_AFTER, "1")]);
        let challenge =
            (self.code == ErrorCode::Unauthorized).then_some([(header::WWW_AUTHENTICATE, "Bearer realm=\"holdfast\"")]);
        (status, retry_after, challenge, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(problem)).into_response()
    }
}
