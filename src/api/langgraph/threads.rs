//! The `/threads` routes, apart from those for a thread's states and runs.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::errors::{refuse_if_set, unless_not_found, unsupported};
use super::history::read_state;
use super::listing::{DEFAULT_LIMIT, OffsetPaging, SortOrder, check_select, select_fields, streamed_list};
use super::parse::QueryPairs;
use super::render;
use crate::api::http::extract::{JsonBody, Path, Query, parse_thread_id};
use crate::api::http::{ApiState, SharedApiState};
use crate::core::protocol::{DetailedThreadStatus, ErrorCode, Metadata, Owner, RequestError, ThreadId, ThreadSortKey};
use crate::engine::Engine;
use crate::engine::commands::{CreateThread, DeleteThread, Fork, ForkRequest, NewThread, PatchThread};
use crate::engine::queries::{ThreadFilter, ThreadSort};

const THREAD_FIELDS: &[&str] = &[
    "thread_id",
    "created_at",
    "updated_at",
    "state_updated_at",
    "metadata",
    "config",
    "context",
    "status",
    "values",
    "interrupts",
];
const MAX_PRUNED_THREADS: usize = 1000;
const USE_RETENTION: &str = "the server's retention setting deletes old threads";

pub fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/threads", post(create))
        .route("/threads/search", post(search))
        .route("/threads/count", post(count))
        .route("/threads/prune", post(prune))
        .route("/threads/{thread}", get(get_thread).patch(patch).delete(delete))
        .route("/threads/{thread}/copy", post(copy))
}

