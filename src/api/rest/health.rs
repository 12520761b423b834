//! The routes outside `/api/v1`.

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, openapi};
use crate::api::http::Shared;
use crate::core::protocol::Error;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(check_health))
        .routes(routes!(check_readiness))
        .route("/openapi.json", get(async || Json(openapi::document())))
}

#[derive(Serialize, ToSchema)]
struct Health {
    /// Always `ok`.
    status: &'static str,
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "health", responses((status = OK, description = "It is", body = Health)))]
async fn check_health() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Whether it takes work
///
/// 503 while the database is away, and during a drain.
#[utoipa::path(get, path = "/readyz", tag = "health", responses((status = OK, description = "It does", body = Health)))]
async fn check_readiness(State(app): Shared) -> Result<Json<Health>, Error> {
    app.runtime.ready().await.map(|()| Json(Health { status: "ok" }))
}
