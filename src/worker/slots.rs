//! How many threads a node runs at once, and whose turn it is when more want to.
//!
//! The queue is the database: a thread that is due and has no holder. The user with the fewest threads running goes
//! first and, among equals, the one whom this node served longest ago.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::db::Waiting;

pub const DEFAULT_MAX_RUNNING: usize = 1024;
/// Beyond this many, the order in which users were served is forgotten.
const MAX_USERS: usize = 10_000;

pub type Slot = OwnedSemaphorePermit;

pub struct Slots {
    free: Arc<Semaphore>,
    backlog: AtomicBool,
    /// Says that the queue is worth a look now.
    pub wake: Arc<Notify>,
    /// The number of claims so far, and that of each user's last.
    served: Mutex<(u64, HashMap<String, u64>)>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        let (backlog, wake, served) = Default::default();
        Self { free: Arc::new(Semaphore::new(count)), backlog, wake, served }
    }

    /// For a thread whose turn it is.
    pub fn take(&self) -> Option<Slot> {
        self.free.clone().try_acquire_owned().ok()
    }

    pub fn is_full(&self) -> bool {
        self.free.available_permits() == 0
    }

    /// Whether threads wait for a slot. A newcomer then waits with them.
    pub fn has_backlog(&self) -> bool {
        self.backlog.load(Ordering::Relaxed)
    }

    pub fn set_backlog(&self, backlog: bool) {
        self.backlog.store(backlog, Ordering::Relaxed);
    }

    pub fn note_served(&self, owner: &str) {
        let (claims, last) = &mut *self.served.lock();
        if last.len() == MAX_USERS {
            last.clear();
        }
        *claims += 1;
        last.insert(owner.into(), *claims);
    }

    pub fn sort(&self, queue: &mut [Waiting]) {
        let (_, last) = &*self.served.lock();
        queue.sort_by_key(|waiting| (waiting.share, last.get(&waiting.owner).copied()));
    }
}
