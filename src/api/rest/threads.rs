//! The routes under `/threads` for the threads themselves and their messages.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{JsonBody, Path, Query, parse_thread_id};
use crate::core::protocol::{Message, Metadata, Owner, Page, PageRequest, RequestError, Thread, ThreadId};
use crate::engine::commands::{CreateThread, DeleteThread, NewThread, PatchThread};
use crate::engine::queries::MessageRange;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(create_thread, list_threads))
        .routes(routes!(get_thread, patch_thread, delete_thread))
        .routes(routes!(list_messages))
}

/// Make a thread
#[utoipa::path(post, path = "/threads", tag = "threads", request_body = NewThread,
    responses((status = CREATED, description = "The thread", body = Thread)))]
async fn create_thread(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(thread): JsonBody<NewThread>,
) -> Result<(StatusCode, Json<Thread>), RequestError> {
    Ok((StatusCode::CREATED, Json(app.engine().execute(CreateThread { owner, thread }).await?)))
}

/// List threads, newest first
#[utoipa::path(get, path = "/threads", tag = "threads", params(PageRequest),
    responses((status = OK, description = "A page of threads", body = Page<Thread>)))]
async fn list_threads(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<Thread>>, RequestError> {
    app.engine().threads().list(&owner, &paging).await.map(Json)
}

/// Get a thread
#[utoipa::path(get, path = "/threads/{id}", tag = "threads", params(("id" = ThreadId, Path)),
    responses((status = OK, description = "The thread", body = Thread)))]
async fn get_thread(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
) -> Result<Json<Thread>, RequestError> {
    app.engine().threads().get(&owner, &parse_thread_id(&id)?).await.map(Json)
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ThreadPatch {
    /// Each key replaces the thread's of that name, and null removes it. Other keys stay.
    #[schema(value_type = Object)]
    metadata: Metadata,
}

/// Change a thread's metadata
#[utoipa::path(patch, path = "/threads/{id}", tag = "threads", params(("id" = ThreadId, Path)), request_body = ThreadPatch,
    responses((status = OK, description = "The thread", body = Thread)))]
async fn patch_thread(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    JsonBody(patch): JsonBody<ThreadPatch>,
) -> Result<Json<Thread>, RequestError> {
    app.engine()
        .execute(PatchThread { owner, thread_id: parse_thread_id(&id)?, metadata: patch.metadata })
        .await
        .map(Json)
}

/// Delete a thread
///
/// Stops whatever runs on it, and removes its data and its own files. A host folder stays.
#[utoipa::path(delete, path = "/threads/{id}", tag = "threads", params(("id" = ThreadId, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_thread(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
) -> Result<StatusCode, RequestError> {
    app.engine().execute(DeleteThread { owner, thread_id: parse_thread_id(&id)? }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct MessageListParams {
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
#[utoipa::path(get, path = "/threads/{id}/messages", tag = "threads", params(("id" = ThreadId, Path), MessageListParams),
    responses((status = OK, description = "A page of messages", body = Page<Message>)))]
async fn list_messages(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(MessageListParams { from, checkpoint, limit, cursor }): Query<MessageListParams>,
) -> Result<Json<Page<Message>>, RequestError> {
    let range = MessageRange { from: from.as_deref(), at: checkpoint.as_deref() };
    app.engine()
        .conversations()
        .messages(&owner, &parse_thread_id(&id)?, range, &PageRequest { limit, cursor })
        .await
        .map(Json)
}
