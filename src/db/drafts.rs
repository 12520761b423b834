//! Drafts, which hold the chunks that are written ahead of the commit that refers to them.
//!
//! A draft is a user of its chunks, as a thread is, so the chunks are not collected meanwhile. The commit turns the
//! draft into a set. An expired draft can be neither written to nor committed, so it is safe to collect.

use super::connection::DbConnection;
use super::error::DbError;
use super::sql::{params, sql};
use super::threads::ThreadKey;

/// How long a draft lives after its last write.
pub(super) const DRAFT_LIFETIME_MS: i64 = 24 * 3600 * 1000;

/// Identifies a draft, and the set that it becomes. The key is negative, so that it never equals a thread's key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChunkDraftKey(i64);

impl ChunkDraftKey {
    pub fn random() -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self((high ^ low).cast_signed() | i64::MIN)
    }

    /// Returns the key that stands for the draft among the users of chunks.
    pub fn as_chunk_user(self) -> ThreadKey {
        ThreadKey(self.0)
    }
}

fn require_live_draft(rows_affected: u64) -> Result<(), DbError> {
    if rows_affected == 1 {
        Ok(())
    } else {
        Err(DbError::ContentsLost("contents waited over a day for their commit".into()))
    }
}

impl DbConnection<'_> {
    /// Creates the draft, unless it exists.
    pub async fn create_draft(&mut self, draft: ChunkDraftKey) -> Result<(), DbError> {
        let insert =
            sql!("INSERT INTO holdfast_drafts (key, expires_at) VALUES ($1, " NOW " + $2) ON CONFLICT DO NOTHING");
        self.execute(insert, params![draft.0, DRAFT_LIFETIME_MS]).await?;
        Ok(())
    }

    /// Locks the draft and postpones its expiry. Fails if the draft has expired.
    pub async fn renew_draft(&mut self, draft: ChunkDraftKey) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_drafts SET expires_at = " NOW " + $2 WHERE key = $1 AND expires_at > " NOW);
        require_live_draft(self.execute(update, params![draft.0, DRAFT_LIFETIME_MS]).await?)
    }

    /// Removes the draft, and leaves its chunks to the set with the same key, which the caller must give to a thread.
    pub async fn commit_draft(&mut self, draft: ChunkDraftKey) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_drafts WHERE key = $1 AND expires_at > " NOW);
        require_live_draft(self.execute(delete, params![draft.0]).await?)
    }

    /// Makes the draft expire. Returns `false` if the draft has been committed.
    pub async fn abandon_draft(&mut self, draft: ChunkDraftKey) -> Result<bool, DbError> {
        Ok(self.execute(sql!("UPDATE holdfast_drafts SET expires_at = 0 WHERE key = $1"), params![draft.0]).await? == 1)
    }

    /// Returns a batch of the drafts that have expired.
    pub async fn expired_drafts(&mut self) -> Result<Vec<ChunkDraftKey>, DbError> {
        let select = sql!("SELECT key FROM holdfast_drafts WHERE expires_at <= " NOW " LIMIT 1000");
        self.fetch_all(select, params![], |row| row.get(0).map(ChunkDraftKey)).await
    }

    /// Releases a batch of an expired draft's chunks, and removes the draft after the last batch. Returns whether to
    /// call this again.
    pub async fn collect_draft(&mut self, draft: ChunkDraftKey) -> Result<bool, DbError> {
        let expire = sql!("UPDATE holdfast_drafts SET expires_at = 0 WHERE key = $1 AND expires_at <= " NOW);
        if self.execute(expire, params![draft.0]).await? == 0 {
            return Ok(false);
        }
        if self.collect_chunks(draft.as_chunk_user()).await? > 0 {
            return Ok(true);
        }
        self.execute(sql!("DELETE FROM holdfast_drafts WHERE key = $1"), params![draft.0]).await?;
        Ok(false)
    }
}
