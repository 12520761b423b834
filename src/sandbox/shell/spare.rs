//! The sandbox for an agent's next command, made while the last one runs and the model thinks.
//!
//! Making one is most of the cost of a short command. A spare waits before the shell is executed, so nothing runs in it
//! but bubblewrap, and it serves one command. That command is planned as if there were no spare, and takes it only if
//! the plan and the host are still the same.

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::os::Likeness;
use super::watch::Started;

/// In the whole process. Commands beyond them make their sandbox when they are called.
static PLACES: Semaphore = Semaphore::const_new(16);

/// Empty until a command has run. Dropping it ends the sandbox that waits.
#[derive(Default)]
pub struct Spare(Mutex<Option<Waiting>>);

struct Waiting {
    likeness: Likeness,
    started: Started,
    _place: SemaphorePermit<'static>,
}

impl Spare {
    /// One that does not fit is ended.
    pub(super) fn take(&self, wanted: Option<&Likeness>) -> Option<Started> {
        let Waiting { likeness, started, .. } = self.0.lock().take()?;
        (likeness.can_stand_for(wanted?) && started.is_alive()).then_some(started)
    }

    /// Calls `start` only where there is room.
    pub(super) fn refill(&self, start: impl FnOnce() -> Option<(Likeness, Started)>) {
        let mut slot = self.0.lock();
        if slot.is_none()
            && let Ok(_place) = PLACES.try_acquire()
        {
            *slot = start().map(|(likeness, started)| Waiting { likeness, started, _place });
        }
    }

    /// The supervisor of the sandbox that waits.
    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn supervisor(&self) -> Option<rustix::process::Pid> {
        self.0.lock().as_ref().map(|waiting| waiting.started.supervisor.pid())
    }
}
