//! The routes under `/tool-calls`, by which an application's workers claim, run and answer calls.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use super::executions::{WaitSeconds, idempotency_key};
use crate::api::http::SharedApiState;
use crate::api::http::extract::{JsonBody, Path, Query};
use crate::core::protocol::{CallId, Owner, RequestError, WorkerAnswer, WorkerCall};
use crate::engine::commands::{AnswerWorkerCall, ClaimWorkerCalls, ReleaseWorkerCall, RenewWorkerCall};

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(claim_tool_calls))
        .routes(routes!(renew_tool_call))
        .routes(routes!(answer_tool_call))
        .routes(routes!(release_tool_call))
}

fn parse_call_id(text: &str) -> Result<CallId, RequestError> {
    CallId::parse(text).ok_or_else(|| RequestError::not_found(format!("there is no call {text:.100}")))
}

/// An empty object.
#[derive(Serialize, ToSchema)]
struct ToolCallReceipt {}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ClaimParams {
    /// Hold the answer for up to this many seconds, until there is a call.
    #[param(minimum = 0, maximum = 3600, value_type = Option<f64>)]
    wait: Option<WaitSeconds>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ToolCallClaimRequest {
    /// The name of the main agent, also for the calls of its subagents.
    agent: String,
    /// The names of the tools and hooks that this worker can run.
    #[schema(min_items = 1, max_items = 5000)]
    tools: Vec<String>,
    /// The most calls to claim. The default is 1.
    #[schema(minimum = 1, maximum = 100)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct ClaimedToolCalls {
    /// Empty if no call came in time.
    items: Vec<WorkerCall>,
}

/// Claim calls for a worker
///
/// Each call goes to one worker, which must send a heartbeat or the result within `lease_seconds`. For the roles
/// `service` and `admin`.
#[utoipa::path(post, path = "/tool-calls/claim", tag = "tool-calls",
    params(ClaimParams, ("Idempotency-Key" = Option<String>, Header, description = "Repeating a claim with its key gives the same calls")),
    request_body = ToolCallClaimRequest,
    responses((status = OK, description = "The calls", body = ClaimedToolCalls)))]
async fn claim_tool_calls(
    State(app): SharedApiState,
    worker: Owner,
    Query(params): Query<ClaimParams>,
    headers: HeaderMap,
    JsonBody(request): JsonBody<ToolCallClaimRequest>,
) -> Result<Json<ClaimedToolCalls>, RequestError> {
    let claim = ClaimWorkerCalls {
        worker,
        agent: request.agent,
        names: request.tools,
        limit: request.limit.unwrap_or(1),
        wait: params.wait.map_or(Duration::ZERO, |wait| wait.0),
        idempotency_key: idempotency_key(&headers)?,
    };
    Ok(Json(ClaimedToolCalls { items: app.engine().execute_while_awaited(claim).await? }))
}

#[derive(Serialize, ToSchema)]
struct ToolCallHeartbeat {
    /// Whether the call has ended in any way, so that the worker should stop.
    cancelled: bool,
}

/// Renew the claim on a call
#[utoipa::path(post, path = "/tool-calls/{id}/heartbeat", tag = "tool-calls", params(("id" = CallId, Path)),
    responses((status = OK, description = "Whether to stop", body = ToolCallHeartbeat)))]
async fn renew_tool_call(
    State(app): SharedApiState,
    worker: Owner,
    Path(id): Path<String>,
) -> Result<Json<ToolCallHeartbeat>, RequestError> {
    let goes_on = app.engine().execute(RenewWorkerCall { worker, id: parse_call_id(&id)? }).await?;
    Ok(Json(ToolCallHeartbeat { cancelled: !goes_on }))
}

/// Has either `content` or `error`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ToolCallResultRequest {
    /// Any JSON. For a tool, a string is text, a list of message content parts is those parts, and anything else is
    /// shown as JSON text. For a hook, it is the hook's answer.
    #[serde(default, deserialize_with = "even_if_null")]
    #[schema(value_type = Value, required = false)]
    content: Option<Value>,
    /// Why the call failed.
    error: Option<String>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// Answer a call
///
/// The result is durable by the time of the response. The same result may be sent again. Once the call has ended in
/// another way, the response is 409 `call_ended`.
#[utoipa::path(post, path = "/tool-calls/{id}/result", tag = "tool-calls", params(("id" = CallId, Path)),
    request_body = ToolCallResultRequest,
    responses((status = OK, description = "The result is stored", body = ToolCallReceipt)))]
async fn answer_tool_call(
    State(app): SharedApiState,
    worker: Owner,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<ToolCallResultRequest>,
) -> Result<Json<ToolCallReceipt>, RequestError> {
    let answer = match request {
        ToolCallResultRequest { content: Some(content), error: None } => WorkerAnswer::Content(content),
        // A generated client may send null for the field that it was not given.
        ToolCallResultRequest { content: None | Some(Value::Null), error: Some(error) } => WorkerAnswer::Error(error),
        _ => return Err(RequestError::invalid("send either `content` or `error`")),
    };
    app.engine().execute(AnswerWorkerCall { worker, id: parse_call_id(&id)?, answer }).await?;
    Ok(Json(ToolCallReceipt {}))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ToolCallReleaseRequest {
    /// The `attempt` of the claim. It may be left out if it is 1.
    attempt: Option<i64>,
}

/// Give back a call that the worker has not begun
///
/// The call is given out again, whether or not its tool is idempotent.
#[utoipa::path(post, path = "/tool-calls/{id}/release", tag = "tool-calls", params(("id" = CallId, Path)),
    request_body = ToolCallReleaseRequest,
    responses((status = OK, description = "The claim has ended", body = ToolCallReceipt)))]
async fn release_tool_call(
    State(app): SharedApiState,
    worker: Owner,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<ToolCallReleaseRequest>,
) -> Result<Json<ToolCallReceipt>, RequestError> {
    app.engine().execute(ReleaseWorkerCall { worker, id: parse_call_id(&id)?, attempt: request.attempt }).await?;
    Ok(Json(ToolCallReceipt {}))
}
