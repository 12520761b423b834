//! Fails the executions of a thread whose journal cannot be read or written.
//!
//! Such a failure is *unrecorded*: it is kept in a table of its own until the journal can take the end of the
//! execution.

use super::connection::DbConnection;
use super::error::DbError;
use super::leases::ThreadClaim;
use super::migrations;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::threads::{ThreadKey, thread_key_list};
use crate::core::protocol::{ExecutionError, ExecutionId, JournalPosition, Timestamp};

impl DbConnection<'_> {
    /// Locks the thread and returns its head, if the lease is still held.
    pub async fn lock_thread_if_leased(&mut self, claim: &ThreadClaim) -> Result<Option<JournalPosition>, DbError> {
        let select = sql!("SELECT head FROM holdfast_threads WHERE key = $1 AND lease_epoch = $2 AND lease_node IS NOT NULL" LOCK);
        self.fetch_optional(select, params![claim.thread.0, claim.epoch], |row| Ok(JournalPosition(row.get(0)?))).await
    }

    /// Returns whether a later release has migrated the database. Nodes of that release may be able to read entries
    /// that this release cannot.
    pub async fn is_newer_than_this_release(&mut self) -> Result<bool, DbError> {
        let select = sql!("SELECT version FROM holdfast_migrations WHERE version > $1 LIMIT 1");
        self.exists(select, params![migrations::last_version()]).await
    }

    /// Fails every unfinished execution of a locked thread. This writes to none of the tables that may have refused the
    /// executions' ends.
    pub async fn fail_unrecorded(&mut self, thread: ThreadKey, error: &ExecutionError) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_unrecorded_failures (execution, thread, position, error)
             SELECT id, thread, requested_at, $2 FROM holdfast_executions
             WHERE thread = $1 AND status IN ('queued', 'running', 'interrupted')
             ON CONFLICT DO NOTHING"
        );
        self.execute(insert, params![thread.0, &*serde_json::to_string(error)?]).await?;
        Ok(())
    }

    /// Sets the status of the executions that [`Self::fail_unrecorded`] has failed, and gives up the lease.
    pub async fn release_failed(&mut self, thread: ThreadKey) -> Result<(), DbError> {
        let executions = sql!(
            "UPDATE holdfast_executions SET status = 'failed', updated_at = $2
             WHERE id IN (SELECT execution FROM holdfast_unrecorded_failures WHERE thread = $1)"
        );
        self.execute(executions, params![thread.0, Timestamp::now().0]).await?;
        self.abandon_worker_calls(thread, None).await?;
        self.execute(sql!("DELETE FROM holdfast_inbox WHERE thread = $1"), params![thread.0]).await?;
        let release = sql!("UPDATE holdfast_threads SET due = NULL, wake_at = NULL, lease_node = NULL WHERE key = $1");
        self.execute(release, params![thread.0]).await?;
        Ok(())
    }

    /// Removes the unrecorded failure of an execution whose end is being appended to the journal.
    pub(super) async fn forget_unrecorded_failure(&mut self, execution: ExecutionId) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_unrecorded_failures WHERE execution = $1");
        self.execute(delete, params![&execution]).await?;
        Ok(())
    }

    /// Returns the `threads` that have a failed execution whose end is not in the journal.
    pub async fn threads_with_unrecorded_failures(&mut self, threads: &[ThreadKey]) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!("SELECT thread FROM holdfast_unrecorded_failures WHERE thread IN " (NUMBERS "$1"));
        self.fetch_all(select, &[thread_key_list(threads)], |row| row.get(0).map(ThreadKey)).await
    }

    /// Returns the failed executions whose ends are not in the journal, oldest first.
    pub async fn unrecorded_failures(
        &mut self,
        thread: ThreadKey,
    ) -> Result<Vec<(ExecutionId, ExecutionError)>, DbError> {
        let select =
            sql!("SELECT execution, error FROM holdfast_unrecorded_failures WHERE thread = $1 ORDER BY position");
        let read_row = |row: &DbRow| Ok((row.execution_id(0)?, serde_json::from_str(row.get(1)?)?));
        self.fetch_all(select, params![thread.0], read_row).await
    }
}
