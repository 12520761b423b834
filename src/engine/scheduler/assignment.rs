//! What the scheduler hands to a driver, and the rules for when the driver gives the thread back.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::slots::ThreadSlots;
use crate::core::journal::RecordedEntry;
use crate::db::ThreadClaim;
use crate::task::Shutdown;

/// A thread whose lease this node holds, for a driver to run.
pub struct ThreadAssignment {
    pub claim: ThreadClaim,
    /// The whole journal, if the transaction that claimed the thread wrote all of it. The driver then reads nothing.
    pub journal: Option<Vec<RecordedEntry>>,
    /// Tells the driver to stop at once, because the lease is lost, the thread is deleted or the node is stopping.
    pub stop: CancellationToken,
    pub turn: SchedulerTurn,
}

/// A thread's right to start new work on this node.
///
/// Once the turn is over, the driver finishes the calls that it has announced, closes executions, expires approvals, and
/// gives up the lease.
pub struct SchedulerTurn {
    pub(super) has_ended: bool,
    pub(super) owner: String,
    pub(super) slots: Arc<ThreadSlots>,
    pub(super) shutdown: Shutdown,
}

impl SchedulerTurn {
    pub fn is_over(&self) -> bool {
        self.has_ended || self.shutdown.is_draining()
    }

    /// Returns whether other threads may be waiting for this thread's slot.
    pub fn others_wait(&self) -> bool {
        self.slots.has_backlog_for(&self.owner)
    }

    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// The driver calls this between two executions. The turn ends if other threads wait for a slot, since a thread with
    /// a queue of executions would otherwise keep its slot for them all. Returns whether it ended the turn.
    pub fn yield_to_waiting_threads(&mut self) -> bool {
        let others_wait = self.others_wait();
        self.has_ended |= others_wait;
        others_wait
    }
}
