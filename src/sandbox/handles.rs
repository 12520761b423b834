//! Opens files and folders relative to a directory handle, without following a link.

use std::os::fd::OwnedFd;

use rustix::fs::{self, Mode, OFlags};

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
/// Flags that open for reading, without waiting for a pipe's writer or acquiring a terminal.
pub(super) const READ_FLAGS: OFlags = NO_LINK.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);
/// Flags that open a folder only to reach the entries below it. On Linux, that needs no right to list the folder.
#[cfg(target_os = "linux")]
pub(super) const HANDLE_FLAGS: OFlags = NO_LINK.union(OFlags::PATH);
#[cfg(not(target_os = "linux"))]
pub(super) const HANDLE_FLAGS: OFlags = READ_FLAGS;

pub(super) fn open_folder(parent: &OwnedFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, name, HANDLE_FLAGS | OFlags::DIRECTORY, Mode::empty())
}
