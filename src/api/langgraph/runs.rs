//! `/runs` and `/threads/{id}/runs`.

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::mark::Mark;
use super::run_body::RunBody;
use super::{DEFAULT_LIMIT, Pairs, Routes, all_of, frames, shapes};
use crate::api::http::extract::{Body, Path, Query, thread_id};
use crate::api::http::{App, Shared, sse};
use crate::core::protocol::{Error, Owner, Run, RunStatus, ThreadId};
use crate::runtime::{RunWatch, Since, Stop};

const MAX_BATCH: usize = 100;
const MAX_CANCELLED: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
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

/// What a path names.
#[derive(Deserialize)]
struct Place {
    thread: Option<String>,
    run: Option<String>,
}

impl Place {
    fn thread(&self) -> Result<Option<ThreadId>, Error> {
        self.thread.as_deref().map(thread_id).transpose()
    }

    async fn run(&self, app: &App, owner: &Owner) -> Result<Run, Error> {
        let thread = self.thread()?;
        let id = self.run.as_deref().unwrap_or_default();
        let missing = || Error::not_found(format!("there is no run {id:.100}"));
        let run = app.runtime.run(owner, id.parse().map_err(|_| missing())?).await?;
        if thread.is_none_or(|thread| thread == run.thread_id) { Ok(run) } else { Err(missing()) }
    }
}

/// Clients put these after their own base URL, so they lack the prefix.
fn locations(run: &Run, again: &str) -> [(HeaderName, String); 2] {
    let path = format!("/threads/{}/runs/{}", run.thread_id, run.id);
    [(header::LOCATION, format!("{path}/{again}")), (header::CONTENT_LOCATION, path)]
}

fn is_set(query: &Pairs, name: &str) -> bool {
    all_of(query, name).iter().any(|value| value == "1" || value.eq_ignore_ascii_case("true"))
}

async fn create(
    State(app): Shared,
    owner: Owner,
    Path(place): Path<Place>,
    Body(body): Body<RunBody>,
) -> Result<Response, Error> {
    let run = body.check(&app.runtime)?.begin(&app.runtime, &owner, place.thread()?).await?;
    let [_, location] = locations(&run, "");
    Ok(([location], Json(shapes::run(&run))).into_response())
}

async fn begin(app: &App, owner: &Owner, place: Place, body: RunBody, since: Since) -> Result<RunWatch, Error> {
    let order = body.check(&app.runtime)?;
    let cancels = order.cancels_on_disconnect;
    let runtime = app.runtime.clone();
    let owner = owner.clone();
    let thread = place.thread()?;
    // On a task of its own, so that a client that leaves meanwhile still drops a watch, and so cancels the run.
    let watching = tokio::spawn(async move {
        let run = order.begin(&runtime, &owner, thread).await?;
        Ok(runtime.watch_run(&owner, run.id, since).await?.cancelling_on_drop(cancels))
    });
    watching.await.map_err(Error::internal)?
}

async fn create_and_stream(
    State(app): Shared,
    owner: Owner,
    Path(place): Path<Place>,
    Body(body): Body<RunBody>,
) -> Result<Response, Error> {
    Ok(streamed(&app, begin(&app, &owner, place, body, Since::Start).await?, Vec::new(), None))
}

async fn create_and_wait(
    State(app): Shared,
    owner: Owner,
    Path(place): Path<Place>,
    Body(body): Body<RunBody>,
) -> Result<Response, Error> {
    Ok(awaited(&app, begin(&app, &owner, place, body, Since::Now).await?))
}

#[derive(Deserialize)]
struct Batch {
    runs: Vec<RunBody>,
}

