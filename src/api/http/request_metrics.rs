//! Counts HTTP requests for the metrics.

use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

use crate::node::Node;

const KNOWN_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// The label for any unknown method or path, so that clients cannot create labels without limit.
const OTHER_LABEL: &str = "(other)";

/// Adds the layer that counts requests. It belongs outside the access checks, so that refused requests are counted too.
pub fn with_request_metrics(router: Router, node: Node) -> Router {
    router.layer(from_fn_with_state(node, record_request))
}

async fn record_request(State(node): State<Node>, request: Request, next: Next) -> Response {
    let method = KNOWN_METHODS.into_iter().find(|known| request.method() == *known).unwrap_or(OTHER_LABEL);
    let route = request.extensions().get::<MatchedPath>().cloned();
    let started_at = Instant::now();
    let response = next.run(request).await;
    let route = route.as_ref().map_or(OTHER_LABEL, MatchedPath::as_str);
    node.metrics().count_request(method, route, response.status().as_u16(), started_at.elapsed());
    response
}
