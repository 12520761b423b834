//! The `/runs` and `/threads/{id}/runs` routes.

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::listing::{DEFAULT_LIMIT, select_fields};
use super::parse::{QueryPairs, parse_json};
use super::render;
use super::run_body::RunBody;
use super::run_control::{CancelAction, RunWatch, RunWatchStart, cancel_run, cancel_runs, delete_run};
use super::run_stream::{RunEventId, run_frames};
use crate::api::http::extract::{JsonBody, Path, Query, parse_thread_id};
use crate::api::http::{ApiState, SharedApiState, sse};
use crate::core::protocol::{ExecutionRun, Owner, RequestError, RunStatus, ThreadId};
use crate::engine::queries::RunRecord;

const MAX_BATCH_RUNS: usize = 100;
const MAX_CANCELLED_RUNS: usize = 1000;

pub fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/runs", post(create))
        .route("/runs/stream", post(create_and_stream))
        .route("/runs/wait", post(create_and_wait))
        .route("/runs/batch", post(create_batch))
        .route("/runs/cancel", post(cancel_many))
        .route("/runs/{run}", get(get_run))
        .route("/runs/{run}/stream", get(join_stream))
        .route("/threads/{thread}/runs", get(list).post(create))
        .route("/threads/{thread}/runs/stream", post(create_and_stream))
        .route("/threads/{thread}/runs/wait", post(create_and_wait))
        .route("/threads/{thread}/runs/{run}", get(get_run).delete(delete))
        .route("/threads/{thread}/runs/{run}/join", get(join))
        .route("/threads/{thread}/runs/{run}/stream", get(join_stream))
        .route("/threads/{thread}/runs/{run}/cancel", post(cancel))
}

/// The ids in a route's path. Each route has only some of them.
#[derive(Deserialize)]
struct RunPath {
    thread: Option<String>,
    run: Option<String>,
}

impl RunPath {
    fn thread(&self) -> Result<Option<ThreadId>, RequestError> {
        self.thread.as_deref().map(parse_thread_id).transpose()
    }

    async fn find_run(&self, app: &ApiState, owner: &Owner) -> Result<RunRecord, RequestError> {
        let thread = self.thread()?;
        let id = self.run.as_deref().unwrap_or_default();
        let missing = || RequestError::not_found(format!("there is no run {id:.100}"));
        let record = app.engine().runs().get(owner, id.parse().map_err(|_| missing())?).await?;
        if thread.is_none_or(|thread| thread == record.run().thread_id) { Ok(record) } else { Err(missing()) }
    }
}

/// Returns the headers that say where to reconnect, and where the run is. Clients append these paths to their own base
/// URL, so the paths lack the prefix.
fn location_headers(run: &ExecutionRun, reconnect_route: &str) -> [(HeaderName, String); 2] {
    let path = format!("/threads/{}/runs/{}", run.thread_id, run.id);
    [(header::LOCATION, format!("{path}/{reconnect_route}")), (header::CONTENT_LOCATION, path)]
}

async fn create(
    State(app): SharedApiState,
    owner: Owner,
    Path(path): Path<RunPath>,
    JsonBody(body): JsonBody<RunBody>,
) -> Result<Response, RequestError> {
    let run = body.check(app.engine(), &owner).await?.begin(app.engine(), &owner, path.thread()?).await?;
    let [_, location] = location_headers(&run, "");
    Ok(([location], Json(render::run(&run))).into_response())
}

async fn begin_and_watch(
    app: &ApiState,
    owner: &Owner,
    path: RunPath,
    body: RunBody,
    from: RunWatchStart,
) -> Result<RunWatch, RequestError> {
    let request = body.check(app.engine(), owner).await?;
    let cancels = request.cancels_on_disconnect;
    let engine = app.engine().clone();
    let owner = owner.clone();
    let thread = path.thread()?;
    // This runs on a task of its own. If the client leaves meanwhile, a watch is still made and dropped, which cancels
    // the run.
    let watching = tokio::spawn(async move {
        let run = request.begin(&engine, &owner, thread).await?;
        Ok(RunWatch::open(&engine, &owner, run.id, from).await?.cancelling_on_drop(cancels))
    });
    watching.await.map_err(RequestError::internal)?
}

