//! `/metrics`, and the counting of requests.

use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use utoipa_axum::routes;

use super::Routes;
use crate::api::http::Shared;
use crate::core::protocol::{Error, Owner};
use crate::runtime::Runtime;

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// For a method or a path that a client made up.
const OTHER: &str = "(other)";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_metrics))
}

/// This node's metrics, for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "health", responses(
    (status = OK, description = "The metrics", body = String, content_type = "application/openmetrics-text"),
))]
async fn get_metrics(State(app): Shared, owner: Owner) -> Result<Response, Error> {
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], app.runtime.scrape(&owner).await?).into_response())
}

/// It goes outside the guards, so that what they refuse is counted too.
pub fn counted(router: Router, runtime: Runtime) -> Router {
    router.layer(from_fn_with_state(runtime, count))
}

async fn count(State(runtime): State<Runtime>, request: Request, next: Next) -> Response {
    let method = METHODS.into_iter().find(|known| request.method() == *known).unwrap_or(OTHER);
    let route = request.extensions().get::<MatchedPath>().cloned();
    let began = Instant::now();
    let response = next.run(request).await;
    let route = route.as_ref().map_or(OTHER, MatchedPath::as_str);
    runtime.metrics().count_request(method, route, response.status().as_u16(), began.elapsed());
    response
}