/// The thread's history is read only if a selected field needs it.
async fn render_thread(
    engine: &Engine,
    owner: &Owner,
    id: &ThreadId,
    select: &[String],
) -> Result<Value, RequestError> {
    let (thread, standing) = engine.threads().get_with_detailed_status(owner, id).await?;
    let is_wanted = |field: &str| select.is_empty() || select.iter().any(|name| name == field);
    let mut rendered = json!({
        "thread_id": thread.id,
        "created_at": thread.created_at,
        "updated_at": thread.updated_at,
        "state_updated_at": thread.updated_at,
        "metadata": thread.metadata,
        "config": {},
        "context": {},
        "status": standing,
        "values": null,
        "interrupts": {},
    });
    if is_wanted("values") || (is_wanted("interrupts") && standing == DetailedThreadStatus::Interrupted) {
        let state = read_state(engine, owner, id, None, None).await?;
        let step = &state.step;
        if !step.interrupts.is_empty() {
            let task = render::task_id(step.position).to_string();
            rendered["interrupts"] = Map::from_iter([(task, render::interrupts(&step.interrupts).into())]).into();
        }
        if step.parent.is_some() {
            rendered["values"] = render::values(&state);
        }
    }
    Ok(select_fields(rendered, select))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CreateThreadBody {
    thread_id: Option<ThreadId>,
    metadata: Option<Metadata>,
    if_exists: Option<IfExists>,
    supersteps: Value,
    ttl: Value,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum IfExists {
    Raise,
    DoNothing,
}

async fn create(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(body): JsonBody<CreateThreadBody>,
) -> Result<Json<Value>, RequestError> {
    refuse_if_set("supersteps", &body.supersteps, "send the earlier messages as the input of the first run")?;
    refuse_if_set("ttl", &body.ttl, USE_RETENTION)?;
    let id = body.thread_id.unwrap_or_else(ThreadId::random);
    let thread = NewThread { id: Some(id.clone()), agent: None, metadata: body.metadata };
    if let Err(error) = app.engine().execute(CreateThread { owner: owner.clone(), thread }).await {
        let may_exist = body.if_exists == Some(IfExists::DoNothing);
        if !(may_exist && error.code == ErrorCode::ThreadExists) {
            return Err(error);
        }
    }
    render_thread(app.engine(), &owner, &id, &[]).await.map(Json)
}

async fn get_thread(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(query): Query<QueryPairs>,
) -> Result<Json<Value>, RequestError> {
    refuse_if_set("include", &query.values("include").into(), "a thread has no ttl, and comes with all its fields")?;
    render_thread(app.engine(), &owner, &parse_thread_id(&id)?, &[]).await.map(Json)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PatchThreadBody {
    metadata: Option<Metadata>,
    ttl: Value,
}

async fn patch(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    headers: header::HeaderMap,
    JsonBody(body): JsonBody<PatchThreadBody>,
) -> Result<Response, RequestError> {
    refuse_if_set("ttl", &body.ttl, USE_RETENTION)?;
    let id = parse_thread_id(&id)?;
    let metadata = body.metadata.unwrap_or_default();
    app.engine().execute(PatchThread { owner: owner.clone(), thread_id: id.clone(), metadata }).await?;
    if headers.get("prefer").is_some_and(|value| value == "return=minimal") {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(render_thread(app.engine(), &owner, &id, &[]).await?).into_response())
}

async fn delete(State(app): SharedApiState, owner: Owner, Path(id): Path<String>) -> Result<StatusCode, RequestError> {
    app.engine().execute(DeleteThread { owner, thread_id: parse_thread_id(&id)? }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn copy(State(app): SharedApiState, owner: Owner, Path(id): Path<String>) -> Result<Json<Value>, RequestError> {
    let fork = Fork { owner: owner.clone(), original: parse_thread_id(&id)?, request: ForkRequest::default() };
    let copy = app.engine().execute(fork).await?.thread;
    render_thread(app.engine(), &owner, &copy.id, &[]).await.map(Json)
}

#[derive(Deserialize)]
struct PruneThreadsBody {
    thread_ids: Vec<ThreadId>,
    strategy: Option<String>,
}

async fn prune(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(body): JsonBody<PruneThreadsBody>,
) -> Result<Json<Value>, RequestError> {
    if body.strategy.is_some_and(|strategy| strategy != "delete") {
        return Err(unsupported("any `strategy` but `delete`", "a thread's checkpoints are its journal"));
    }
    if body.thread_ids.len() > MAX_PRUNED_THREADS {
        return Err(RequestError::invalid(format!("thread_ids has more than {MAX_PRUNED_THREADS} entries")));
    }
    let mut pruned = 0;
    for id in body.thread_ids {
        let deletion = app.engine().execute(DeleteThread { owner: owner.clone(), thread_id: id }).await;
        if unless_not_found(deletion)?.is_some() {
            pruned += 1;
        }
    }
    Ok(Json(json!({"pruned_count": pruned})))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SearchThreadsBody {
    metadata: Option<Metadata>,
    status: Option<DetailedThreadStatus>,
    ids: Option<Vec<String>>,
    limit: Option<i64>,
    offset: Option<usize>,
    sort_by: Option<ThreadSortKey>,
    sort_order: Option<SortOrder>,
    select: Option<Vec<String>>,
    values: Value,
    extract: Value,
}

impl SearchThreadsBody {
    fn take_filter(&mut self) -> Result<ThreadFilter, RequestError> {
        refuse_if_set("values", &self.values, "put what threads are searched by in their metadata")?;
        refuse_if_set("extract", &self.extract, "select `values`, or keep a title in the metadata")?;
        let ids = self.ids.take().filter(|ids| !ids.is_empty());
        Ok(ThreadFilter { metadata: self.metadata.take().unwrap_or_default(), status: self.status, ids })
    }
}

/// Each thread may come with its whole conversation, so only one thread is in memory at a time.
async fn search(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(mut body): JsonBody<SearchThreadsBody>,
) -> Result<Response, RequestError> {
    let filter = body.take_filter()?;
    let paging = OffsetPaging::new(body.offset, body.limit.unwrap_or(DEFAULT_LIMIT))?;
    let sort = ThreadSort { by: body.sort_by.unwrap_or_default(), ascending: body.sort_order == Some(SortOrder::Asc) };
    let select: Arc<[String]> = check_select(body.select, THREAD_FIELDS)?.into();
    let ids = app.engine().threads().search(&owner, &filter, sort, paging.offset..paging.end()).await?;
    let threads = stream::iter(ids).map(Ok::<_, RequestError>).try_filter_map(move |id| {
        let app = app.clone();
        let owner = owner.clone();
        let select = select.clone();
        async move { unless_not_found(render_thread(app.engine(), &owner, &id, &select).await) }
    });
    Ok(streamed_list(threads))
}

async fn count(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(mut body): JsonBody<SearchThreadsBody>,
) -> Result<Json<usize>, RequestError> {
    app.engine().threads().count(&owner, &body.take_filter()?).await.map(Json)
}
