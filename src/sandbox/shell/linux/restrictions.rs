//! Applies a command's Landlock ruleset and seccomp filters in the process that becomes its shell.

use std::os::fd::RawFd;
use std::time::Duration;

use parking_lot::Mutex;

use super::bpf::SeccompProgram;
use super::process::give_up_privileges;
use super::requests::RequestHandler;
use crate::sandbox::shell::syscalls::{SECCOMP_LISTENER_FD, SyscallError, checked};

/// The restrictions that a process applies to itself just before it executes the shell.
pub struct LandlockRestrictions {
    /// The descriptor of the Landlock ruleset.
    pub(super) ruleset: RawFd,
    pub(super) filter: SeccompProgram,
    /// Present if seccomp can pass calls to the supervisor.
    pub(super) requests: Option<Box<SupervisedCalls>>,
    /// Whether the command's signals stay among its own processes.
    pub(super) confines_signals: bool,
    /// Whether the kernel kills all of the command's processes before the server, when memory runs out.
    pub(super) is_killed_before_server: bool,
}

/// The system calls that seccomp passes to the supervisor.
pub(super) struct SupervisedCalls {
    pub filter: SeccompProgram,
    pub listener_flags: libc::c_ulong,
    /// Only the supervisor takes this lock, so it never waits for it.
    pub handler: Mutex<RequestHandler>,
}

impl LandlockRestrictions {
    /// Whether `apply` leaves the supervisor a seccomp listener at [`SECCOMP_LISTENER_FD`].
    pub fn makes_requests(&self) -> bool {
        self.requests.is_some()
    }

    /// In the supervisor: answers the system call that seccomp has suspended, if there is one. Returns the time after
    /// which this must be called again.
    pub fn answer_request(&self) -> Option<Duration> {
        self.requests.as_ref()?.handler.lock().answer()
    }

    /// Restricts the calling process. This runs after the fork, so it must not allocate.
    pub fn apply(&self) -> Result<(), SyscallError> {
        give_up_privileges()?;
        // SAFETY: these calls take only numbers, and nothing in this process owns the descriptor.
        unsafe {
            checked("entering Landlock", libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset, 0))?;
            libc::close(self.ruleset);
        }
        if let Some(requests) = &self.requests {
            let listener = requests.filter.install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | requests.listener_flags)?;
            // SAFETY: as above. The listener itself closes when the shell is executed.
            checked("dup3", unsafe { libc::dup3(listener, SECCOMP_LISTENER_FD, libc::O_CLOEXEC) })?;
        }
        self.filter.install(0).map(drop)
    }
}
