//! The route for all that waits for the caller's decision.

use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::Query;
use crate::core::protocol::{InboxInterrupt, Owner, Page, PageRequest, RequestError};

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(list_interrupts))
}

/// List the interrupts that the caller may decide, oldest pause first
///
/// These are the caller's own that have no `reviewers`, and those of other users whose `reviewers` name one of the
/// caller's groups. The interrupts of one execution follow each other, and may continue on the next page.
#[utoipa::path(get, path = "/interrupts", tag = "executions", params(PageRequest),
    responses((status = OK, description = "A page of interrupts", body = Page<InboxInterrupt>)))]
async fn list_interrupts(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<InboxInterrupt>>, RequestError> {
    app.engine().inbox().list(&owner, &paging).await.map(Json)
}
