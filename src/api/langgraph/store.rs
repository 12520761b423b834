//! The `/store` routes, which reach the same items as `/api/v1` does, by the same rules.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::errors::{refuse_if_set, unless_not_found, unsupported};
use super::listing::{DEFAULT_LIMIT, OffsetPaging};
use super::store_paging::{list_namespaces, search_items};
use crate::api::http::extract::{JsonBody, Query};
use crate::api::http::{ApiState, SharedApiState};
use crate::core::protocol::{Metadata, Owner, RequestError, StoreItem};
use crate::engine::commands::{DeleteStoreItem, NewStoreItem, PutStoreItem, StorePrecondition};
use crate::engine::queries::{NamespaceQuery, StoreSearch};

/// Clients join labels with dots, and so refuse a label that contains a dot. A user whose name is an e-mail address
/// needs dots, so they are escaped.
const ESCAPED_DOT: &str = "%2E";
const DEFAULT_NAMESPACE_LIMIT: i64 = 100;
const NO_EMBEDDINGS: &str = "the store has no semantic search, so search by prefix and `filter`";
const NO_REFRESH: &str = "an item's life counts from its last write, so put it again";

pub fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/store/items", get(get_item).put(put_item).delete(delete_item))
        .route("/store/items/search", post(search))
        .route("/store/namespaces", post(namespaces))
}

fn unescape_labels<'a>(labels: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    labels.into_iter().map(|label| label.replace(ESCAPED_DOT, ".")).collect()
}

fn escape_labels(segments: &[String]) -> Vec<String> {
    segments.iter().map(|segment| segment.replace('.', ESCAPED_DOT)).collect()
}

fn render_item(StoreItem { namespace, key, value, created_at, updated_at, .. }: StoreItem) -> Value {
    json!({"namespace": escape_labels(&namespace), "key": key, "value": value, "created_at": created_at, "updated_at": updated_at})
}

#[derive(Deserialize)]
struct PutItemBody {
    namespace: Vec<String>,
    key: String,
    value: Metadata,
    #[serde(default)]
    index: Value,
    /// How long the item lives, in minutes.
    ttl: Option<f64>,
}

async fn put_item(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(body): JsonBody<PutItemBody>,
) -> Result<StatusCode, RequestError> {
    let PutItemBody { namespace, key, value, index, ttl } = body;
    refuse_if_set("index", &index, NO_EMBEDDINGS)?;
    let ttl_seconds = ttl.map(|minutes| minutes * 60.0);
    let item = NewStoreItem { namespace: unescape_labels(&namespace), key, value, ttl_seconds };
    app.engine().execute(PutStoreItem { owner, item, precondition: StorePrecondition::None }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct GetItemQuery {
    namespace: String,
    key: String,
    refresh_ttl: Option<bool>,
}

/// Responds with null if there is no such item, as the clients' types expect.
async fn get_item(
    State(app): SharedApiState,
    owner: Owner,
    Query(query): Query<GetItemQuery>,
) -> Result<Json<Value>, RequestError> {
    refuse_if_set("refresh_ttl", &query.refresh_ttl.into(), NO_REFRESH)?;
    let namespace = unescape_labels(&Vec::from_iter(query.namespace.split('.').map(str::to_owned)));
    let found = unless_not_found(app.engine().store().get(&owner, &namespace, &query.key).await)?;
    Ok(Json(found.map_or(Value::Null, |(item, _)| render_item(item))))
}

#[derive(Deserialize)]
struct DeleteItemBody {
    namespace: Vec<String>,
    key: String,
}

async fn delete_item(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(body): JsonBody<DeleteItemBody>,
) -> Result<StatusCode, RequestError> {
    let namespace = unescape_labels(&body.namespace);
    app.engine()
        .execute(DeleteStoreItem { owner, namespace, key: body.key, precondition: StorePrecondition::None })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SearchItemsBody {
    namespace_prefix: Option<Vec<String>>,
    filter: Option<Metadata>,
    limit: Option<i64>,
    offset: Option<usize>,
    query: Value,
    refresh_ttl: Value,
}

async fn search(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(body): JsonBody<SearchItemsBody>,
) -> Result<Json<Value>, RequestError> {
    refuse_if_set("query", &body.query, NO_EMBEDDINGS)?;
    refuse_if_set("refresh_ttl", &body.refresh_ttl, NO_REFRESH)?;
    let operands = body.filter.iter().flat_map(Metadata::values).filter_map(Value::as_object);
    if let Some(operator) = operands.flat_map(Metadata::keys).find(|name| name.starts_with('$')) {
        return Err(unsupported(&format!("`{operator:.20}` in a filter"), "a filter's fields must be equal"));
    }
    let paging = OffsetPaging::new(body.offset, body.limit.unwrap_or(DEFAULT_LIMIT))?;
    let namespace_prefix = unescape_labels(body.namespace_prefix.iter().flatten());
    let search = StoreSearch { namespace_prefix, filter: body.filter, ..Default::default() };
    let items = search_items(app.engine(), &owner, search, paging).await?;
    Ok(Json(json!({"items": Value::from_iter(items.into_iter().map(render_item))})))
}

#[derive(Deserialize)]
struct ListNamespacesBody {
    prefix: Option<Vec<String>>,
    suffix: Option<Vec<String>>,
    max_depth: Option<usize>,
    limit: Option<i64>,
    offset: Option<usize>,
}

async fn namespaces(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(body): JsonBody<ListNamespacesBody>,
) -> Result<Json<Value>, RequestError> {
    let prefix = unescape_labels(body.prefix.iter().flatten());
    let suffix = unescape_labels(body.suffix.iter().flatten());
    if prefix.iter().chain(&suffix).any(|label| label == "*") {
        return Err(unsupported("`*` in a prefix or a suffix", "give whole labels"));
    }
    let paging = OffsetPaging::new(body.offset, body.limit.unwrap_or(DEFAULT_NAMESPACE_LIMIT))?;
    let query = NamespaceQuery { prefix, max_depth: body.max_depth, ..Default::default() };
    let found = list_namespaces(app.engine(), &owner, query, &suffix, paging).await?;
    Ok(Json(json!({"namespaces": Vec::from_iter(found.iter().map(|namespace| escape_labels(namespace)))})))
}
