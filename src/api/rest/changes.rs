//! The route for the files that a `changes` interrupt offers.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{Path, Query, parse_execution_id};
use crate::core::protocol::{ExecutionId, OfferedFile, Owner, Page, PageRequest, RequestError};

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(list_changes))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ChangesParams {
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// Give only the file at this agent path, with its whole patch.
    path: Option<String>,
}

/// List the files that an execution's pending `changes` interrupt offers, in the order of their paths
///
/// The execution's owner and the interrupt's reviewers may read them. A page with long patches ends early, so follow
/// `next`. The answer is 409 `not_interrupted` unless such an interrupt is pending.
#[utoipa::path(get, path = "/executions/{id}/changes", tag = "executions", params(("id" = ExecutionId, Path), ChangesParams),
    responses((status = OK, description = "A page of files", body = Page<OfferedFile>)))]
async fn list_changes(
    State(app): SharedApiState,
    user: Owner,
    Path(id): Path<String>,
    Query(ChangesParams { limit, cursor, path }): Query<ChangesParams>,
) -> Result<Json<Page<OfferedFile>>, RequestError> {
    let id = parse_execution_id(&id)?;
    app.engine().executions().offered_changes(&user, id, path.as_deref(), PageRequest { limit, cursor }).await.map(Json)
}
