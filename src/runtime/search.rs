//! Searches of threads and of the store, for clients that page by offset.

use serde_json::{Value, json};

use super::store::equal;
use super::threads::missing;
use super::{NamespaceQuery, Paging, Runtime, StoreSearch, check_limit};
use crate::core::protocol::{Error, Metadata, Owner, StoreItem, Thread, ThreadId};
use crate::db::{Standing, ThreadKey, ThreadOrder, ThreadSieve};

/// The most threads whose metadata one search reads, and so the greatest offset.
const MAX_SIFTED: usize = 100_000;
const MAX_IDS: usize = 1000;
const BATCH: usize = 200;
/// The most pages of the store that one search reads. Each has bounds of its own.
const MAX_STORE_PAGES: usize = 32;
const STORE_PAGE: usize = 1000;

/// A part of a list.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub offset: usize,
    pub limit: usize,
}

impl Window {
    pub fn new(offset: Option<usize>, limit: i64) -> Result<Self, Error> {
        let limit = check_limit(limit)? as usize;
        match offset.unwrap_or_default() {
            offset @ ..=MAX_SIFTED => Ok(Self { offset, limit }),
            offset => Err(Error::invalid(format!("offset must be at most {MAX_SIFTED}, not {offset}"))),
        }
    }

    pub fn end(self) -> usize {
        self.offset + self.limit
    }
}

#[derive(Debug, Default)]
pub struct ThreadFilter {
    /// What a thread's must [contain](contains).
    pub metadata: Metadata,
    pub standing: Option<Standing>,
    pub ids: Option<Vec<String>>,
}

impl ThreadFilter {
    fn sieve<'a>(&'a self, owner: &'a Owner) -> Result<ThreadSieve<'a>, Error> {
        let ids = self.ids.as_deref();
        if ids.is_some_and(|ids| ids.len() > MAX_IDS) {
            return Err(Error::invalid(format!("ids has more than {MAX_IDS} entries")));
        }
        for id in ids.unwrap_or_default() {
            ThreadId::try_from(id.clone()).map_err(|why| Error::invalid(format!("in ids: {why}")))?;
        }
        // Only text has one spelling in JSON. The longest is likely to be the rarest.
        let texts = self.metadata.iter().filter(|(_, value)| value.is_string());
        let excerpt = texts.map(|(name, value)| format!("{}:{value}", json!(name))).max_by_key(String::len);
        Ok(ThreadSieve { owner, standing: self.standing, ids, excerpt })
    }
}

/// Whether each wanted field is there, where an object or a list may have more than is wanted of it.
pub fn contains(whole: &Metadata, wanted: &Metadata) -> bool {
    fn holds(whole: &Value, wanted: &Value) -> bool {
        match (whole, wanted) {
            (Value::Object(whole), Value::Object(wanted)) => contains(whole, wanted),
            (Value::Array(whole), Value::Array(wanted)) => wanted.iter().all(|it| whole.iter().any(|w| holds(w, it))),
            _ => equal(whole, wanted),
        }
    }
    wanted.iter().all(|(name, wanted)| whole.get(name).is_some_and(|field| holds(field, wanted)))
}

fn too_wide(what: &str, remedy: &str) -> Error {
    Error::invalid(format!("the search would read too much of {what}; {remedy}"))
}

impl Runtime {
    pub async fn thread_standing(&self, owner: &Owner, id: &ThreadId) -> Result<(Thread, Standing), Error> {
        let row = self.thread_row(owner, id).await?;
        let standing = self.node.db.read().await?.conn().standing(row.key).await?;
        Ok((row.thread, standing.ok_or_else(|| missing(id))?))
    }

    /// `order` goes with whether it ascends.
    pub async fn search_threads(
        &self,
        owner: &Owner,
        filter: &ThreadFilter,
        order: (ThreadOrder, bool),
        window: Window,
    ) -> Result<Vec<ThreadId>, Error> {
        let keys = self.matching(owner, filter, order, window.end()).await?;
        let mut ids = Vec::new();
        for batch in keys.get(window.offset..).unwrap_or_default().chunks(BATCH) {
            let rows = self.node.db.read().await?.conn().threads_of(batch).await?;
            ids.extend(rows.into_iter().map(|row| row.thread.id));
        }
        Ok(ids)
    }

