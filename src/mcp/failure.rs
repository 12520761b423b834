//! Words the failure of a call for the model. Each message says whether the call may have run.

use rmcp::model::{ErrorCode, ErrorData};

use super::client::McpServerClient;
use super::error::{McpCallError, McpRequestError};
use crate::core::protocol::{ToolError, ToolErrorCode};

const CHECK_BEFORE_REPEATING: &str = "The call may have taken effect; check before repeating it.";
pub const DID_NOT_RUN: &str = "The call did not run.";

pub fn call_error(code: ToolErrorCode, message: String) -> McpCallError {
    McpCallError { error: ToolError { code, retryable: code == ToolErrorCode::Unavailable }, message }
}

/// Returns the error of a call that the server had begun. `predicate` says what the server did.
pub fn unfinished(server_client: &McpServerClient, code: ToolErrorCode, predicate: &str) -> McpCallError {
    call_error(code, format!("{} {CHECK_BEFORE_REPEATING}", server_client.sentence(predicate)))
}

pub fn cancelled() -> McpCallError {
    call_error(ToolErrorCode::Cancelled, format!("The call was cancelled. {CHECK_BEFORE_REPEATING}"))
}

pub fn fell_silent(server_client: &McpServerClient) -> McpCallError {
    let seconds = server_client.timeout.as_secs_f64();
    unfinished(server_client, ToolErrorCode::Timeout, &format!("did not answer within {seconds} s."))
}

pub fn overran(server_client: &McpServerClient) -> McpCallError {
    let seconds = server_client.max_timeout.as_secs_f64();
    unfinished(server_client, ToolErrorCode::Timeout, &format!("did not finish within its max_timeout of {seconds} s."))
}

pub fn of_request(server_client: &McpServerClient, error: McpRequestError) -> McpCallError {
    let build = |code, what: &str, advice| {
        call_error(code, format!("{}. {advice}", server_client.sentence(&format!("{what}: {error}"))))
    };
    match &error {
        McpRequestError::SessionExpired | McpRequestError::NotAccepted(_) | McpRequestError::NeedsSignIn(_) => {
            build(ToolErrorCode::Unavailable, "is unavailable", DID_NOT_RUN)
        }
        McpRequestError::OutcomeUnknown(_) => {
            build(ToolErrorCode::OutcomeUnknown, "failed during the call", CHECK_BEFORE_REPEATING)
        }
        McpRequestError::TooLarge => build(ToolErrorCode::LimitExceeded, "ran the call", "Ask for less."),
        McpRequestError::ErrorResponse(ErrorData { code, message, data }) => {
            let code = if *code == ErrorCode::INVALID_PARAMS {
                ToolErrorCode::InvalidArguments
            } else {
                ToolErrorCode::ToolFailed
            };
            let details = data.as_ref().map(|data| format!(" {data}")).unwrap_or_default();
            call_error(code, server_client.sentence(&format!("answered with an error: {message}{details}")))
        }
    }
}
