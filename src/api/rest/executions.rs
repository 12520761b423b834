//! The routes under `/executions`, which start, read, watch, resume, cancel and retry executions.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use super::event_stream::EventStream;
use crate::api::http::extract::{JsonBody, Path, Query, parse_execution_id};
use crate::api::http::{ApiState, SharedApiState, sse};
use crate::api::wait::{DEFAULT_CANCEL_WAIT, MAX_WAIT};
use crate::core::protocol::{
    Decision, Execution, ExecutionId, ExecutionStatus, JournalPosition, ModelCallReport, Owner, Page, PageRequest,
    RequestError, StartRequest, ThreadId,
};
use crate::engine::commands::{
    AcceptedDecisions, AcceptedExecution, CancelAsCaller, CancelledExecution, Decide, Retry, Start, StartOptions,
};
use crate::engine::queries::ExecutionQuery;

const MAX_WAIT_SECONDS: f64 = MAX_WAIT.as_secs_f64();

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResumeRequest {
    /// One for each pending interrupt that the caller may decide, by its id.
    decisions: BTreeMap<String, Decision>,
}

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(start_execution, list_executions))
        .routes(routes!(get_execution))
        .routes(routes!(watch_execution))
        .routes(routes!(resume_execution))
        .routes(routes!(cancel_execution))
        .routes(routes!(retry_execution))
        .routes(routes!(list_model_calls))
}

/// The query parameters of every route that responds with one execution.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ExecutionParams {
    /// Hold the answer for up to this many seconds, until the execution is neither queued nor running.
    #[param(minimum = 0, maximum = 3600, value_type = Option<f64>)]
    wait: Option<WaitSeconds>,
    #[param(inline)]
    include: Option<ExecutionInclude>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct WaitSeconds(pub Duration);

impl TryFrom<f64> for WaitSeconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        if !(0.0..=MAX_WAIT_SECONDS).contains(&seconds) {
            return Err(format!("expected 0 to {MAX_WAIT_SECONDS} seconds"));
        }
        // `abs` is for negative zero, which the range includes.
        Ok(Self(Duration::from_secs_f64(seconds.abs())))
    }
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Include)]
enum ExecutionInclude {
    State,
}

impl ExecutionParams {
    /// Waits as long as the parameters ask, and returns the execution with the parts that they include.
    async fn read_execution(
        &self,
        app: &ApiState,
        owner: &Owner,
        id: ExecutionId,
    ) -> Result<Json<Execution>, RequestError> {
        let wait = self.wait.map_or(Duration::ZERO, |wait| wait.0);
        let executions = app.engine().executions();
        Ok(Json(match self.include {
            Some(ExecutionInclude::State) => executions.get_with_state(owner, id, wait).await?,
            None => executions.get_with_early_cancel(owner, id, wait).await?,
        }))
    }
}

/// Start an execution
///
/// With `Accept: text/event-stream`, the answer is its events until the next pause or the end. A client that
/// disconnects never stops it.
#[utoipa::path(post, path = "/executions", tag = "executions",
    params(ExecutionParams, ("Idempotency-Key" = Option<String>, Header, description = "Repeating a request with its key gives the same execution")),
    request_body = StartRequest,
    responses(
        (status = CREATED, description = "The execution", body = Execution),
        (status = OK, description = "Its events", body = EventStream, content_type = "text/event-stream")))]
async fn start_execution(
    State(app): SharedApiState,
    owner: Owner,
    Query(params): Query<ExecutionParams>,
    headers: HeaderMap,
    JsonBody(request): JsonBody<StartRequest>,
) -> Result<Response, RequestError> {
    let options = StartOptions { idempotency_key: idempotency_key(&headers)?, ..StartOptions::default() };
    let started = app.engine().execute(Start { owner: owner.clone(), request, options }).await?;
    respond_to_start(&app, &owner, &params, &headers, started).await
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, RequestError> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = value.to_str().map_err(|_| RequestError::invalid("an Idempotency-Key must be printable ASCII"))?;
    Ok(Some(key.to_owned()))
}

