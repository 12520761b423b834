//! Sets of chunks, which threads use as a whole.
//!
//! A set holds the new chunks of one large commit or one root, and never changes. So committing a set, or sharing it
//! with a fork, takes one row however many chunks it has. The last thread to release a set releases its chunks.

use super::connection::DbConnection;
use super::drafts::ChunkDraftKey;
use super::error::DbError;
use super::sql::{params, sql};
use super::threads::ThreadKey;
use crate::core::journal::ChunkId;
use crate::core::protocol::JournalPosition;

const SETS_PER_RELEASE: i64 = 32;

impl DbConnection<'_> {
    /// Records that the thread needs the set from `position` on, and has stored `new_bytes` for it. The caller must have
    /// locked the thread.
    pub async fn insert_chunk_set(
        &mut self,
        thread: ThreadKey,
        position: JournalPosition,
        set: ChunkDraftKey,
        new_bytes: u64,
    ) -> Result<(), DbError> {
        let insert = sql!("INSERT INTO holdfast_chunk_sets (thread, key, position, bytes) VALUES ($1, $2, $3, $4)");
        self.execute(insert, params![thread.0, set.as_chunk_user().0, position.0, new_bytes.cast_signed()]).await?;
        self.add_stored_bytes(thread, new_bytes.cast_signed()).await
    }

    /// Makes a set of chunks that the thread has already. The caller must have locked the thread.
    pub async fn insert_set_of_own_chunks(
        &mut self,
        thread: ThreadKey,
        position: JournalPosition,
        chunks: &[ChunkId],
    ) -> Result<(), DbError> {
        let set = ChunkDraftKey::random();
        self.add_chunk_user(set.as_chunk_user(), chunks).await?;
        self.insert_chunk_set(thread, position, set, 0).await
    }

    /// Releases a batch of a deleted thread's sets, or a batch of the chunks of a set that no other thread uses.
    /// Returns whether to call this again.
    pub(super) async fn release_chunk_sets(&mut self, thread: ThreadKey) -> Result<bool, DbError> {
        let select = sql!("SELECT key FROM holdfast_chunk_sets WHERE thread = $1 ORDER BY key LIMIT $2");
        let sets: Vec<i64> = self.fetch_all(select, params![thread.0, SETS_PER_RELEASE], |row| row.get(0)).await?;
        for &set in &sets {
            // Every user locks the set's first row. If two users go at once, the second then sees that it is the last.
            let lock = sql!("SELECT thread FROM holdfast_chunk_sets WHERE key = $1 ORDER BY thread LIMIT 1" LOCK);
            self.execute(lock, params![set]).await?;
            let other_user = sql!("SELECT thread FROM holdfast_chunk_sets WHERE key = $1 AND thread <> $2 LIMIT 1");
            if !self.exists(other_user, params![set, thread.0]).await? && self.collect_chunks(ThreadKey(set)).await? > 0
            {
                return Ok(true);
            }
            let release = sql!("DELETE FROM holdfast_chunk_sets WHERE thread = $1 AND key = $2");
            self.execute(release, params![thread.0, set]).await?;
        }
        Ok(sets.len() as i64 == SETS_PER_RELEASE)
    }
}
