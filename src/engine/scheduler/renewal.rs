//! Renews this node's leases, and stops the drivers whose leases are gone.
//!
//! A thread's row can stay locked for longer than a lease lasts: by a large commit or fork, or by a node that froze. That
//! must not cost any other thread its lease, so a locked row is skipped, and then waited for in a task of its own.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::running::{DriverHandle, RunningThreads};
use crate::db::{Db, DbError, NodeId, RenewedLease, ThreadKey};
use crate::task::{PERIODIC_TASK_TIMEOUT, PeriodicTask, Shutdown};

/// Each wait for a locked row takes a connection.
const MAX_WAITS_AT_ONCE: usize = 4;

pub(super) struct LeaseRenewer {
    db: Arc<Db>,
    node: NodeId,
    lease: Duration,
    running: Arc<RunningThreads>,
    shutdown: Shutdown,
    /// The threads whose rows are being waited for.
    locked_threads: Mutex<HashSet<ThreadKey>>,
    wait_permits: Semaphore,
}

impl LeaseRenewer {
    pub fn start(db: Arc<Db>, node: NodeId, lease: Duration, running: Arc<RunningThreads>, shutdown: &Shutdown) {
        let renewer = Arc::new(Self {
            db,
            node,
            lease,
            running,
            shutdown: shutdown.clone(),
            locked_threads: Mutex::default(),
            wait_permits: Semaphore::new(MAX_WAITS_AT_ONCE),
        });
        PeriodicTask::new("renew leases", lease / 4).spawn(shutdown, &renewer, Self::renew_all);
    }

    async fn renew_all(self: Arc<Self>) -> Result<(), DbError> {
        let mut unrenewed = self.running.all();
        if unrenewed.is_empty() {
            return Ok(());
        }
        let threads: Vec<_> = unrenewed.keys().copied().collect();
        let mut transaction = self.db.begin().await?;
        let renewed = transaction.conn().renew_leases(&self.node, &threads, self.lease).await?;
        transaction.commit().await?;
        for RenewedLease { thread, epoch } in renewed {
            if unrenewed.get(&thread).is_some_and(|driver| driver.epoch == epoch) {
                unrenewed.remove(&thread);
            }
        }
        for (thread, driver) in unrenewed {
            if !self.locked_threads.lock().insert(thread) {
                continue;
            }
            let renewer = self.clone();
            tokio::spawn(async move {
                // After a failure, the next round tries again.
                let renewal = timeout(PERIODIC_TASK_TIMEOUT, renewer.renew_or_stop(thread, &driver));
                renewer.shutdown.unless_finished(renewal).await;
                renewer.locked_threads.lock().remove(&thread);
            });
        }
        Ok(())
    }

    /// Waits for the thread's row, and so gets it before any node that would claim the thread.
    async fn renew_or_stop(&self, thread: ThreadKey, driver: &DriverHandle) -> Result<(), DbError> {
        let _permit = self.wait_permits.acquire().await;
        let mut transaction = self.db.begin().await?;
        if transaction.conn().renew_lease(thread, driver.epoch, self.lease).await? {
            return transaction.commit().await;
        }
        driver.stop.cancel();
        Ok(())
    }
}
