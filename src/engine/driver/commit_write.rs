//! Writes one of the lease holder's commits to the database: its entries, its changes to files and its webhook deliveries.

use std::sync::Arc;

use futures_util::FutureExt;

use crate::core::journal::RecordedEntry;
use crate::core::machine::DueWork;
use crate::core::protocol::{JournalPosition, Timestamp};
use crate::db::{
    AppendOutcome, CommitId, Db, DbConnection, DbError, LeaseHolderAppend, ProcessHolder, SmallFileChanges, StepQueue,
    ThreadClaim, TransactionEnd, WorkerCallChanges,
};
use crate::engine::WebhookOutbox;
use crate::files::CapturedChanges;

/// How the database answered a commit. Only `Committed` has written anything.
pub(super) enum CommitOutcome {
    Committed {
        /// Whether the commit may have added webhook deliveries.
        has_deliveries: bool,
    },
    /// Another writer appended to the journal first.
    LostRace,
    /// Another node holds the lease, or the thread was deleted.
    LeaseLost,
    /// The store writes at these indexes found that their items had changed.
    StoreConflicts(Vec<usize>),
}

/// All that one commit writes. [`LeaseHolderAppend`] describes the fields that it shares.
pub(super) struct CommitWrite {
    /// Every attempt has the same id, so that a retry recognises an earlier attempt whose answer was lost.
    pub id: CommitId,
    pub claim: ThreadClaim,
    pub after: JournalPosition,
    pub entries: Vec<RecordedEntry>,
    pub due: DueWork,
    pub wake_at: Option<Timestamp>,
    pub release: bool,
    pub captured: CapturedChanges,
    /// The journal entry that the changes to files belong to.
    pub files_changed_at: JournalPosition,
    pub outbox: Arc<WebhookOutbox>,
    /// This node, if the entries start or end a background process.
    pub process_holder: Option<ProcessHolder>,
    pub worker_calls: WorkerCallChanges,
    /// Who has work to do once one of the calls that this commit queues has ended.
    pub due_after_wait: DueWork,
}

impl CommitWrite {
    /// Makes one attempt. After an error, the attempt may or may not have taken effect, and can be repeated.
    pub async fn attempt(self: &Arc<Self>, db: &Db, steps: Option<&StepQueue>) -> Result<CommitOutcome, DbError> {
        if let Some(steps) = steps
            && let Some(files) = self.as_step()
            && steps.commit(self.append(), &files).await?
        {
            return Ok(CommitOutcome::Committed { has_deliveries: false });
        }
        let write = self.clone();
        db.transact(move |mut conn| async move { write.write_in_transaction(&mut conn).await }.boxed()).await
    }

    /// Returns the changes to files, if a step's commit can write all that there is besides the entries.
    fn as_step(&self) -> Option<SmallFileChanges<'_>> {
        let has_other_rows = !self.captured.store_writes.is_empty()
            || !self.captured.side_chunks.is_empty()
            || self.process_holder.is_some()
            || !self.worker_calls.is_empty();
        if has_other_rows || self.outbox.may_deliver(&self.entries) {
            return None;
        }
        self.captured.changes.as_rows_and_chunks(self.files_changed_at)
    }

    async fn write_in_transaction(
        &self,
        conn: &mut DbConnection<'_>,
    ) -> Result<TransactionEnd<CommitOutcome>, DbError> {
        // A transaction that wrote nothing is committed too. Its answer may rest on writes of other transactions in the
        // same group commit, and those become durable only with this commit.
        let outcome = match conn.append_as_lease_holder(self.append()).await? {
            AppendOutcome::Appended => {
                let conflicts = self.captured.record(conn, &self.claim, self.files_changed_at).await?;
                if !conflicts.is_empty() {
                    return Ok(TransactionEnd::RollBack(CommitOutcome::StoreConflicts(conflicts)));
                }
                // A fork from any of these entries must have the chunks.
                for chunks in &self.captured.side_chunks {
                    chunks.commit_as_set(conn, self.claim.thread, self.after.plus(1)).await?;
                }
                if let Some(holder) = &self.process_holder {
                    conn.record_processes(self.claim.thread, holder, &self.entries).await?;
                }
                conn.change_worker_calls(self.claim.thread, &self.worker_calls, &self.due_after_wait).await?;
                let has_deliveries = self.outbox.add_deliveries(conn, &self.claim, &self.entries).await?;
                CommitOutcome::Committed { has_deliveries }
            }
            // The attempt that took effect may have added deliveries, and it failed before it woke the sender.
            AppendOutcome::AlreadyCommitted => CommitOutcome::Committed { has_deliveries: true },
            AppendOutcome::LostRace => CommitOutcome::LostRace,
            AppendOutcome::LeaseLost => CommitOutcome::LeaseLost,
        };
        Ok(TransactionEnd::Commit(outcome))
    }

    fn append(&self) -> LeaseHolderAppend<'_> {
        LeaseHolderAppend {
            id: self.id,
            claim: &self.claim,
            after: self.after,
            entries: &self.entries,
            due: &self.due,
            wake_at: self.wake_at,
            release: self.release,
        }
    }
}
