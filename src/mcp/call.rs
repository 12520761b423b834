//! One call of a tool. It is sent again only after a 404 has shown that the server did not take it, or where the server
//! asks for it to go on.

use std::time::Duration;

use rmcp::model::{CallToolRequest, CallToolRequestParams, ErrorCode, ErrorData, ProgressNotificationParam};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Fault, OnProgress};
use super::link::Link;
use super::progress::ProgressOutput;
use super::{Failure, Reply, reply};
use crate::core::protocol::{Args, ToolError, ToolErrorCode as Code};

/// What servers answer, in place of a 404, to a session that they have forgotten.
const SESSION_ERRORS: [ErrorCode; 3] = [ErrorCode::INVALID_REQUEST, ErrorCode(-32000), ErrorCode(-32001)];
const ROUND_PAUSE: Duration = Duration::from_millis(250);
const CHECK_FIRST: &str = "The call may have taken effect; check before repeating it.";

pub async fn call(
    link: &Link,
    name: &str,
    args: Args,
    cancel: &CancellationToken,
    output: ProgressOutput<'_>,
) -> Result<Reply, Failure> {
    let params = CallToolRequestParams::new(name.to_owned()).with_arguments(args);
    tokio::select! {
        biased;
        () = cancel.cancelled() => Err(failure(Code::Cancelled, format!("The call was cancelled. {CHECK_FIRST}"))),
        outcome = send(link, params, output) => outcome,
    }
}

async fn send(link: &Link, params: CallToolRequestParams, mut output: ProgressOutput<'_>) -> Result<Reply, Failure> {
    let mut renewed = false;
    loop {
        let connection = link.connection().await.map_err(|cause| explain(link, Fault::NotTaken(cause)))?;
        let progressed = Notify::new();
        let mut on_progress = |notification: &ProgressNotificationParam| {
            progressed.notify_one();
            output.show(notification, |message| link.redactor.public(message));
        };
        let outcome = tokio::select! {
            biased;
            outcome = rounds(&connection, params.clone(), &mut on_progress) => outcome,
            failure = time_out(link, &progressed) => return Err(failure),
        };
        match outcome {
            Ok(result) if result["resultType"] == "input_required" => {
                let unmet = link.say("asks for input that Holdfast cannot give.");
                return Err(failure(Code::ToolFailed, format!("{unmet} {CHECK_FIRST}")));
            }
            Ok(result) => return Ok(reply::read(&result)),
            Err(Fault::Expired) if !renewed => renewed = true,
            Err(fault) => {
                if link.is_http() && matches!(&fault, Fault::Answered(error) if SESSION_ERRORS.contains(&error.code)) {
                    connection.retire();
                }
                return Err(explain(link, fault));
            }
        }
    }
}

/// Ends when the server has been silent for its `timeout`, or the call has taken its `max_timeout` in all.
async fn time_out(link: &Link, progressed: &Notify) -> Failure {
    let silence = async { while timeout(link.timeout, progressed.notified()).await.is_ok() {} };
    let cause = match timeout(link.max_timeout, silence).await {
        Ok(()) => format!("did not answer within {} s.", link.timeout.as_secs_f64()),
        Err(_) => format!("did not finish within its max_timeout of {} s.", link.max_timeout.as_secs_f64()),
    };
    failure(Code::Timeout, format!("{} {CHECK_FIRST}", link.say(&cause)))
}

/// A server may hand back its state in place of a result, to be called again with it.
async fn rounds(
    connection: &Connection,
    mut params: CallToolRequestParams,
    on_progress: OnProgress<'_>,
) -> Result<Value, Fault> {
    loop {
        let request = CallToolRequest::new(params.clone()).into();
        let result = match connection.request_with_progress(request, on_progress).await {
            // An earlier round may have acted.
            Err(fault @ (Fault::Expired | Fault::NotTaken(_))) if params.request_state.is_some() => {
                return Err(Fault::Lost(fault.to_string()));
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

fn explain(link: &Link, fault: Fault) -> Failure {
    let with = |code, what: &str, advice| failure(code, format!("{}. {advice}", link.say(&format!("{what}: {fault}"))));
    match &fault {
        Fault::Expired | Fault::NotTaken(_) => with(Code::Unavailable, "is unavailable", "The call did not run."),
        Fault::Lost(_) => with(Code::OutcomeUnknown, "failed during the call", CHECK_FIRST),
        Fault::TooLarge => with(Code::LimitExceeded, "ran the call", "Ask for less."),
        Fault::Answered(ErrorData { code, message, data }) => {
            let code = if *code == ErrorCode::INVALID_PARAMS { Code::InvalidArguments } else { Code::ToolFailed };
            let details = data.as_ref().map(|data| format!(" {data}")).unwrap_or_default();
            failure(code, link.say(&format!("answered with an error: {message}{details}")))
        }
    }
}

fn failure(code: Code, message: String) -> Failure {
    Failure { error: ToolError { code, retryable: code == Code::Unavailable }, message }
}
