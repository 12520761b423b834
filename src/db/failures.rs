//! Failing the executions of a thread whose journal cannot be read or written.

use super::executions::execution_id;
use super::sql::{Param, Row, params, sql};
use super::{Claim, Conn, DbError, ThreadKey, migrations};
use crate::core::protocol::{ExecutionError, ExecutionId, Position, Timestamp};

impl Conn<'_> {
    /// Locks the thread and gives its head, if the lease is still held.
    pub async fn lock_held(&mut self, claim: &Claim) -> Result<Option<Position>, DbError> {
        let select = sql!("SELECT head FROM holdfast_threads WHERE key = $1 AND lease_epoch = $2 AND lease_node IS NOT NULL" LOCK);
        self.one(select, params![claim.thread.0, claim.epoch], |row| Ok(Position(row.get(0)?))).await
    }

    /// Whether a later release has migrated the database. Its nodes may read entries that this one cannot.
    pub async fn is_newer_than_this_release(&mut self) -> Result<bool, DbError> {
        let select = sql!("SELECT version FROM holdfast_migrations WHERE version > $1 LIMIT 1");
        Ok(!self.rows(select, params![migrations::last_version()]).await?.is_empty())
    }

    /// Fails every unfinished execution of a locked thread. It writes to no table that may have refused their ends.
    pub async fn fail_unrecorded(&mut self, thread: ThreadKey, error: &ExecutionError) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_unrecorded_failures (execution, thread, position, error)
             SELECT id, thread, requested_at, $2 FROM holdfast_executions
             WHERE thread = $1 AND status IN ('queued', 'running', 'interrupted')
             ON CONFLICT DO NOTHING"
        );
        self.execute(insert, params![thread.0, &*serde_json::to_string(error)?]).await.map(drop)
    }

    /// Sets the status of the executions that [`Self::fail_unrecorded`] has failed, and lets go of the thread.
    pub async fn release_failed(&mut self, thread: ThreadKey) -> Result<(), DbError> {
        let executions = sql!(
            "UPDATE holdfast_executions SET status = 'failed', updated_at = $2
             WHERE id IN (SELECT execution FROM holdfast_unrecorded_failures WHERE thread = $1)"
        );
        self.execute(executions, params![thread.0, Timestamp::now().0]).await?;
        let release = sql!("UPDATE holdfast_threads SET due = NULL, wake_at = NULL, lease_node = NULL WHERE key = $1");
        self.execute(release, params![thread.0]).await.map(drop)
    }

    /// For an execution whose end the journal is taking.
    pub(super) async fn forget_unrecorded_failure(&mut self, execution: ExecutionId) -> Result<(), DbError> {
        self.defer(sql!("DELETE FROM holdfast_unrecorded_failures WHERE execution = $1"), params![&execution]).await
    }

    /// Those of the `threads` that have a failed execution whose end is not in the journal.
    pub async fn threads_with_unrecorded_failures(&mut self, threads: &[ThreadKey]) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!("SELECT thread FROM holdfast_unrecorded_failures WHERE thread IN " (NUMBERS "$1"));
        self.all(select, &[Param::list(threads.iter().map(|key| key.0))], |row| row.get(0).map(ThreadKey)).await
    }

    /// The failed executions whose ends are not in the journal, oldest first.
    pub async fn unrecorded_failures(
        &mut self,
        thread: ThreadKey,
    ) -> Result<Vec<(ExecutionId, ExecutionError)>, DbError> {
        let select =
            sql!("SELECT execution, error FROM holdfast_unrecorded_failures WHERE thread = $1 ORDER BY position");
        let read = |row: &Row| Ok((execution_id(row, 0)?, serde_json::from_str(row.get(1)?)?));
        self.all(select, params![thread.0], read).await
    }
}
