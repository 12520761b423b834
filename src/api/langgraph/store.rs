//! `/store`: the same items as under `/api/v1`, by the same rules.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{DEFAULT_LIMIT, Routes, refuse, unsupported};
use crate::api::http::Shared;
use crate::api::http::extract::{Body, Query};
use crate::core::protocol::{Error, ErrorCode, Metadata, Owner, StoreItem};
use crate::runtime::{NamespaceQuery, NewStoreItem, Precondition, StoreSearch, Window};

/// Clients join labels with dots, and so refuse one that has any. A user whose name is an e-mail address needs them.
const DOT: &str = "%2E";
const DEFAULT_NAMESPACES: i64 = 100;
const NO_EMBEDDINGS: &str = "the store has no semantic search, so search by prefix and `filter`";
const NO_REFRESH: &str = "an item's life counts from its last write, so put it again";

pub fn routes() -> Routes {
    Routes::new()
        .route("/store/items", get(get_item).put(put_item).delete(delete_item))
        .route("/store/items/search", post(search))
        .route("/store/namespaces", post(namespaces))
}

fn segments<'a>(labels: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    labels.into_iter().map(|label| label.replace(DOT, ".")).collect()
}

fn labels(segments: &[String]) -> Vec<String> {
    segments.iter().map(|segment| segment.replace('.', DOT)).collect()
}

fn shape(StoreItem { namespace, key, value, created_at, updated_at, .. }: StoreItem) -> Value {
    json!({"namespace": labels(&namespace), "key": key, "value": value, "created_at": created_at, "updated_at": updated_at})
}

#[derive(Deserialize)]
struct Put {
    namespace: Vec<String>,
    key: String,
    value: Metadata,
    #[serde(default)]
    index: Value,
    /// In minutes.
    ttl: Option<f64>,
}

async fn put_item(State(app): Shared, owner: Owner, Body(body): Body<Put>) -> Result<StatusCode, Error> {
    let Put { namespace, key, value, index, ttl } = body;
    refuse("index", &index, NO_EMBEDDINGS)?;
    let new = NewStoreItem { namespace: segments(&namespace), key, value, ttl_seconds: ttl.map(|it| it * 60.0) };
    app.runtime.put_store_item(&owner, new, &Precondition::None).await.map(|_| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Get {
    namespace: String,
    key: String,
    refresh_ttl: Option<bool>,
}

/// Null where there is none, as the clients' types have it.
async fn get_item(State(app): Shared, owner: Owner, Query(query): Query<Get>) -> Result<Json<Value>, Error> {
    refuse("refresh_ttl", &query.refresh_ttl.into(), NO_REFRESH)?;
    let namespace = segments(&Vec::from_iter(query.namespace.split('.').map(str::to_owned)));
    match app.runtime.store_item(&owner, &namespace, &query.key).await {
        Err(error) if error.code == ErrorCode::NotFound => Ok(Json(Value::Null)),
        found => Ok(Json(shape(found?.0))),
    }
}

#[derive(Deserialize)]
struct Delete {
    namespace: Vec<String>,
    key: String,
}

async fn delete_item(State(app): Shared, owner: Owner, Body(body): Body<Delete>) -> Result<StatusCode, Error> {
    app.runtime.delete_store_item(&owner, &segments(&body.namespace), &body.key, &Precondition::None).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    namespace_prefix: Option<Vec<String>>,
    filter: Option<Metadata>,
    limit: Option<i64>,
    offset: Option<usize>,
    query: Value,
    refresh_ttl: Value,
}

async fn search(State(app): Shared, owner: Owner, Body(body): Body<Search>) -> Result<Json<Value>, Error> {
    refuse("query", &body.query, NO_EMBEDDINGS)?;
    refuse("refresh_ttl", &body.refresh_ttl, NO_REFRESH)?;
    let operands = body.filter.iter().flat_map(Metadata::values).filter_map(Value::as_object);
    if let Some(operator) = operands.flat_map(Metadata::keys).find(|name| name.starts_with('$')) {
        return Err(unsupported(&format!("`{operator:.20}` in a filter"), "a filter's fields must be equal"));
    }
    let window = Window::new(body.offset, body.limit.unwrap_or(DEFAULT_LIMIT))?;
    let namespace_prefix = segments(body.namespace_prefix.iter().flatten());
    let search = StoreSearch { namespace_prefix, filter: body.filter, ..Default::default() };
    let items = app.runtime.store_items_in(&owner, search, window).await?;
    Ok(Json(json!({"items": Value::from_iter(items.into_iter().map(shape))})))
}

#[derive(Deserialize)]
struct Listing {
    prefix: Option<Vec<String>>,
    suffix: Option<Vec<String>>,
    max_depth: Option<usize>,
    limit: Option<i64>,
    offset: Option<usize>,
}

async fn namespaces(State(app): Shared, owner: Owner, Body(body): Body<Listing>) -> Result<Json<Value>, Error> {
    let prefix = segments(body.prefix.iter().flatten());
    let suffix = segments(body.suffix.iter().flatten());
    if prefix.iter().chain(&suffix).any(|label| label == "*") {
        return Err(unsupported("`*` in a prefix or a suffix", "give whole labels"));
    }
    let window = Window::new(body.offset, body.limit.unwrap_or(DEFAULT_NAMESPACES))?;
    let query = NamespaceQuery { prefix, max_depth: body.max_depth, ..Default::default() };
    let found = app.runtime.store_namespaces_in(&owner, query, &suffix, window).await?;
    Ok(Json(json!({"namespaces": Vec::from_iter(found.iter().map(|it| labels(it)))})))
}
