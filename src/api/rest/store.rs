//! The routes under `/store`, which read and change the store's items, with ETags for conditional writes.

use std::str::FromStr;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{JsonBody, Query};
use crate::core::protocol::{ErrorCode, Namespace, Owner, Page, PageRequest, RequestError, StoreEtag, StoreItem};
use crate::engine::commands::{DeleteStoreItem, NewStoreItem, PutStoreItem, StorePrecondition};
use crate::engine::queries::{NamespaceQuery, StoreSearch};
use crate::task::run_blocking;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(put_store_item, get_store_item, delete_store_item))
        .routes(routes!(search_store))
        .routes(routes!(list_namespaces, search_namespaces))
}

/// The parameters of a query in which a name may repeat. [`Query`] cannot read such a query into a struct.
struct RepeatableQueryParams(Vec<(String, String)>);

impl RepeatableQueryParams {
    fn new(pairs: Vec<(String, String)>, known: &[&str]) -> Result<Self, RequestError> {
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(query_error(format!("unknown field `{name:.100}`, expected {}", known.join(", ")))),
            None => Ok(Self(pairs)),
        }
    }

    fn values(&self, wanted: &str) -> Vec<String> {
        self.0.iter().filter(|(name, _)| name == wanted).map(|(_, value)| value.clone()).collect()
    }

    fn single_value<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>, RequestError> {
        match self.values(name).as_slice() {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|why| query_error(format!("{name}: {why}"))),
            _ => Err(query_error(format!("duplicate field `{name}`"))),
        }
    }
}

fn query_error(cause: String) -> RequestError {
    RequestError::invalid(format!("in the query: {cause}"))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct StoreItemParams {
    /// Given once for each segment, in order.
    namespace: Vec<String>,
    key: String,
}

impl<S: Sync> FromRequestParts<S> for StoreItemParams {
    type Rejection = RequestError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, RequestError> {
        let query =
            RepeatableQueryParams::new(Query::from_request_parts(parts, state).await?.0, &["namespace", "key"])?;
        let key = query.single_value("key")?.ok_or_else(|| query_error("missing field `key`".into()))?;
        Ok(Self { namespace: query.values("namespace"), key })
    }
}

/// Reads `If-Match` and `If-None-Match` (RFC 9110, section 13.1). A condition that cannot be honoured is refused, never
/// ignored.
pub(super) fn precondition(headers: &HeaderMap) -> Result<StorePrecondition, RequestError> {
    let members = |name| -> Vec<&str> {
        let lines = headers.get_all(name).iter();
        lines.flat_map(|line| line.to_str().unwrap_or_default().split(',')).map(str::trim).collect()
    };
    let malformed = |detail: &str| RequestError::new(ErrorCode::MalformedRequest, detail);
    match (members(header::IF_MATCH).as_slice(), members(header::IF_NONE_MATCH).as_slice()) {
        ([], []) => Ok(StorePrecondition::None),
        ([], ["*"]) => Ok(StorePrecondition::Absent),
        (["*"], []) => Ok(StorePrecondition::Present),
        (tags, []) => {
            let tags = tags.iter().map(|tag| Some(StoreEtag(tag.strip_prefix('"')?.strip_suffix('"')?.to_owned())));
            let tags = tags.collect::<Option<_>>().map(StorePrecondition::OneOf);
            tags.ok_or_else(|| malformed("If-Match takes *, or an ETag as it was given: in quotes, and without W/"))
        }
        _ => Err(malformed("If-None-Match takes only *, and cannot go with If-Match")),
    }
}

fn etag_header(etag: &StoreEtag) -> [(HeaderName, String); 1] {
    [(header::ETAG, format!("\"{}\"", etag.0))]
}

/// Put an item
///
/// Replaces any item of that name whole, its expiry included.
#[utoipa::path(put, path = "/store/items", tag = "store", request_body = NewStoreItem,
    params(("If-Match" = Option<String>, Header, description = "Only if the item has this ETag, or exists, for `*`"),
        ("If-None-Match" = Option<String>, Header, description = "`*`: only if there is no such item")),
    responses((status = NO_CONTENT, description = "It is stored", headers(("ETag" = String)))))]
async fn put_store_item(
    State(app): SharedApiState,
    owner: Owner,
    headers: HeaderMap,
    JsonBody(item): JsonBody<NewStoreItem>,
) -> Result<impl IntoResponse, RequestError> {
    let etag = app.engine().execute(PutStoreItem { owner, item, precondition: precondition(&headers)? }).await?;
    Ok((StatusCode::NO_CONTENT, etag_header(&etag)))
}

/// Get an item
#[utoipa::path(get, path = "/store/items", tag = "store", params(StoreItemParams),
    responses((status = OK, description = "The item", body = StoreItem, headers(("ETag" = String)))))]
