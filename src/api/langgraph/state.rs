//! The `/threads/{id}/state` and `/threads/{id}/history` routes.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::checkpoint_ref::CheckpointRef;
use super::errors::{refuse_if_set, unsupported};
use super::history::{AgentNamespace, FileUpdate, StateStep, edit_files, read_state, read_states};
use super::input::{ClientFile, parse_files};
use super::listing::{DEFAULT_LIMIT, select_fields, streamed_list};
use super::parse::QueryPairs;
use super::render;
use crate::api::http::extract::{JsonBody, Path, Query, parse_thread_id};
use crate::api::http::{ApiState, SharedApiState};
use crate::core::protocol::{Binary, JournalPosition, Metadata, Owner, RequestError, TextOr};

pub fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/threads/{thread}/state", get(get_state).post(update_state))
        .route("/threads/{thread}/state/checkpoint", post(post_state_at))
        .route("/threads/{thread}/state/{checkpoint}", get(get_state_at))
        .route("/threads/{thread}/history", get(get_history).post(post_history))
}

#[derive(Default, Deserialize)]
struct GetStateBody {
    checkpoint: Option<CheckpointRef>,
    select: Option<Vec<String>>,
}

async fn respond_with_state(
    app: &ApiState,
    owner: &Owner,
    thread: &str,
    body: GetStateBody,
) -> Result<Json<Value>, RequestError> {
    let thread = parse_thread_id(thread)?;
    let checkpoint = body.checkpoint.unwrap_or_default();
    let state =
        read_state(app.engine(), owner, &thread, checkpoint.checkpoint_id.as_deref(), checkpoint.task_call()).await?;
    Ok(Json(select_fields(render::state(&thread, &state), &body.select.unwrap_or_default())))
}

async fn get_state(
    State(app): SharedApiState,
    owner: Owner,
    Path(thread): Path<String>,
    Query(query): Query<QueryPairs>,
) -> Result<Json<Value>, RequestError> {
    respond_with_state(&app, &owner, &thread, GetStateBody { checkpoint: None, select: Some(query.values("select")) })
        .await
}

#[derive(Deserialize)]
struct CheckpointPath {
    thread: String,
    checkpoint: String,
}

async fn get_state_at(
    State(app): SharedApiState,
    owner: Owner,
    Path(CheckpointPath { thread, checkpoint }): Path<CheckpointPath>,
    Query(query): Query<QueryPairs>,
) -> Result<Json<Value>, RequestError> {
    let checkpoint = Some(CheckpointRef { checkpoint_id: Some(checkpoint), checkpoint_ns: None });
    respond_with_state(&app, &owner, &thread, GetStateBody { checkpoint, select: Some(query.values("select")) }).await
}

async fn post_state_at(
    State(app): SharedApiState,
    owner: Owner,
    Path(thread): Path<String>,
    JsonBody(body): JsonBody<GetStateBody>,
) -> Result<Json<Value>, RequestError> {
    respond_with_state(&app, &owner, &thread, body).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UpdateStateBody {
    values: Option<Metadata>,
    checkpoint: Option<CheckpointRef>,
    checkpoint_id: Option<String>,
    as_node: Value,
}

async fn update_state(
    State(app): SharedApiState,
    owner: Owner,
    Path(thread): Path<String>,
    JsonBody(update): JsonBody<UpdateStateBody>,
) -> Result<Json<Value>, RequestError> {
    let thread = parse_thread_id(&thread)?;
    let mut values = update.values.unwrap_or_default();
    refuse_if_set("as_node", &update.as_node, "an agent has no nodes")?;
    values.remove(render::FILES_TRUNCATED);
    let files = parse_files(values.remove("files").unwrap_or_default())?;
    if let Some((name, _)) = values.iter().find(|(_, value)| !value.is_null()) {
        let instead = "only `files` can be set; to change a message, begin a run from the checkpoint before it";
        return Err(unsupported(&format!("setting `values.{name:.64}`"), instead));
    }
    let updates = files.into_iter().map(file_update).collect::<Result<_, _>>()?;
    let base = update.checkpoint.unwrap_or_default().into_main_agent_id()?.or(update.checkpoint_id);
    let head = edit_files(app.engine(), &owner, &thread, base.as_deref(), updates).await?;
    let checkpoint = render::checkpoint(&thread, &AgentNamespace::default(), head);
    // Python's client reads `checkpoint`, and JavaScript's client reads `configurable`.
    Ok(Json(json!({"checkpoint": checkpoint, "configurable": checkpoint})))
}

fn file_update(file: ClientFile) -> Result<FileUpdate, RequestError> {
    let ClientFile { path, content } = file;
    let not_base64 = |error| RequestError::invalid(format!("files: {path:.200}: the data is not base64: {error}"));
    let content = match content {
        None => None,
        Some(TextOr::Text(text)) => Some(text.into_bytes()),
        Some(TextOr::Other(Binary { base64 })) => Some(BASE64_STANDARD.decode(base64).map_err(not_base64)?),
    };
    Ok(FileUpdate { path, content })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HistoryBody {
    limit: Option<usize>,
    /// A checkpoint's id, a checkpoint, or a config that holds a checkpoint.
    before: Value,
    metadata: Option<Metadata>,
    checkpoint: Option<CheckpointRef>,
    select: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct HistoryQuery {
    limit: Option<usize>,
    before: Option<String>,
}

async fn get_history(
    state: SharedApiState,
    owner: Owner,
    thread: Path<String>,
    Query(HistoryQuery { limit, before }): Query<HistoryQuery>,
) -> Result<Response, RequestError> {
    post_history(state, owner, thread, JsonBody(HistoryBody { limit, before: before.into(), ..HistoryBody::default() }))
        .await
}

/// Each state holds all the messages before it, so the list is written one state at a time.
async fn post_history(
    State(app): SharedApiState,
    owner: Owner,
    Path(thread): Path<String>,
    JsonBody(HistoryBody { limit, before, metadata, checkpoint, select }): JsonBody<HistoryBody>,
) -> Result<Response, RequestError> {
    let thread = parse_thread_id(&thread)?;
    let checkpoint = checkpoint.unwrap_or_default();
    let select = select.unwrap_or_default();
    let position = |field: &str, id: Option<&str>| {
        id.and_then(JournalPosition::from_checkpoint_id)
            .ok_or_else(|| RequestError::invalid(format!("{field} names no checkpoint")))
    };
    let before = if before.is_null() {
        None
    } else {
        let candidates = [&before, &before["checkpoint_id"], &before["configurable"]["checkpoint_id"]];
        Some(position("before", candidates.into_iter().find_map(Value::as_str))?)
    };
    let only = checkpoint.checkpoint_id.as_deref().map(|id| position("checkpoint", Some(id))).transpose()?;
    let is_wanted = move |step: &StateStep| {
        before.is_none_or(|before| step.position < before)
            && only.is_none_or(|only| step.position == only)
            && metadata.iter().flatten().all(|(name, value)| render::step_metadata(step)[name] == *value)
    };
    let limit = limit.unwrap_or(DEFAULT_LIMIT as usize);
    let states = read_states(app.engine(), &owner, &thread, checkpoint.task_call(), is_wanted, limit).await?;
    Ok(streamed_list(states.map_ok(move |state| select_fields(render::state(&thread, &state), &select))))
}
