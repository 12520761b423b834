//! `/threads`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use crate::api::http::Shared;
use crate::api::http::extract::{Body, Path, Query, thread_id};
use crate::core::protocol::{Error, Message, Owner, Page, Thread, ThreadId};
use crate::runtime::{NewThread, Paging, ThreadPatch};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_thread, list_threads))
        .routes(routes!(get_thread, patch_thread, delete_thread))
        .routes(routes!(list_messages))
}

/// Make a thread
#[utoipa::path(post, path = "/threads", tag = "threads", request_body = NewThread,
    responses((status = CREATED, description = "The thread", body = Thread)))]
async fn create_thread(
    State(app): Shared,
    owner: Owner,
    Body(new): Body<NewThread>,
) -> Result<(StatusCode, Json<Thread>), Error> {
    Ok((StatusCode::CREATED, Json(app.runtime.create_thread(&owner, new).await?)))
}

/// List threads, newest first
#[utoipa::path(get, path = "/threads", tag = "threads", params(Paging),
    responses((status = OK, description = "A page of threads", body = Page<Thread>)))]
async fn list_threads(
    State(app): Shared,
    owner: Owner,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Thread>>, Error> {
    app.runtime.threads(&owner, &paging).await.map(Json)
}

/// Get a thread
#[utoipa::path(get, path = "/threads/{id}", tag = "threads", params(("id" = ThreadId, Path)),
    responses((status = OK, description = "The thread", body = Thread)))]
async fn get_thread(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<Json<Thread>, Error> {
    app.runtime.thread(&owner, &thread_id(&id)?).await.map(Json)
}

/// Change a thread's metadata
#[utoipa::path(patch, path = "/threads/{id}", tag = "threads", params(("id" = ThreadId, Path)), request_body = ThreadPatch,
    responses((status = OK, description = "The thread", body = Thread)))]
async fn patch_thread(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Body(patch): Body<ThreadPatch>,
) -> Result<Json<Thread>, Error> {
    app.runtime.patch_thread(&owner, &thread_id(&id)?, patch).await.map(Json)
}

/// Delete a thread
///
/// Stops whatever runs on it, and removes its data and its own files. A host folder stays.
#[utoipa::path(delete, path = "/threads/{id}", tag = "threads", params(("id" = ThreadId, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_thread(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<StatusCode, Error> {
    app.runtime.delete_thread(owner, thread_id(&id)?).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Span {
    /// Leave out the messages that came before this checkpoint.
    from: Option<String>,
    /// Read the past.
    checkpoint: Option<String>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// List a thread's messages, oldest first
#[utoipa::path(get, path = "/threads/{id}/messages", tag = "threads", params(("id" = ThreadId, Path), Span),
    responses((status = OK, description = "A page of messages", body = Page<Message>)))]
async fn list_messages(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(Span { from, checkpoint, limit, cursor }): Query<Span>,
) -> Result<Json<Page<Message>>, Error> {
    let span = (from.as_deref(), checkpoint.as_deref());
    app.runtime.messages(&owner, &thread_id(&id)?, span, &Paging { limit, cursor }).await.map(Json)
}
