//! Finds an owner's threads by status, id and metadata.

use super::{DELETED_OWNER, ThreadKey, ThreadRow, read_thread, thread_key_list};
use crate::core::protocol::{DetailedThreadStatus, Owner, ThreadSortKey};
use crate::db::connection::DbConnection;
use crate::db::error::DbError;
use crate::db::sql::{SqlParam, params, sql};

/// The conditions of a search for threads that the database can check by itself.
pub struct ThreadSearchFilter<'a> {
    pub owner: &'a Owner,
    pub status: Option<DetailedThreadStatus>,
    pub ids: Option<&'a [String]>,
    /// Text that the metadata's JSON must contain. Both databases can search for text, whatever characters it has.
    pub metadata_substring: Option<String>,
}

macro_rules! thread_status {
    () => {
        "COALESCE(
            (SELECT CASE status WHEN 'interrupted' THEN 'interrupted' ELSE 'busy' END FROM holdfast_executions
             WHERE thread = holdfast_threads.key AND status IN ('queued', 'running', 'interrupted')
             ORDER BY key LIMIT 1),
            (SELECT CASE status WHEN 'failed' THEN 'error' END FROM holdfast_executions
             WHERE thread = holdfast_threads.key ORDER BY key DESC LIMIT 1),
            'idle')"
    };
}

/// This text follows `FROM`, and uses the first three of the [`ThreadSearchFilter::params`].
macro_rules! matching_threads {
    () => {
        concat!(
            " holdfast_threads WHERE owner = $1 AND ($2 = '' OR $2 = ",
            thread_status!(),
            ") AND ($3 = '' OR replace(metadata, $3, '') <> metadata) "
        )
    };
}

/// Searches all of the owner's threads.
macro_rules! select_among_all {
    ($columns:literal $($rest:tt)*) => {
        sql!("SELECT " $columns " FROM" (matching_threads!) $($rest)*)
    };
}

/// Searches the threads with the given ids or, without ids, the threads with a queued or running execution. No other
/// thread is read.
macro_rules! select_among_few {
    ($columns:literal $($rest:tt)*) => {
        sql!(
            "WITH ids (id) AS " (TEXTS "$5") ", chosen AS MATERIALIZED (
                SELECT key, owner, id, metadata, updated_at FROM holdfast_threads WHERE key IN (
                    SELECT (SELECT t.key FROM holdfast_threads t WHERE t.owner = $1 AND t.id = ids.id) FROM ids
                    UNION ALL
                    SELECT thread FROM holdfast_executions WHERE $4 = 0 AND owner = $1 AND status IN ('queued', 'running'))
             )
             SELECT " $columns " FROM chosen" (matching_threads!) $($rest)*
        )
    };
}

/// Orders threads by their last update. An index covers the threads without a lease holder, and the other threads are
/// few.
macro_rules! select_by_update {
    ($direction:literal) => {
        sql!(
            "SELECT key FROM (
                SELECT * FROM (SELECT key, rested_at AS at FROM" (matching_threads!) "AND rested_at IS NOT NULL
                               ORDER BY rested_at " $direction ", key " $direction " LIMIT $6) resting
                UNION ALL
                SELECT key, updated_at FROM" (matching_threads!) "
                    AND key IN (SELECT key FROM holdfast_threads WHERE lease_node IS NOT NULL)
             ) found ORDER BY at " $direction ", key " $direction " LIMIT $6"
        )
    };
}

macro_rules! ordered {
    ($select:ident, $order:expr) => {
        match $order {
            (ThreadSortKey::CreatedAt, true) => $select!("key" "ORDER BY key LIMIT $6"),
            (ThreadSortKey::CreatedAt, false) => $select!("key" "ORDER BY key DESC LIMIT $6"),
            (ThreadSortKey::UpdatedAt, true) => $select!("key" "ORDER BY updated_at, key LIMIT $6"),
            (ThreadSortKey::UpdatedAt, false) => $select!("key" "ORDER BY updated_at DESC, key DESC LIMIT $6"),
            (ThreadSortKey::ThreadId, true) => $select!("key" "ORDER BY id" BYTEWISE " LIMIT $6"),
            (ThreadSortKey::ThreadId, false) => $select!("key" "ORDER BY id" BYTEWISE " DESC LIMIT $6"),
            (ThreadSortKey::Status, true) => $select!("key" "ORDER BY " (thread_status!) ", key LIMIT $6"),
            (ThreadSortKey::Status, false) => $select!("key" "ORDER BY " (thread_status!) " DESC, key DESC LIMIT $6"),
        }
    };
}

impl ThreadSearchFilter<'_> {
    fn has_few_candidates(&self) -> bool {
        self.ids.is_some() || self.status == Some(DetailedThreadStatus::Busy)
    }

    fn params(&self) -> Vec<SqlParam<'_>> {
        vec![
            self.owner.as_str().into(),
            self.status.map_or("", <&str>::from).into(),
            self.metadata_substring.as_deref().unwrap_or_default().into(),
            i64::from(self.ids.is_some()).into(),
            SqlParam::list(self.ids.unwrap_or_default().iter().map(String::as_str)),
        ]
    }
}

impl DbConnection<'_> {
    /// Returns the keys of the first matching threads in the given order.
    pub async fn search_threads(
        &mut self,
        filter: &ThreadSearchFilter<'_>,
        sort_by: ThreadSortKey,
        ascending: bool,
        limit: i64,
    ) -> Result<Vec<ThreadKey>, DbError> {
        let select = match (sort_by, ascending) {
            order if filter.has_few_candidates() => ordered!(select_among_few, order),
            (ThreadSortKey::UpdatedAt, true) => select_by_update!("ASC"),
            (ThreadSortKey::UpdatedAt, false) => select_by_update!("DESC"),
            order => ordered!(select_among_all, order),
        };
        let mut values = filter.params();
        values.push(limit.into());
        self.fetch_all(select, &values, |row| row.get(0).map(ThreadKey)).await
    }

    /// Counts the matching threads.
    pub async fn count_threads(&mut self, filter: &ThreadSearchFilter<'_>) -> Result<i64, DbError> {
        let select =
            if filter.has_few_candidates() { select_among_few!("COUNT(*)") } else { select_among_all!("COUNT(*)") };
        Ok(self.fetch_optional(select, &filter.params(), |row| row.get(0)).await?.unwrap_or_default())
    }

    /// Returns the threads that still exist, in the order of `keys`.
    pub async fn threads_by_key(&mut self, keys: &[ThreadKey]) -> Result<Vec<ThreadRow>, DbError> {
        let select = sql!((select_threads!) "WHERE owner <> $2 AND key IN " (NUMBERS "$1"));
        let mut rows = self.fetch_all(select, params![thread_key_list(keys), DELETED_OWNER], read_thread).await?;
        rows.sort_by_cached_key(|row| keys.iter().position(|key| *key == row.key));
        Ok(rows)
    }

    /// Returns the thread's status, or `None` if the thread does not exist.
    pub async fn thread_status(&mut self, thread: ThreadKey) -> Result<Option<DetailedThreadStatus>, DbError> {
        let select = sql!("SELECT " (thread_status!) " FROM holdfast_threads WHERE key = $1 AND owner <> $2");
        let name = self.fetch_optional(select, params![thread.0, DELETED_OWNER], |row| row.get::<String>(0)).await?;
        Ok(name.and_then(|name| name.parse().ok()))
    }
}
