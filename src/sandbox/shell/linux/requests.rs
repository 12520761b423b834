//! Answers the system calls that seccomp suspends and passes to the supervisor under Landlock. Nothing here allocates.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{metadata, signals};
use crate::sandbox::shell::syscalls::SECCOMP_LISTENER_FD;

/// In the supervisor: answers the suspended call, if there is one. The command may write to the `writable` paths.
pub(super) fn answer(writable: &[PathBuf]) {
    // SAFETY: the supervisor never closes this descriptor.
    let requests = unsafe { BorrowedFd::borrow_raw(SECCOMP_LISTENER_FD) };
    let mut sources = [PollFd::new(&requests, PollFlags::IN)];
    if poll(&mut sources, Some(&Timespec::default())).is_err() || !sources[0].revents().contains(PollFlags::IN) {
        return;
    }
    // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
    let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request fills that structure.
    if unsafe { libc::ioctl(SECCOMP_LISTENER_FD, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } != 0 {
        return;
    }
    // SAFETY: this request reads the id.
    let is_waiting =
        || unsafe { libc::ioctl(SECCOMP_LISTENER_FD, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &request.id) } == 0;
    let mut response = libc::seccomp_notif_resp { id: request.id, val: 0, error: 0, flags: 0 };
    match metadata::perform(&request, writable, is_waiting) {
        Some(Ok(())) => {}
        Some(Err(errno)) => response.error = -errno.raw_os_error(),
        None => match signals::is_own(request.data.args[0] as i32) {
            Some(true) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Some(false) => response.error = -libc::EPERM,
            None => response.error = -libc::ESRCH,
        },
    }
    // SAFETY: this request reads that structure.
    unsafe { libc::ioctl(SECCOMP_LISTENER_FD, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
}
