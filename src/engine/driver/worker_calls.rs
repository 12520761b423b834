//! The driver's side of the calls that wait for a worker.
//!
//! Such a call is no running effect, so a thread that waits for nothing else gives up its lease. It lingers first, so
//! that a quick answer finds the state and the workspace in memory. An outcome stays in the call's row until the commit
//! that records the call's result, so it survives a crash at any point.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::pending_commit::PendingCommit;
use super::state::{Driver, DriverError};
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::{DriverEffect, ExecutionState};
use crate::core::protocol::{CallId, FrameId, ToolErrorCode, ToolResult, TurnBlock, WorkerCallOutcome};
use crate::db::{
    Db, DbConnection, DbError, NewWorkerCall, ThreadClaim, TransactionEnd, WorkerCallChanges, WorkerCallStatus,
    retry_until_available,
};
use crate::engine::workers::CallOffer;
use crate::tools::withdrawal_text;

/// How long a thread keeps its lease and its slot after it has queued a call, unless other threads wait for a slot.
const LINGER_TIME: Duration = Duration::from_millis(200);

/// A call that waits for a worker.
pub(super) struct AwaitedCall {
    pub id: CallId,
    frame: FrameId,
    tool_call_id: String,
    name: String,
}

impl AwaitedCall {
    /// Returns the effect that turns the call's outcome into its result.
    pub fn effect(&self) -> DriverEffect {
        DriverEffect::RunCall { frame: self.frame, call_id: self.tool_call_id.clone() }
    }
}

impl Driver {
    pub(super) fn awaited_calls(&self) -> Vec<AwaitedCall> {
        let Some(current) = self.state.current_execution() else { return Vec::new() };
        let calls = self.state.calls_awaiting_workers().map(|(frame, call)| AwaitedCall {
            id: call.call_id(current.id),
            frame,
            tool_call_id: call.id.clone(),
            name: call.name.clone(),
        });
        calls.collect()
    }

    /// Takes up the calls that earlier lease holders have queued.
    pub(super) async fn resume_worker_calls(&mut self) -> Result<(), DriverError> {
        let db = self.context.db.clone();
        if self.claim.taken_over {
            retry_until_available(|| delete_abandoned_hooks(&db, &self.claim)).await?;
        }
        let ids: Vec<_> = self.awaited_calls().iter().map(|call| call.id).collect();
        if ids.is_empty() {
            return Ok(());
        }
        // The watch begins before the rows are read, so that no outcome falls between the two.
        ids.iter().for_each(|id| self.worker_waits.watch(&self.context.workers, *id));
        let read = || async { db.read().await?.conn().worker_call_outcomes(&ids).await };
        for (id, outcome) in retry_until_available(read).await? {
            self.worker_waits.note_outcome(id, outcome);
        }
        Ok(())
    }

    /// Notes what an entry that is about to be applied does to worker calls. Returns the entry that queues a call, if
    /// this entry starts a call that can be queued in the same commit.
    pub(super) fn plan_worker_call(
        &self,
        entry: &JournalEntry,
        changes: &mut WorkerCallChanges,
    ) -> Option<JournalEntry> {
        if let JournalFact::CallFinished { result } = &entry.fact {
            let finished = self.awaited_calls().into_iter().find(|call| call.tool_call_id == result.call_id);
            changes.recorded.extend(finished.map(|call| call.id));
        }
        // A standing approval is confirmed by the call's effect.
        let JournalFact::CallStarted { call_id, approval: None, .. } = &entry.fact else { return None };
        let runner =
            &self.open_execution.as_ref().filter(|open| Some(open.runner.execution) == entry.execution)?.runner;
        let call = self.state.open_call(entry.frame, call_id).filter(|call| call.client_result.is_none())?;
        changes.queued.push(runner.immediate_worker_call(self.state.frame(entry.frame)?, call)?);
        Some(JournalEntry { fact: JournalFact::WorkerCallQueued { call_id: call_id.clone() }, ..entry.clone() })
    }

    /// Watches the calls that a commit is about to queue, and claims each for a worker that is waiting on this node.
    pub(super) fn offer_worker_calls(&mut self, queued: &mut [NewWorkerCall]) -> Vec<CallOffer> {
        let workers = &self.context.workers;
        let offer = |new: &mut NewWorkerCall| {
            self.worker_waits.watch(workers, new.call.id);
            workers.offer(new)
        };
        queued.iter_mut().map(offer).collect()
    }

    /// Call this when a commit that queues a call is planned.
    pub(super) fn begin_lingering(&mut self) {
        self.worker_waits.linger_until = (!self.turn.others_wait()).then(|| Instant::now() + LINGER_TIME);
    }

