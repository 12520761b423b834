//! The LangGraph Server API, under `/langgraph`, as its official clients use it.
//!
//! Errors are the problem documents of `/api/v1`, whose `detail` and `code` those clients read. Bodies are read with the
//! same extractors and limits, into types that ignore unknown fields, since the clients add fields with each release.
//! A known field that asks for something unsupported is [refused](errors::refuse_if_set), and never ignored.
//!
//! Each resource has a file of handlers. Below them, `history` shows a thread as a tree of states, `run_control` applies
//! LangGraph's rules for runs, and `run_stream` and `v2` write the two streaming protocols.

mod assistant_changes;
mod assistant_id;
mod assistants;
mod checkpoint_ref;
mod crons;
mod decisions;
mod errors;
mod history;
mod input;
mod listing;
mod parse;
mod render;
mod run_body;
mod run_control;
mod run_request;
mod run_settings;
mod run_stream;
mod runs;
mod state;
mod store;
mod store_paging;
mod threads;
mod v2;

use std::sync::Arc;

use axum::http::{Method, Uri};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::http::ApiState;
use crate::core::protocol::RequestError;

pub const PREFIX: &str = "/langgraph";

/// Returns all routes of this API. Their paths are relative to [`PREFIX`].
pub fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/ok", get(async || Json(json!({"ok": true}))))
        .route("/info", get(info))
        .merge(assistants::routes())
        .merge(crons::routes())
        .merge(threads::routes())
        .merge(store::routes())
        .merge(v2::routes())
        .merge(runs::routes())
        .merge(state::routes())
        .fallback(async |method: Method, uri: Uri| {
            RequestError::not_found(format!(
                "Holdfast does not support {method} {:.200} of the LangGraph API",
                uri.path()
            ))
        })
}

async fn info() -> Json<Value> {
    Json(json!({
        "server": "holdfast",
        "version": env!("CARGO_PKG_VERSION"),
        "flags": {"assistants": true, "crons": true, "langsmith": false},
    }))
}
