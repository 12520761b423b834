//! Keeps a node's leases, and stops the drivers whose leases are gone.
//!
//! A thread's row can stay locked for longer than a lease: by a large commit or fork, or by a node that froze. That
//! must cost no other thread its lease, so such a row is passed over and then waited for by itself.

mod clock;

use std::collections::HashSet;
use std::sync::Arc;

pub use clock::Clock;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Node;
use super::claims::Running;
use super::node::CHORE_PATIENCE;
use crate::db::{DbError, Renewed, ThreadKey};

/// Each takes a connection.
const WAITS_AT_ONCE: usize = 4;

/// The threads whose rows are being waited for.
pub(super) struct Stragglers {
    threads: Mutex<HashSet<ThreadKey>>,
    waits: Semaphore,
}

impl Default for Stragglers {
    fn default() -> Self {
        Self { threads: Mutex::default(), waits: Semaphore::new(WAITS_AT_ONCE) }
    }
}

pub(super) async fn renew(node: Arc<Node>) -> Result<(), DbError> {
    let mut running = node.running.lock().clone();
    if running.is_empty() {
        return Ok(());
    }
    let threads: Vec<_> = running.keys().copied().collect();
    let mut transaction = node.db.begin().await?;
    let renewed = transaction.conn().renew(&node.identity.id, &threads, node.lease).await?;
    transaction.commit().await?;
    for Renewed { thread, epoch } in renewed {
        if running.get(&thread).is_some_and(|it| it.epoch == epoch) {
            running.remove(&thread);
        }
    }
    for (thread, driver) in running.into_iter().filter(|(thread, _)| node.stragglers.threads.lock().insert(*thread)) {
        let node = node.clone();
        tokio::spawn(async move {
            // After a failure, the next round tries again.
            node.left.run_until_cancelled(timeout(CHORE_PATIENCE, renew_or_stop(&node, thread, &driver))).await;
            node.stragglers.threads.lock().remove(&thread);
        });
    }
    Ok(())
}

/// Waiting, it gets the row before any node that would claim it.
async fn renew_or_stop(node: &Node, thread: ThreadKey, driver: &Running) -> Result<(), DbError> {
    let _turn = node.stragglers.waits.acquire().await;
    let mut transaction = node.db.begin().await?;
    if transaction.conn().renew_one(thread, driver.epoch, node.lease).await? {
        return transaction.commit().await;
    }
    driver.stop.cancel();
    Ok(())
}