    pub async fn count_threads(&self, owner: &Owner, filter: &ThreadFilter) -> Result<usize, Error> {
        if filter.metadata.is_empty() {
            return Ok(self.node.db.read().await?.conn().count_threads(&filter.sieve(owner)?).await? as usize);
        }
        Ok(self.matching(owner, filter, Default::default(), MAX_SIFTED + 1).await?.len())
    }

    /// The first `wanted` matches. The database's sieve is nearly always exact, so at first it is asked for no more.
    async fn matching(
        &self,
        owner: &Owner,
        filter: &ThreadFilter,
        order: (ThreadOrder, bool),
        wanted: usize,
    ) -> Result<Vec<ThreadKey>, Error> {
        let sieve = filter.sieve(owner)?;
        for most in [wanted, MAX_SIFTED + 1] {
            let keys = self.node.db.read().await?.conn().sift_threads(&sieve, order, most as i64).await?;
            if filter.metadata.is_empty() {
                return Ok(keys);
            }
            let mut found = Vec::new();
            for batch in keys[..keys.len().min(MAX_SIFTED)].chunks(BATCH) {
                let rows = self.node.db.read().await?.conn().threads_of(batch).await?;
                let matches = rows.iter().filter(|row| contains(&row.thread.metadata, &filter.metadata));
                found.extend(matches.map(|row| row.key));
                if found.len() >= wanted {
                    found.truncate(wanted);
                    return Ok(found);
                }
            }
            match keys.len() {
                read if read > MAX_SIFTED => break,
                read if read < most => return Ok(found),
                _ => {}
            }
        }
        Err(too_wide("the threads", "add a status, or a text that their metadata has"))
    }

    /// As [`Self::search_store`]. It is short only at the end of the list.
    pub async fn store_items_in(
        &self,
        owner: &Owner,
        mut search: StoreSearch,
        window: Window,
    ) -> Result<Vec<StoreItem>, Error> {
        let mut items = Vec::new();
        let mut passed = 0;
        for _ in 0..MAX_STORE_PAGES {
            search.limit = Some((window.end() - passed).min(STORE_PAGE) as i64);
            let page = self.search_store(owner, search.clone(), Paging::default()).await?;
            let skipped = window.offset.saturating_sub(passed);
            passed += page.items.len();
            items.extend(page.items.into_iter().skip(skipped));
            search.cursor = page.next;
            if passed == window.end() || search.cursor.is_none() {
                return Ok(items);
            }
        }
        Err(too_wide("the store", "give a longer prefix, or page by cursor under /api/v1"))
    }

    /// As [`Self::store_namespaces`], of those that end in `suffix` before they are cut to `max_depth`.
    pub async fn store_namespaces_in(
        &self,
        owner: &Owner,
        mut query: NamespaceQuery,
        suffix: &[String],
        window: Window,
    ) -> Result<Vec<Vec<String>>, Error> {
        let depth = query.max_depth.unwrap_or(usize::MAX);
        query.max_depth = query.max_depth.filter(|depth| suffix.is_empty() || *depth == 0);
        query.limit = Some(if suffix.is_empty() { window.end().min(STORE_PAGE) } else { STORE_PAGE } as i64);
        let mut found = Vec::new();
        for _ in 0..MAX_STORE_PAGES {
            let page = self.store_namespaces(owner, query.clone(), Paging::default()).await?;
            let matches = page.items.into_iter().filter(|it| it.0.ends_with(suffix));
            found.extend(matches.map(|it| Vec::from_iter(it.0.into_iter().take(depth))));
            found.dedup();
            query.cursor = page.next;
            if found.len() >= window.end() || query.cursor.is_none() {
                return Ok(found.into_iter().skip(window.offset).take(window.limit).collect());
            }
        }
        Err(too_wide("the store", "give a longer prefix, or page by cursor under /api/v1"))
    }
}
