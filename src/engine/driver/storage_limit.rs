//! Ends an execution whose user has no room left.
//!
//! The step that passes the quota is committed whole, because what it did has happened. The same commit aborts the
//! execution, so that no further step begins.

use super::pending_commit::PendingCommit;
use super::state::Driver;
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode};
use crate::db::{DbError, ENTRY_ROW_BYTES, retry_until_available};
use crate::engine::user_quota::{StorageReservation, json_bytes};

impl Driver {
    /// Reserves what a commit adds to the user's storage. Returns `None` if users have no quota.
    pub(super) async fn reserve_storage(&self, pending: &PendingCommit) -> Result<Option<StorageReservation>, DbError> {
        let quota = &self.context.user_quota;
        if !quota.has_limit() {
            return Ok(None);
        }
        let entries = pending.entries.iter().map(|entry| ENTRY_ROW_BYTES.unsigned_abs() + json_bytes(&entry.fact));
        let entry_bytes: u64 = entries.sum();
        let item_bytes: u64 =
            pending.captured.store_writes.iter().filter_map(|write| write.value()).map(json_bytes).sum();
        let side_bytes: u64 = pending.captured.side_chunks.iter().map(|chunks| chunks.stored_bytes()).sum();
        let bytes = entry_bytes + item_bytes + side_bytes + pending.captured.changes.stored_bytes();
        let owner = &self.claim.owner;
        retry_until_available(|| quota.reserve_step(owner, bytes)).await.map(Some)
    }

    /// Returns the entry that aborts the current execution with the quota's `refusal`, if it would otherwise go on.
    pub(super) fn storage_limit_entry(&self, refusal: &str) -> Option<JournalEntry> {
        let current = self.state.current_execution().filter(|_| self.state.has_work_left())?;
        let error = ExecutionError { code: ExecutionErrorCode::StorageLimit, message: refusal.into(), retryable: true };
        Some(JournalEntry::for_main_agent(current.id, JournalFact::Aborted { error }))
    }
}
