//! `/threads/{id}/state` and `/threads/{id}/history`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{self, File};
use super::{DEFAULT_LIMIT, Pairs, Routes, all_of, refuse, shapes, streamed_list, unsupported};
use crate::api::http::extract::{Body, Path, Query, thread_id};
use crate::api::http::{App, Shared};
use crate::core::protocol::{Error, Metadata, Owner, Position};
use crate::runtime::{Speaker, Step};

pub fn routes() -> Routes {
    Routes::new()
        .route("/threads/{thread}/state", get(get_state).post(update_state))
        .route("/threads/{thread}/state/checkpoint", post(post_state_at))
        .route("/threads/{thread}/state/{checkpoint}", get(get_state_at))
        .route("/threads/{thread}/history", get(get_history).post(post_history))
}

#[derive(Default, Deserialize)]
pub struct CheckpointRef {
    checkpoint_id: Option<String>,
    checkpoint_ns: Option<String>,
}

impl CheckpointRef {
    fn task(&self) -> Option<&str> {
        self.checkpoint_ns.as_deref().and_then(shapes::task_of)
    }

    pub fn of_main_agent(self) -> Result<Option<String>, Error> {
        match self.task() {
            None => Ok(self.checkpoint_id),
            Some(_) => Err(unsupported("going on from a subagent's checkpoint", "use one of the main agent's")),
        }
    }
}

#[derive(Default, Deserialize)]
struct Wanted {
    checkpoint: Option<CheckpointRef>,
    select: Option<Vec<String>>,
}

async fn read(app: &App, owner: &Owner, thread: &str, wanted: Wanted) -> Result<Json<Value>, Error> {
    let thread = thread_id(thread)?;
    let at = wanted.checkpoint.unwrap_or_default();
    let snapshot = app.runtime.snapshot(owner, &thread, at.checkpoint_id.as_deref(), at.task()).await?;
    Ok(Json(shapes::select(shapes::state(&thread, &snapshot), &wanted.select.unwrap_or_default())))
}

async fn get_state(
    State(app): Shared,
    owner: Owner,
    Path(thread): Path<String>,
    Query(query): Query<Pairs>,
) -> Result<Json<Value>, Error> {
    read(&app, &owner, &thread, Wanted { checkpoint: None, select: Some(all_of(&query, "select")) }).await
}

async fn get_state_at(
    State(app): Shared,
    owner: Owner,
    Path((thread, checkpoint)): Path<(String, String)>,
    Query(query): Query<Pairs>,
) -> Result<Json<Value>, Error> {
    let checkpoint = Some(CheckpointRef { checkpoint_id: Some(checkpoint), checkpoint_ns: None });
    read(&app, &owner, &thread, Wanted { checkpoint, select: Some(all_of(&query, "select")) }).await
}

async fn post_state_at(
    State(app): Shared,
    owner: Owner,
    Path(thread): Path<String>,
    Body(wanted): Body<Wanted>,
) -> Result<Json<Value>, Error> {
    read(&app, &owner, &thread, wanted).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Update {
    values: Option<Metadata>,
    checkpoint: Option<CheckpointRef>,
    checkpoint_id: Option<String>,
    as_node: Value,
}

async fn update_state(
    State(app): Shared,
    owner: Owner,
    Path(thread): Path<String>,
    Body(update): Body<Update>,
) -> Result<Json<Value>, Error> {
    let thread = thread_id(&thread)?;
    let mut values = update.values.unwrap_or_default();
    refuse("as_node", &update.as_node, "an agent has no nodes")?;
    values.remove(shapes::FILES_TRUNCATED);
    let files = input::files(values.remove("files").unwrap_or_default())?;
    if let Some((name, _)) = values.iter().find(|(_, value)| !value.is_null()) {
        let instead = "only `files` can be set; to change a message, begin a run from the checkpoint before it";
        return Err(unsupported(&format!("setting `values.{name:.64}`"), instead));
    }
    let edit = |(path, file): (String, Option<File>)| match file {
        None => Ok((path, None)),
        Some(File::Text(text)) => Ok((path, Some(text.into_bytes()))),
        Some(File::Base64(data)) => match BASE64_STANDARD.decode(data) {
            Ok(bytes) => Ok((path, Some(bytes))),
            Err(error) => Err(Error::invalid(format!("files: {path:.200}: the data is not base64: {error}"))),
        },
    };
    let edits = files.into_iter().map(edit).collect::<Result<_, _>>()?;
    let from = update.checkpoint.unwrap_or_default().of_main_agent()?.or(update.checkpoint_id);
    let head = app.runtime.edit_files(&owner, &thread, from.as_deref(), edits).await?;
    let checkpoint = shapes::checkpoint(&thread, &Speaker::default(), head);
    // Python's client expects the first, and JavaScript's the second.
    Ok(Json(json!({"checkpoint": checkpoint, "configurable": checkpoint})))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct History {
    limit: Option<usize>,
    /// A checkpoint's id, a checkpoint, or a config that holds one.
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
    state: Shared,
    owner: Owner,
    thread: Path<String>,
    Query(HistoryQuery { limit, before }): Query<HistoryQuery>,
) -> Result<Response, Error> {
    post_history(state, owner, thread, Body(History { limit, before: before.into(), ..History::default() })).await
}

/// Each state holds all the messages before it, so the list is written one at a time.
async fn post_history(
    State(app): Shared,
    owner: Owner,
    Path(thread): Path<String>,
    Body(History { limit, before, metadata, checkpoint, select }): Body<History>,
) -> Result<Response, Error> {
    let thread = thread_id(&thread)?;
    let at = checkpoint.unwrap_or_default();
    let select = select.unwrap_or_default();
    let position = |field: &str, id: Option<&str>| {
        id.and_then(Position::of_checkpoint).ok_or_else(|| Error::invalid(format!("{field} names no checkpoint")))
    };
    let named = [&before, &before["checkpoint_id"], &before["configurable"]["checkpoint_id"]];
    let before =
        (!before.is_null()).then(|| position("before", named.into_iter().find_map(Value::as_str))).transpose()?;
    let only = at.checkpoint_id.as_deref().map(|id| position("checkpoint", Some(id))).transpose()?;
    let wanted = move |step: &Step| {
        before.is_none_or(|before| step.position < before)
            && only.is_none_or(|only| step.position == only)
            && metadata.iter().flatten().all(|(name, value)| shapes::step_metadata(step)[name] == *value)
    };
    let snapshots =
        app.runtime.history(&owner, &thread, at.task(), (wanted, limit.unwrap_or(DEFAULT_LIMIT as usize))).await?;
    Ok(streamed_list(snapshots.map_ok(move |snapshot| shapes::select(shapes::state(&thread, &snapshot), &select))))
}
