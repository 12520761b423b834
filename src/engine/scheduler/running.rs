//! The threads that this node is running.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::db::ThreadKey;

/// The scheduler's handle on one driver.
#[derive(Clone)]
pub(super) struct DriverHandle {
    /// The epoch of the lease that the driver holds.
    pub epoch: i64,
    pub stop: CancellationToken,
    pub stopped: CancellationToken,
    pub has_slot: bool,
}

impl DriverHandle {
    pub async fn stop_and_wait(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}

/// The thread has a driver with a later lease already.
pub(super) struct LeaseSuperseded;

/// The latest driver of each thread.
#[derive(Default)]
pub(super) struct RunningThreads(Mutex<HashMap<ThreadKey, DriverHandle>>);

impl RunningThreads {
    /// Returns the driver that this one replaces, if there is one.
    pub fn insert(&self, thread: ThreadKey, driver: DriverHandle) -> Result<Option<DriverHandle>, LeaseSuperseded> {
        let mut drivers = self.0.lock();
        if drivers.get(&thread).is_some_and(|other| other.epoch > driver.epoch) {
            return Err(LeaseSuperseded);
        }
        Ok(drivers.insert(thread, driver))
    }

    /// Removes the driver of that epoch. A later driver of the same thread stays.
    pub fn remove(&self, thread: ThreadKey, epoch: i64) {
        let mut drivers = self.0.lock();
        if drivers.get(&thread).is_some_and(|listed| listed.epoch == epoch) {
            drivers.remove(&thread);
        }
    }

    pub fn get(&self, thread: ThreadKey) -> Option<DriverHandle> {
        self.0.lock().get(&thread).cloned()
    }

    pub fn all(&self) -> HashMap<ThreadKey, DriverHandle> {
        self.0.lock().clone()
    }

    pub fn threads(&self) -> Vec<ThreadKey> {
        self.0.lock().keys().copied().collect()
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn count_without_slot(&self) -> usize {
        self.0.lock().values().filter(|driver| !driver.has_slot).count()
    }
}
