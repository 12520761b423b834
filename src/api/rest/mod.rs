//! The REST API.

mod agents;
mod checkpoints;
mod executions;
mod files;
mod health;
mod me;
pub mod metrics;
mod openapi;
mod schedules;
mod store;
mod threads;
mod webhooks;

pub use executions::{CANCEL_WAIT, MAX_WAIT};
use std::sync::Arc;

use utoipa_axum::router::OpenApiRouter;

use super::http::App;

type Routes = OpenApiRouter<Arc<App>>;

/// Each entry both serves a route and documents it.
pub fn routes() -> Routes {
    let api = executions::routes().merge(threads::routes()).merge(files::routes()).merge(agents::routes());
    let api = api.merge(store::routes()).merge(checkpoints::routes()).merge(me::routes());
    let api = api.merge(schedules::routes()).merge(webhooks::routes());
    health::routes().merge(metrics::routes()).nest("/api/v1", api)
}
