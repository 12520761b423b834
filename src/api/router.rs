//! Puts the APIs together.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Method, Uri};

use super::http::{Access, App, linger};
use super::rest::{metrics, routes};
use super::{ag_ui, console, langgraph};
use crate::core::protocol::{Error, ErrorCode, Owner};
use crate::runtime::Runtime;

pub fn router(runtime: Runtime, heartbeat: Duration, access: impl Into<Arc<Access>>) -> Router {
    metrics::counted(lingering(access.into().around(api(runtime.clone(), heartbeat))), runtime)
}

/// For an app that has its own authentication.
pub fn unguarded_router(runtime: Runtime, heartbeat: Duration) -> Router {
    metrics::counted(lingering(api(runtime.clone(), heartbeat).layer(axum::Extension(Owner::keyless()))), runtime)
}

fn lingering(router: Router) -> Router {
    router.layer(axum::middleware::map_request(linger::wrap))
}

fn api(runtime: Runtime, heartbeat: Duration) -> Router {
    Router::from(routes())
        .merge(ag_ui::routes())
        .merge(console::routes())
        .nest(langgraph::PREFIX, langgraph::routes())
        .fallback(async |uri: Uri| {
            Error::not_found(format!("there is no route {:.200}; see /openapi.json", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            Error::new(ErrorCode::MethodNotAllowed, format!("{:.200} does not take {method}", uri.path()))
        })
        .with_state(Arc::new(App { runtime, heartbeat }))
}
