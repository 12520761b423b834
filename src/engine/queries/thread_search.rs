//! Searches a user's threads by status, id and metadata.

use std::ops::Range;

use serde_json::json;

use super::ThreadQueries;
use crate::core::protocol::{
    DetailedThreadStatus, Metadata, Owner, RequestError, ThreadId, ThreadSortKey, contains_fields,
};
use crate::db::{ThreadKey, ThreadSearchFilter};

/// The most threads whose metadata one search reads.
pub const MAX_SEARCHED_THREADS: usize = 100_000;
const MAX_IDS: usize = 1000;
const ROWS_AT_ONCE: usize = 200;

/// Which of a user's threads a search finds.
#[derive(Debug, Default)]
pub struct ThreadFilter {
    /// The fields that a thread's metadata must [contain](contains_fields).
    pub metadata: Metadata,
    pub status: Option<DetailedThreadStatus>,
    pub ids: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadSort {
    pub by: ThreadSortKey,
    pub ascending: bool,
}

impl ThreadFilter {
    /// Returns the part of the filter that the database can check by itself.
    fn in_database<'a>(&'a self, owner: &'a Owner) -> Result<ThreadSearchFilter<'a>, RequestError> {
        let ids = self.ids.as_deref();
        if ids.is_some_and(|ids| ids.len() > MAX_IDS) {
            return Err(RequestError::invalid(format!("ids has more than {MAX_IDS} entries")));
        }
        for id in ids.unwrap_or_default() {
            ThreadId::try_from(id.clone()).map_err(|why| RequestError::invalid(format!("in ids: {why}")))?;
        }
        // Only text has a single spelling in JSON. The longest text is likely to be the rarest.
        let texts = self.metadata.iter().filter(|(_, value)| value.is_string());
        let excerpt = texts.map(|(name, value)| format!("{}:{value}", json!(name))).max_by_key(String::len);
        Ok(ThreadSearchFilter { owner, status: self.status, ids, metadata_substring: excerpt })
    }
}

impl ThreadQueries {
    /// Returns the ids of the matches whose places in the sorted list are within `places`.
    pub async fn search(
        &self,
        owner: &Owner,
        filter: &ThreadFilter,
        sort: ThreadSort,
        places: Range<usize>,
    ) -> Result<Vec<ThreadId>, RequestError> {
        let keys = self.first_matches(owner, filter, sort, places.end).await?;
        let mut ids = Vec::new();
        for batch in keys.get(places.start..).unwrap_or_default().chunks(ROWS_AT_ONCE) {
            let rows = self.db.read().await?.conn().threads_by_key(batch).await?;
            ids.extend(rows.into_iter().map(|row| row.thread.id));
        }
        Ok(ids)
    }

    pub async fn count(&self, owner: &Owner, filter: &ThreadFilter) -> Result<usize, RequestError> {
        if filter.metadata.is_empty() {
            return Ok(self.db.read().await?.conn().count_threads(&filter.in_database(owner)?).await? as usize);
        }
        Ok(self.first_matches(owner, filter, ThreadSort::default(), MAX_SEARCHED_THREADS + 1).await?.len())
    }

    /// The database's check is nearly always exact, so at first it is asked for only as many candidates as are `wanted`.
    async fn first_matches(
        &self,
        owner: &Owner,
        filter: &ThreadFilter,
        sort: ThreadSort,
        wanted: usize,
    ) -> Result<Vec<ThreadKey>, RequestError> {
        let in_database = filter.in_database(owner)?;
        for limit in [wanted, MAX_SEARCHED_THREADS + 1] {
            let candidates = self
                .db
                .read()
                .await?
                .conn()
                .search_threads(&in_database, sort.by, sort.ascending, limit as i64)
                .await?;
            if filter.metadata.is_empty() {
                return Ok(candidates);
            }
            let mut matches = Vec::new();
            for batch in candidates[..candidates.len().min(MAX_SEARCHED_THREADS)].chunks(ROWS_AT_ONCE) {
                let rows = self.db.read().await?.conn().threads_by_key(batch).await?;
                let matching = rows.iter().filter(|row| contains_fields(&row.thread.metadata, &filter.metadata));
                matches.extend(matching.map(|row| row.key));
                if matches.len() >= wanted {
                    matches.truncate(wanted);
                    return Ok(matches);
                }
            }
            if candidates.len() > MAX_SEARCHED_THREADS {
                break;
            }
            if candidates.len() < limit {
                return Ok(matches);
            }
        }
        Err(RequestError::invalid(
            "the search would read too much of the threads; add a status, or a text that their metadata has",
        ))
    }
}
