//! Gives input to an execution that is under way. The agent reads it before its next model call.
//!
//! Whether a request steers or starts depends on what the thread is doing under its lock, so callers ask for this through
//! [`Start`](super::Start), with `on_busy: steer`.

use super::context::NewJournalEntries;
use super::{AcceptedExecution, CommandContext};
use crate::core::journal::{InputTurn, JournalFact};
use crate::core::machine::DueWork;
use crate::core::protocol::{ExecutionStatus, RequestError};
use crate::db::{ExecutionRow, Transaction};

/// `active` must have been read with its thread locked by the transaction.
pub(super) async fn steer(
    context: &CommandContext,
    transaction: Transaction,
    active: &ExecutionRow,
    input: Vec<InputTurn>,
) -> Result<AcceptedExecution, RequestError> {
    let committed = context
        .commit(transaction, NewJournalEntries::about(active, [JournalFact::Steered { input }], DueWork::Nothing))
        .await?;
    // A paused execution goes no further, so the caller's stream consists of its pause.
    let is_paused = active.execution.status == ExecutionStatus::Interrupted;
    let first = if is_paused { active.changed_at } else { active.head.plus(1) };
    Ok(committed.accept(active.execution.id, first))
}
