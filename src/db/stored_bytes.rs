//! How many bytes each user has stored.
//!
//! A user's use is the sum of three things: their row of totals, their rows of changes, and what their growing threads
//! have stored since they were last counted. A commit adds only to its own thread's row, and other writers only insert
//! changes. So no writer waits for a row that a user's threads share. A periodic task moves both into the totals, which
//! keeps the sum short.

use std::collections::BTreeMap;

use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{DialectSql, SqlParam, params, sql};
use super::threads::{ThreadKey, thread_key_list};
use crate::core::journal::CompressedChunk;

// What each kind of row counts as, besides its content. The migrations that counted earlier data use the same numbers.
pub const ENTRY_ROW_BYTES: i64 = 100;
pub(super) const FILE_ROW_BYTES: i64 = 64;

/// The most threads, and the most changes, that one transaction adds to the totals.
const ROWS_PER_COUNT: i64 = 500;

/// Returns what a journal entry with this body counts as.
pub(super) fn entry_bytes(body: &str) -> i64 {
    ENTRY_ROW_BYTES + body.len() as i64
}

pub(super) fn chunk_bytes(chunks: &[CompressedChunk]) -> i64 {
    chunks.iter().map(|chunk| chunk.compressed.len() as i64).sum()
}

/// An amount to add to a user's total.
struct StorageChange {
    owner: String,
    bytes: i64,
}

fn read_change(row: &DbRow) -> Result<StorageChange, DbError> {
    Ok(StorageChange { owner: row.get(0)?, bytes: row.get(1)? })
}

impl DbConnection<'_> {
    /// Returns how many bytes the user has stored, as of the last commit.
    pub async fn user_stored_bytes(&mut self, owner: &str) -> Result<u64, DbError> {
        let select = sql!(
            "SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM (
                SELECT bytes FROM holdfast_storage_totals WHERE owner = $1
                UNION ALL SELECT bytes FROM holdfast_storage_changes WHERE owner = $1
                UNION ALL SELECT stored_bytes - counted_bytes FROM holdfast_threads WHERE is_growing = 1 AND owner = $1
             ) AS parts"
        );
        Ok(self.fetch_number(select, params![owner]).await?.max(0).unsigned_abs())
    }

    /// Adds to what a locked thread has stored. The claim of its lease, or an append, marks the thread as growing.
    pub(super) async fn add_stored_bytes(&mut self, thread: ThreadKey, bytes: i64) -> Result<(), DbError> {
        if bytes != 0 {
            let update = sql!("UPDATE holdfast_threads SET stored_bytes = stored_bytes + $2 WHERE key = $1");
            self.execute(update, params![thread.0, bytes]).await?;
        }
        Ok(())
    }

    pub(super) async fn add_storage_change(&mut self, owner: &str, bytes: i64) -> Result<(), DbError> {
        if bytes != 0 {
            let insert = sql!("INSERT INTO holdfast_storage_changes (owner, bytes) VALUES ($1, $2)");
            self.execute(insert, params![owner, bytes]).await?;
        }
        Ok(())
    }

    /// Adds to the user's total, and locks it.
    pub(super) async fn add_to_storage_total(&mut self, owner: &str, bytes: i64) -> Result<(), DbError> {
        let upsert = sql!(
            "INSERT INTO holdfast_storage_totals (owner, bytes) VALUES ($1, $2)
             ON CONFLICT (owner) DO UPDATE SET bytes = holdfast_storage_totals.bytes + excluded.bytes"
        );
        self.execute(upsert, params![owner, bytes]).await?;
        Ok(())
    }

    /// Returns whether [`Self::count_stored_bytes`] has anything to do.
    pub async fn has_uncounted_bytes(&mut self) -> Result<bool, DbError> {
        let select = sql!(
            "SELECT key FROM holdfast_storage_changes
             UNION ALL SELECT key FROM holdfast_threads WHERE is_growing = 1 AND lease_node IS NULL LIMIT 1"
        );
        self.exists(select, params![]).await
    }

    /// Moves a batch of changes, and of threads' growth, into the totals. No user's use changes by that. Running threads
    /// are left alone, so that no step finds its row locked. Returns whether to call this again.
    pub async fn count_stored_bytes(&mut self) -> Result<bool, DbError> {
        let select = sql!(
            "SELECT owner, stored_bytes - counted_bytes, key FROM holdfast_threads
             WHERE is_growing = 1 AND lease_node IS NULL LIMIT $1" LOCK_OR_SKIP
        );
        let read_row = |row: &DbRow| Ok((ThreadKey(row.get(2)?), read_change(row)?));
        let grown = self.fetch_all(select, params![ROWS_PER_COUNT], read_row).await?;
        let threads = Vec::from_iter(grown.iter().map(|(thread, _)| *thread));
        let mark = sql!("UPDATE holdfast_threads SET counted_bytes = stored_bytes, is_growing = 0 WHERE key IN " (NUMBERS "$1"));
        self.execute(mark, &[thread_key_list(&threads)]).await?;

        let select = sql!("SELECT key FROM holdfast_storage_changes LIMIT $1" LOCK_OR_SKIP);
        let keys: Vec<i64> = self.fetch_all(select, params![ROWS_PER_COUNT], |row| row.get(0)).await?;
        let has_more = threads.len().max(keys.len()) as i64 == ROWS_PER_COUNT;
        let take = sql!("DELETE FROM holdfast_storage_changes WHERE key IN " (NUMBERS "$1") " RETURNING owner, bytes");
        let changes = self.fetch_all(take, &[SqlParam::list(keys)], read_change).await?;

        // Every node locks the totals in the order of the names, so that two nodes do not deadlock.
        let mut by_owner = BTreeMap::<String, i64>::new();
        for StorageChange { owner, bytes } in grown.into_iter().map(|(_, change)| change).chain(changes) {
            *by_owner.entry(owner).or_default() += bytes;
        }
        for (owner, bytes) in by_owner {
            self.add_to_storage_total(&owner, bytes).await?;
        }
        Ok(has_more)
    }

    /// Runs a query that finds one number. No row counts as 0.
    pub(super) async fn fetch_number(&mut self, select: DialectSql, values: &[SqlParam<'_>]) -> Result<i64, DbError> {
        Ok(self.fetch_optional(select, values, |row| row.get(0)).await?.unwrap_or_default())
    }
}
