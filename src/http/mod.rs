//! The REST and SSE face. It parses, calls the runtime and renders, and has no rules of its own.

mod access;
mod ag_ui;
mod agents;
mod body;
mod checkpoints;
mod connection;
mod console;
mod executions;
mod extract;
mod files;
mod guard;
mod health;
mod langgraph;
mod linger;
mod me;
mod metrics;
mod openapi;
mod problem;
mod schedules;
mod server;
mod sse;
mod store;
mod threads;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

pub use access::Access;
use axum::Router;
use axum::http::{Method, Uri};
pub use body::parsed_body;
pub use connection::Connection;
pub use executions::{CANCEL_WAIT, MAX_WAIT};
pub use extract::{MAX_VALUES, execution_id, parse as parse_body};
pub use server::serve;
use utoipa_axum::router::OpenApiRouter;

use crate::protocol::{Error, ErrorCode, Owner};
use crate::runtime::Runtime;

struct App {
    runtime: Runtime,
    /// The longest that an event stream stays silent.
    heartbeat: Duration,
}

type Shared = axum::extract::State<Arc<App>>;
type Routes = OpenApiRouter<Arc<App>>;

/// Each entry both serves a route and documents it.
fn routes() -> Routes {
    let api = executions::routes().merge(threads::routes()).merge(files::routes()).merge(agents::routes());
    let api = api.merge(store::routes()).merge(checkpoints::routes()).merge(me::routes());
    let api = api.merge(schedules::routes()).merge(webhooks::routes());
    health::routes().merge(metrics::routes()).nest("/api/v1", api)
}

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
