//! What a fork adds to its owner's storage, and what deleting a thread frees.
//!
//! A fork has copies of rows, which count for it, and shares the contents of files, which go on counting for the thread
//! that stored them. When that thread is deleted, the part that its forks still use stays in the owner's total. All
//! forks use a beginning of its history, so that part is the most that any one of them uses.

use super::columns::chunk_id_list;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::stored_bytes::{ENTRY_ROW_BYTES, FILE_ROW_BYTES};
use super::threads::{DELETED_OWNER, ThreadKey};
use crate::core::journal::ChunkId;
use crate::core::protocol::JournalPosition;

const CHUNKS_PER_STATEMENT: usize = 4096;

/// The size of a thread's history up to a checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct HistorySize {
    /// The entries and the change rows, which a fork copies.
    pub copied_bytes: u64,
    /// The contents of files, which a fork shares.
    shared_bytes: i64,
}

impl DbConnection<'_> {
    /// Measures the history up to `until`, whose change rows name the `chunks`.
    pub async fn history_size(
        &mut self,
        thread: ThreadKey,
        until: JournalPosition,
        chunks: &[ChunkId],
    ) -> Result<HistorySize, DbError> {
        let rows = sql!(
            "SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM (
                SELECT $3 + octet_length(body) AS bytes FROM holdfast_journal WHERE thread = $1 AND position <= $2
                UNION ALL SELECT $4 + length(path) + length(data) FROM holdfast_files
                WHERE thread = $1 AND position <= $2 AND kind <> 'root'
             ) AS copied"
        );
        let copied = self.fetch_number(rows, params![thread.0, until.0, ENTRY_ROW_BYTES, FILE_ROW_BYTES]).await?;
        let sets = sql!(
            "SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM holdfast_chunk_sets WHERE thread = $1 AND position <= $2"
        );
        let mut shared_bytes = self.fetch_number(sets, params![thread.0, until.0]).await?;
        // Only an earlier release kept chunks of the bucket outside sets. It did not store their sizes.
        let own_chunks = sql!(
            "SELECT CAST(COALESCE(sum(CASE WHEN c.upload IS NULL THEN length(c.data) ELSE 65536 END), 0) AS BIGINT)
             FROM holdfast_chunk_users u JOIN holdfast_chunks c ON c.id = u.chunk
             WHERE u.thread = $1 AND u.chunk" (IS_AMONG_BLOBS "$2")
        );
        for chunks in chunks.chunks(CHUNKS_PER_STATEMENT) {
            shared_bytes += self.fetch_number(own_chunks, params![thread.0, chunk_id_list(chunks)]).await?;
        }
        Ok(HistorySize { copied_bytes: copied.unsigned_abs(), shared_bytes })
    }

    /// Counts the history that a new `fork` has of the locked thread `original`.
    pub async fn count_fork(&mut self, original: ThreadKey, fork: ThreadKey, size: HistorySize) -> Result<(), DbError> {
        self.add_stored_bytes(fork, size.copied_bytes.cast_signed()).await?;
        // The original's history begins with what it has inherited, oldest source first.
        let select = sql!("SELECT source, bytes FROM holdfast_inherited_contents WHERE thread = $1 ORDER BY source");
        let read_row = |row: &DbRow| Ok((row.get::<i64>(0)?, row.get::<i64>(1)?));
        let sources = self.fetch_all(select, params![original.0], read_row).await?;
        let mut left = size.shared_bytes;
        let mut rows = Vec::new();
        for (source, available) in sources.into_iter().chain([(original.0, i64::MAX)]) {
            let bytes = left.min(available);
            left -= bytes;
            if bytes > 0 {
                rows.push([fork.0.into(), source.into(), bytes.into()]);
            }
        }
        self.insert_rows("holdfast_inherited_contents (thread, source, bytes)", &rows, "").await
    }

    /// Takes a locked thread out of its owner's storage, as it is about to be deleted.
    pub(super) async fn uncount_thread(&mut self, thread: ThreadKey) -> Result<(), DbError> {
        let select = sql!("SELECT owner, counted_bytes FROM holdfast_threads WHERE key = $1");
        let read_row = |row: &DbRow| Ok((row.get::<String>(0)?, row.get::<i64>(1)?));
        let Some((owner, counted)) = self.fetch_optional(select, params![thread.0], read_row).await? else {
            return Ok(());
        };
        let relatives = sql!(
            "SELECT thread FROM holdfast_inherited_contents WHERE thread = $1
             UNION ALL SELECT thread FROM holdfast_inherited_contents WHERE source = $1 LIMIT 1"
        );
        if !self.exists(relatives, params![thread.0]).await? {
            return self.add_storage_change(&owner, -counted).await;
        }

        // With the total locked, the second of two relatives that go at once sees that the first has gone.
        self.add_to_storage_total(&owner, -counted).await?;
        let most_used = sql!("SELECT COALESCE(max(bytes), 0) FROM holdfast_inherited_contents WHERE source = $1");
        let kept = self.fetch_number(most_used, params![thread.0]).await?;
        let used_by_no_other = sql!(
            "SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM (
                SELECT own.bytes - COALESCE((SELECT other.bytes FROM holdfast_inherited_contents other
                                             WHERE other.source = own.source AND other.thread <> $1
                                             ORDER BY other.bytes DESC LIMIT 1), 0) AS bytes
                FROM holdfast_inherited_contents own
                WHERE own.thread = $1
                    AND NOT EXISTS (SELECT 1 FROM holdfast_threads WHERE key = own.source AND owner <> $2)
             ) AS excess WHERE bytes > 0"
        );
        let freed = self.fetch_number(used_by_no_other, params![thread.0, DELETED_OWNER]).await?;
        self.execute(sql!("DELETE FROM holdfast_inherited_contents WHERE thread = $1"), params![thread.0]).await?;
        self.add_to_storage_total(&owner, kept - freed).await
    }

    /// Returns what the owner's threads count as in the total, with the contents of deleted threads that they keep.
    pub(super) async fn counted_bytes_of_threads(&mut self, owner: &str) -> Result<i64, DbError> {
        let select = sql!(
            "SELECT CAST(COALESCE(sum(bytes), 0) AS BIGINT) FROM (
                SELECT counted_bytes AS bytes FROM holdfast_threads WHERE owner = $1
                UNION ALL
                SELECT max(i.bytes) FROM holdfast_inherited_contents i JOIN holdfast_threads t ON t.key = i.thread
                WHERE t.owner = $1 AND NOT EXISTS (SELECT 1 FROM holdfast_threads WHERE key = i.source AND owner <> $2)
                GROUP BY i.source
             ) AS parts"
        );
        self.fetch_number(select, params![owner, DELETED_OWNER]).await
    }
}
