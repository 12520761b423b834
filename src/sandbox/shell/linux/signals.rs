//! Keeps a command's signals among its own processes, on kernels whose Landlock cannot (before Linux 6.12).
//!
//! Seccomp holds each call that names a process to be signalled, and the supervisor lets it go on or refuses it. The
//! target is a plain number, which the caller cannot change once it has been looked at. Nothing here allocates.

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::super::supervisor::REQUESTS;
use super::procfs::{self, Process};

/// In the supervisor: answers the call that is being held, if one is.
pub fn answer_request() {
    // SAFETY: the supervisor never closes it.
    let requests = unsafe { BorrowedFd::borrow_raw(REQUESTS) };
    let mut sources = [PollFd::new(&requests, PollFlags::IN)];
    if poll(&mut sources, Some(&Timespec::default())).is_err() || !sources[0].revents().contains(PollFlags::IN) {
        return;
    }
    // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
    let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request fills that structure.
    if unsafe { libc::ioctl(REQUESTS, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } != 0 {
        return;
    }
    let (error, flags) = match is_own(request.data.args[0] as i32) {
        Some(true) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Some(false) => (-libc::EPERM, 0),
        None => (-libc::ESRCH, 0),
    };
    let mut response = libc::seccomp_notif_resp { id: request.id, val: 0, error, flags };
    // SAFETY: this request reads that structure.
    unsafe { libc::ioctl(REQUESTS, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
}

/// Whether a target, as `kill` takes it, is the command's. `None` if there is no such target.
fn is_own(target: i32) -> Option<bool> {
    let supervisor = procfs::this_process()?;
    let descends = |pid| Process::read(pid)?.descends_from(&supervisor);
    match target {
        // The caller's group. A command has a session of its own, so one member speaks for a whole group.
        0 => Some(true),
        -1 => Some(false),
        // A second look, for a process whose parent ended during the first.
        1.. => descends(target).or_else(|| descends(target)),
        _ => {
            let mut own = None;
            procfs::for_each(|pid, _| {
                if own.is_none() && Process::read(pid).is_some_and(|found| Some(found.group) == target.checked_neg()) {
                    own = descends(pid);
                }
            });
            own
        }
    }
}
