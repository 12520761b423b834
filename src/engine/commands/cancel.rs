//! Asks executions to stop.

use tracing::info;
use uuid::Uuid;

use super::context::NewJournalEntries;
use super::{Command, CommandContext};
use crate::core::journal::JournalFact;
use crate::core::machine::DueWork;
use crate::core::protocol::{
    ErrorCode, ExecutionId, ExecutionStatus, Metadata, Owner, RequestError, check_metadata_size,
};
use crate::db::{ExecutionRow, NewRunRow, Transaction};
use crate::engine::queries::{no_such_execution, no_such_run};

/// Asks an execution to stop, which it soon does. An execution that has ended stays as it is.
pub struct Cancel {
    pub owner: Owner,
    pub execution: ExecutionId,
}

impl Command for Cancel {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let mut transaction = context.db.begin().await?;
        let row = transaction.conn().lock_execution(&self.owner, self.execution).await?;
        let row = row.ok_or_else(|| no_such_execution(self.execution))?;
        if row.execution.status.has_ended() {
            return Ok(transaction.commit().await?);
        }
        request_cancel(context, transaction, &row).await
    }
}

/// Works as [`Cancel`] does, and lets an admin cancel any user's execution.
pub struct CancelAsCaller {
    pub caller: Owner,
    pub execution: ExecutionId,
}

/// Whose execution a caller has cancelled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CancelledExecution {
    Own,
    /// The caller must be shown none of its content.
    OfAnotherUser,
}

impl Command for CancelAsCaller {
    type Output = CancelledExecution;

    async fn execute(self, context: &CommandContext) -> Result<CancelledExecution, RequestError> {
        let Self { caller, execution } = self;
        let owner =
            if caller.is_admin() { context.db.read().await?.conn().execution_owner(execution).await? } else { None };
        let Some(owner) = owner.filter(|owner| owner.as_str() != caller.as_str()) else {
            Cancel { owner: caller, execution }.execute(context).await?;
            return Ok(CancelledExecution::Own);
        };
        let mut transaction = context.db.begin().await?;
        let row = transaction.conn().lock_execution(&owner, execution).await?;
        let row = row.ok_or_else(|| no_such_execution(execution))?;
        if row.execution.status.has_ended() || row.cancelling {
            transaction.commit().await?;
        } else {
            transaction.conn().mark_cancelled_by_admin(execution).await?;
            request_cancel(context, transaction, &row).await?;
            info!(execution_id = %execution, admin = caller.as_str(), user = owner.as_str(), "an admin cancelled an execution");
        }
        Ok(CancelledExecution::OfAnotherUser)
    }
}

/// Cancels a run's execution, unless the run has ended. So the pause that it ended with stays, and so does a later run.
/// Returns whether the run was still going on.
pub struct CancelRun {
    pub owner: Owner,
    pub run: Uuid,
}

impl Command for CancelRun {
    type Output = bool;

    async fn execute(self, context: &CommandContext) -> Result<bool, RequestError> {
        let Self { owner, run } = self;
        let execution = context.queries.runs.get(&owner, run).await?.run().execution;
        let mut transaction = context.db.begin().await?;
        let row = transaction.conn().lock_execution(&owner, execution).await?.ok_or_else(|| no_such_run(run))?;
        let goes_on = transaction.conn().run(&owner, run).await?.is_some_and(|run| run.ended_at.is_none());
        if goes_on {
            request_cancel(context, transaction, &row).await?;
        } else {
            transaction.commit().await?;
        }
        Ok(goes_on)
    }
}

/// Cancels an execution that must be paused. The cancel counts as a run of its own, whose id is returned.
pub struct CancelPause {
    pub owner: Owner,
    pub execution: ExecutionId,
    /// Stored with the run.
    pub labels: Metadata,
    /// The name or the URL of a webhook's destination, in place of any that was named before.
    pub webhook: Option<String>,
}

impl Command for CancelPause {
    type Output = Uuid;

    async fn execute(self, context: &CommandContext) -> Result<Uuid, RequestError> {
        let Self { owner, execution, labels, webhook } = self;
        check_metadata_size("metadata", &labels)?;
        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        let row = conn.lock_execution(&owner, execution).await?;
        let Some(row) = row.filter(|row| row.execution.status == ExecutionStatus::Interrupted) else {
            return Err(RequestError::new(
                ErrorCode::NotInterrupted,
                format!("execution {execution} is no longer paused"),
            ));
        };
        context.set_webhook(&mut conn, execution, &row.execution.agent, webhook.as_deref()).await?;
        let run = NewRunRow::later(row.thread, execution, row.head.plus(1), &labels);
        let run_id = run.id;
        conn.create_run(run).await?;
        request_cancel(context, transaction, &row).await?;
        Ok(run_id)
    }
}

/// Any node can close an execution, whatever agents it serves.
async fn request_cancel(
    context: &CommandContext,
    transaction: Transaction,
    row: &ExecutionRow,
) -> Result<(), RequestError> {
    if row.cancelling {
        return Ok(transaction.commit().await?);
    }
    context
        .commit(transaction, NewJournalEntries::about(row, [JournalFact::CancelRequested {}], DueWork::ForAnyNode))
        .await?;
    Ok(())
}
