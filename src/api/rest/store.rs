//! `/store`.

use std::str::FromStr;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use crate::api::http::Shared;
use crate::api::http::extract::{Body, Query};
use crate::core::protocol::{Error, ErrorCode, Namespace, Owner, Page, StoreItem};
use crate::runtime::{Etag, NamespaceQuery, NewStoreItem, Paging, Precondition, StoreSearch, blocking};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(put_store_item, get_store_item, delete_store_item))
        .routes(routes!(search_store))
        .routes(routes!(list_namespaces, search_namespaces))
}

/// A query in which a name may repeat, which [`Query`] cannot read into a struct.
struct Pairs(Vec<(String, String)>);

impl Pairs {
    fn new(pairs: Vec<(String, String)>, known: &[&str]) -> Result<Self, Error> {
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(in_query(format!("unknown field `{name:.100}`, expected {}", known.join(", ")))),
            None => Ok(Self(pairs)),
        }
    }

    fn all(&self, wanted: &str) -> Vec<String> {
        self.0.iter().filter(|(name, _)| name == wanted).map(|(_, value)| value.clone()).collect()
    }

    fn one<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>, Error> {
        match self.all(name).as_slice() {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|why| in_query(format!("{name}: {why}"))),
            _ => Err(in_query(format!("duplicate field `{name}`"))),
        }
    }
}

fn in_query(cause: String) -> Error {
    Error::invalid(format!("in the query: {cause}"))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ItemName {
    /// Given once for each segment, in order.
    namespace: Vec<String>,
    key: String,
}

impl<S: Sync> FromRequestParts<S> for ItemName {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let query = Pairs::new(Query::from_request_parts(parts, state).await?.0, &["namespace", "key"])?;
        let key = query.one("key")?.ok_or_else(|| in_query("missing field `key`".into()))?;
        Ok(Self { namespace: query.all("namespace"), key })
    }
}

/// `If-Match` and `If-None-Match` (RFC 9110, section 13.1). What cannot be honoured is refused, never ignored.
fn precondition(headers: &HeaderMap) -> Result<Precondition, Error> {
    let members = |name| -> Vec<&str> {
        let lines = headers.get_all(name).iter();
        lines.flat_map(|line| line.to_str().unwrap_or_default().split(',')).map(str::trim).collect()
    };
    let malformed = |detail: &str| Error::new(ErrorCode::MalformedRequest, detail);
    match (members(header::IF_MATCH).as_slice(), members(header::IF_NONE_MATCH).as_slice()) {
        ([], []) => Ok(Precondition::None),
        ([], ["*"]) => Ok(Precondition::Absent),
        (["*"], []) => Ok(Precondition::Present),
        (tags, []) => {
            let tags = tags.iter().map(|tag| Some(Etag(tag.strip_prefix('"')?.strip_suffix('"')?.to_owned())));
            let tags = tags.collect::<Option<_>>().map(Precondition::OneOf);
            tags.ok_or_else(|| malformed("If-Match takes *, or an ETag as it was given: in quotes, and without W/"))
        }
        _ => Err(malformed("If-None-Match takes only *, and cannot go with If-Match")),
    }
}

fn tagged(etag: &Etag) -> [(HeaderName, String); 1] {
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
    State(app): Shared,
    owner: Owner,
    headers: HeaderMap,
    Body(new): Body<NewStoreItem>,
) -> Result<impl IntoResponse, Error> {
    let etag = app.runtime.put_store_item(&owner, new, &precondition(&headers)?).await?;
    Ok((StatusCode::NO_CONTENT, tagged(&etag)))
}

/// Get an item
#[utoipa::path(get, path = "/store/items", tag = "store", params(ItemName),
    responses((status = OK, description = "The item", body = StoreItem, headers(("ETag" = String)))))]
async fn get_store_item(State(app): Shared, owner: Owner, name: ItemName) -> Result<Response, Error> {
    let (item, etag) = app.runtime.store_item(&owner, &name.namespace, &name.key).await?;
    Ok(blocking(move || (tagged(&etag), Json(item)).into_response()).await)
}

