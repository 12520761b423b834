//! The route for a thread's background processes.

use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{Path, Query, parse_thread_id};
use crate::core::protocol::{Owner, Page, PageRequest, RequestError, ThreadId, ThreadProcess};

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(list_processes))
}

/// List a thread's background processes, oldest first
#[utoipa::path(get, path = "/threads/{id}/processes", tag = "threads", params(("id" = ThreadId, Path), PageRequest),
    responses((status = OK, description = "A page of processes", body = Page<ThreadProcess>)))]
async fn list_processes(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<ThreadProcess>>, RequestError> {
    app.engine().threads().processes(&owner, &parse_thread_id(&id)?, &paging).await.map(Json)
}
