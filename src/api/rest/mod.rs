//! The REST API, and the OpenAPI document that is generated from its handlers.
//!
//! The doc comments on handlers, on schema types and on the fields of parameters are part of that document, and so are
//! the names of the handlers.

mod agents;
mod approvals;
mod changes;
mod checkpoints;
mod documented_router;
mod event_stream;
mod executions;
mod files;
mod health;
mod interrupts;
mod me;
mod metrics;
mod openapi;
mod plain_schemas;
mod processes;
mod recordings;
mod route_table;
mod schedules;
mod secrets;
mod sign_ins;
mod store;
mod threads;
mod tool_calls;
mod usage;
mod webhooks;

use std::sync::{Arc, LazyLock};

use axum::routing::get;
use axum::{Json, Router};

use super::http::ApiState;

/// Returns the documented routes, and the route that serves their document.
pub fn routes() -> Router<Arc<ApiState>> {
    static DOCUMENT: LazyLock<serde_json::Value> = LazyLock::new(openapi::document);
    Router::from(route_table::documented_routes()).route("/openapi.json", get(async || Json(&*DOCUMENT)))
}

/// Returns only the route that a browser comes back to after a sign-in.
#[cfg(feature = "cli")]
pub fn sign_in_callback() -> Router<Arc<ApiState>> {
    Router::new().nest("/api/v1", sign_ins::callback_route().into())
}
