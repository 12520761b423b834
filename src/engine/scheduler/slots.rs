//! Limits how many threads a node runs at once, and decides whose turn it is when more threads are due.
//!
//! The user with the fewest running threads goes first. Among equals, the user whom this node served longest ago goes
//! first.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::user_slots::{UserSlot, UserSlots};
use crate::db::ClaimableThread;

/// With more users than this, the order in which they were served is forgotten.
const MAX_REMEMBERED_USERS: usize = 10_000;

/// The right to run one thread on this node. Dropping the value frees the slot.
pub struct ThreadSlot {
    _of_node: OwnedSemaphorePermit,
    _of_user: UserSlot,
}

/// The slots in which this node runs threads.
pub struct ThreadSlots {
    free: Arc<Semaphore>,
    has_backlog: AtomicBool,
    pub users: Arc<UserSlots>,
    /// Makes the scheduler read the queue now.
    pub wake: Arc<Notify>,
    history: Mutex<ClaimHistory>,
}

/// The order in which this node has served users.
#[derive(Default)]
struct ClaimHistory {
    claim_count: u64,
    /// What the count was at each user's last claim.
    last_claim_by_user: HashMap<String, u64>,
}

impl ThreadSlots {
    pub fn new(count: usize, count_per_user: Option<usize>) -> Self {
        Self {
            free: Arc::new(Semaphore::new(count)),
            has_backlog: AtomicBool::new(false),
            users: Arc::new(UserSlots::new(count_per_user)),
            wake: Arc::default(),
            history: Mutex::default(),
        }
    }

    /// Takes a free slot, if there is one and the user is below their limit. The caller must have checked that no other
    /// thread's turn comes first.
    pub fn take(&self, owner: &str) -> Option<ThreadSlot> {
        let of_node = self.free.clone().try_acquire_owned().ok()?;
        Some(ThreadSlot { _of_node: of_node, _of_user: self.users.take(owner)? })
    }

    pub fn is_full(&self) -> bool {
        self.free.available_permits() == 0
    }

    /// Whether threads wait for a slot. A thread that becomes due must then join the queue.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog.load(Ordering::Relaxed)
    }

    /// Whether threads may be waiting for a slot that this user has, or would take.
    pub fn has_backlog_for(&self, owner: &str) -> bool {
        self.has_backlog() || self.users.has_backlog(owner)
    }

    /// Has the scheduler look for the turn of a thread that was left in the queue.
    pub fn note_queued(&self, owner: &str) {
        // A user's own backlog is no reason to send other users' threads through the queue.
        if !self.users.has_backlog(owner) {
            self.set_backlog(true);
        }
        if !self.users.is_full(owner) {
            self.wake.notify_one();
        }
    }

    pub fn set_backlog(&self, has_backlog: bool) {
        self.has_backlog.store(has_backlog, Ordering::Relaxed);
    }

    /// Notes that this node has claimed a thread of this user.
    pub fn note_served(&self, owner: &str) {
        let ClaimHistory { claim_count, last_claim_by_user } = &mut *self.history.lock();
        if last_claim_by_user.len() == MAX_REMEMBERED_USERS {
            last_claim_by_user.clear();
        }
        *claim_count += 1;
        last_claim_by_user.insert(owner.into(), *claim_count);
    }

    /// Puts threads in the order in which they get their turns.
    pub fn sort(&self, queue: &mut [ClaimableThread]) {
        let history = self.history.lock();
        queue.sort_by_key(|waiting| (waiting.priority, history.last_claim_by_user.get(&waiting.owner).copied()));
    }
}
