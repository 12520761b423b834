//! The route `/metrics`, which Prometheus scrapes.

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::core::protocol::{Owner, RequestError};

const OPEN_METRICS_MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(get_metrics))
}

/// This node's metrics, for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "health", responses(
    (status = OK, description = "The metrics, as `application/openmetrics-text`"),
))]
async fn get_metrics(State(app): SharedApiState, owner: Owner) -> Result<Response, RequestError> {
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS_MEDIA_TYPE)], app.node.scrape_metrics(&owner).await?).into_response())
}
