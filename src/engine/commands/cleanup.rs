//! Deletes runs, and the threads that nobody needs any more.

use std::time::Duration;

use tracing::info;

use super::{Command, CommandContext};
use crate::core::protocol::RequestError;
use crate::db::ThreadKey;
use crate::engine::queries::RunRecord;

/// Takes runs off the lists. What they did stays in their threads, unless a thread was made for its run alone.
pub struct DeleteRuns(pub Vec<RunRecord>);

impl Command for DeleteRuns {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        if self.0.is_empty() {
            return Ok(());
        }
        // Only the run's row says that its thread is temporary, so the thread goes first.
        for run in self.0.iter().filter(|run| run.has_temporary_thread()) {
            DeleteTemporaryThread::of(run).execute(context).await?;
        }
        let mut transaction = context.db.begin().await?;
        for run in &self.0 {
            transaction.conn().delete_run(&run.0).await?;
        }
        Ok(transaction.commit().await?)
    }
}

/// Deletes a thread that was made for one run, unless an execution is queued or running on it.
pub struct DeleteTemporaryThread(pub ThreadKey);

impl DeleteTemporaryThread {
    pub fn of(run: &RunRecord) -> Self {
        Self(run.0.thread)
    }
}

impl Command for DeleteTemporaryThread {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let mut transaction = context.db.begin().await?;
        let Some(folder) = transaction.conn().delete_temporary_thread(self.0).await? else { return Ok(()) };
        transaction.commit().await?;
        context.remover.remove(self.0, folder).await;
        Ok(())
    }
}

/// Deletes a thread if it has had no activity for the time in `retention`.
pub struct DeleteExpiredThread {
    pub thread: ThreadKey,
    pub retention: Duration,
}

impl Command for DeleteExpiredThread {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let mut transaction = context.db.begin().await?;
        let Some(row) = transaction.conn().lock_stale_thread(self.thread, self.retention).await? else { return Ok(()) };
        transaction.conn().delete_thread(row.key).await?;
        transaction.commit().await?;
        info!(thread_id = %row.thread.id, "thread deleted, as it has not been used for its time of retention");
        context.remover.remove(self.thread, row.folder).await;
        Ok(())
    }
}
