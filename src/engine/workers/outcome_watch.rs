//! Tells the drivers and hooks on this node how their worker calls have ended.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::core::protocol::{CallId, WorkerCallOutcome};

type OutcomeSender = mpsc::UnboundedSender<(CallId, WorkerCallOutcome)>;

/// The calls that someone on this node waits for.
#[derive(Default)]
pub(super) struct WatchedCalls(Mutex<HashMap<CallId, OutcomeSender>>);

impl WatchedCalls {
    /// Passes on an outcome that is durable. Returns whether anyone on this node was waiting for it.
    pub fn deliver(&self, id: CallId, outcome: WorkerCallOutcome) -> bool {
        self.0.lock().remove(&id).is_some_and(|watcher| watcher.send((id, outcome)).is_ok())
    }

    pub fn contains(&self, id: CallId) -> bool {
        self.0.lock().contains_key(&id)
    }

    pub fn ids(&self) -> Vec<CallId> {
        self.0.lock().keys().copied().collect()
    }
}

/// Receives the outcome of each call that it watches, once. Dropping it ends the watch.
pub struct OutcomeWatch {
    watched: Arc<WatchedCalls>,
    ids: HashSet<CallId>,
    sender: OutcomeSender,
    outcomes: mpsc::UnboundedReceiver<(CallId, WorkerCallOutcome)>,
}

impl OutcomeWatch {
    pub(super) fn new(watched: Arc<WatchedCalls>) -> Self {
        let (sender, outcomes) = mpsc::unbounded_channel();
        Self { watched, ids: HashSet::new(), sender, outcomes }
    }

    pub fn add(&mut self, id: CallId) {
        self.ids.insert(id);
        self.watched.0.lock().insert(id, self.sender.clone());
    }

    pub fn remove(&mut self, id: CallId) {
        self.ids.remove(&id);
        let mut watchers = self.watched.0.lock();
        // A later driver of the same thread may have taken over the watch.
        if watchers.get(&id).is_some_and(|watcher| watcher.same_channel(&self.sender)) {
            watchers.remove(&id);
        }
    }

    /// Waits for an outcome. Dropping the future loses none.
    pub async fn next(&mut self) -> (CallId, WorkerCallOutcome) {
        self.outcomes.recv().await.expect("the watch holds a sender")
    }
}

impl Drop for OutcomeWatch {
    fn drop(&mut self) {
        for id in std::mem::take(&mut self.ids) {
            self.remove(id);
        }
    }
}
