//! Shares the work of packing archives fairly between users.
//!
//! An archive is packed in short slices. Each user has at most one slice in the queue for the cores, so the users take
//! turns, however many archives each has asked for and however large they are.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::core::protocol::Owner;
use crate::task::run_blocking;

/// An open archive holds buffers, so one user's further requests wait.
const MAX_OPEN_PER_USER: usize = 16;
/// Packing a slice takes a whole core.
static PACKING_PERMITS: Semaphore = Semaphore::const_new(2);
static USERS: Mutex<BTreeMap<String, Weak<UserArchives>>> = Mutex::new(BTreeMap::new());

struct UserArchives {
    open: Arc<Semaphore>,
    packing: Arc<Semaphore>,
}

/// One open archive's right to have slices packed.
pub(super) struct ArchiveTicket {
    user: Arc<UserArchives>,
    _open: Option<OwnedSemaphorePermit>,
}

impl ArchiveTicket {
    pub async fn take(owner: &Owner) -> Self {
        let user = archives_of(owner);
        Self { _open: user.open.clone().acquire_owned().await.ok(), user }
    }

    /// Waits for the user's turn, and then runs short blocking work.
    pub async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let users_turn = self.user.packing.clone().acquire_owned().await;
        let core = PACKING_PERMITS.acquire().await;
        run_blocking(move || {
            let result = work();
            drop(core);
            drop(users_turn);
            result
        })
        .await
    }
}

fn archives_of(owner: &Owner) -> Arc<UserArchives> {
    let mut users = USERS.lock();
    users.retain(|_, user| user.strong_count() > 0);
    users.get(owner.as_str()).and_then(Weak::upgrade).unwrap_or_else(|| {
        let open = Arc::new(Semaphore::new(MAX_OPEN_PER_USER));
        let user = Arc::new(UserArchives { open, packing: Arc::new(Semaphore::new(1)) });
        users.insert(owner.as_str().to_owned(), Arc::downgrade(&user));
        user
    })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_user_with_many_slices_waiting_does_not_hold_up_another() {
        let busy = ArchiveTicket::take(&Owner::named("busy", false).unwrap()).await;
        let mut gates = Vec::new();
        let mut slices = Vec::new();
        for _ in 0..4 {
            let (gate, held) = std::sync::mpsc::channel::<()>();
            let mut slice = busy.in_turn(move || held.recv()).boxed();
            assert!((&mut slice).now_or_never().is_none());
            gates.push(gate);
            slices.push(slice);
        }
        let other = ArchiveTicket::take(&Owner::named("other", false).unwrap()).await;
        assert_eq!(other.in_turn(|| "packed").await, "packed");
    }
}