async fn create_and_stream(
    State(app): SharedApiState,
    owner: Owner,
    Path(path): Path<RunPath>,
    JsonBody(body): JsonBody<RunBody>,
) -> Result<Response, RequestError> {
    Ok(stream_response(
        &app,
        begin_and_watch(&app, &owner, path, body, RunWatchStart::FirstEntry).await?,
        Vec::new(),
        None,
    ))
}

async fn create_and_wait(
    State(app): SharedApiState,
    owner: Owner,
    Path(path): Path<RunPath>,
    JsonBody(body): JsonBody<RunBody>,
) -> Result<Response, RequestError> {
    Ok(wait_response(&app, begin_and_watch(&app, &owner, path, body, RunWatchStart::LatestEntry).await?))
}

#[derive(Deserialize)]
struct RunBatch {
    runs: Vec<RunBody>,
}

async fn create_batch(State(app): SharedApiState, owner: Owner, request: Request) -> Result<Json<Value>, RequestError> {
    // This is the only body that is a list. Wrapped in an object, it gets the same checks as every other body.
    let literal = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    let wrapped = request.map(|list| {
        axum::body::Body::from_stream(literal(r#"{"runs":"#).chain(list.into_data_stream()).chain(literal("}")))
    });
    let JsonBody(RunBatch { runs }) = JsonBody::from_request(wrapped, &()).await?;
    if runs.len() > MAX_BATCH_RUNS {
        return Err(RequestError::invalid(format!("a batch has at most {MAX_BATCH_RUNS} runs")));
    }
    // No run begins until all the bodies have been checked.
    let mut checked = Vec::new();
    for mut body in runs {
        checked.push((body.thread_id.take(), body.check(app.engine(), &owner).await?));
    }
    let mut begun = Vec::new();
    for (thread, request) in checked {
        let run = request.begin(app.engine(), &owner, thread).await.map_err(|RequestError { code, detail }| {
            RequestError::new(code, format!("runs[{0}]: {detail} (the {0} before it have begun)", begun.len()))
        })?;
        begun.push(render::run(&run));
    }
    Ok(Json(begun.into()))
}

fn stream_response(app: &ApiState, watch: RunWatch, modes: Vec<String>, after: Option<RunEventId>) -> Response {
    let location_headers = location_headers(watch.run(), "stream");
    (location_headers, sse::stream_response(run_frames(watch, modes, after), app.heartbeat)).into_response()
}

/// Blank lines keep the connection open until the JSON is known. If the connection breaks, the `Location` header tells
/// the client where to ask again.
fn wait_response(app: &ApiState, mut watch: RunWatch) -> Response {
    let location_headers = location_headers(watch.run(), "join");
    let heartbeat = app.heartbeat;
    let outcome = async move {
        let answer = match watch.outcome().await? {
            Ok(state) => {
                let mut values = render::values(&state);
                if !state.step.interrupts.is_empty() {
                    values["__interrupt__"] = render::interrupts(&state.step.interrupts).into();
                }
                values
            }
            Err(error) => json!({"__error__": render::error(&error)}),
        };
        watch.close().await?;
        Ok(Bytes::from(answer.to_string()))
    };
    let body = sse::with_heartbeat(stream::once(outcome), heartbeat, "\n");
    (location_headers, [(header::CONTENT_TYPE, "application/json")], axum::body::Body::from_stream(body))
        .into_response()
}

async fn join(
    State(app): SharedApiState,
    owner: Owner,
    Path(path): Path<RunPath>,
    Query(query): Query<QueryPairs>,
) -> Result<Response, RequestError> {
    let id = path.find_run(&app, &owner).await?.run().id;
    let watch = RunWatch::open(app.engine(), &owner, id, RunWatchStart::LatestEntry).await?;
    Ok(wait_response(&app, watch.cancelling_on_drop(query.is_true("cancel_on_disconnect"))))
}

async fn join_stream(
    State(app): SharedApiState,
    owner: Owner,
    Path(path): Path<RunPath>,
    Query(query): Query<QueryPairs>,
    headers: HeaderMap,
) -> Result<Response, RequestError> {
    let after = RunEventId::from_header(headers.get("last-event-id").map_or(&[], |id| id.as_bytes()))?;
    let from = after.as_ref().map_or(RunWatchStart::FirstEntry, |event_id| RunWatchStart::Entry(event_id.entry));
    // Older clients send the list as JSON.
    let names = |value: String| serde_json::from_str(&value).unwrap_or_else(|_| vec![value]);
    let modes = query.values("stream_mode").into_iter().flat_map(names).collect();
    let id = path.find_run(&app, &owner).await?.run().id;
    let watch = RunWatch::open(app.engine(), &owner, id, from).await?;
    Ok(stream_response(&app, watch.cancelling_on_drop(query.is_true("cancel_on_disconnect")), modes, after))
}

async fn get_run(
    State(app): SharedApiState,
    owner: Owner,
    Path(path): Path<RunPath>,
) -> Result<Json<Value>, RequestError> {
    Ok(Json(render::run(path.find_run(&app, &owner).await?.run())))
}

#[derive(Deserialize)]
struct RunListQuery {
    status: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

async fn list(
    State(app): SharedApiState,
    owner: Owner,
    Path(thread): Path<String>,
    Query(RunListQuery { status, limit, offset }): Query<RunListQuery>,
    Query(query): Query<QueryPairs>,
) -> Result<Json<Value>, RequestError> {
    let parse_status = |name: String| {
        let unknown = |_| RequestError::invalid(format!("`{name:.64}` is not the status of a run"));
        parse_json::<RunStatus>(name.as_str()).map_err(unknown)
    };
    let status = status.map(parse_status).transpose()?;
    let offset = offset.unwrap_or_default();
    let limit = limit.unwrap_or(DEFAULT_LIMIT as u32);
    let records = app.engine().runs().list(&owner, &parse_thread_id(&thread)?, status, offset, limit).await?;
    let select = query.values("select");
    Ok(Json(records.iter().map(|record| select_fields(render::run(record.run()), &select)).collect()))
}

async fn delete(
    State(app): SharedApiState,
    owner: Owner,
    Path(path): Path<RunPath>,
) -> Result<StatusCode, RequestError> {
    delete_run(app.engine(), path.find_run(&app, &owner).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct CancelQuery {
    #[serde(default)]
    action: CancelAction,
}

async fn cancel(
    State(app): SharedApiState,
    owner: Owner,
    Path(path): Path<RunPath>,
    Query(CancelQuery { action }): Query<CancelQuery>,
    Query(query): Query<QueryPairs>,
) -> Result<StatusCode, RequestError> {
    let record = path.find_run(&app, &owner).await?;
    cancel_run(app.engine(), &owner, record.run(), action, query.is_true("wait")).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct RunSelection {
    thread_id: Option<ThreadId>,
    run_ids: Option<Vec<Uuid>>,
    status: Option<UnfinishedRunStatus>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum UnfinishedRunStatus {
    Pending,
    Running,
    All,
}

async fn cancel_many(
    State(app): SharedApiState,
    owner: Owner,
    Query(CancelQuery { action }): Query<CancelQuery>,
    JsonBody(RunSelection { thread_id, run_ids, status }): JsonBody<RunSelection>,
) -> Result<StatusCode, RequestError> {
    match &run_ids {
        None if status.is_none() => return Err(RequestError::invalid("run_ids or status is needed")),
        Some(ids) if ids.len() > MAX_CANCELLED_RUNS => {
            return Err(RequestError::invalid(format!("run_ids has more than {MAX_CANCELLED_RUNS} entries")));
        }
        _ => {}
    }
    let is_chosen = |run: &ExecutionRun| {
        let has_status = match status.unwrap_or(UnfinishedRunStatus::All) {
            UnfinishedRunStatus::Pending => run.status == RunStatus::Pending,
            UnfinishedRunStatus::Running => run.status == RunStatus::Running,
            UnfinishedRunStatus::All => true,
        };
        has_status && run_ids.as_ref().is_none_or(|ids| ids.contains(&run.id))
    };
    cancel_runs(app.engine(), &owner, thread_id.as_ref(), action, is_chosen).await?;
    Ok(StatusCode::NO_CONTENT)
}
