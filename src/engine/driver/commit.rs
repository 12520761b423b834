//! Commits the outcomes of effects in one transaction, together with the machine's decisions, the changes to files and
//! the webhook deliveries.

use std::sync::Arc;
use std::time::Instant;

use super::commit_write::{CommitOutcome, CommitWrite};
use super::log::log_entry;
use super::pending_commit::PendingCommit;
use super::state::{Driver, DriverError};
#[cfg(test)]
use super::tests::{CommitMoment, inject_fault};
use crate::core::journal::{JournalEntry, JournalFact, RecordedEntry};
use crate::core::machine::{DriverStatus, DueWork, ExecutionState, InvalidTransition};
use crate::core::protocol::{JournalPosition, Timestamp};
use crate::db::{
    CommitId, DbError, NewWorkerCall, StepQueue, WorkerCallChanges, changes_processes, retry_until_available,
};
use crate::files::{CapturedChanges, CommittedChanges, StoreConflict};

/// Whether the driver still holds the thread's lease after a successful commit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeaseAfterCommit {
    Held,
    Released,
}

/// Entries that have been applied to the driver's state, but are not yet in the journal.
struct PlannedCommit {
    /// The journal's head before these entries.
    after: JournalPosition,
    entries: Vec<RecordedEntry>,
    releases_lease: bool,
    worker_calls: WorkerCallChanges,
}

impl Driver {
    /// Records the pending outcomes and all that the machine decides from them. Plans the commit again after each lost
    /// race or store conflict.
    pub(super) async fn commit(&mut self, mut pending: PendingCommit) -> Result<LeaseAfterCommit, DriverError> {
        self.record_processes(&mut pending).await;
        let reservation = self.reserve_storage(&pending).await?;
        let quota_refusal = reservation.as_ref().and_then(|reservation| reservation.refusal.as_deref());
        loop {
            if self.state.current_execution().is_some_and(ExecutionState::is_closing) {
                // Nobody could answer the pause of an execution that is ending.
                pending.entries.retain(|entry| !matches!(entry.fact, JournalFact::Paused { .. }));
            }
            self.withdraw_calls_if_closing(&mut pending).await?;
            let outcome_count = pending.entries.len();
            let mut plan =
                self.plan_commit(std::mem::take(&mut pending.entries), pending.worker_calls.clone(), quota_refusal)?;
            self.processes.live.carry_out_ends(self.state.processes()).await;
            self.discard_forks_at_end(&plan.entries);
            if plan.entries.is_empty() && !plan.releases_lease {
                return Ok(LeaseAfterCommit::Held);
            }
            let _release_guard = plan.releases_lease.then(|| self.release_lock.clone().try_lock_owned());
            let offers = self.offer_worker_calls(&mut plan.worker_calls.queued);
            let write = Arc::new(self.prepare_write(plan, pending.captured));
            let outcome = self.write_commit(&write).await?;
            let CommitWrite { entries, captured, release, worker_calls, .. } =
                Arc::into_inner(write).expect("an attempt that has ended does not hold the write");
            let conflicts = match outcome {
                CommitOutcome::Committed { has_deliveries } => {
                    if has_deliveries {
                        self.context.outbox.wake_sender();
                    }
                    offers.into_iter().for_each(|offer| self.context.workers.publish(offer));
                    worker_calls.recorded.iter().for_each(|id| self.worker_waits.forget(*id));
                    self.after_commit(entries, captured);
                    self.has_released = release;
                    return Ok(if release { LeaseAfterCommit::Released } else { LeaseAfterCommit::Held });
                }
                CommitOutcome::LeaseLost => {
                    self.uncommitted_entries = entries.into_iter().map(|recorded| recorded.entry).collect();
                    return Err(DriverError::LeaseLost);
                }
                CommitOutcome::LostRace => Vec::new(),
                CommitOutcome::StoreConflicts(conflicts) => conflicts,
            };
            // The outcomes are still true. The machine's decisions may no longer be, for example after a cancel.
            pending.entries = entries.into_iter().take(outcome_count).map(|recorded| recorded.entry).collect();
            pending.captured = captured;
            pending.set_aside_writes(StoreConflict::DuringTheCall, &conflicts);
            self.reload_state().await?;
        }
    }

