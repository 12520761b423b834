//! Fails an execution without the machine, where the journal cannot be read or the database refuses what closes it.
//!
//! Otherwise one holder after another would take the thread, meet the same error, and let the lease run out.

use tracing::warn;

use super::Node;
use crate::core::journal::{Entry, Fact, Outcome, Recorded};
use crate::core::protocol::{ExecutionError, Timestamp};
use crate::db::{Append, Claim, CommitId, DbError, patiently};

pub(super) async fn fail(
    node: &Node,
    claim: &Claim,
    error: &ExecutionError,
    is_unreadable: bool,
) -> Result<(), DbError> {
    let is_newer = || async { node.db.read().await?.conn().is_newer_than_this_release().await };
    if is_unreadable && patiently(is_newer).await? {
        warn!("a newer Holdfast shares the database, so the thread is left to it");
        return Ok(());
    }
    match patiently(|| append_end(node, claim, error)).await {
        Err(DbError::Refused(_)) => {
            patiently(|| fail_unrecorded(node, claim, error)).await?;
            patiently(|| release(node, claim, error)).await
        }
        appended => appended,
    }
}

/// Ends the oldest unfinished execution. If there are others, the thread's next holder finds out how they stand.
async fn append_end(node: &Node, claim: &Claim, error: &ExecutionError) -> Result<(), DbError> {
    let mut transaction = node.db.begin().await?;
    let mut conn = transaction.conn();
    let Some(after) = conn.lock_held(claim).await? else { return Ok(()) };
    let unfinished = conn.unfinished(claim.thread).await?;
    let ended = unfinished.first().map(|execution| {
        let outcome = Outcome::Failed { error: error.clone() };
        Recorded {
            position: after.plus(1),
            at: Timestamp::now(),
            entry: Entry::main(execution.id, Fact::Ended(outcome)),
        }
    });
    let entries = Vec::from_iter(ended);
    let due = (unfinished.len() > 1).then_some("");
    let id = CommitId::random();
    conn.append_as_holder(Append { id, claim, after, entries: &entries, due, wake_at: None, release: true }).await?;
    let has_webhooks = node.outbox.fill(&mut conn, claim, &entries).await?;
    transaction.commit().await?;
    if has_webhooks {
        node.outbox.wake();
    }
    node.feed(claim.thread).publish(entries);
    Ok(())
}

async fn fail_unrecorded(node: &Node, claim: &Claim, error: &ExecutionError) -> Result<(), DbError> {
    let mut transaction = node.db.begin().await?;
    if transaction.conn().lock_held(claim).await?.is_some() {
        transaction.conn().fail_unrecorded(claim.thread, error).await?;
    }
    transaction.commit().await
}

/// Lets go of the thread. If the database refuses this too, each later holder only tries to record the executions' ends.
async fn release(node: &Node, claim: &Claim, error: &ExecutionError) -> Result<(), DbError> {
    let mut transaction = node.db.begin().await?;
    if transaction.conn().lock_held(claim).await?.is_some() {
        // A request may have come since.
        transaction.conn().fail_unrecorded(claim.thread, error).await?;
        transaction.conn().release_failed(claim.thread).await?;
    }
    transaction.commit().await
}