async fn get_store_item(
    State(app): SharedApiState,
    owner: Owner,
    name: StoreItemParams,
) -> Result<Response, RequestError> {
    let (item, etag) = app.engine().store().get(&owner, &name.namespace, &name.key).await?;
    Ok(run_blocking(move || (etag_header(&etag), Json(item)).into_response()).await)
}

/// Delete an item
#[utoipa::path(delete, path = "/store/items", tag = "store",
    params(StoreItemParams,
        ("If-Match" = Option<String>, Header, description = "Only if the item has this ETag, or exists, for `*`"),
        ("If-None-Match" = Option<String>, Header, description = "`*`: only if there is no such item")),
    responses((status = NO_CONTENT, description = "It is gone, or was not there")))]
async fn delete_store_item(
    State(app): SharedApiState,
    owner: Owner,
    headers: HeaderMap,
    name: StoreItemParams,
) -> Result<StatusCode, RequestError> {
    let StoreItemParams { namespace, key } = name;
    app.engine().execute(DeleteStoreItem { owner, namespace, key, precondition: precondition(&headers)? }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Search items, by namespace and then by key
///
/// A page may be short, or empty, and still have a `next`.
#[utoipa::path(post, path = "/store/search", tag = "store", params(PageRequest), request_body = StoreSearch,
    responses((status = OK, description = "A page of items", body = Page<StoreItem>)))]
async fn search_store(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
    JsonBody(search): JsonBody<StoreSearch>,
) -> Result<Response, RequestError> {
    let page = app.engine().store().search(&owner, search, paging).await?;
    Ok(run_blocking(move || Json(page).into_response()).await)
}

/// List the namespaces that hold items
#[utoipa::path(get, path = "/store/namespaces", tag = "store",
    params(("prefix" = Option<Vec<String>>, Query, description = "Given once for each segment, in order"),
        ("max_depth" = Option<usize>, Query, minimum = 1, description = "Cuts each namespace to this many segments"),
        PageRequest),
    responses((status = OK, description = "A page of namespaces", body = Page<Namespace>)))]
async fn list_namespaces(
    State(app): SharedApiState,
    owner: Owner,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Json<Page<Namespace>>, RequestError> {
    let pairs = RepeatableQueryParams::new(pairs, &["prefix", "max_depth", "limit", "cursor"])?;
    let query = NamespaceQuery {
        prefix: pairs.values("prefix"),
        max_depth: pairs.single_value("max_depth")?,
        ..Default::default()
    };
    let paging = PageRequest { limit: pairs.single_value("limit")?, cursor: pairs.single_value("cursor")? };
    app.engine().store().namespaces(&owner, query, paging).await.map(Json)
}

/// List the namespaces that hold items, with the query as a body
#[utoipa::path(post, path = "/store/namespaces", tag = "store", params(PageRequest), request_body = NamespaceQuery,
    responses((status = OK, description = "A page of namespaces", body = Page<Namespace>)))]
async fn search_namespaces(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
    JsonBody(query): JsonBody<NamespaceQuery>,
) -> Result<Json<Page<Namespace>>, RequestError> {
    app.engine().store().namespaces(&owner, query, paging).await.map(Json)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_precondition(headers: &[(&str, &str)]) -> Result<StorePrecondition, ErrorCode> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        precondition(&headers.collect()).map_err(|error| error.code)
    }

    #[test]
    fn conditional_headers_are_read() {
        assert_eq!(read_precondition(&[]), Ok(StorePrecondition::None));
        assert_eq!(read_precondition(&[("If-None-Match", "*")]), Ok(StorePrecondition::Absent));
        assert_eq!(read_precondition(&[("If-Match", "*")]), Ok(StorePrecondition::Present));
        let tags = ["a", "b", "c"].map(|tag| StoreEtag(tag.into())).to_vec();
        assert_eq!(
            read_precondition(&[("If-Match", r#""a" , "b""#), ("If-Match", r#""c""#)]),
            Ok(StorePrecondition::OneOf(tags))
        );
    }

    #[test]
    fn a_condition_that_cannot_be_honoured_is_refused() {
        for value in ["", "a", "\"", "W/\"a\"", "*, \"a\""] {
            assert_eq!(read_precondition(&[("If-Match", value)]), Err(ErrorCode::MalformedRequest), "{value}");
        }
        assert_eq!(read_precondition(&[("If-None-Match", "\"a\"")]), Err(ErrorCode::MalformedRequest));
        assert_eq!(read_precondition(&[("If-Match", "*"), ("If-None-Match", "*")]), Err(ErrorCode::MalformedRequest));
    }
}
