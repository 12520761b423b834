//! Answers the system calls that seccomp suspends and passes to the supervisor under Landlock. The server allocates
//! all the room that this takes, so nothing allocates in the supervisor.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use rustix::process::{self, Resource, Rlimit};

use super::file_watches::FileWatches;
use super::process::drop_capabilities;
use super::shared_memory::SharedMemory;
use super::sockets::CommandSockets;
use super::suspended_call::{CallOutcome, SuspendedCall};
use super::{metadata, signals};

/// How many of a command's threads can wait at once for room in a listener's backlog.
const MAX_POSTPONED_CALLS: usize = 512;
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// What the supervisor knows and remembers in order to answer one command's calls.
pub(super) struct RequestHandler {
    /// The paths that the command may write to.
    writable: Vec<PathBuf>,
    sockets: CommandSockets,
    shared_memory: SharedMemory,
    file_watches: FileWatches,
    postponed: VecDeque<SuspendedCall>,
    next_retry: Instant,
    is_prepared: bool,
}

impl RequestHandler {
    pub fn new(writable: Vec<PathBuf>, sockets: CommandSockets, shared_memory: SharedMemory) -> Self {
        let postponed = VecDeque::with_capacity(MAX_POSTPONED_CALLS);
        Self {
            writable,
            sockets,
            shared_memory,
            file_watches: FileWatches::new(),
            postponed,
            next_retry: Instant::now(),
            is_prepared: false,
        }
    }

    /// In the supervisor: answers the suspended call, if there is one, and does the work that has fallen due. Returns the
    /// time until more falls due.
    pub fn answer(&mut self) -> Option<Duration> {
        if let Some(call) = SuspendedCall::receive() {
            self.attempt(call);
        }
        let now = Instant::now();
        if self.next_retry <= now
            && let Some(call) = self.postponed.pop_front()
        {
            self.attempt(call);
        }
        let next_retry = (!self.postponed.is_empty()).then_some(self.next_retry);
        let next_sweep = self.sockets.sweep_if_due(now);
        next_retry.into_iter().chain(next_sweep).min().map(|due| due.saturating_duration_since(now))
    }

    fn attempt(&mut self, call: SuspendedCall) {
        match self.prepare().and_then(|()| self.perform(&call)) {
            Ok(CallOutcome::Postponed) if self.postponed.len() < MAX_POSTPONED_CALLS => {
                self.postponed.push_back(call);
                self.next_retry = Instant::now() + RETRY_INTERVAL;
            }
            outcome => call.finish(outcome),
        }
    }

    /// Readies the supervisor for its first call. Most short commands make none.
    fn prepare(&mut self) -> Result<()> {
        if !self.is_prepared {
            // The supervisor must not be able to do more than the command, even if the server runs as root.
            drop_capabilities()?;
            let maximum = process::getrlimit(Resource::Nofile).maximum;
            let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
            SuspendedCall::prefer_direct_switches();
            self.is_prepared = true;
        }
        Ok(())
    }

    fn perform(&mut self, call: &SuspendedCall) -> Result<CallOutcome> {
        metadata::perform(call, &self.writable)
            .or_else(|| self.sockets.perform(call, &self.writable))
            .or_else(|| self.shared_memory.perform(call))
            .or_else(|| self.file_watches.perform(call, &self.writable))
            .unwrap_or_else(|| match signals::is_own(call.arguments[0] as i32) {
                Some(true) => Ok(CallOutcome::LeftToKernel),
                Some(false) => Err(Errno::PERM),
                None => Err(Errno::SRCH),
            })
    }
}
