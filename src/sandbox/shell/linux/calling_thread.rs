//! Reaches the memory and the files of a thread whose system call is suspended. Nothing here allocates.

use std::ffi::{CStr, OsStr, c_int};
use std::fmt;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::suspended_call::SuspendedCall;

pub(super) const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A short path below `/proc`, built without allocating.
pub(super) struct ProcPath([u8; 64]);

impl ProcPath {
    pub fn new(text: fmt::Arguments<'_>) -> Self {
        let mut bytes = [0; 64];
        // The last byte stays a NUL. No path that is built here is long enough to be truncated.
        let _ = (&mut bytes[..63]).write_fmt(text);
        Self(bytes)
    }

    /// Returns a path that leads to exactly this open file, even if the file is a link.
    pub fn of(file: &impl AsRawFd) -> Self {
        Self::new(format_args!("/proc/self/fd/{}", file.as_raw_fd()))
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// The thread whose system call is suspended.
pub(super) struct CallingThread {
    id: u32,
    memory: OwnedFd,
}

impl CallingThread {
    pub fn open(call: &SuspendedCall) -> Result<Self> {
        let path = ProcPath::new(format_args!("/proc/{}/mem", call.thread));
        let memory = fs::open(path.as_c_str(), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        call.check_still_waiting()?;
        Ok(Self { id: call.thread, memory: memory.map_err(|_| Errno::PERM)? })
    }

    pub fn read_exact(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        let length = buffer.len();
        let is_whole = length == 0 || rustix::io::pread(&self.memory, buffer, address) == Ok(length);
        if is_whole { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub fn write_all(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let is_whole = bytes.is_empty() || rustix::io::pwrite(&self.memory, bytes, address) == Ok(bytes.len());
        if is_whole { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub fn read_text<'a>(&self, address: u64, buffer: &'a mut [u8]) -> Result<&'a CStr> {
        // The read ends early where the caller's memory does.
        let length = rustix::io::pread(&self.memory, &mut *buffer, address).map_err(|_| Errno::FAULT)?;
        CStr::from_bytes_until_nul(&buffer[..length]).map_err(|_| Errno::NAMETOOLONG)
    }

    pub fn read_numbers<const COUNT: usize>(&self, address: u64) -> Result<[i64; COUNT]> {
        let mut bytes = [[0; size_of::<i64>()]; COUNT];
        self.read_exact(address, bytes.as_flattened_mut())?;
        Ok(bytes.map(i64::from_ne_bytes))
    }

    /// Opens the file behind one of the caller's descriptors, or its working directory for `AT_FDCWD`.
    pub fn open_descriptor(&self, descriptor: c_int) -> Result<OwnedFd> {
        let path = match descriptor {
            libc::AT_FDCWD => ProcPath::new(format_args!("/proc/{}/cwd", self.id)),
            _ => ProcPath::new(format_args!("/proc/{}/fd/{descriptor}", self.id)),
        };
        let opened = fs::open(path.as_c_str(), HANDLE, Mode::empty());
        opened.map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    /// Opens a handle on what `path` means to the caller, starting at its descriptor `folder`.
    pub fn open_path(&self, folder: c_int, path: &CStr, flags: c_int) -> Result<OwnedFd> {
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let (folder, path) = match through_descriptor(path) {
            Some((descriptor, rest)) if rest.is_empty() && follows => return self.open_descriptor(descriptor),
            Some((descriptor, rest)) if !rest.is_empty() => (descriptor, rest),
            _ if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 => return self.open_descriptor(folder),
            _ => (folder, path),
        };
        let start = self.open_descriptor(if path.to_bytes().starts_with(b"/") { libc::AT_FDCWD } else { folder })?;
        let how = if follows { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
        // The magic links of `/proc` would lead to the supervisor's own files, or into another mount namespace.
        fs::openat2(&start, path, how, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
    }
}

/// Splits a path such as `/proc/self/fd/3/name` into the descriptor and the rest. The C library and other programs use
/// such paths to name an open file.
fn through_descriptor(path: &CStr) -> Option<(c_int, &CStr)> {
    let prefixes: [&[u8]; 3] = [b"/proc/self/fd/", b"/proc/thread-self/fd/", b"/dev/fd/"];
    let rest = prefixes.iter().find_map(|prefix| path.to_bytes_with_nul().strip_prefix(*prefix))?;
    let (digits, rest) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_digit())?);
    let rest = if rest == b"\0" { rest } else { rest.strip_prefix(b"/")? };
    Some((str::from_utf8(digits).ok()?.parse().ok()?, CStr::from_bytes_with_nul(rest).ok()?))
}

/// Whether an open file lies in one of `folders`.
pub(super) fn is_within(file: &OwnedFd, folders: &[PathBuf]) -> Result<bool> {
    let mut buffer = [0u8; MAX_PATH_BYTES];
    let length = fs::readlinkat_raw(fs::CWD, ProcPath::of(file).as_c_str(), &mut buffer[..])?;
    let path = Path::new(OsStr::from_bytes(&buffer[..length]));
    Ok(folders.iter().any(|folder| path.starts_with(folder)))
}
