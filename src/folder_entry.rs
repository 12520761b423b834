//! Operations on one entry of an open folder, shared by `sandbox` and `snapshot`. None of them follows a link.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use rustix::fs;

/// Returns a random name for a temporary entry that is about to be renamed or removed.
pub fn temporary_name() -> String {
    format!(".holdfast-{:016x}.tmp", fastrand::u64(..))
}

/// Returns the target of the link `name`.
pub fn read_link(parent: &OwnedFd, name: &OsStr) -> io::Result<PathBuf> {
    Ok(OsString::from_vec(fs::readlinkat(parent, name, Vec::new())?.into_bytes()).into())
}

/// Sets the permission bits of the entry `name`.
pub fn set_mode(parent: &OwnedFd, name: &OsStr, mode: u32) -> io::Result<()> {
    let name = CString::new(name.as_bytes())?;
    // rustix cannot do this without following a link, and the C library can.
    // SAFETY: the descriptor is open, and the name is a C string that outlives the call.
    let result =
        unsafe { libc::fchmodat(parent.as_raw_fd(), name.as_ptr(), mode as libc::mode_t, libc::AT_SYMLINK_NOFOLLOW) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
