//! The stages in which a node shuts down.
//!
//! 1. Draining: the node claims and starts nothing new, and work that is under way may finish.
//! 2. Stopping: the grace period is over, and the remaining work is told to stop.
//! 3. Finished: periodic tasks, waits and event streams end.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

/// Tells each part of a node how far its shutdown has come. Clones share the same state.
#[derive(Clone, Default)]
pub struct Shutdown {
    draining: CancellationToken,
    stopping: CancellationToken,
    finished: CancellationToken,
    work: TaskTracker,
}

impl Shutdown {
    /// Spawns work that a drain waits for.
    pub fn spawn_work(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.work.spawn(work);
    }

    /// Lets the work that is under way go on for up to `grace`. Then stops the rest, and waits until it has stopped.
    pub async fn drain_work(&self, grace: Duration) {
        self.draining.cancel();
        self.work.close();
        if tokio::time::timeout(grace, self.work.wait()).await.is_err() {
            info!(threads = self.work.len(), "stopping work that did not finish in time");
        }
        self.stopping.cancel();
        self.work.wait().await;
    }

    /// Begins the last stage.
    pub fn finish(&self) {
        self.finished.cancel();
    }

    /// The token that is cancelled when a drain begins.
    pub fn draining(&self) -> &CancellationToken {
        &self.draining
    }

    /// The token that is cancelled when the grace period of a drain is over.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    /// The token that is cancelled when all work has stopped.
    pub fn finished(&self) -> &CancellationToken {
        &self.finished
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Runs a future to its end, or returns `None` if the shutdown finishes first.
    pub async fn unless_finished<F: Future>(&self, future: F) -> Option<F::Output> {
        self.finished.run_until_cancelled(future).await
    }
}
