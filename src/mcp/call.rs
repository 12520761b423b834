//! One call of a tool. It is sent again only after a 404 has shown that the server did not take it, or where the server
//! asks for it to go on.

use std::time::Duration;

use rmcp::model::{CallToolRequest, CallToolRequestParams, ErrorCode, ErrorData};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Fault};
use super::link::Link;
use super::{Failure, Reply, reply};
use crate::protocol::{Args, ToolError, ToolErrorCode as Code};

/// What servers answer, in place of a 404, to a session that they have forgotten.
const SESSION_ERRORS: [ErrorCode; 3] = [ErrorCode::INVALID_REQUEST, ErrorCode(-32000), ErrorCode(-32001)];
const ROUND_PAUSE: Duration = Duration::from_millis(250);
const CHECK_FIRST: &str = "The call may have taken effect; check before repeating it.";

pub async fn call(link: &Link, name: &str, args: Args, cancel: &CancellationToken) -> Result<Reply, Failure> {
    let params = CallToolRequestParams::new(name.to_owned()).with_arguments(args);
    tokio::select! {
        biased;
        () = cancel.cancelled() => Err(failure(Code::Cancelled, format!("The call was cancelled. {CHECK_FIRST}"))),
        outcome = send(link, params) => outcome,
    }
}

async fn send(link: &Link, params: CallToolRequestParams) -> Result<Reply, Failure> {
    let mut renewed = false;
    loop {
        let connection = link.connection().await.map_err(|cause| explain(link, Fault::NotTaken(cause)))?;
        let Ok(outcome) = timeout(link.timeout, rounds(&connection, params.clone())).await else {
            let late = link.say(&format!("did not answer within {} s.", link.timeout.as_secs_f64()));
            return Err(failure(Code::Timeout, format!("{late} {CHECK_FIRST}")));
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

/// A server may hand back its state in place of a result, to be called again with it.
async fn rounds(connection: &Connection, mut params: CallToolRequestParams) -> Result<Value, Fault> {
    loop {
        let result = match connection.request(CallToolRequest::new(params.clone()).into()).await {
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
