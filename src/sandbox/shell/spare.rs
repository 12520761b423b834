//! The sandbox for an agent's next command, made while the last one runs and the model thinks.
//!
//! Making one is most of the cost of a short command. A spare waits before the shell is executed, so nothing runs in it
//! but bubblewrap, and it serves one command. That command is planned as if there were no spare, and takes it only if
//! the plan and the host are still the same.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::os::Likeness;
use super::watch::Started;

/// In the whole process. Commands beyond them make their sandbox when they are called.
static PLACES: Semaphore = Semaphore::const_new(16);

/// Where a spare is wanted this soon after it was begun, commands come faster than sandboxes, and two are made at once.
const HURRY: Duration = Duration::from_millis(50);

/// Empty until a command has run. Dropping it ends the sandboxes that wait.
#[derive(Default)]
pub struct Spare(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    waiting: VecDeque<Waiting>,
    is_hurried: bool,
}

struct Waiting {
    likeness: Likeness,
    started: Started,
    since: Instant,
    _place: SemaphorePermit<'static>,
}

impl Spare {
    /// One that does not fit is ended, with any behind it.
    pub(super) fn take(&self, wanted: Option<&Likeness>) -> Option<Started> {
        let mut stock = self.0.lock();
        let Waiting { likeness, started, since, .. } = stock.waiting.pop_front()?;
        if !wanted.is_some_and(|wanted| likeness.can_stand_for(wanted)) || !started.is_alive() {
            *stock = Stock::default();
            return None;
        }
        stock.is_hurried = since.elapsed() < HURRY;
        Some(started)
    }

    /// Calls `start` only where there is room.
    pub(super) fn refill(&self, mut start: impl FnMut() -> Option<(Likeness, Started)>) {
        let mut stock = self.0.lock();
        while stock.waiting.len() <= usize::from(stock.is_hurried)
            && let Ok(_place) = PLACES.try_acquire()
            && let Some((likeness, started)) = start()
        {
            stock.waiting.push_back(Waiting { likeness, started, since: Instant::now(), _place });
        }
    }

    /// The supervisor of the sandbox that is next.
    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn supervisor(&self) -> Option<rustix::process::Pid> {
        self.0.lock().waiting.front().map(|waiting| waiting.started.supervisor.pid())
    }
}