/// Responds with a new execution, or with its events if the client asks for an event stream.
async fn respond_to_start(
    app: &ApiState,
    owner: &Owner,
    params: &ExecutionParams,
    headers: &HeaderMap,
    started: AcceptedExecution,
) -> Result<Response, RequestError> {
    let location = [(header::LOCATION, format!("/api/v1/executions/{}", started.execution))];
    if sse::is_requested(headers) {
        return Ok((location, sse::watch_response(started.watch, app.heartbeat)).into_response());
    }
    drop(started.watch);
    Ok((StatusCode::CREATED, location, params.read_execution(app, owner, started.execution).await?).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ExecutionListParams {
    status: Option<ExecutionStatus>,
    thread_id: Option<ThreadId>,
    /// For an admin: list every user's executions, each with its `user` and without any content.
    all: Option<bool>,
    /// With `all`: only this user's.
    user: Option<String>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// List executions, newest first
#[utoipa::path(get, path = "/executions", tag = "executions", params(ExecutionListParams),
    responses((status = OK, description = "A page of executions", body = Page<Execution>)))]
async fn list_executions(
    State(app): SharedApiState,
    owner: Owner,
    Query(ExecutionListParams { status, thread_id, all, user, limit, cursor }): Query<ExecutionListParams>,
) -> Result<Json<Page<Execution>>, RequestError> {
    let query = ExecutionQuery { status, thread_id };
    let paging = PageRequest { limit, cursor };
    let executions = app.engine().executions();
    if all.unwrap_or_default() {
        return executions.list_for_admin(&owner, user.as_deref(), query, &paging).await.map(Json);
    }
    if user.is_some() {
        return Err(RequestError::invalid("user narrows an admin's list of all users' executions; add all=true"));
    }
    executions.list(&owner, query, &paging).await.map(Json)
}

/// Get an execution
#[utoipa::path(get, path = "/executions/{id}", tag = "executions",
    params(("id" = ExecutionId, Path), ExecutionParams),
    responses((status = OK, description = "The execution", body = Execution)))]
async fn get_execution(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(params): Query<ExecutionParams>,
) -> Result<Json<Execution>, RequestError> {
    params.read_execution(&app, &owner, parse_execution_id(&id)?).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WatchParams {
    /// The id of the last event that was received. `Last-Event-ID` beats it.
    after: Option<i64>,
}

/// Watch an execution
///
/// Replays its events from the start, or after the given one. The stream stays open through pauses and closes after
/// the last event.
#[utoipa::path(get, path = "/executions/{id}/events", tag = "executions",
    params(("id" = ExecutionId, Path), WatchParams, ("Last-Event-ID" = Option<i64>, Header)),
    responses(
        (status = OK, description = "The events", body = EventStream, content_type = "text/event-stream"),
        (status = NO_CONTENT, description = "It has ended, and there is nothing left to send")))]
