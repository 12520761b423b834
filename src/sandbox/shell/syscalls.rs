//! The system calls and descriptor numbers that the supervisor and the tiers share. No function here allocates, so
//! all of them can be used after a fork.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use rustix::io::Errno;
use rustix::process::Pid;

/// The descriptor that the command gets for the first of its `LaunchSpec::files`.
pub(super) const FIRST_FILE_FD: RawFd = 3;
/// The descriptor on which the supervisor receives the command's seccomp notifications, if the tier uses them.
pub(super) const SECCOMP_LISTENER_FD: RawFd = 11;

/// A failed system call. Creating this error does not allocate, so the supervisor can use it.
#[derive(Clone, Copy)]
pub struct SyscallError {
    /// What the call was meant to do.
    pub step: &'static str,
    pub errno: Errno,
}

impl SyscallError {
    /// Returns a function for `map_err` that attributes an error to `step`.
    pub fn during(step: &'static str) -> impl FnOnce(Errno) -> Self {
        move |errno| Self { step, errno }
    }
}

impl From<SyscallError> for io::Error {
    fn from(SyscallError { step, errno }: SyscallError) -> Self {
        Self::other(format!("{step} failed: {}", Self::from(errno)))
    }
}

/// Converts the return value of a C library call into a `Result`, reading `errno` if the value is negative.
pub(super) fn checked(step: &'static str, result: impl Into<i64>) -> Result<c_int, SyscallError> {
    match c_int::try_from(result.into()) {
        Ok(value) if value >= 0 => Ok(value),
        _ => Err(SyscallError { step, errno: Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO) }),
    }
}

/// Runs `child` in a forked process.
///
/// # Safety
/// `child` must only make system calls, and must execute a program or exit.
pub(super) unsafe fn fork(child: &dyn Fn()) -> Result<Pid, SyscallError> {
    // SAFETY: the caller guarantees that `child` is safe to run after a fork.
    let pid = checked("fork", unsafe { libc::fork() })?;
    if pid == 0 {
        child();
    }
    Pid::from_raw(pid).ok_or(SyscallError { step: "fork", errno: Errno::CHILD })
}

/// Calls `start` with all signals blocked, so that none of the server's handlers ever runs in a process that `start`
/// creates.
pub(super) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let mask = set_signal_mask(&signal_set(libc::sigfillset));
    let started = start();
    set_signal_mask(&mask);
    started
}

pub(super) fn signal_set(init: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `init` is `sigemptyset` or `sigfillset`, and a set is plain bits.
    unsafe {
        init(set.as_mut_ptr());
        set.assume_init()
    }
}

/// Sets this thread's signal mask, and returns the previous mask.
pub(super) fn set_signal_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut before = signal_set(libc::sigemptyset);
    // SAFETY: both arguments are valid signal sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &mut before) };
    before
}
