//! Reading, changing, searching and listing the store.
//!
//! Filters are applied here, not in SQL, so that both databases answer alike. Each request reads a bounded amount, and
//! gives a cursor where it stopped.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Number, Value};
use utoipa::ToSchema;

use super::{Paging, Runtime, blocking, users};
use crate::core::protocol::{
    Error, ErrorCode, MAX_JSON_DEPTH, Metadata, Namespace, Owner, Page, StoreItem, check_key, check_namespace,
    nests_within,
};
use crate::db::{Conn, Etag, Expect, Expiry, StorePlace, StoreRow, StoreText, Transaction};

const MAX_VALUE_BYTES: usize = 16 << 20;
const SHORTEST_TTL: Duration = Duration::from_millis(1);

/// The values of one page. Its first item may be larger.
const PAGE_BYTES: usize = 4 << 20;
/// A search stops once it has read this many items, or this many bytes of values.
const SCAN_ITEMS: usize = 10_000;
const SCAN_BYTES: usize = 64 << 20;
const BATCH_ITEMS: i64 = 500;
const BATCH_BYTES: i64 = 4 << 20;

/// Few, because a listing skips the rest of a namespace's items once it has seen one.
const NAMESPACE_BATCH_ITEMS: i64 = 32;
/// Each batch with a live item finds a namespace, so only expired items can cut the largest page short.
const NAMESPACE_BATCHES: usize = 1024;

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewStoreItem {
    pub namespace: Vec<String>,
    pub key: String,
    #[schema(value_type = Object)]
    pub value: Metadata,
    /// How long it lives from this write. Without it, the item stays until it is deleted.
    pub ttl_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StoreSearch {
    /// Whole segments. With none, the whole store is searched, which only an admin may.
    #[serde(default)]
    pub namespace_prefix: Vec<String>,
    /// Top-level fields that a value must have, each equal as JSON.
    #[schema(value_type = Option<Object>)]
    pub filter: Option<Metadata>,
    /// Used where the URL has none.
    pub limit: Option<i64>,
    /// Used where the URL has none.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NamespaceQuery {
    /// Whole segments.
    #[serde(default)]
    pub prefix: Vec<String>,
    /// Cuts each namespace to this many segments, those of the prefix included.
    #[schema(minimum = 1)]
    pub max_depth: Option<usize>,
    /// Used where the URL has none.
    pub limit: Option<i64>,
    /// Used where the URL has none.
    pub cursor: Option<String>,
}

/// What a caller requires of an item before changing it.
#[derive(Clone, Debug, PartialEq)]
pub enum Precondition {
    None,
    Absent,
    Present,
    OneOf(Vec<Etag>),
}

impl Precondition {
    /// What the change must expect, or `None` where the item has failed the precondition already.
    async fn expect(&self, conn: &mut Conn<'_>, namespace: &[String], key: &str) -> Result<Option<Expect<'_>>, Error> {
        Ok(match self {
            Self::None => Some(Expect::Anything),
            Self::Absent => Some(Expect::Absent),
            Self::Present => conn.lock_store_item(namespace, key).await?.map(|_| Expect::Anything),
            Self::OneOf(known) => {
                let current = conn.lock_store_item(namespace, key).await?;
                known.iter().find(|etag| Some(*etag) == current.as_ref()).map(Expect::Etag)
            }
        })
    }

    /// A refusal is committed too. On SQLite it may rest on a write of the same group commit, which the caller's next
    /// read must see.
    async fn conclude(&self, transaction: Transaction, met: bool) -> Result<(), Error> {
        transaction.commit().await?;
        if met { Ok(()) } else { Err(self.failed()) }
    }

    fn failed(&self) -> Error {
        let detail = match self {
            Self::Absent => "the item exists already; read it, and send its ETag to change it",
            _ => "the item has changed or is gone; read it again, and redo the change",
        };
        Error::new(ErrorCode::PreconditionFailed, detail)
    }
}

/// Every request passes here with the part of the store that it reaches.
fn admit(owner: &Owner, prefix: &[String]) -> Result<(), Error> {
    if !prefix.is_empty() {
        check_namespace(prefix).map_err(Error::invalid)?;
    }
    users::admit_prefix(owner, prefix)
}

fn admit_item(owner: &Owner, namespace: &[String], key: &str) -> Result<(), Error> {
    check_namespace(namespace).and(check_key(key)).map_err(Error::invalid)?;
    admit(owner, namespace)
}

impl Runtime {
    pub async fn store_item(&self, owner: &Owner, namespace: &[String], key: &str) -> Result<(StoreItem, Etag), Error> {
        admit_item(owner, namespace, key)?;
        let found = self.node.db.read().await?.conn().store_item(namespace, key).await?;
        found.ok_or_else(|| Error::not_found(format!("there is no item {key:?} in the namespace {namespace:?}")))
    }

    /// Replaces the item whole, its expiry included.
    pub async fn put_store_item(&self, owner: &Owner, new: NewStoreItem, only: &Precondition) -> Result<Etag, Error> {
        let NewStoreItem { namespace, key, value, ttl_seconds } = new;
        admit_item(owner, &namespace, &key)?;
        let expiry = ttl_seconds.map_or(Ok(Expiry::Never), expiry)?;
        let text = blocking(move || stored_form(&value)).await?;
        let mut transaction = self.node.db.begin().await?;
        let mut conn = transaction.conn();
        let met = match only.expect(&mut conn, &namespace, &key).await? {
            Some(expect) => conn.put_store_text(&namespace, &key, &text, expiry, expect).await?,
            None => false,
        };
        only.conclude(transaction, met).await?;
        Ok(text.into_etag())
    }

    /// An item that is not there is no error, unless the precondition asks for it.
    pub async fn delete_store_item(
        &self,
        owner: &Owner,
        namespace: &[String],
        key: &str,
        only: &Precondition,
    ) -> Result<(), Error> {
        admit_item(owner, namespace, key)?;
        let mut transaction = self.node.db.begin().await?;
        let mut conn = transaction.conn();
        let met = match only.expect(&mut conn, namespace, key).await? {
            Some(expect) => conn.delete_store_item(namespace, key, expect).await?,
            None => false,
        };
        only.conclude(transaction, met).await
    }

    /// By namespace, then by key. A page may be short, or empty, and still have a next.
    pub async fn search_store(
        &self,
        owner: &Owner,
        search: StoreSearch,
        paging: Paging,
    ) -> Result<Page<StoreItem>, Error> {
        let StoreSearch { namespace_prefix: prefix, filter, limit, cursor } = search;
        admit(owner, &prefix)?;
        let (limit, mut after) = start(paging, limit, cursor)?;
        let filter = Arc::new(filter.unwrap_or_default());
        let batch = if filter.is_empty() { limit as i64 + 1 } else { BATCH_ITEMS };
        let mut items = Vec::new();
        let mut page_bytes = 0;
        let mut read_items = 0;
        let mut read_bytes = 0;
        while read_items < SCAN_ITEMS && read_bytes < SCAN_BYTES {
            let rows = self.node.db.read().await?.conn().store_rows(&prefix, &after, batch, BATCH_BYTES).await?;
            if rows.is_empty() {
                return Ok(Page { items, next: None });
            }
            let filter = filter.clone();
            for Sifted { place, bytes, found } in blocking(move || sift(rows, &filter)).await? {
                if let Some(item) = found {
                    page_bytes += bytes;
                    if items.len() == limit || (page_bytes > PAGE_BYTES && !items.is_empty()) {
                        return Ok(Page { items, next: Some(after.to_string()) });
                    }
                    items.push(item);
                }
                (after, read_items, read_bytes) = (place, read_items + 1, read_bytes + bytes);
            }
        }
        Ok(Page { items, next: Some(after.to_string()) })
    }

    /// Those that hold a live item, in order. A page may be short, or empty, and still have a next.
    pub async fn store_namespaces(
        &self,
        owner: &Owner,
        query: NamespaceQuery,
        paging: Paging,
    ) -> Result<Page<Namespace>, Error> {
        let NamespaceQuery { prefix, max_depth, limit, cursor } = query;
        admit(owner, &prefix)?;
        let (limit, mut after) = start(paging, limit, cursor)?;
        let depth = max_depth.unwrap_or(usize::MAX);
        if depth == 0 {
            return Err(Error::invalid("max_depth must be at least 1; leave it out for whole namespaces"));
        }
        let mut items = Vec::new();
        for _ in 0..NAMESPACE_BATCHES {
            let places = self.node.db.read().await?.conn().store_places(&prefix, &after, NAMESPACE_BATCH_ITEMS).await?;
            if places.is_empty() {
                return Ok(Page { items, next: None });
            }
            for (place, namespace) in places {
                match namespace {
                    _ if place <= after => {}
                    None => after = place,
                    Some(_) if items.len() == limit => return Ok(Page { items, next: Some(after.to_string()) }),
                    Some(mut namespace) => {
                        namespace.truncate(depth);
                        let skip =
                            if namespace.len() == depth { StorePlace::after_all } else { StorePlace::after_items };
                        after = skip(&namespace);
                        items.push(Namespace(namespace));
                    }
                }
            }
        }
        Ok(Page { items, next: Some(after.to_string()) })
    }
}

/// The size of a page and where it starts, from the URL or else from the body.
fn start(url: Paging, limit: Option<i64>, cursor: Option<String>) -> Result<(usize, StorePlace), Error> {
    let paging = Paging { limit: url.limit.or(limit), cursor: url.cursor.or(cursor) };
    Ok((paging.limit()? as usize, paging.cursor(StorePlace::parse)?.unwrap_or_default()))
}

fn expiry(seconds: f64) -> Result<Expiry, Error> {
    let lifetime = Duration::try_from_secs_f64(seconds).ok();
    lifetime.filter(|lifetime| (SHORTEST_TTL..=Expiry::LONGEST).contains(lifetime)).map(Expiry::After).ok_or_else(
        || {
            let least = SHORTEST_TTL.as_secs_f64();
            let most = Expiry::LONGEST.as_secs();
            Error::invalid(format!("ttl_seconds must be from {least} to {most}; leave it out for an item that stays"))
        },
    )
}

/// Blocking.
fn stored_form(value: &Metadata) -> Result<StoreText, Error> {
    if !value.values().all(|field| nests_within(field, MAX_JSON_DEPTH - 1)) {
        return Err(Error::invalid(format!("the value is nested more than {MAX_JSON_DEPTH} levels deep")));
    }
    let text = StoreText::of(value);
    if text.bytes() > MAX_VALUE_BYTES {
        let detail = format!("the value is larger than {} MiB as JSON; split it over items", MAX_VALUE_BYTES >> 20);
        return Err(Error::new(ErrorCode::TooLarge, detail));
    }
    Ok(text)
}

struct Sifted {
    place: StorePlace,
    bytes: usize,
    /// The item, if it is live and passes the filter.
    found: Option<StoreItem>,
}

/// Blocking.
fn sift(rows: Vec<StoreRow>, filter: &Metadata) -> Result<Vec<Sifted>, Error> {
    let sift = |row: StoreRow| {
        let found = row.item()?.filter(|item| has_all(&item.value, filter));
        Ok(Sifted { bytes: row.bytes(), place: row.place, found })
    };
    rows.into_iter().map(sift).collect()
}

fn has_all(object: &Metadata, fields: &Metadata) -> bool {
    fields.iter().all(|(name, wanted)| object.get(name).is_some_and(|field| equal(field, wanted)))
}

/// Unlike `==`, this takes 1 and 1.0 for one number, since many clients cannot choose which they send.
pub(super) fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a == b || whole(a).is_some_and(|a| Some(a) == whole(b)),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b)),
        (Value::Object(a), Value::Object(b)) => a.len() == b.len() && has_all(a, b),
        _ => a == b,
    }
}

/// Exactly, where a comparison of floats would round an integer above 2^53.
fn whole(number: &Number) -> Option<i128> {
    let is_whole = |float: &f64| float.fract() == 0.0 && float.abs() < i128::MAX as f64;
    number.as_i128().or_else(|| number.as_f64().filter(is_whole).map(|float| float as i128))
}
