//! `/executions`.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::openapi::EventFrame;
use crate::api::http::App;
use crate::api::http::extract::{Body, Path, Query, execution_id};
use crate::api::http::{Shared, sse};
use crate::core::protocol::{
    Error, Execution, ExecutionId, ExecutionStatus, ModelCallReport, Owner, Page, Position, ThreadId,
};
use crate::runtime::{Acknowledged, ExecutionQuery, Paging, ResumeRequest, StartRequest};

pub const MAX_WAIT: Duration = Duration::from_secs(3600);
const MAX_WAIT_SECONDS: f64 = MAX_WAIT.as_secs_f64();
/// A cancel takes moments, and its caller expects to be told `cancelled`.
pub const CANCEL_WAIT: Duration = Duration::from_secs(5);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(start_execution, list_executions))
        .routes(routes!(get_execution))
        .routes(routes!(watch_execution))
        .routes(routes!(resume_execution))
        .routes(routes!(cancel_execution))
        .routes(routes!(retry_execution))
        .routes(routes!(list_model_calls))
}

/// How a route that gives one execution should give it.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct View {
    /// Hold the answer for up to this many seconds, until the execution is neither queued nor running.
    #[param(minimum = 0, maximum = 3600, value_type = Option<f64>)]
    wait: Option<Wait>,
    #[param(inline)]
    include: Option<Include>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Wait(Duration);

impl TryFrom<f64> for Wait {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        match (0.0..=MAX_WAIT_SECONDS).contains(&seconds) {
            true => Ok(Self(Duration::from_secs_f64(seconds.abs()))),
            false => Err(format!("expected 0 to {MAX_WAIT_SECONDS} seconds")),
        }
    }
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Include {
    State,
}

impl View {
    async fn of(&self, app: &App, owner: &Owner, id: ExecutionId) -> Result<Json<Execution>, Error> {
        let wait = self.wait.map_or(Duration::ZERO, |wait| wait.0);
        app.runtime.execution(owner, id, wait, self.include.is_some()).await.map(Json)
    }
}

/// Start an execution
///
/// With `Accept: text/event-stream`, the answer is its events until the next pause or the end. A client that
/// disconnects never stops it.
#[utoipa::path(post, path = "/executions", tag = "executions",
    params(View, ("Idempotency-Key" = Option<String>, Header, description = "Repeating a request with its key gives the same execution")),
    request_body = StartRequest,
    responses(
        (status = CREATED, description = "The execution", body = Execution),
        (status = OK, description = "Its events", body = EventFrame, content_type = "text/event-stream")))]
async fn start_execution(
    State(app): Shared,
    owner: Owner,
    Query(view): Query<View>,
    headers: HeaderMap,
    Body(request): Body<StartRequest>,
) -> Result<Response, Error> {
    let key = headers.get("idempotency-key").map(|key| key.to_str().map(str::to_owned)).transpose();
    let key = key.map_err(|_| Error::invalid("an Idempotency-Key must be printable ASCII"))?;
    let started = app.runtime.start(owner.clone(), request, key).await?;
    created(&app, &owner, &view, &headers, started).await
}

/// A new execution, or its events where the client asks for those.
async fn created(
    app: &App,
    owner: &Owner,
    view: &View,
    headers: &HeaderMap,
    started: Acknowledged,
) -> Result<Response, Error> {
    let location = [(header::LOCATION, format!("/api/v1/executions/{}", started.execution))];
    if sse::is_wanted(headers) {
        return Ok((location, sse::respond(started.watch, app.heartbeat)).into_response());
    }
    drop(started.watch);
    Ok((StatusCode::CREATED, location, view.of(app, owner, started.execution).await?).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    status: Option<ExecutionStatus>,
    thread_id: Option<ThreadId>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// List executions, newest first
#[utoipa::path(get, path = "/executions", tag = "executions", params(Listing),
    responses((status = OK, description = "A page of executions", body = Page<Execution>)))]
async fn list_executions(
    State(app): Shared,
    owner: Owner,
    Query(Listing { status, thread_id, limit, cursor }): Query<Listing>,
) -> Result<Json<Page<Execution>>, Error> {
    app.runtime.executions(&owner, ExecutionQuery { status, thread_id }, &Paging { limit, cursor }).await.map(Json)
}