async fn create_batch(State(app): Shared, owner: Owner, request: Request) -> Result<Json<Value>, Error> {
    // The one body that is a list. As a field it gets the checks that all others do.
    let piece = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    let wrapped = request.map(|list| {
        axum::body::Body::from_stream(piece(r#"{"runs":"#).chain(list.into_data_stream()).chain(piece("}")))
    });
    let Body(Batch { runs }) = Body::from_request(wrapped, &()).await?;
    if runs.len() > MAX_BATCH {
        return Err(Error::invalid(format!("a batch has at most {MAX_BATCH} runs")));
    }
    let checked = runs.into_iter().map(|mut body| Ok((body.thread_id.take(), body.check(&app.runtime)?)));
    let mut begun = Vec::new();
    for (thread, order) in checked.collect::<Result<Vec<_>, Error>>()? {
        let run = order.begin(&app.runtime, &owner, thread).await.map_err(|Error { code, detail }| {
            Error::new(code, format!("runs[{0}]: {detail} (the {0} before it have begun)", begun.len()))
        })?;
        begun.push(shapes::run(&run));
    }
    Ok(Json(begun.into()))
}

fn streamed(app: &App, watch: RunWatch, modes: Vec<String>, after: Option<Mark>) -> Response {
    let locations = locations(watch.run(), "stream");
    (locations, sse::stream(frames::of(watch, modes, after), app.heartbeat)).into_response()
}

/// Blank lines keep the connection open until the JSON is known. If it breaks, the client knows where to ask again.
fn awaited(app: &App, mut watch: RunWatch) -> Response {
    let locations = locations(watch.run(), "join");
    let heartbeat = app.heartbeat;
    let outcome = async move {
        let answer = match watch.outcome().await? {
            Ok(snapshot) => {
                let mut values = shapes::values(&snapshot);
                if !snapshot.step.interrupts.is_empty() {
                    values["__interrupt__"] = shapes::interrupts(&snapshot.step.interrupts).into();
                }
                values
            }
            Err(error) => json!({"__error__": shapes::error(&error)}),
        };
        watch.close().await.map(|()| Bytes::from(answer.to_string()))
    };
    let body = sse::beating(stream::once(outcome), heartbeat, "\n");
    (locations, [(header::CONTENT_TYPE, "application/json")], axum::body::Body::from_stream(body)).into_response()
}

async fn join(
    State(app): Shared,
    owner: Owner,
    Path(place): Path<Place>,
    Query(query): Query<Pairs>,
) -> Result<Response, Error> {
    let watch = app.runtime.watch_run(&owner, place.run(&app, &owner).await?.id, Since::Now).await?;
    Ok(awaited(&app, watch.cancelling_on_drop(is_set(&query, "cancel_on_disconnect"))))
}

async fn join_stream(
    State(app): Shared,
    owner: Owner,
    Path(place): Path<Place>,
    Query(query): Query<Pairs>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    let after = Mark::of_last_event(headers.get("last-event-id").map_or(&[], |id| id.as_bytes()))?;
    let since = after.as_ref().map_or(Since::Start, |mark| Since::Entry(mark.entry));
    // Older clients send the list as JSON.
    let names = |value: String| serde_json::from_str(&value).unwrap_or_else(|_| vec![value]);
    let modes = all_of(&query, "stream_mode").into_iter().flat_map(names).collect();
    let watch = app.runtime.watch_run(&owner, place.run(&app, &owner).await?.id, since).await?;
    Ok(streamed(&app, watch.cancelling_on_drop(is_set(&query, "cancel_on_disconnect")), modes, after))
}

async fn get_run(State(app): Shared, owner: Owner, Path(place): Path<Place>) -> Result<Json<Value>, Error> {
    Ok(Json(shapes::run(&place.run(&app, &owner).await?)))
}

#[derive(Deserialize)]
struct Listing {
    status: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

async fn list(
    State(app): Shared,
    owner: Owner,
    Path(thread): Path<String>,
    Query(Listing { status, limit, offset }): Query<Listing>,
    Query(query): Query<Pairs>,
) -> Result<Json<Value>, Error> {
    if let Some(unknown) = status.as_deref().filter(|status| !RunStatus::ALL.map(RunStatus::as_str).contains(status)) {
        return Err(Error::invalid(format!("`{unknown:.64}` is not the status of a run")));
    }
    let part = (offset.unwrap_or_default(), limit.unwrap_or(DEFAULT_LIMIT as u32));
    let runs = app.runtime.runs(&owner, &thread_id(&thread)?, status.as_deref(), part).await?;
    let select = all_of(&query, "select");
    Ok(Json(runs.iter().map(|run| shapes::select(shapes::run(run), &select)).collect()))
}

async fn delete(State(app): Shared, owner: Owner, Path(place): Path<Place>) -> Result<StatusCode, Error> {
    app.runtime.delete_run(&owner, place.run(&app, &owner).await?.id).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Cancel {
    #[serde(default)]
    action: Stop,
}

async fn cancel(
    State(app): Shared,
    owner: Owner,
    Path(place): Path<Place>,
    Query(Cancel { action }): Query<Cancel>,
    Query(query): Query<Pairs>,
) -> Result<StatusCode, Error> {
    app.runtime.stop_run(&owner, &place.run(&app, &owner).await?, action, is_set(&query, "wait")).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Chosen {
    thread_id: Option<ThreadId>,
    run_ids: Option<Vec<Uuid>>,
    status: Option<Unended>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unended {
    Pending,
    Running,
    All,
}

async fn cancel_many(
    State(app): Shared,
    owner: Owner,
    Query(Cancel { action }): Query<Cancel>,
    Body(Chosen { thread_id, run_ids, status }): Body<Chosen>,
) -> Result<StatusCode, Error> {
    match &run_ids {
        None if status.is_none() => return Err(Error::invalid("run_ids or status is needed")),
        Some(ids) if ids.len() > MAX_CANCELLED => {
            return Err(Error::invalid(format!("run_ids has more than {MAX_CANCELLED} entries")));
        }
        _ => {}
    }
    let is_chosen = |run: &Run| {
        let has_status = match status.unwrap_or(Unended::All) {
            Unended::Pending => run.status == RunStatus::Pending,
            Unended::Running => run.status == RunStatus::Running,
            Unended::All => true,
        };
        has_status && run_ids.as_ref().is_none_or(|ids| ids.contains(&run.id))
    };
    app.runtime.stop_runs(&owner, thread_id.as_ref(), action, is_chosen).await?;
    Ok(StatusCode::NO_CONTENT)
}
