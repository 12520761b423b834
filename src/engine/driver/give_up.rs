//! Fails the execution after a permanent error, which any later lease holder would meet too.
//!
//! If the database refused a commit, the driver tries three ways, each of which writes less than the one before: it
//! closes the execution as after a crash, it ends the execution with its calls still open, and it fails the execution
//! without the machine. If the journal is unreadable, only the last way is possible.

use tracing::error;

use super::commit::LeaseAfterCommit;
use super::fail_directly::{GiveUpCause, fail_directly};
use super::state::{Driver, DriverError};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode};
use crate::db::DbError;

impl Driver {
    /// Every effect must have stopped before this is called.
    pub(super) async fn give_up(&mut self, driver_error: &DriverError) {
        self.is_giving_up = true;
        let cause = match driver_error {
            DriverError::Database(DbError::Refused(_)) => GiveUpCause::CommitRefused,
            _ => GiveUpCause::JournalUnreadable,
        };
        let advice = match cause {
            GiveUpCause::CommitRefused => "",
            GiveUpCause::JournalUnreadable => "; rewind or fork the thread to an earlier checkpoint",
        };
        let message = format!("{:.1000}{advice}", driver_error.to_string());
        let error = ExecutionError::permanent(ExecutionErrorCode::InternalError, message);
        if cause == GiveUpCause::CommitRefused {
            if is_settled(self.close_as_after_a_crash(error.clone()).await) {
                return;
            }
            if is_settled(self.end_with_calls_open(error.clone()).await) {
                return;
            }
        }
        if let Err(error) = fail_directly(&self.context, &self.claim, &error, cause).await {
            error!(%error, "cannot fail the thread's execution");
        }
    }

    /// The contents of the refused commit are lost, so each call that may have run gets an unknown outcome.
    async fn close_as_after_a_crash(&mut self, error: ExecutionError) -> Result<LeaseAfterCommit, DriverError> {
        self.running_effects.clear();
        self.turn.end();
        self.reload_state().await?;
        let recovery = Vec::from_iter(self.state.recovery_entry(false));
        let pending = self.abort_execution(error, recovery.into());
        self.commit(pending).await
    }

    /// This is for a database that refuses any result of the open calls.
    async fn end_with_calls_open(&mut self, error: ExecutionError) -> Result<LeaseAfterCommit, DriverError> {
        self.reload_state().await?;
        let entries = self.state.current_execution().map(|current| self.state.forced_end_entries(current.id, error));
        self.commit(entries.unwrap_or_default().into()).await
    }
}

/// Returns whether nothing is left to try, because the commit succeeded or the thread is no longer this driver's.
fn is_settled(result: Result<LeaseAfterCommit, DriverError>) -> bool {
    matches!(result, Ok(_) | Err(DriverError::LeaseLost))
}
