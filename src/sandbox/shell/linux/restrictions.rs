//! Applies a command's Landlock ruleset and seccomp filters in the process that becomes its shell.

use std::os::fd::RawFd;
use std::path::PathBuf;

use super::bpf::SeccompProgram;
use super::process::give_up_privileges;
use super::requests;
use crate::sandbox::shell::syscalls::{SECCOMP_LISTENER_FD, SyscallError, checked};

/// The restrictions that a process applies to itself just before it executes the shell.
pub struct LandlockRestrictions {
    /// The descriptor of the Landlock ruleset.
    pub(super) ruleset: RawFd,
    pub(super) filter: SeccompProgram,
    pub(super) request_filter: Option<SeccompProgram>,
    pub(super) listener_flags: libc::c_ulong,
    /// The paths in which the command may change modes, owners, times and attributes.
    pub(super) writable: Vec<PathBuf>,
    /// Whether the command's signals stay among its own processes.
    pub(super) confines_signals: bool,
    /// Whether the kernel kills all of the command's processes before the server, when memory runs out.
    pub(super) is_killed_before_server: bool,
}

impl LandlockRestrictions {
    /// Whether `apply` leaves the supervisor a seccomp listener at [`SECCOMP_LISTENER_FD`].
    pub fn makes_requests(&self) -> bool {
        self.request_filter.is_some()
    }

    /// In the supervisor: answers the system call that seccomp has suspended, if there is one.
    pub fn answer_request(&self) {
        requests::answer(&self.writable);
    }

    /// Restricts the calling process. This runs after the fork, so it must not allocate.
    pub fn apply(&self) -> Result<(), SyscallError> {
        give_up_privileges()?;
        // SAFETY: these calls take only numbers, and nothing in this process owns the descriptor.
        unsafe {
            checked("entering Landlock", libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset, 0))?;
            libc::close(self.ruleset);
        }
        if let Some(filter) = &self.request_filter {
            let listener = filter.install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | self.listener_flags)?;
            // SAFETY: as above. The listener itself closes when the shell is executed.
            checked("dup3", unsafe { libc::dup3(listener, SECCOMP_LISTENER_FD, libc::O_CLOEXEC) })?;
        }
        self.filter.install(0).map(drop)
    }
}
