//! Limits how many of one user's threads a node runs at once.
//!
//! The scheduler does not read the queue of a user who is at the limit. So from the moment that a user reaches the limit,
//! their threads are taken to be waiting, until the scheduler has read the queue and found none.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// How many slots each user has on this node.
pub struct UserSlots {
    limit: Option<usize>,
    /// Only users who have a slot or a backlog are listed.
    users: Mutex<HashMap<String, SlotUse>>,
}

#[derive(Default)]
struct SlotUse {
    taken: usize,
    has_backlog: bool,
}

/// One of a user's slots. Dropping the value frees it.
pub struct UserSlot {
    slots: Arc<UserSlots>,
    owner: String,
}

impl UserSlots {
    pub fn new(limit: Option<usize>) -> Self {
        Self { limit, users: Mutex::default() }
    }

    pub fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    /// Takes one of the user's slots, unless the user is at the limit.
    pub fn take(self: &Arc<Self>, owner: &str) -> Option<UserSlot> {
        let mut users = self.users.lock();
        let user = users.entry(owner.into()).or_default();
        if self.is_at_limit(user) {
            return None;
        }
        user.taken += 1;
        user.has_backlog |= self.is_at_limit(user);
        Some(UserSlot { slots: self.clone(), owner: owner.into() })
    }

    pub fn is_full(&self, owner: &str) -> bool {
        self.users.lock().get(owner).is_some_and(|user| self.is_at_limit(user))
    }

    /// Returns the users who are at the limit.
    pub fn full_users(&self) -> Vec<String> {
        self.users.lock().iter().filter(|(_, user)| self.is_at_limit(user)).map(|(name, _)| name.clone()).collect()
    }

    /// Whether the user's threads may be waiting for the user's slots. A thread that becomes due must then join the queue.
    pub fn has_backlog(&self, owner: &str) -> bool {
        self.users.lock().get(owner).is_some_and(|user| user.has_backlog)
    }

    /// Notes that no thread waits in the queue, which was read for all but the `skipped` users.
    pub fn clear_backlogs(&self, skipped: &[String]) {
        self.users.lock().retain(|name, user| {
            user.has_backlog = user.has_backlog && (self.is_at_limit(user) || skipped.contains(name));
            user.taken > 0 || user.has_backlog
        });
    }

    fn is_at_limit(&self, user: &SlotUse) -> bool {
        self.limit.is_some_and(|limit| user.taken >= limit)
    }
}

impl Drop for UserSlot {
    fn drop(&mut self) {
        let mut users = self.slots.users.lock();
        let Some(user) = users.get_mut(&self.owner) else { return };
        user.taken -= 1;
        if user.taken == 0 && !user.has_backlog {
            users.remove(&self.owner);
        }
    }
}
