//! The routes for a thread's standing approvals.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{Path, Query, parse_thread_id};
use crate::core::protocol::{Owner, Page, PageRequest, RequestError, StandingApproval, ThreadId};
use crate::engine::commands::EndApproval;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(list_approvals)).routes(routes!(delete_approval))
}

/// List a thread's standing approvals
///
/// Each was made by an `approve_always` decision.
#[utoipa::path(get, path = "/threads/{id}/approvals", tag = "threads", params(("id" = ThreadId, Path), PageRequest),
    responses((status = OK, description = "A page of standing approvals", body = Page<StandingApproval>)))]
async fn list_approvals(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<StandingApproval>>, RequestError> {
    app.engine().threads().standing_approvals(&owner, &parse_thread_id(&id)?, &paging).await.map(Json)
}

/// End a standing approval
///
/// Every call that has not begun asks again, also in a running execution.
#[utoipa::path(delete, path = "/threads/{id}/approvals/{approval_id}", tag = "threads",
    params(("id" = ThreadId, Path), ("approval_id" = String, Path)),
    responses((status = NO_CONTENT, description = "It has ended")))]
async fn delete_approval(
    State(app): SharedApiState,
    owner: Owner,
    Path((id, approval_id)): Path<(String, String)>,
) -> Result<StatusCode, RequestError> {
    app.engine().execute(EndApproval { owner, thread_id: parse_thread_id(&id)?, approval_id }).await?;
    Ok(StatusCode::NO_CONTENT)
}
