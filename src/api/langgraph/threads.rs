//! `/threads`, apart from their states and runs.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    DEFAULT_LIMIT, Pairs, Routes, SortOrder, all_of, check_select, refuse, shapes, streamed_list, unsupported,
};
use crate::api::http::Shared;
use crate::api::http::extract::{Body, Path, Query, thread_id};
use crate::core::protocol::{Error, ErrorCode, Metadata, Owner, ThreadId};
use crate::runtime::{NewThread, Runtime, Standing, ThreadFilter, ThreadOrder, ThreadPatch, Window};

const FIELDS: &[&str] = &[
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
const MAX_PRUNED: usize = 1000;
const RETENTION: &str = "the server's retention setting deletes old threads";

pub fn routes() -> Routes {
    Routes::new()
        .route("/threads", post(create))
        .route("/threads/search", post(search))
        .route("/threads/count", post(count))
        .route("/threads/prune", post(prune))
        .route("/threads/{thread}", get(get_thread).patch(patch).delete(delete))
        .route("/threads/{thread}/copy", post(copy))
}

/// The journal is read only for the fields that need it.
async fn shape(runtime: &Runtime, owner: &Owner, id: &ThreadId, select: &[String]) -> Result<Value, Error> {
    let (thread, standing) = runtime.thread_standing(owner, id).await?;
    let is_wanted = |field: &str| select.is_empty() || select.iter().any(|it| it == field);
    let mut shape = json!({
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
    if is_wanted("values") || (is_wanted("interrupts") && standing == Standing::Interrupted) {
        let snapshot = runtime.snapshot(owner, id, None, None).await?;
        let step = &snapshot.step;
        if !step.interrupts.is_empty() {
            let task = shapes::task_id(step.position).to_string();
            shape["interrupts"] = Map::from_iter([(task, shapes::interrupts(&step.interrupts).into())]).into();
        }
        if step.parent.is_some() {
            shape["values"] = shapes::values(&snapshot);
        }
    }
    Ok(shapes::select(shape, select))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Creation {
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

async fn create(State(app): Shared, owner: Owner, Body(body): Body<Creation>) -> Result<Json<Value>, Error> {
    refuse("supersteps", &body.supersteps, "send the earlier messages as the input of the first run")?;
    refuse("ttl", &body.ttl, RETENTION)?;
    let id = body.thread_id.unwrap_or_else(ThreadId::random);
    let new = NewThread { id: Some(id.clone()), agent: None, metadata: body.metadata };
    match app.runtime.create_thread(&owner, new).await {
        Err(error) if error.code == ErrorCode::ThreadExists && body.if_exists == Some(IfExists::DoNothing) => {}
        created => drop(created?),
    }
    shape(&app.runtime, &owner, &id, &[]).await.map(Json)
}

async fn get_thread(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(query): Query<Pairs>,
) -> Result<Json<Value>, Error> {
    refuse("include", &all_of(&query, "include").into(), "a thread has no ttl, and comes with all its fields")?;
    shape(&app.runtime, &owner, &thread_id(&id)?, &[]).await.map(Json)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Patch {
    metadata: Option<Metadata>,
    ttl: Value,
}

async fn patch(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    headers: header::HeaderMap,
    Body(body): Body<Patch>,
) -> Result<Response, Error> {
    refuse("ttl", &body.ttl, RETENTION)?;
    let id = thread_id(&id)?;
    app.runtime.patch_thread(&owner, &id, ThreadPatch { metadata: body.metadata.unwrap_or_default() }).await?;
    if headers.get("prefer").is_some_and(|it| it == "return=minimal") {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(shape(&app.runtime, &owner, &id, &[]).await?).into_response())
}

async fn delete(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<StatusCode, Error> {
    app.runtime.delete_thread(owner, thread_id(&id)?).await.map(|()| StatusCode::NO_CONTENT)
}

async fn copy(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<Json<Value>, Error> {
    let copy = app.runtime.fork(owner.clone(), thread_id(&id)?, Default::default()).await?.thread;
    shape(&app.runtime, &owner, &copy.id, &[]).await.map(Json)
}

#[derive(Deserialize)]
struct Pruning {
    thread_ids: Vec<ThreadId>,
    strategy: Option<String>,
}

async fn prune(State(app): Shared, owner: Owner, Body(body): Body<Pruning>) -> Result<Json<Value>, Error> {
    if body.strategy.is_some_and(|strategy| strategy != "delete") {
        return Err(unsupported("any `strategy` but `delete`", "a thread's checkpoints are its journal"));
    }
    if body.thread_ids.len() > MAX_PRUNED {
        return Err(Error::invalid(format!("thread_ids has more than {MAX_PRUNED} entries")));
    }
    let mut pruned = 0;
    for id in body.thread_ids {
        pruned += usize::from(unless_gone(app.runtime.delete_thread(owner.clone(), id).await)?.is_some());
    }
    Ok(Json(json!({"pruned_count": pruned})))
}

fn unless_gone<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code == ErrorCode::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    metadata: Option<Metadata>,
    status: Option<Standing>,
    ids: Option<Vec<String>>,
    limit: Option<i64>,
    offset: Option<usize>,
    sort_by: Option<ThreadOrder>,
    sort_order: Option<SortOrder>,
    select: Option<Vec<String>>,
    values: Value,
    extract: Value,
}

impl Search {
    fn filter(&mut self) -> Result<ThreadFilter, Error> {
        refuse("values", &self.values, "put what threads are searched by in their metadata")?;
        refuse("extract", &self.extract, "select `values`, or keep a title in the metadata")?;
        let ids = self.ids.take().filter(|ids| !ids.is_empty());
        Ok(ThreadFilter { metadata: self.metadata.take().unwrap_or_default(), standing: self.status, ids })
    }
}

/// Each thread may come with its whole conversation, so one is in memory at a time.
async fn search(State(app): Shared, owner: Owner, Body(mut body): Body<Search>) -> Result<Response, Error> {
    let filter = body.filter()?;
    let window = Window::new(body.offset, body.limit.unwrap_or(DEFAULT_LIMIT))?;
    let order = (body.sort_by.unwrap_or_default(), body.sort_order == Some(SortOrder::Asc));
    let select: Arc<[String]> = check_select(body.select, FIELDS)?.into();
    let found = app.runtime.search_threads(&owner, &filter, order, window).await?;
    let threads = stream::iter(found).map(Ok::<_, Error>).try_filter_map(move |id| {
        let app = app.clone();
        let owner = owner.clone();
        let select = select.clone();
        async move { unless_gone(shape(&app.runtime, &owner, &id, &select).await) }
    });
    Ok(streamed_list(threads))
}

async fn count(State(app): Shared, owner: Owner, Body(mut body): Body<Search>) -> Result<Json<usize>, Error> {
    app.runtime.count_threads(&owner, &body.filter()?).await.map(Json)
}