    /// Returns whether a thread that only waits is worth keeping on this node.
    pub(super) fn expects_worker_outcome(&self) -> bool {
        let waits = &self.worker_waits;
        self.awaited_calls().iter().any(|call| waits.linger_until.is_some() || waits.has_outcome(call.id))
    }

    /// Returns the effects for the outcomes that have arrived.
    pub(super) fn take_worker_outcomes(&mut self) -> HashMap<DriverEffect, WorkerCallOutcome> {
        if self.draining || self.state.current_execution().is_none_or(ExecutionState::is_closing) {
            return HashMap::new();
        }
        let calls = self.awaited_calls().into_iter();
        calls.filter_map(|call| Some((call.effect(), self.worker_waits.take_outcome(call.id)?))).collect()
    }

    /// Returns whether the execution is ending, and has a call that still waits for a worker.
    pub(super) fn must_withdraw_calls(&self) -> bool {
        self.state.current_execution().is_some_and(ExecutionState::is_closing)
            && self.awaited_calls().iter().any(|call| !self.running_effects.contains(&call.effect()))
    }

    /// If the execution is ending, takes its calls from the workers, and puts their results among the pending outcomes.
    /// The rows are ended first, because only then is it certain whether a worker has begun a call.
    pub(super) async fn withdraw_calls_if_closing(&self, pending: &mut PendingCommit) -> Result<(), DriverError> {
        let Some(current) = self.state.current_execution() else { return Ok(()) };
        let is_abort = |entry: &JournalEntry| matches!(entry.fact, JournalFact::Aborted { .. });
        if !current.is_closing() && !pending.entries.iter().any(is_abort) {
            return Ok(());
        }
        pending.entries.retain(|entry| !matches!(entry.fact, JournalFact::WorkerCallQueued { .. }));
        pending.worker_calls.clear();
        for call in self.awaited_calls() {
            let is_its_result = |entry: &JournalEntry| matches!(&entry.fact, JournalFact::CallFinished { result } if result.call_id == call.tool_call_id);
            if self.running_effects.contains(&call.effect()) || pending.entries.iter().any(is_its_result) {
                continue;
            }
            let attempt = || {
                let claim = self.claim.clone();
                let id = call.id;
                self.context.db.transact(move |mut conn| {
                    async move { withdraw(&mut conn, &claim, id).await.map(TransactionEnd::Commit) }.boxed()
                })
            };
            let outcome = retry_until_available(attempt).await?.ok_or(DriverError::LeaseLost)?;
            let result = ToolResult {
                call_id: call.tool_call_id,
                name: call.name,
                content: vec![TurnBlock::Text(withdrawal_text(&outcome))],
                error: Some(ToolErrorCode::Cancelled.into()),
            };
            let fact = JournalFact::CallFinished { result };
            pending.entries.insert(0, JournalEntry { execution: Some(current.id), frame: call.frame, fact });
        }
        Ok(())
    }
}

/// Ends a call unless it has ended, and returns its outcome. Returns `None` if the lease is lost.
async fn withdraw(
    conn: &mut DbConnection<'_>,
    claim: &ThreadClaim,
    id: CallId,
) -> Result<Option<WorkerCallOutcome>, DbError> {
    if conn.lock_thread_if_leased(claim).await?.is_none() {
        return Ok(None);
    }
    if let Some(call) = conn.lock_worker_call(id).await?.filter(|call| call.status != WorkerCallStatus::Ended) {
        let outcome = WorkerCallOutcome::Withdrawn { may_have_begun: call.may_have_begun() };
        conn.end_worker_call(&call, &serde_json::to_string(&outcome)?, None).await?;
        return Ok(Some(outcome));
    }
    let stored = conn.worker_call_outcomes(&[id]).await?.pop();
    Ok(Some(stored.map_or(WorkerCallOutcome::WorkerLost {}, |(_, outcome)| outcome)))
}

/// Deletes the hooks that a lease holder was waiting for when it stopped. They are called again under new ids.
async fn delete_abandoned_hooks(db: &Db, claim: &ThreadClaim) -> Result<(), DbError> {
    let hooks = db.read().await?.conn().hook_calls(claim.thread).await?;
    if hooks.is_empty() {
        return Ok(());
    }
    let mut transaction = db.begin().await?;
    if transaction.conn().lock_thread_if_leased(claim).await?.is_some() {
        for id in hooks {
            transaction.conn().delete_hook_call(id).await?;
        }
    }
    transaction.commit().await
}
