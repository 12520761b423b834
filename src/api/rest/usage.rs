//! The route for reports of tokens and cost.

use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::Query;
use crate::core::protocol::{Owner, Page, RequestError, UsageGroup, UsageRequest};
use crate::engine::commands::ReportUsage;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(list_usage))
}

/// Report tokens and cost
///
/// It covers the caller's own executions, or everybody's for an admin, and those of deleted threads too. The groups
/// come in the order of their keys.
#[utoipa::path(get, path = "/usage", tag = "executions", params(UsageRequest),
    responses((status = OK, description = "A page of groups", body = Page<UsageGroup>)))]
async fn list_usage(
    State(app): SharedApiState,
    owner: Owner,
    Query(request): Query<UsageRequest>,
) -> Result<Json<Page<UsageGroup>>, RequestError> {
    app.engine().execute(ReportUsage { owner, request }).await.map(Json)
}
