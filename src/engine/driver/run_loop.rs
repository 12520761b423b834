//! The driver's loop: commit, start the effects, wait for their outcomes, and commit again.

use std::time::Duration;

use tracing::{error, info};

use super::commit::LeaseAfterCommit;
use super::pending_commit::PendingCommit;
use super::state::{Driver, DriverError};
use crate::core::journal::JournalEntry;
use crate::db::retry_until_available;

/// How long a stopped driver waits for the result of the commit that releases the lease.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// If an execution cannot be failed in this time, the lease expires, and the next lease holder tries again.
const GIVE_UP_TIMEOUT: Duration = Duration::from_secs(15);

impl Driver {
    /// Runs until the thread needs nothing more of this node, or the driver is stopped. No effect outlives the call.
    pub async fn drive(mut self) {
        // The thread's next claim stops this driver, and may learn of the driver's last commit before the driver does.
        // The driver waits for that commit, because nobody else would log, count or publish its entries.
        let stop = self.stop.clone();
        let release_lock = self.release_lock.clone();
        let stopped = async move {
            stop.cancelled().await;
            let _ = tokio::time::timeout(RELEASE_TIMEOUT, release_lock.lock()).await;
        };
        // The stop is polled first, so that no effect is recorded as cancelled because the driver was stopped.
        let result = tokio::select! {
            biased;
            () = stopped => Ok(()),
            result = self.run_loop() => result,
        };
        if self.has_released {
            self.close_workspace().await;
        }
        self.stop_effects().await;
        self.charge_lost_calls().await;
        self.leave_processes().await;
        match result {
            Ok(()) => {}
            Err(cause @ DriverError::LeaseLost) => info!("{cause}"),
            Err(cause) => {
                error!(error = %cause, "cannot run this thread");
                let _ = tokio::time::timeout(GIVE_UP_TIMEOUT, self.give_up(&cause)).await;
            }
        }
    }

    async fn run_loop(&mut self) -> Result<(), DriverError> {
        match self.initial_journal.take() {
            Some(entries) => self.apply_stored_entries(&entries)?,
            None => self.reload_state().await?,
        }
        self.take_processes().await;
        if self.serves_current_execution() {
            self.look_up_agent().await;
        }
        self.resume_worker_calls().await?;
        let mut pending = PendingCommit::from(self.recovery_entries().await?);
        while self.commit(pending).await? == LeaseAfterCommit::Held {
            self.network_use.confirm();
            if let Some(settled) = self.settle_next_fork().await {
                pending = settled;
                continue;
            }
            pending = match self.start_effects().await {
                Ok(()) => {
                    self.save_snapshot_if_due().await;
                    self.wait_for_outcomes().await?
                }
                Err(error) => self.abort_execution(error, PendingCommit::default()),
            };
        }
        // The thread's next claim may stop this loop at any moment, and that must not cost the processes their workspace.
        if !self.has_running_processes() {
            self.close_workspace().await;
        }
        self.save_snapshot_if_due().await;
        Ok(())
    }

    /// Returns the entries that settle whatever the previous lease holder left unfinished.
    async fn recovery_entries(&self) -> Result<Vec<JournalEntry>, DriverError> {
        let undoable = self.current_agent().is_some_and(|agent| agent.undoable);
        let mut entries = self.unrecorded_ends().await?;
        if entries.is_empty() && self.claim.taken_over {
            entries.extend(self.state.recovery_entry(undoable));
        }
        Ok(entries)
    }

    /// Returns the entries that end the executions which were failed while the database refused to record their end.
    ///
    /// Such a thread is claimed in two cases only: a later request has made it due, or its previous lease holder could
    /// not release it.
    async fn unrecorded_ends(&self) -> Result<Vec<JournalEntry>, DriverError> {
        if !self.claim.taken_over && self.state.unfinished_executions().nth(1).is_none() {
            return Ok(Vec::new());
        }
        let db = &self.context.db;
        let thread = self.claim.thread;
        let failures =
            retry_until_available(|| async move { db.read().await?.conn().unrecorded_failures(thread).await }).await?;
        Ok(failures.into_iter().flat_map(|(id, error)| self.state.forced_end_entries(id, error)).collect())
    }
}
