//! Fails an execution without the state machine. This is needed if the journal cannot be read, or if the database
//! refuses the entries that would close the execution.
//!
//! Otherwise one node after another would claim the thread, meet the same error, and let the lease expire.

use tracing::warn;

use super::DriverContext;
use crate::core::journal::{ExecutionOutcome, JournalEntry, JournalFact, RecordedEntry};
use crate::core::machine::DueWork;
use crate::core::protocol::{ExecutionError, Timestamp};
use crate::db::{AppendOutcome, CommitId, DbError, LeaseHolderAppend, ThreadClaim, retry_until_available};

/// The kind of permanent error that made a driver give up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum GiveUpCause {
    CommitRefused,
    JournalUnreadable,
}

/// Appends the execution's end to the journal. If the database refuses even that, marks the executions as failed
/// outside the journal, and releases the thread.
pub(super) async fn fail_directly(
    context: &DriverContext,
    claim: &ThreadClaim,
    error: &ExecutionError,
    cause: GiveUpCause,
) -> Result<(), DbError> {
    let is_newer = || async { context.db.read().await?.conn().is_newer_than_this_release().await };
    if cause == GiveUpCause::JournalUnreadable && retry_until_available(is_newer).await? {
        warn!("a newer Holdfast shares the database, so the thread is left to it");
        return Ok(());
    }
    match retry_until_available(|| append_end(context, claim, error)).await {
        Err(DbError::Refused(_)) => {
            retry_until_available(|| fail_unrecorded(context, claim, error)).await?;
            retry_until_available(|| release(context, claim, error)).await
        }
        appended => appended,
    }
}

/// Ends the oldest unfinished execution. If there are others, the thread's next lease holder deals with them.
async fn append_end(context: &DriverContext, claim: &ThreadClaim, error: &ExecutionError) -> Result<(), DbError> {
    let mut transaction = context.db.begin().await?;
    let mut conn = transaction.conn();
    let Some(after) = conn.lock_thread_if_leased(claim).await? else { return Ok(()) };
    let unfinished = conn.unfinished_executions(claim.thread).await?;
    let ended = unfinished.first().map(|execution| {
        let outcome = ExecutionOutcome::Failed { error: error.clone() };
        RecordedEntry {
            position: after.plus(1),
            at: Timestamp::now(),
            entry: JournalEntry::for_main_agent(execution.id, JournalFact::Ended(outcome)),
        }
    });
    let entries = Vec::from_iter(ended);
    let due = if unfinished.len() > 1 { &DueWork::ForAnyNode } else { &DueWork::Nothing };
    let id = CommitId::random();
    let append = LeaseHolderAppend { id, claim, after, entries: &entries, due, wake_at: None, release: true };
    if conn.append_as_lease_holder(append).await? != AppendOutcome::Appended {
        return transaction.commit().await;
    }
    let has_webhooks = context.outbox.add_deliveries(&mut conn, claim, &entries).await?;
    transaction.commit().await?;
    if has_webhooks {
        context.outbox.wake_sender();
    }
    context.events.feed(claim.thread).publish(entries);
    Ok(())
}

async fn fail_unrecorded(context: &DriverContext, claim: &ThreadClaim, error: &ExecutionError) -> Result<(), DbError> {
    let mut transaction = context.db.begin().await?;
    if transaction.conn().lock_thread_if_leased(claim).await?.is_some() {
        transaction.conn().fail_unrecorded(claim.thread, error).await?;
    }
    transaction.commit().await
}

/// Releases the thread. If the database refuses this too, each later lease holder only tries to record the ends of the
/// failed executions.
async fn release(context: &DriverContext, claim: &ThreadClaim, error: &ExecutionError) -> Result<(), DbError> {
    let mut transaction = context.db.begin().await?;
    if transaction.conn().lock_thread_if_leased(claim).await?.is_some() {
        // A new request may have arrived since the executions were marked as failed.
        transaction.conn().fail_unrecorded(claim.thread, error).await?;
        transaction.conn().release_failed(claim.thread).await?;
    }
    transaction.commit().await
}
