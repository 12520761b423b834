//! Receives a system call that seccomp has suspended, and sends its result. Nothing here allocates.

use std::ffi::c_long;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};

use crate::sandbox::shell::syscalls::SECCOMP_LISTENER_FD;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, which `libc` lacks.
const SYNCHRONOUS_WAKE_UP: libc::c_ulong = 1;

/// A system call of the command's, which waits for the supervisor.
#[derive(Clone, Copy)]
pub(super) struct SuspendedCall {
    id: u64,
    /// The id of the thread that made the call.
    pub thread: u32,
    pub number: c_long,
    pub arguments: [u64; 6],
}

/// What becomes of a suspended call that does not fail.
pub(super) enum CallOutcome {
    /// The supervisor has made the call, which returns this value.
    Returns(i64),
    /// The kernel makes the call. The command can still change its memory and its descriptors, so this is only for a
    /// call that is harmless whatever they hold.
    LeftToKernel,
    /// The call would block, so the supervisor tries it again later.
    Postponed,
}

impl CallOutcome {
    pub const DONE: Self = Self::Returns(0);
}

impl SuspendedCall {
    /// Asks the kernel to switch straight between the caller and the supervisor. Linux before 6.6 declines.
    pub fn prefer_direct_switches() {
        // SAFETY: this request takes a number.
        unsafe { libc::ioctl(SECCOMP_LISTENER_FD, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNCHRONOUS_WAKE_UP) };
    }

    /// Returns the next call, without waiting for one.
    pub fn receive() -> Option<Self> {
        // SAFETY: the supervisor never closes this descriptor.
        let listener = unsafe { BorrowedFd::borrow_raw(SECCOMP_LISTENER_FD) };
        let mut sources = [PollFd::new(&listener, PollFlags::IN)];
        if poll(&mut sources, Some(&Timespec::default())).is_err() || !sources[0].revents().contains(PollFlags::IN) {
            return None;
        }
        // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills that structure.
        if unsafe { libc::ioctl(SECCOMP_LISTENER_FD, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } != 0 {
            return None;
        }
        Some(Self { id: request.id, thread: request.pid, number: request.data.nr.into(), arguments: request.data.args })
    }

    /// Fails unless the caller is still suspended, and so unless its id still belongs to it.
    pub fn check_still_waiting(&self) -> Result<()> {
        // SAFETY: this request reads the id.
        let is_waiting = unsafe { libc::ioctl(SECCOMP_LISTENER_FD, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.id) } == 0;
        if is_waiting { Ok(()) } else { Err(Errno::SRCH) }
    }

    /// Gives the caller a descriptor of `file`, and returns its number there.
    pub fn give_descriptor(&self, file: &impl AsRawFd, closes_on_exec: bool) -> Result<RawFd> {
        let addition = libc::seccomp_notif_addfd {
            id: self.id,
            flags: 0,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this request reads that structure.
        let number = unsafe { libc::ioctl(SECCOMP_LISTENER_FD, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition) };
        // A caller that is still there to see an error has no descriptor left.
        if number < 0 { Err(Errno::MFILE) } else { Ok(number) }
    }

    /// Resumes the caller. A call that is still postponed fails, as one that would block.
    pub fn finish(self, outcome: Result<CallOutcome>) {
        let mut response = libc::seccomp_notif_resp { id: self.id, val: 0, error: 0, flags: 0 };
        match outcome {
            Ok(CallOutcome::Returns(value)) => response.val = value,
            Ok(CallOutcome::LeftToKernel) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(CallOutcome::Postponed) => response.error = -libc::EAGAIN,
            Err(errno) => response.error = -errno.raw_os_error(),
        }
        // SAFETY: this request reads that structure.
        unsafe { libc::ioctl(SECCOMP_LISTENER_FD, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }
}