/// Delete an item
#[utoipa::path(delete, path = "/store/items", tag = "store",
    params(ItemName,
        ("If-Match" = Option<String>, Header, description = "Only if the item has this ETag, or exists, for `*`"),
        ("If-None-Match" = Option<String>, Header, description = "`*`: only if there is no such item")),
    responses((status = NO_CONTENT, description = "It is gone, or was not there")))]
async fn delete_store_item(
    State(app): Shared,
    owner: Owner,
    headers: HeaderMap,
    name: ItemName,
) -> Result<StatusCode, Error> {
    app.runtime.delete_store_item(&owner, &name.namespace, &name.key, &precondition(&headers)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Search items, by namespace and then by key
///
/// A page may be short, or empty, and still have a `next`.
#[utoipa::path(post, path = "/store/search", tag = "store", params(Paging), request_body = StoreSearch,
    responses((status = OK, description = "A page of items", body = Page<StoreItem>)))]
async fn search_store(
    State(app): Shared,
    owner: Owner,
    Query(paging): Query<Paging>,
    Body(search): Body<StoreSearch>,
) -> Result<Response, Error> {
    let page = app.runtime.search_store(&owner, search, paging).await?;
    Ok(blocking(move || Json(page).into_response()).await)
}

/// List the namespaces that hold items
#[utoipa::path(get, path = "/store/namespaces", tag = "store",
    params(("prefix" = Option<Vec<String>>, Query, description = "Given once for each segment, in order"),
        ("max_depth" = Option<usize>, Query, minimum = 1, description = "Cuts each namespace to this many segments"),
        Paging),
    responses((status = OK, description = "A page of namespaces", body = Page<Namespace>)))]
async fn list_namespaces(
    State(app): Shared,
    owner: Owner,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Json<Page<Namespace>>, Error> {
    let pairs = Pairs::new(pairs, &["prefix", "max_depth", "limit", "cursor"])?;
    let query =
        NamespaceQuery { prefix: pairs.all("prefix"), max_depth: pairs.one("max_depth")?, ..Default::default() };
    let paging = Paging { limit: pairs.one("limit")?, cursor: pairs.one("cursor")? };
    app.runtime.store_namespaces(&owner, query, paging).await.map(Json)
}

/// List the namespaces that hold items, with the query as a body
#[utoipa::path(post, path = "/store/namespaces", tag = "store", params(Paging), request_body = NamespaceQuery,
    responses((status = OK, description = "A page of namespaces", body = Page<Namespace>)))]
async fn search_namespaces(
    State(app): Shared,
    owner: Owner,
    Query(paging): Query<Paging>,
    Body(query): Body<NamespaceQuery>,
) -> Result<Json<Page<Namespace>>, Error> {
    app.runtime.store_namespaces(&owner, query, paging).await.map(Json)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(headers: &[(&str, &str)]) -> Result<Precondition, ErrorCode> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        precondition(&headers.collect()).map_err(|error| error.code)
    }

    #[test]
    fn conditional_headers_are_read() {
        assert_eq!(read(&[]), Ok(Precondition::None));
        assert_eq!(read(&[("If-None-Match", "*")]), Ok(Precondition::Absent));
        assert_eq!(read(&[("If-Match", "*")]), Ok(Precondition::Present));
        let tags = ["a", "b", "c"].map(|tag| Etag(tag.into())).to_vec();
        assert_eq!(read(&[("If-Match", r#""a" , "b""#), ("If-Match", r#""c""#)]), Ok(Precondition::OneOf(tags)));
    }

    #[test]
    fn a_condition_that_cannot_be_honoured_is_refused() {
        for value in ["", "a", "\"", "W/\"a\"", "*, \"a\""] {
            assert_eq!(read(&[("If-Match", value)]), Err(ErrorCode::MalformedRequest), "{value}");
        }
        assert_eq!(read(&[("If-None-Match", "\"a\"")]), Err(ErrorCode::MalformedRequest));
        assert_eq!(read(&[("If-Match", "*"), ("If-None-Match", "*")]), Err(ErrorCode::MalformedRequest));
    }
}
