//! Who holds the chunks that are written ahead of the commit that refers to them.
//!
//! A draft uses chunks as a thread does, so none is collected under it. The commit hands them to the thread. A draft
//! that has expired can be neither written to nor committed, so collecting it takes nothing from anyone.

use super::sql::{params, sql};
use super::{Conn, DbError, ThreadKey};

/// How long a draft outlives its last write, in milliseconds.
pub(super) const LIFE: i64 = 24 * 3600 * 1000;

/// Negative, so that it is no thread's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DraftKey(i64);

impl DraftKey {
    pub fn random() -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self((high ^ low).cast_signed() | i64::MIN)
    }

    /// What it goes by among the users of chunks.
    pub fn user(self) -> ThreadKey {
        ThreadKey(self.0)
    }
}

fn still_there(rows: u64) -> Result<(), DbError> {
    if rows == 1 { Ok(()) } else { Err(DbError::Lost("contents waited over a day for their commit".into())) }
}

impl Conn<'_> {
    pub async fn create_draft(&mut self, draft: DraftKey) -> Result<(), DbError> {
        let insert =
            sql!("INSERT INTO holdfast_drafts (key, expires_at) VALUES ($1, " NOW " + $2) ON CONFLICT DO NOTHING");
        self.execute(insert, params![draft.0, LIFE]).await.map(drop)
    }

    /// Locks it, and puts off its expiry.
    pub async fn renew_draft(&mut self, draft: DraftKey) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_drafts SET expires_at = " NOW " + $2 WHERE key = $1 AND expires_at > " NOW);
        still_there(self.execute(update, params![draft.0, LIFE]).await?)
    }

    /// Gives its chunks to the thread, which must be locked.
    pub async fn commit_draft(&mut self, draft: DraftKey, thread: ThreadKey) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_drafts WHERE key = $1 AND expires_at > " NOW);
        still_there(self.execute(delete, params![draft.0]).await?)?;
        // A chunk has a user throughout, so it needs no lock.
        let hand_over = sql!(
            "UPDATE holdfast_chunk_users SET thread = $2 WHERE thread = $1 AND NOT EXISTS
                (SELECT 1 FROM holdfast_chunk_users AS own WHERE own.thread = $2 AND own.chunk = holdfast_chunk_users.chunk)"
        );
        self.execute(hand_over, params![draft.0, thread.0]).await?;
        self.execute(sql!("DELETE FROM holdfast_chunk_users WHERE thread = $1"), params![draft.0]).await.map(drop)
    }

    /// Makes it expire. Gives false where it has been committed.
    pub async fn abandon_draft(&mut self, draft: DraftKey) -> Result<bool, DbError> {
        Ok(self.execute(sql!("UPDATE holdfast_drafts SET expires_at = 0 WHERE key = $1"), params![draft.0]).await? == 1)
    }

    pub async fn expired_drafts(&mut self) -> Result<Vec<DraftKey>, DbError> {
        let select = sql!("SELECT key FROM holdfast_drafts WHERE expires_at <= " NOW " LIMIT 1000");
        self.all(select, params![], |row| row.get(0).map(DraftKey)).await
    }

    /// Lets go of some of its chunks if it has expired, and removes it after the last. Gives whether to go on.
    pub async fn collect_draft(&mut self, draft: DraftKey) -> Result<bool, DbError> {
        let doom = sql!("UPDATE holdfast_drafts SET expires_at = 0 WHERE key = $1 AND expires_at <= " NOW);
        if self.execute(doom, params![draft.0]).await? == 0 {
            return Ok(false);
        }
        if self.collect_chunks(draft.user()).await? {
            return Ok(true);
        }
        self.execute(sql!("DELETE FROM holdfast_drafts WHERE key = $1"), params![draft.0]).await.map(|_| false)
    }
}
