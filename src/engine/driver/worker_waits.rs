//! What a driver knows about its worker calls besides what the journal says: which outcomes have arrived.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;

use tokio::time::{Instant, sleep_until};

use crate::core::protocol::{CallId, WorkerCallOutcome};
use crate::engine::workers::{OutcomeWatch, WorkerDispatcher};

#[derive(Default)]
pub(super) struct WorkerWaits {
    /// `None` until the thread has a worker call.
    watch: Option<OutcomeWatch>,
    outcomes: HashMap<CallId, WorkerCallOutcome>,
    /// Until this time, a thread that only waits for workers keeps its lease.
    pub linger_until: Option<Instant>,
}

impl WorkerWaits {
    pub fn watch(&mut self, workers: &Arc<WorkerDispatcher>, id: CallId) {
        self.watch.get_or_insert_with(|| workers.watch_outcomes()).add(id);
    }

    pub fn note_outcome(&mut self, id: CallId, outcome: WorkerCallOutcome) {
        self.outcomes.insert(id, outcome);
    }

    pub fn has_outcome(&self, id: CallId) -> bool {
        self.outcomes.contains_key(&id)
    }

    pub fn take_outcome(&mut self, id: CallId) -> Option<WorkerCallOutcome> {
        let outcome = self.outcomes.remove(&id)?;
        self.forget(id);
        Some(outcome)
    }

    /// Stops watching a call, and drops its outcome.
    pub fn forget(&mut self, id: CallId) {
        self.outcomes.remove(&id);
        if let Some(watch) = &mut self.watch {
            watch.remove(id);
        }
    }

    /// Waits until an outcome arrives or the lingering is over. Dropping the future loses nothing.
    pub async fn wait(&mut self) {
        let Some(watch) = &mut self.watch else { return pending().await };
        let linger_until = self.linger_until;
        let lingering = async move {
            let Some(end) = linger_until else { return pending().await };
            sleep_until(end).await;
        };
        tokio::select! {
            biased;
            (id, outcome) = watch.next() => self.note_outcome(id, outcome),
            () = lingering => self.linger_until = None,
        }
    }
}
