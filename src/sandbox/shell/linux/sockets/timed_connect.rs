//! Connects a command's socket without blocking the supervisor, which must stay ready to kill the command.
//!
//! The command decides whether its socket blocks, and can change that at any moment. So a timer interrupts the call.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::io::{Errno, Result};
use rustix::net::addr::SocketAddrArg;

use crate::sandbox::shell::syscalls::{set_signal_mask, signal_set};

const TIMEOUT_MICROSECONDS: libc::suseconds_t = 1000;

/// How far a connection has got.
#[derive(PartialEq)]
pub(super) enum ConnectProgress {
    Connected,
    /// The socket does not block, and the kernel goes on connecting it.
    InProgress,
    /// The socket blocks, and the listener has no room yet.
    WouldBlock,
}

pub(super) fn connect(socket: BorrowedFd<'_>, address: &impl SocketAddrArg) -> Result<ConnectProgress> {
    let result = with_timer(|| match rustix::net::connect(socket, address) {
        // On loopback the handshake is over by now, unless the listener has no room. A second call gives the result.
        Err(Errno::INPROGRESS) => rustix::net::connect(socket, address),
        result => result,
    });
    match result {
        Ok(()) => Ok(ConnectProgress::Connected),
        Err(Errno::ALREADY) => Ok(ConnectProgress::InProgress),
        Err(Errno::INTR) => Ok(ConnectProgress::WouldBlock),
        Err(errno) => Err(errno),
    }
}

fn with_timer<T>(call: impl FnOnce() -> T) -> T {
    extern "C" fn interrupt(_: c_int) {}

    let set_timer = |microseconds| {
        // The timer repeats, because it may first fire before the call has begun.
        let period = libc::timeval { tv_sec: 0, tv_usec: microseconds };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: the call reads `timer`.
        unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, ptr::null_mut::<libc::itimerval>()) };
    };
    let mut mask = signal_set(libc::sigfillset);
    // SAFETY: the handler does nothing, and a zeroed action has no flags, so the call is not restarted.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = interrupt as *const () as libc::sighandler_t;
        libc::sigaction(libc::SIGALRM, &action, ptr::null_mut());
        libc::sigdelset(&mut mask, libc::SIGALRM);
    }
    let before = set_signal_mask(&mask);
    set_timer(TIMEOUT_MICROSECONDS);
    let result = call();
    set_timer(0);
    set_signal_mask(&before);
    result
}
