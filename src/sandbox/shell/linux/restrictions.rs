//! Applies a command's Landlock ruleset and seccomp filters in the process that becomes its shell.

use std::os::fd::RawFd;
use std::path::PathBuf;

use seccompiler::{BpfProgram, sock_filter};

use super::process::drop_capabilities;
use super::requests;
use crate::sandbox::shell::syscalls::{SECCOMP_LISTENER_FD, SyscallError, checked};

/// The restrictions that a process applies to itself just before it executes the shell.
pub struct LandlockRestrictions {
    /// The descriptor of the Landlock ruleset.
    pub(super) ruleset: RawFd,
    pub(super) filter: BpfProgram,
    pub(super) request_filter: Option<BpfProgram>,
    pub(super) listener_flags: libc::c_ulong,
    /// The paths in which the command may change modes, owners, times and attributes.
    pub(super) writable: Vec<PathBuf>,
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
        // This also keeps root from regaining its capabilities when it executes a program.
        rustix::thread::set_no_new_privs(true).map_err(SyscallError::during("setting no_new_privs"))?;
        drop_capabilities().map_err(SyscallError::during("dropping capabilities"))?;
        // SAFETY: these calls take only numbers, and nothing in this process owns the descriptor.
        unsafe {
            checked("entering Landlock", libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset, 0))?;
            libc::close(self.ruleset);
        }
        if let Some(filter) = &self.request_filter {
            let listener = install(filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | self.listener_flags)?;
            // SAFETY: as above. The listener itself closes when the shell is executed.
            checked("dup3", unsafe { libc::dup3(listener, SECCOMP_LISTENER_FD, libc::O_CLOEXEC) })?;
        }
        install(&self.filter, 0)?;
        Ok(())
    }
}

fn install(filter: &[sock_filter], flags: libc::c_ulong) -> Result<RawFd, SyscallError> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel only copies the program.
    checked("seccomp", unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}
