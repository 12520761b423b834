//! The routes for a thread's history: `checkpoints`, `diff`, `fork`, `rewind` and `revert`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{JsonBody, Path, Query, parse_thread_id};
use crate::core::protocol::{
    BranchedThread, Checkpoint, CheckpointDiff, Owner, Page, PageRequest, RequestError, RevertOutcome, ThreadId,
};
use crate::engine::commands::{Fork, ForkRequest, Revert, Rewind};
use crate::engine::queries::Comparison;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(list_checkpoints))
        .routes(routes!(diff_checkpoints))
        .routes(routes!(fork_thread))
        .routes(routes!(rewind_thread))
        .routes(routes!(revert_step))
}

/// List a thread's checkpoints, oldest first
#[utoipa::path(get, path = "/threads/{id}/checkpoints", tag = "checkpoints", params(("id" = ThreadId, Path), PageRequest),
    responses((status = OK, description = "A page of checkpoints", body = Page<Checkpoint>)))]
async fn list_checkpoints(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<Checkpoint>>, RequestError> {
    app.engine().threads().checkpoints(&owner, &parse_thread_id(&id)?, &paging).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DiffParams {
    /// A checkpoint. The default is the files that the thread was given to work on, as for a patch.
    from: Option<String>,
    /// Another. The default is the present.
    to: Option<String>,
    /// Compare only this folder or file, such as `/tmp`. The default is the workspace and the state mounts.
    path: Option<String>,
    /// With `false`, ignored paths such as `.venv` are left out. The default is `true`.
    ignored: Option<bool>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// Compare the thread's own files at two checkpoints
#[utoipa::path(get, path = "/threads/{id}/diff", tag = "checkpoints", params(("id" = ThreadId, Path), DiffParams),
    responses((status = OK, description = "A page of the paths that differ", body = CheckpointDiff)))]
async fn diff_checkpoints(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(DiffParams { from, to, path, ignored, limit, cursor }): Query<DiffParams>,
) -> Result<Json<CheckpointDiff>, RequestError> {
    let paging = PageRequest { limit, cursor };
    let comparison = Comparison { from: from.as_deref(), to: to.as_deref(), keeps_ignored: ignored.unwrap_or(true) };
    app.engine().files().diff(&owner, &parse_thread_id(&id)?, comparison, path.as_deref(), paging).await.map(Json)
}

/// Make a new thread from a checkpoint
#[utoipa::path(post, path = "/threads/{id}/fork", tag = "checkpoints", params(("id" = ThreadId, Path)),
    request_body = ForkRequest,
    responses((status = CREATED, description = "The new thread", body = BranchedThread)))]
async fn fork_thread(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<ForkRequest>,
) -> Result<(StatusCode, Json<BranchedThread>), RequestError> {
    Ok((
        StatusCode::CREATED,
        Json(app.engine().execute(Fork { owner, original: parse_thread_id(&id)?, request }).await?),
    ))
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RewindRequest {
    checkpoint_id: String,
}

/// Take a thread back to a checkpoint
///
/// Its messages and its own files go back, and no checkpoint is lost. A busy thread gives 409.
#[utoipa::path(post, path = "/threads/{id}/rewind", tag = "checkpoints", params(("id" = ThreadId, Path)),
    request_body = RewindRequest,
    responses((status = OK, description = "The thread", body = BranchedThread)))]
async fn rewind_thread(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<RewindRequest>,
) -> Result<Json<BranchedThread>, RequestError> {
    let rewind = Rewind { owner, thread_id: parse_thread_id(&id)?, checkpoint_id: request.checkpoint_id };
    app.engine().execute(rewind).await.map(Json)
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RevertRequest {
    /// The step to take back.
    checkpoint_id: String,
}

/// Take back the file changes of one step, and keep later ones
///
/// The messages stay. It is all or nothing: 409 `conflict` names the files that later steps changed in the same place. A busy
/// thread gives 409 `thread_busy`, and a step that changed none of the thread's own files gives 422.
#[utoipa::path(post, path = "/threads/{id}/revert", tag = "checkpoints", params(("id" = ThreadId, Path)),
    request_body = RevertRequest,
    responses((status = OK, description = "What was taken back", body = RevertOutcome)))]
async fn revert_step(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<RevertRequest>,
) -> Result<Json<RevertOutcome>, RequestError> {
    let revert = Revert { owner, thread_id: parse_thread_id(&id)?, checkpoint_id: request.checkpoint_id };
    app.engine().execute(revert).await.map(Json)
}
