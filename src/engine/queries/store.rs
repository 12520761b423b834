//! Reads, searches and lists the store.
//!
//! Filters are applied here rather than in SQL, so that both databases give the same answers. Each request reads a bounded
//! amount, and returns a cursor for where it stopped.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::Deserialize;
use utoipa::ToSchema;

use crate::core::protocol::{
    Metadata, Namespace, Owner, Page, PageRequest, RequestError, StoreEtag, StoreItem, has_equal_fields,
};
use crate::db::{Db, StoreCursor, StoreRow};
use crate::engine::AgentDirectory;
use crate::engine::authorization::{authorize_store_item, authorize_store_prefix};
use crate::task::run_blocking;

/// The limit on the total size of a page's values. A page always has room for its first item, however large.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// A search stops once it has read this many items, or this many bytes of values.
const MAX_SCAN_ITEMS: usize = 10_000;
const MAX_SCAN_BYTES: usize = 64 << 20;
/// A search reads at most this many items, or this many bytes of values, in one database query.
const BATCH_ITEMS: i64 = 500;
const BATCH_BYTES: i64 = 4 << 20;

/// These batches are small, because a listing skips the rest of a namespace once it has seen one item of that namespace.
const NAMESPACE_BATCH_ITEMS: i64 = 32;
/// Each batch with a live item finds a namespace, so only expired items can cut the largest page short.
const MAX_NAMESPACE_BATCHES: usize = 1024;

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

/// Reads and searches the store.
pub struct StoreQueries {
    pub(super) db: Arc<Db>,
    pub(super) agents: Arc<AgentDirectory>,
}

impl StoreQueries {
    pub async fn get(
        &self,
        owner: &Owner,
        namespace: &[String],
        key: &str,
    ) -> Result<(StoreItem, StoreEtag), RequestError> {
        authorize_store_item(&self.agents, owner, namespace, key)?;
        let found = self.db.read().await?.conn().store_item(namespace, key).await?;
        found.ok_or_else(|| RequestError::not_found(format!("there is no item {key:?} in the namespace {namespace:?}")))
    }

    /// Lists the matching items by namespace, and then by key. A page may be short or empty although more items follow.
    pub async fn search(
        &self,
        owner: &Owner,
        search: StoreSearch,
        paging: PageRequest,
    ) -> Result<Page<StoreItem>, RequestError> {
        let StoreSearch { namespace_prefix: prefix, filter, limit, cursor } = search;
        authorize_store_prefix(&self.agents, owner, &prefix)?;
        let StorePageStart { limit, mut after } = StorePageStart::of(paging, limit, cursor)?;
        let filter = Arc::new(filter.unwrap_or_default());
        let batch_items = if filter.is_empty() { limit as i64 + 1 } else { BATCH_ITEMS };
        let mut items = Vec::new();
        let mut page_bytes = 0;
        let mut read_items = 0;
        let mut read_bytes = 0;
        while read_items < MAX_SCAN_ITEMS && read_bytes < MAX_SCAN_BYTES {
            let rows = self.db.read().await?.conn().store_rows(&prefix, &after, batch_items, BATCH_BYTES).await?;
            if rows.is_empty() {
                return Ok(Page { items, next: None });
            }
            let filter = filter.clone();
            for ScannedStoreItem { place, bytes, matched } in run_blocking(move || apply_filter(rows, &filter)).await? {
                if let Some(item) = matched {
                    page_bytes += bytes;
                    if items.len() == limit || (page_bytes > MAX_PAGE_BYTES && !items.is_empty()) {
                        return Ok(Page { items, next: Some(after.to_string()) });
                    }
                    items.push(item);
                }
                after = place;
                read_items += 1;
                read_bytes += bytes;
            }
        }
        Ok(Page { items, next: Some(after.to_string()) })
    }

    /// Lists the namespaces that hold a live item, in order. A page may be short or empty although more follow.
    pub async fn namespaces(
        &self,
        owner: &Owner,
        query: NamespaceQuery,
        paging: PageRequest,
    ) -> Result<Page<Namespace>, RequestError> {
        let NamespaceQuery { prefix, max_depth, limit, cursor } = query;
        authorize_store_prefix(&self.agents, owner, &prefix)?;
        let StorePageStart { limit, mut after } = StorePageStart::of(paging, limit, cursor)?;
        let depth = max_depth.unwrap_or(usize::MAX);
        if depth == 0 {
            return Err(RequestError::invalid("max_depth must be at least 1; leave it out for whole namespaces"));
        }
        let mut items = Vec::new();
        for _ in 0..MAX_NAMESPACE_BATCHES {
            let places = self.db.read().await?.conn().store_cursors(&prefix, &after, NAMESPACE_BATCH_ITEMS).await?;
            if places.is_empty() {
                return Ok(Page { items, next: None });
            }
            for (place, namespace) in places {
                if place <= after {
                    continue;
                }
                // An item that has expired comes without its namespace.
                let Some(mut namespace) = namespace else {
                    after = place;
                    continue;
                };
                if items.len() == limit {
                    return Ok(Page { items, next: Some(after.to_string()) });
                }
                namespace.truncate(depth);
                after = if namespace.len() == depth {
                    StoreCursor::after_all(&namespace)
                } else {
                    StoreCursor::after_items(&namespace)
                };
                items.push(Namespace(namespace));
            }
        }
        Ok(Page { items, next: Some(after.to_string()) })
    }
}

/// The size of a page, and the place in the store that the page follows.
struct StorePageStart {
    limit: usize,
    after: StoreCursor,
}

impl StorePageStart {
    /// A value in the URL wins over the same value in the body.
    fn of(
        in_url: PageRequest,
        limit_in_body: Option<i64>,
        cursor_in_body: Option<String>,
    ) -> Result<Self, RequestError> {
        let paging = PageRequest { limit: in_url.limit.or(limit_in_body), cursor: in_url.cursor.or(cursor_in_body) };
        Ok(Self { limit: paging.limit()? as usize, after: paging.cursor(StoreCursor::parse)?.unwrap_or_default() })
    }
}

/// An item that a search has read, whether or not the item matches.
struct ScannedStoreItem {
    place: StoreCursor,
    bytes: usize,
    /// The item, if it is live and passes the filter.
    matched: Option<StoreItem>,
}

/// This blocks, since it parses the values.
fn apply_filter(rows: Vec<StoreRow>, filter: &Metadata) -> Result<Vec<ScannedStoreItem>, RequestError> {
    let scan = |row: StoreRow| {
        let matched = row.item()?.filter(|item| has_equal_fields(&item.value, filter));
        Ok(ScannedStoreItem { bytes: row.bytes(), place: row.cursor, matched })
    };
    rows.into_iter().map(scan).collect()
}
