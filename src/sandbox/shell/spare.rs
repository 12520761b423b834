//! Creates the sandbox for an agent's next command while the previous command runs and the model thinks.
//!
//! Creating a sandbox is most of the cost of a short command. A spare sandbox waits before the shell is executed, so
//! only bubblewrap runs in it, and it serves a single command. That command is planned as if there were no spare, and
//! takes the spare only if the plan and the host are still the same.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::os::SandboxFingerprint;
use super::startup::StartedCommand;

/// Limits the spare sandboxes of the whole process. Beyond the limit, a command creates its sandbox when it is called.
static SPARE_PERMITS: Semaphore = Semaphore::const_new(16);

/// If a spare is needed this soon after it was started, commands are arriving faster than sandboxes are created, so two
/// spares are kept.
const HIGH_DEMAND_THRESHOLD: Duration = Duration::from_millis(50);

/// The sandboxes that wait for an agent's next commands. There are none until a command has run. Dropping this value
/// ends the waiting sandboxes.
#[derive(Default)]
pub struct SpareSandboxes(Mutex<SpareQueue>);

#[derive(Default)]
struct SpareQueue {
    waiting: VecDeque<WaitingSandbox>,
    is_in_high_demand: bool,
}

struct WaitingSandbox {
    fingerprint: SandboxFingerprint,
    started: StartedCommand,
    since: Instant,
    _permit: SemaphorePermit<'static>,
}

impl SpareSandboxes {
    /// Takes the next spare if it matches `wanted`. A spare that does not match is ended, along with any spares behind
    /// it.
    pub(super) fn take(&self, wanted: Option<&SandboxFingerprint>) -> Option<StartedCommand> {
        let mut queue = self.0.lock();
        let WaitingSandbox { fingerprint, started, since, .. } = queue.waiting.pop_front()?;
        if !wanted.is_some_and(|wanted| fingerprint.can_replace(wanted)) || !started.is_alive() {
            *queue = SpareQueue::default();
            return None;
        }
        queue.is_in_high_demand = since.elapsed() < HIGH_DEMAND_THRESHOLD;
        Some(started)
    }

    /// Adds spares by calling `start`, as long as there is room for them.
    pub(super) fn refill(&self, mut start: impl FnMut() -> Option<(SandboxFingerprint, StartedCommand)>) {
        let mut queue = self.0.lock();
        while queue.waiting.len() <= usize::from(queue.is_in_high_demand)
            && let Ok(_permit) = SPARE_PERMITS.try_acquire()
            && let Some((fingerprint, started)) = start()
        {
            queue.waiting.push_back(WaitingSandbox { fingerprint, started, since: Instant::now(), _permit });
        }
    }

    /// Returns the supervisor of the next spare.
    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn supervisor(&self) -> Option<rustix::process::Pid> {
        self.0.lock().waiting.front().map(|waiting| waiting.started.supervisor.pid())
    }
}
