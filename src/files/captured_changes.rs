//! The changes that calls made to a thread's files, between their capture and their commit.

use super::PendingChunks;
use super::backend_mount::BackendSaveFailure;
use super::store_write::StoreWrite;
use super::thread_tree::PreparedChanges;
use crate::core::protocol::JournalPosition;
use crate::db::{DbConnection, DbError, ThreadClaim};

/// What one or more calls changed on disk. It is committed in the same transaction as their results.
#[derive(Default)]
pub struct CapturedChanges {
    /// The changes to the thread's own files.
    pub changes: PreparedChanges,
    pub store_writes: Vec<StoreWrite>,
    /// The new pages and contents of trees that journal entries name by their roots. They are not the thread's own files.
    pub side_chunks: Vec<PendingChunks>,
    /// Notes for the model about files that could not be kept.
    pub refusals: Vec<String>,
    /// A note for the model, if all changes to the thread's own files were undone because they passed the quota.
    pub over_quota: Option<String>,
    /// Set if the file backend did not receive all of the changes.
    pub backend_failure: Option<BackendSaveFailure>,
}

impl CapturedChanges {
    /// Returns whether neither the thread's own files nor a store mount have changed.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.store_writes.is_empty()
    }

    /// Writes the changes as belonging to the journal entry at `position`.
    ///
    /// Returns the indexes of the store writes whose items someone else has changed. If there are any, the transaction
    /// must not be committed.
    pub async fn record(
        &self,
        conn: &mut DbConnection<'_>,
        claim: &ThreadClaim,
        position: JournalPosition,
    ) -> Result<Vec<usize>, DbError> {
        self.changes.record(conn, claim.thread, position).await?;
        let mut conflicts = Vec::new();
        for (index, write) in self.store_writes.iter().enumerate() {
            if !write.apply(conn, &claim.owner).await? {
                conflicts.push(index);
            }
        }
        Ok(conflicts)
    }
}