/// Get an execution
#[utoipa::path(get, path = "/executions/{id}", tag = "executions", params(("id" = ExecutionId, Path), View),
    responses((status = OK, description = "The execution", body = Execution)))]
async fn get_execution(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(view): Query<View>,
) -> Result<Json<Execution>, Error> {
    view.of(&app, &owner, execution_id(&id)?).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct After {
    /// The id of the last event that was received. `Last-Event-ID` beats it.
    after: Option<i64>,
}

/// Watch an execution
///
/// Replays its events from the start, or after the given one. The stream stays open through pauses and closes after
/// the last event.
#[utoipa::path(get, path = "/executions/{id}/events", tag = "executions",
    params(("id" = ExecutionId, Path), After, ("Last-Event-ID" = Option<i64>, Header)),
    responses(
        (status = OK, description = "The events", body = EventFrame, content_type = "text/event-stream"),
        (status = NO_CONTENT, description = "It has ended, and there is nothing left to send")))]
async fn watch_execution(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(After { after }): Query<After>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let last = headers.get("last-event-id").filter(|value| !value.is_empty()).map(|value| {
        let number = value.to_str().ok().and_then(|text| text.parse().ok());
        number.ok_or_else(|| Error::invalid("Last-Event-ID must be the integer id of an event"))
    });
    let after = Position(last.transpose()?.or(after).unwrap_or_default());
    Ok(match app.runtime.watch(&owner, execution_id(&id)?, after).await? {
        Some(watch) => sse::respond(watch, app.heartbeat),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// Answer an execution's interrupts
///
/// The decisions must answer exactly the pending ids, else nothing is applied. With `Accept: text/event-stream`, the
/// answer is the events until the next pause or the end.
#[utoipa::path(post, path = "/executions/{id}/resume", tag = "executions", params(("id" = ExecutionId, Path), View),
    request_body = ResumeRequest,
    responses((status = OK, description = "The execution, or its events",
        content((Execution = "application/json"), (EventFrame = "text/event-stream")))))]
async fn resume_execution(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(view): Query<View>,
    headers: HeaderMap,
    Body(request): Body<ResumeRequest>,
) -> Result<Response, Error> {
    let resumed = app.runtime.resume(owner.clone(), execution_id(&id)?, request).await?;
    if sse::is_wanted(&headers) {
        return Ok(sse::respond(resumed.watch, app.heartbeat));
    }
    drop(resumed.watch);
    Ok(view.of(&app, &owner, resumed.execution).await?.into_response())
}

/// Cancel an execution
///
/// Stops the model and the commands, and leaves the thread usable. One that has ended stays as it is. Here `wait` is
/// 5 seconds by default.
#[utoipa::path(post, path = "/executions/{id}/cancel", tag = "executions", params(("id" = ExecutionId, Path), View),
    responses((status = OK, description = "The execution", body = Execution)))]
async fn cancel_execution(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(view): Query<View>,
) -> Result<Json<Execution>, Error> {
    let id = execution_id(&id)?;
    app.runtime.cancel(owner.clone(), id).await?;
    View { wait: view.wait.or(Some(Wait(CANCEL_WAIT))), ..view }.of(&app, &owner, id).await
}

/// Retry a failed execution
///
/// Starts a new execution that goes on from where this one failed, with no new message. No call runs again. The failed
/// execution must be its thread's last. With `Accept: text/event-stream`, the answer is the new one's events until the
/// next pause or the end.
#[utoipa::path(post, path = "/executions/{id}/retry", tag = "executions", params(("id" = ExecutionId, Path), View),
    responses(
        (status = CREATED, description = "The new execution", body = Execution),
        (status = OK, description = "Its events", body = EventFrame, content_type = "text/event-stream")))]
async fn retry_execution(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(view): Query<View>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let started = app.runtime.retry(owner.clone(), execution_id(&id)?).await?;
    created(&app, &owner, &view, &headers, started).await
}

/// List an execution's requests to models, oldest first
#[utoipa::path(get, path = "/executions/{id}/model-calls", tag = "executions", params(("id" = ExecutionId, Path), Paging),
    responses((status = OK, description = "A page of requests", body = Page<ModelCallReport>)))]
async fn list_model_calls(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ModelCallReport>>, Error> {
    app.runtime.model_calls(&owner, execution_id(&id)?, &paging).await.map(Json)
}