async fn watch_execution(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(WatchParams { after }): Query<WatchParams>,
    headers: HeaderMap,
) -> Result<Response, RequestError> {
    let after = JournalPosition(last_event_id(&headers)?.or(after).unwrap_or_default());
    Ok(match app.engine().executions().watch(&owner, parse_execution_id(&id)?, after).await? {
        Some(watch) => sse::watch_response(watch, app.heartbeat),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<i64>, RequestError> {
    let Some(value) = headers.get("last-event-id").filter(|value| !value.is_empty()) else { return Ok(None) };
    match value.to_str().map(str::parse) {
        Ok(Ok(id)) => Ok(Some(id)),
        _ => Err(RequestError::invalid("Last-Event-ID must be the integer id of an event")),
    }
}

/// Answer an execution's interrupts
///
/// The decisions must answer exactly the pending ids that the caller may decide, else nothing is applied. The execution
/// goes on once nothing is left for anyone else. With `Accept: text/event-stream`, the answer is the events until the
/// next pause or the end. A reviewer gets the execution without its content, or only the event of the decisions.
#[utoipa::path(post, path = "/executions/{id}/resume", tag = "executions",
    params(("id" = ExecutionId, Path), ExecutionParams),
    request_body = ResumeRequest,
    responses((status = OK, description = "The execution, or its events",
        content((Execution = "application/json"), (EventStream = "text/event-stream")))))]
async fn resume_execution(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(params): Query<ExecutionParams>,
    headers: HeaderMap,
    JsonBody(request): JsonBody<ResumeRequest>,
) -> Result<Response, RequestError> {
    let decide = Decide { user: owner.clone(), execution: parse_execution_id(&id)?, decisions: request.decisions };
    let resumed = match app.engine().execute(decide).await? {
        AcceptedDecisions::OfOwner(resumed) => resumed,
        AcceptedDecisions::OfReviewer(review) if sse::is_requested(&headers) => {
            return Ok(sse::events_response(review.event().await?.as_slice(), app.heartbeat));
        }
        AcceptedDecisions::OfReviewer(review) => {
            let wait = params.wait.map_or(Duration::ZERO, |wait| wait.0);
            return Ok(Json(review.execution(app.engine().executions(), wait).await?).into_response());
        }
    };
    if sse::is_requested(&headers) {
        return Ok(sse::watch_response(resumed.watch, app.heartbeat));
    }
    drop(resumed.watch);
    Ok(params.read_execution(&app, &owner, resumed.execution).await?.into_response())
}

/// Cancel an execution
///
/// Stops the model and the commands, and leaves the thread usable. One that has ended stays as it is. Here `wait` is
/// 5 seconds by default. An admin may cancel any user's execution, and gets it without any content.
#[utoipa::path(post, path = "/executions/{id}/cancel", tag = "executions",
    params(("id" = ExecutionId, Path), ExecutionParams),
    responses((status = OK, description = "The execution", body = Execution)))]
async fn cancel_execution(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(params): Query<ExecutionParams>,
) -> Result<Json<Execution>, RequestError> {
    let id = parse_execution_id(&id)?;
    let cancelled = app.engine().execute(CancelAsCaller { caller: owner.clone(), execution: id }).await?;
    let wait = params.wait.unwrap_or(WaitSeconds(DEFAULT_CANCEL_WAIT));
    if cancelled == CancelledExecution::OfAnotherUser {
        return app.engine().executions().get_for_admin(&owner, id, wait.0).await.map(Json);
    }
    ExecutionParams { wait: Some(wait), ..params }.read_execution(&app, &owner, id).await
}

/// Retry a failed execution
///
/// Starts a new execution that goes on from where this one failed, with no new message. No call runs again. The failed
/// execution must be its thread's last. With `Accept: text/event-stream`, the answer is the new one's events until the
/// next pause or the end.
#[utoipa::path(post, path = "/executions/{id}/retry", tag = "executions",
    params(("id" = ExecutionId, Path), ExecutionParams),
    responses(
        (status = CREATED, description = "The new execution", body = Execution),
        (status = OK, description = "Its events", body = EventStream, content_type = "text/event-stream")))]
async fn retry_execution(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(params): Query<ExecutionParams>,
    headers: HeaderMap,
) -> Result<Response, RequestError> {
    let started = app.engine().execute(Retry { owner: owner.clone(), failed: parse_execution_id(&id)? }).await?;
    respond_to_start(&app, &owner, &params, &headers, started).await
}

/// List an execution's requests to models, oldest first
#[utoipa::path(get, path = "/executions/{id}/model-calls", tag = "executions", params(("id" = ExecutionId, Path), PageRequest),
    responses((status = OK, description = "A page of requests", body = Page<ModelCallReport>)))]
async fn list_model_calls(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<ModelCallReport>>, RequestError> {
    app.engine().executions().model_calls(&owner, parse_execution_id(&id)?, &paging).await.map(Json)
}
