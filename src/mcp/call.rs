//! One call of an MCP tool. A call is sent again in only two cases: a 404 has shown that the server did not accept it,
//! or the server asks for the call to be continued.

use std::time::Duration;

use rmcp::model::{CallToolRequest, CallToolRequestParams, ErrorCode, ErrorData, ProgressNotificationParam};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::client::McpServerClient;
use super::connection::{McpConnection, ProgressCallback};
use super::error::{McpCallError, McpRequestError};
use super::progress::McpProgressOutput;
use super::result::McpToolResult;
use crate::core::protocol::{ToolArgs, ToolError, ToolErrorCode};

/// The errors that some servers send in place of a 404 when they have forgotten a session.
const SESSION_ERRORS: [ErrorCode; 3] = [ErrorCode::INVALID_REQUEST, ErrorCode(-32000), ErrorCode(-32001)];
/// The key of `_meta` that has the call's id, which a server can use as an idempotency key.
const CALL_ID_KEY: &str = "holdfast/call_id";
const ROUND_PAUSE: Duration = Duration::from_millis(250);
const CHECK_BEFORE_REPEATING: &str = "The call may have taken effect; check before repeating it.";

/// Calls the tool that the server knows as `name`.
pub async fn call(
    server_client: &McpServerClient,
    name: &str,
    args: ToolArgs,
    call_id: Option<&str>,
    cancel: &CancellationToken,
    output: McpProgressOutput<'_>,
) -> Result<McpToolResult, McpCallError> {
    let mut params = CallToolRequestParams::new(name.to_owned()).with_arguments(args);
    if let Some(id) = call_id {
        params.meta.get_or_insert_default().insert(CALL_ID_KEY.into(), id.into());
    }
    tokio::select! {
        biased;
        () = cancel.cancelled() => {
            Err(call_error(ToolErrorCode::Cancelled, format!("The call was cancelled. {CHECK_BEFORE_REPEATING}")))
        }
        outcome = send(server_client, params, output) => outcome,
    }
}

async fn send(
    server_client: &McpServerClient,
    params: CallToolRequestParams,
    mut output: McpProgressOutput<'_>,
) -> Result<McpToolResult, McpCallError> {
    let mut has_renewed_session = false;
    loop {
        let connection = server_client
            .connection()
            .await
            .map_err(|cause| to_call_error(server_client, McpRequestError::NotAccepted(cause)))?;
        let progressed = Notify::new();
        let mut on_progress = |notification: &ProgressNotificationParam| {
            progressed.notify_one();
            output.show(notification, |message| server_client.redactor.for_display(message));
        };
        let outcome = tokio::select! {
            biased;
            outcome = send_rounds(&connection, params.clone(), &mut on_progress) => outcome,
            error = wait_for_timeout(server_client, &progressed) => return Err(error),
        };
        match outcome {
            Ok(result) if result["resultType"] == "input_required" => {
                let message = server_client.sentence("asks for input that Holdfast cannot give.");
                return Err(call_error(ToolErrorCode::ToolFailed, format!("{message} {CHECK_BEFORE_REPEATING}")));
            }
            Ok(result) => return Ok(McpToolResult::parse(&result)),
            Err(McpRequestError::SessionExpired) if !has_renewed_session => has_renewed_session = true,
            Err(error) => {
                if server_client.is_http()
                    && matches!(&error, McpRequestError::ErrorResponse(error) if SESSION_ERRORS.contains(&error.code))
                {
                    connection.retire();
                }
                return Err(to_call_error(server_client, error));
            }
        }
    }
}

/// Completes when the server has been silent for its `timeout`, or when the whole call has taken its `max_timeout`.
async fn wait_for_timeout(server_client: &McpServerClient, progressed: &Notify) -> McpCallError {
    let silence = async { while timeout(server_client.timeout, progressed.notified()).await.is_ok() {} };
    let cause = match timeout(server_client.max_timeout, silence).await {
        Ok(()) => format!("did not answer within {} s.", server_client.timeout.as_secs_f64()),
        Err(_) => format!("did not finish within its max_timeout of {} s.", server_client.max_timeout.as_secs_f64()),
    };
    call_error(ToolErrorCode::Timeout, format!("{} {CHECK_BEFORE_REPEATING}", server_client.sentence(&cause)))
}

/// Sends the call until it has a result. A server may return its state in place of a result, and is then called again
/// with that state.
async fn send_rounds(
    connection: &McpConnection,
    mut params: CallToolRequestParams,
    on_progress: ProgressCallback<'_>,
) -> Result<Value, McpRequestError> {
    loop {
        let request = CallToolRequest::new(params.clone()).into();
        let result = match connection.request_with_progress(request, on_progress).await {
            // An earlier round may have acted.
            Err(error @ (McpRequestError::SessionExpired | McpRequestError::NotAccepted(_)))
                if params.request_state.is_some() =>
            {
                return Err(McpRequestError::OutcomeUnknown(error.to_string()));
            }
            result => result?,
        };
        let asks_nothing = result["inputRequests"].as_object().is_none_or(|requests| requests.is_empty());
        match result["requestState"].as_str() {
            Some(state) if result["resultType"] == "input_required" && asks_nothing => {
                params.request_state = Some(state.to_owned());
            }
            _ => return Ok(result),
        }
        sleep(ROUND_PAUSE).await;
    }
}

/// Turns a failed request into the error for the model, which says whether the call may have run.
fn to_call_error(server_client: &McpServerClient, error: McpRequestError) -> McpCallError {
    let build = |code, what: &str, advice| {
        call_error(code, format!("{}. {advice}", server_client.sentence(&format!("{what}: {error}"))))
    };
    match &error {
        McpRequestError::SessionExpired | McpRequestError::NotAccepted(_) => {
            build(ToolErrorCode::Unavailable, "is unavailable", "The call did not run.")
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

fn call_error(code: ToolErrorCode, message: String) -> McpCallError {
    McpCallError { error: ToolError { code, retryable: code == ToolErrorCode::Unavailable }, message }
}
