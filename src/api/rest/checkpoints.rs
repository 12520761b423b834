//! A thread's past: `checkpoints`, `diff`, `fork` and `rewind`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use crate::api::http::Shared;
use crate::api::http::extract::{Body, Path, Query, thread_id};
use crate::core::protocol::{Branched, Checkpoint, Diff, Error, Owner, Page, ThreadId};
use crate::runtime::{ForkRequest, Paging, RewindRequest};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_checkpoints))
        .routes(routes!(diff_checkpoints))
        .routes(routes!(fork_thread))
        .routes(routes!(rewind_thread))
}

/// For a list that can be read as it was.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PastPaging {
    /// Read the past.
    checkpoint: Option<String>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

impl PastPaging {
    pub fn split(self) -> (Option<String>, Paging) {
        (self.checkpoint, Paging { limit: self.limit, cursor: self.cursor })
    }
}

/// List a thread's checkpoints, oldest first
#[utoipa::path(get, path = "/threads/{id}/checkpoints", tag = "checkpoints", params(("id" = ThreadId, Path), Paging),
    responses((status = OK, description = "A page of checkpoints", body = Page<Checkpoint>)))]
async fn list_checkpoints(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Checkpoint>>, Error> {
    app.runtime.checkpoints(&owner, &thread_id(&id)?, &paging).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Between {
    /// A checkpoint.
    from: String,
    /// Another. The default is the present.
    to: Option<String>,
    /// Compare only this folder, such as `/tmp`. The default is the workspace and the state mounts.
    path: Option<String>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// Compare the thread's own files at two checkpoints
#[utoipa::path(get, path = "/threads/{id}/diff", tag = "checkpoints", params(("id" = ThreadId, Path), Between),
    responses((status = OK, description = "A page of the paths that differ", body = Diff)))]
async fn diff_checkpoints(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(Between { from, to, path, limit, cursor }): Query<Between>,
) -> Result<Json<Diff>, Error> {
    let paging = Paging { limit, cursor };
    app.runtime.diff(&owner, &thread_id(&id)?, (&from, to.as_deref()), path.as_deref(), paging).await.map(Json)
}

/// Make a new thread from a checkpoint
#[utoipa::path(post, path = "/threads/{id}/fork", tag = "checkpoints", params(("id" = ThreadId, Path)),
    request_body = ForkRequest,
    responses((status = CREATED, description = "The new thread", body = Branched)))]
async fn fork_thread(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Body(request): Body<ForkRequest>,
) -> Result<(StatusCode, Json<Branched>), Error> {
    Ok((StatusCode::CREATED, Json(app.runtime.fork(owner, thread_id(&id)?, request).await?)))
}

/// Take a thread back to a checkpoint
///
/// Its messages and its own files go back, and no checkpoint is lost. A busy thread gives 409.
#[utoipa::path(post, path = "/threads/{id}/rewind", tag = "checkpoints", params(("id" = ThreadId, Path)),
    request_body = RewindRequest,
    responses((status = OK, description = "The thread", body = Branched)))]
async fn rewind_thread(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Body(request): Body<RewindRequest>,
) -> Result<Json<Branched>, Error> {
    app.runtime.rewind(owner, thread_id(&id)?, request).await.map(Json)
}
