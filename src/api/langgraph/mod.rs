//! The LangGraph Server API, under `/langgraph`, as its official clients use it.
//!
//! Errors are the problems of `/api/v1`, whose `detail` and `code` those clients read. Bodies are read with the same
//! extractors and limits, into types that pass over unknown fields, since the clients add fields with each release.
//! A known field that asks for something unsupported is [refused](refuse), never passed over.

mod assistants;
mod crons;
mod frames;
mod input;
mod mark;
mod run_body;
mod runs;
mod shapes;
mod state;
mod store;
mod threads;
mod v2;

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Method, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::App;
use crate::core::protocol::Error;

pub const PREFIX: &str = "/langgraph";

const DEFAULT_LIMIT: i64 = 10;

type Routes = Router<Arc<App>>;

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum SortOrder {
    Asc,
    Desc,
}

/// Paths are relative to [`PREFIX`].
pub fn routes() -> Routes {
    Routes::new()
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
            Error::not_found(format!("Holdfast does not support {method} {:.200} of the LangGraph API", uri.path()))
        })
}

async fn info() -> Json<Value> {
    Json(json!({
        "server": "holdfast",
        "version": env!("CARGO_PKG_VERSION"),
        "flags": {"assistants": false, "crons": true, "langsmith": false},
    }))
}

/// 422 rather than 501, which the JavaScript client would retry.
fn unsupported(what: &str, instead: &str) -> Error {
    Error::invalid(format!("Holdfast does not support {what}; {instead}"))
}

/// Refuses a field that asks for something. Clients send null, false and empty values for those that do not.
fn refuse(field: &str, given: &Value, instead: &str) -> Result<(), Error> {
    let asks = match given {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    };
    if asks { Err(unsupported(&format!("`{field}`"), instead)) } else { Ok(()) }
}

/// The fields that a search is to give. None stands for all.
fn check_select(select: Option<Vec<String>>, known: &[&str]) -> Result<Vec<String>, Error> {
    let mut select = select.unwrap_or_default();
    if let Some(unknown) = select.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::invalid(format!("select has `{unknown:.100}`, which is not among {}", known.join(", "))));
    }
    select.sort();
    select.dedup();
    Ok(select)
}

/// A query in which a name may come several times.
type Pairs = Vec<(String, String)>;

fn all_of(query: &Pairs, name: &str) -> Vec<String> {
    query.iter().filter(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.clone()).collect()
}

/// A JSON list that is written an item at a time.
fn streamed_list(items: impl Stream<Item = Result<Value, Error>> + Send + 'static) -> Response {
    let members =
        items.enumerate().map(|(index, item)| item.map(|it| format!("{}{it}", if index == 0 { "" } else { "," })));
    let mark = |text: &str| stream::iter([Ok(text.to_owned())]);
    let list = Body::from_stream(mark("[").chain(members).chain(mark("]")));
    ([(header::CONTENT_TYPE, "application/json")], list).into_response()
}