    /// Applies the outcomes to the state, and then each decision of the machine until it has no more. `queued` has the
    /// rows of the calls that the outcomes put before the workers. `quota_refusal` says that the user has no room left.
    fn plan_commit(
        &mut self,
        outcomes: Vec<JournalEntry>,
        queued: Vec<NewWorkerCall>,
        quota_refusal: Option<&str>,
    ) -> Result<PlannedCommit, InvalidTransition> {
        let after = self.state.head();
        let now = Timestamp::now();
        let idle = self.running_effects.is_empty();
        self.state.set_clock(now);
        self.draining = self.turn.is_over();
        let mut outcomes = outcomes.into_iter();
        let mut entries = Vec::new();
        let mut worker_calls = WorkerCallChanges { queued, ..WorkerCallChanges::default() };
        let mut follow_up = None;
        loop {
            let agent = self.current_agent();
            let leaving = !self.serves_current_execution() || self.draining;
            let undoable = agent.is_some_and(|agent| agent.undoable);
            // The execution ends only after a commit of their own has saved the changes of its isolated subagents.
            let idle = idle && self.fork_to_set_aside().is_none();
            let next = follow_up
                .take()
                .or_else(|| outcomes.next())
                .or_else(|| self.storage_limit_entry(quota_refusal.filter(|_| !leaving)?))
                .or_else(|| self.state.decide(DriverStatus { idle, leaving, undoable }));
            let Some(mut entry) = next else {
                if !worker_calls.queued.is_empty() {
                    self.begin_lingering();
                }
                let is_at_rest = || self.state.due_work() == DueWork::Nothing && !self.expects_worker_outcome();
                let releases_lease = idle && !self.must_withdraw_calls() && (leaving || is_at_rest());
                if releases_lease {
                    worker_calls.left_waiting = self.awaited_calls().iter().map(|call| call.id).collect();
                }
                return Ok(PlannedCommit { after, entries, releases_lease, worker_calls });
            };
            self.state.prepare_entry(&mut entry);
            follow_up = self.plan_worker_call(&entry, &mut worker_calls);
            self.state.apply(&entry)?;
            if matches!(entry.fact, JournalFact::Ended(_))
                && self.state.current_execution().is_some_and(|next| !next.has_started())
                && self.turn.yield_to_waiting_threads()
            {
                self.draining = true;
            }
            entries.push(RecordedEntry { position: self.state.head(), at: now, entry });
        }
    }

    fn prepare_write(&self, plan: PlannedCommit, captured: CapturedChanges) -> CommitWrite {
        // A thread that keeps its lease while it waits for workers stays due, so that it is taken over after a crash.
        let is_lingering = !plan.releases_lease && self.state.awaits_workers();
        let due = if is_lingering { self.state.due_work_after_wait() } else { self.state.due_work() };
        // While the thread has work, its lease holder watches the alarm, so the scheduler need not.
        let wake_at = if due == DueWork::Nothing { self.state.next_wake_time() } else { None };
        let changes_processes = changes_processes(&plan.entries);
        CommitWrite {
            id: CommitId::random(),
            claim: self.claim.clone(),
            after: plan.after,
            entries: plan.entries,
            due,
            wake_at,
            release: plan.releases_lease,
            worker_calls: plan.worker_calls,
            due_after_wait: self.state.due_work_after_wait(),
            captured,
            files_changed_at: self.state.files_changed_at(),
            outbox: self.context.outbox.clone(),
            process_holder: changes_processes.then(|| self.context.idle_processes.holder.clone()),
        }
    }

    /// Writes the commit, and retries for as long as the database is unavailable.
    async fn write_commit(&self, write: &Arc<CommitWrite>) -> Result<CommitOutcome, DbError> {
        let started = Instant::now();
        let attempt = || async move {
            match self.attempt_commit(write, self.context.steps.as_ref()).await {
                // This retry does not wait. If the commit gave up the lease, the next lease holder soon replaces its id.
                // It joins no group, so that a commit which has to wait for a lock does so alone.
                Err(DbError::Unavailable(_)) => self.attempt_commit(write, None).await,
                result => result,
            }
        };
        let outcome = retry_until_available(attempt).await?;
        self.context.telemetry.metrics.count_commit(started.elapsed());
        Ok(outcome)
    }

    async fn attempt_commit(
        &self,
        write: &Arc<CommitWrite>,
        steps: Option<&StepQueue>,
    ) -> Result<CommitOutcome, DbError> {
        #[cfg(test)]
        inject_fault(CommitMoment::BeforeCommit, &self.context, &self.claim, &write.entries).await?;
        let outcome = write.attempt(&self.context.db, steps).await?;
        #[cfg(test)]
        inject_fault(CommitMoment::AfterCommit, &self.context, &self.claim, &write.entries).await?;
        Ok(outcome)
    }

    /// Logs, counts and publishes the committed entries, and keeps the file changes for the workspace.
    fn after_commit(&mut self, entries: Vec<RecordedEntry>, captured: CapturedChanges) {
        if captured.changes.is_merge() {
            self.uploads_until = self.state.files_changed_at();
        }
        if captured.changes.is_seed() && !self.open_execution.as_ref().is_some_and(|open| open.is_seeded(&self.state)) {
            // These files are not on the disk yet, so the workspace takes them in as it does an upload.
            self.uploads_until = self.state.files_changed_at();
        }
        self.committed_changes = if captured.is_empty() {
            None
        } else {
            Some(CommittedChanges { position: self.state.files_changed_at(), changes: captured.changes })
        };
        if let Some(open) = &self.open_execution
            && entries.iter().any(|recorded| matches!(recorded.entry.fact, JournalFact::Staging(_)))
        {
            open.runner.forget_ended_writes();
        }
        self.note_committed(&entries);
        entries.iter().for_each(log_entry);
        entries.iter().for_each(|recorded| self.trail.report(recorded));
        self.publisher.feed.publish(entries);
    }
}
