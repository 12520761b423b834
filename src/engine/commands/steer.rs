//! Gives input to an execution that is under way. The agent reads it before its next model call.
//!
//! Whether a request steers or starts depends on what the thread is doing under its lock, so callers ask for this through
//! [`Start`](super::Start), with `on_busy: steer`.

use super::context::NewJournalEntries;
use super::{AcceptedExecution, CommandContext};
use crate::core::journal::{InputTurn, JournalFact};
use crate::core::machine::DueWork;
use crate::core::protocol::{ErrorCode, Execution, ExecutionStatus, Owner, RequestError};
use crate::db::{DbConnection, ExecutionRow, Transaction};
use crate::engine::ServedAgent;
use crate::engine::authorization::check_trusted_values;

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

/// Refuses input for an execution that the user could not start now. `agent` is the one that the request would get, which
/// the user may run.
pub(super) async fn authorize_steering(
    context: &CommandContext,
    conn: &mut DbConnection<'_>,
    owner: &Owner,
    agent: &ServedAgent,
    active: &ExecutionRow,
) -> Result<(), RequestError> {
    if owner.name().is_none() {
        return Ok(());
    }
    // A request that waits in the queue may have given the thread another agent, and none is looked up under the lock.
    if active.execution.agent != agent.definition.name {
        let configured = context.agents.configured(&active.execution.agent);
        let configured = configured.filter(|_| active.execution.agent_version.is_none());
        if !configured.is_some_and(|other| context.agents.for_user(owner).may_run(&other.served)) {
            let Execution { thread_id, agent, .. } = &active.execution;
            let detail = format!("thread {thread_id} is busy with the agent `{agent}`; name that agent to steer it");
            return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
        }
    }
    match conn.entry(active.thread, active.requested_at).await?.map(|recorded| recorded.entry.fact) {
        Some(JournalFact::Requested(request)) => check_trusted_values(owner, &agent.definition, &request.context),
        _ => Err(RequestError::internal("an unfinished execution has no request")),
    }
}
