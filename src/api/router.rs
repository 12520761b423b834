//! Combines the HTTP APIs that are compiled in into one router, and adds the layers that they share.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Method, Uri};

use super::http::stated_attributes::noting_stated_attributes;
use super::http::{ApiAccessPolicy, ApiState, linger, request_metrics};
use crate::core::protocol::{ErrorCode, Owner, RequestError};
use crate::node::Node;

/// Returns the APIs behind the access policy. `heartbeat` is the longest that an event stream stays silent.
pub fn router(node: Node, heartbeat: Duration, access: impl Into<Arc<ApiAccessPolicy>>) -> Router {
    let router = noting_stated_attributes(api_routes(node.clone(), heartbeat), node.clone());
    let router = access.into().protect(router);
    with_outer_layers(router, node)
}

/// Returns the APIs without access checks, for an app that has its own authentication. Every request acts for the one
/// user of a server without keys.
pub fn unguarded_router(node: Node, heartbeat: Duration) -> Router {
    let router = api_routes(node.clone(), heartbeat).layer(axum::Extension(Owner::keyless()));
    with_outer_layers(router, node)
}

/// Returns only the route that a browser comes back to after a sign-in, which needs no access checks.
#[cfg(feature = "cli")]
pub fn sign_in_router(node: Node) -> Router {
    let heartbeat = crate::config::DEFAULT_HEARTBEAT;
    super::rest::sign_in_callback().with_state(Arc::new(ApiState { node, heartbeat }))
}

/// Adds the layers that must also see the requests that the access checks refuse.
fn with_outer_layers(router: Router, node: Node) -> Router {
    let router = router.layer(axum::middleware::map_request(linger::drain_body_on_drop));
    request_metrics::with_request_metrics(router, node)
}

fn api_routes(node: Node, heartbeat: Duration) -> Router {
    let router = Router::new();
    #[cfg(feature = "rest")]
    let router = router.merge(super::rest::routes());
    #[cfg(feature = "ag-ui")]
    let router = router.merge(super::ag_ui::routes());
    #[cfg(feature = "console")]
    let router = router.merge(super::console::routes());
    #[cfg(feature = "langgraph")]
    let router = router.nest(super::langgraph::PREFIX, super::langgraph::routes());
    router
        .fallback(async |uri: Uri| {
            RequestError::not_found(format!("there is no route {:.200}; see /openapi.json", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            RequestError::new(ErrorCode::MethodNotAllowed, format!("{:.200} does not take {method}", uri.path()))
        })
        .with_state(Arc::new(ApiState { node, heartbeat }))
}
