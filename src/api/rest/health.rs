//! The health checks, `/healthz` and `/readyz`.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::core::protocol::RequestError;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(check_health)).routes(routes!(check_readiness))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Health)]
struct HealthResponse {
    /// Always `ok`.
    status: &'static str,
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "health",
    responses((status = OK, description = "It is", body = HealthResponse)))]
async fn check_health() -> Json<HealthResponse> {
    Json(HealthResponse { status: "ok" })
}

/// Whether it takes work
///
/// 503 while the database is away, and during a drain.
#[utoipa::path(get, path = "/readyz", tag = "health",
    responses((status = OK, description = "It does", body = HealthResponse)))]
async fn check_readiness(State(app): SharedApiState) -> Result<Json<HealthResponse>, RequestError> {
    app.engine().check_ready().await.map(|()| Json(HealthResponse { status: "ok" }))
}
