//! Gives a command POSIX shared memory, named semaphores and `tmpfile` under Landlock.
//!
//! The C library keeps these in `/dev/shm` and `/tmp`, which the whole machine shares, and which Landlock therefore
//! keeps closed. Seccomp cannot see a path, so it suspends the calls that have the flags which the C library uses. For a
//! name in `/dev/shm`, the supervisor answers with a file that lives in memory, and ends with the command. It leaves a
//! call on any other path to the kernel, where Landlock judges it as usual. Nothing allocates in the supervisor.

use std::ffi::{CString, c_int, c_long};
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{O_ACCMODE, O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDWR, O_TMPFILE};
use rustix::fs::{self, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::bpf::{ArgumentTest, SeccompRules};
use super::calling_thread::{CallingThread, ProcPath};
use super::suspended_call::{CallOutcome, SuspendedCall};

/// How many names a command can have in `/dev/shm` at one time.
const MAX_NAMES: usize = 2048;
const FOLDER: &[u8] = b"/dev/shm/";
/// The folder, the longest name, and a NUL.
const MAX_PATH_BYTES: usize = FOLDER.len() + 256;

/// The ways in which the C library opens these files.
const OPEN_PATTERNS: [FlagPattern; 4] = [
    // `shm_open`
    FlagPattern { set: O_NOFOLLOW | O_CLOEXEC, clear: O_DIRECTORY | O_PATH },
    // `sem_open`, for a semaphore that exists
    FlagPattern { set: O_NOFOLLOW | O_RDWR, clear: 0 },
    // `sem_open`, for a new one
    FlagPattern { set: O_RDWR | O_CREAT | O_EXCL, clear: 0 },
    // `tmpfile`
    FlagPattern { set: O_TMPFILE, clear: 0 },
];

struct FlagPattern {
    set: c_int,
    clear: c_int,
}

#[derive(Clone, Copy)]
enum PathOperation {
    Open,
    Link,
    Unlink,
}

/// A system call on a path.
struct PathCall {
    number: c_long,
    operation: PathOperation,
    /// Whether a folder's descriptor comes before each path.
    takes_folders: bool,
}

const CALLS: &[PathCall] = &[
    PathCall { number: libc::SYS_openat, operation: PathOperation::Open, takes_folders: true },
    #[cfg(target_arch = "x86_64")]
    PathCall { number: libc::SYS_open, operation: PathOperation::Open, takes_folders: false },
    #[cfg(target_arch = "x86_64")]
    PathCall { number: libc::SYS_link, operation: PathOperation::Link, takes_folders: false },
    #[cfg(target_arch = "x86_64")]
    PathCall { number: libc::SYS_unlink, operation: PathOperation::Unlink, takes_folders: false },
    #[cfg(not(target_arch = "x86_64"))]
    PathCall { number: libc::SYS_linkat, operation: PathOperation::Link, takes_folders: true },
    #[cfg(not(target_arch = "x86_64"))]
    PathCall { number: libc::SYS_unlinkat, operation: PathOperation::Unlink, takes_folders: true },
];

/// Adds the rules that pass the calls which may concern shared memory to the supervisor.
pub(super) fn add_rules(rules: &mut SeccompRules) {
    for &PathCall { number, operation, takes_folders } in CALLS {
        let no_folder = Vec::from_iter(takes_folders.then(|| ArgumentTest::equals(0, libc::AT_FDCWD)));
        let PathOperation::Open = operation else {
            rules.add(libc::SECCOMP_RET_USER_NOTIF, &[number], &no_folder);
            continue;
        };
        for FlagPattern { set, clear } in OPEN_PATTERNS {
            let flags = ArgumentTest::masked(usize::from(takes_folders) + 1, set | clear, set);
            rules.add(libc::SECCOMP_RET_USER_NOTIF, &[number], &[&[flags], &no_folder[..]].concat());
        }
    }
}

/// One command's `/dev/shm`.
pub(super) struct SharedMemory {
    files: Vec<NamedFile>,
    /// The thread's own temporary folder, if the command may write to it.
    tmp: Option<CString>,
}

struct NamedFile {
    name: blake3::Hash,
    /// A descriptor of the supervisor's. The server drops this value, and must not close its own of that number.
    descriptor: RawFd,
}

impl SharedMemory {
    pub fn new(tmp: Option<&Path>) -> io::Result<Self> {
        let tmp = tmp.map(|path| CString::new(path.as_os_str().as_bytes())).transpose()?;
        Ok(Self { files: Vec::with_capacity(MAX_NAMES), tmp })
    }

    /// Returns `None` for a call that [`add_rules`] does not name.
    pub fn perform(&mut self, call: &SuspendedCall) -> Option<Result<CallOutcome>> {
        let path_call = CALLS.iter().find(|known| known.number == call.number)?;
        Some(self.perform_if_own(call, path_call).unwrap_or(Ok(CallOutcome::LeftToKernel)))
    }

    /// Returns `None` for a call on any other path.
    fn perform_if_own(&mut self, call: &SuspendedCall, path_call: &PathCall) -> Option<Result<CallOutcome>> {
        let caller = CallingThread::open(call).ok()?;
        let folders = usize::from(path_call.takes_folders);
        let arguments = &call.arguments[folders..];
        let mut buffer = [0; MAX_PATH_BYTES];
        let path = caller.read_text(arguments[0], &mut buffer).ok()?.to_bytes();
        Some(match path_call.operation {
            PathOperation::Open => {
                let flags = arguments[1] as c_int;
                let opened = if path == b"/tmp" && flags & O_TMPFILE == O_TMPFILE {
                    let flags = OFlags::from_bits_retain((flags & (O_TMPFILE | O_ACCMODE | O_EXCL)) as u32);
                    fs::open(self.tmp.as_deref()?, flags | OFlags::NOFOLLOW, Mode::RUSR | Mode::WUSR)
                } else {
                    self.open(name_in_folder(path)?, flags)
                };
                let given = opened.and_then(|file| call.give_descriptor(&file, flags & O_CLOEXEC != 0));
                given.map(|descriptor| CallOutcome::Returns(descriptor.into()))
            }
            PathOperation::Link => {
                let existing = name_in_folder(path)?;
                let new_path = caller.read_text(arguments[1 + folders], &mut buffer).ok()?;
                self.link(existing, name_in_folder(new_path.to_bytes())?)
            }
            PathOperation::Unlink => self.unlink(name_in_folder(path)?),
        })
    }

    fn find(&self, name: blake3::Hash) -> Result<BorrowedFd<'_>> {
        let file = self.files.iter().find(|file| file.name == name).ok_or(Errno::NOENT)?;
        // SAFETY: the descriptor is open until its entry is removed.
        Ok(unsafe { BorrowedFd::borrow_raw(file.descriptor) })
    }

    fn insert(&mut self, name: blake3::Hash, file: OwnedFd) -> Result<()> {
        if self.find(name).is_ok() {
            return Err(Errno::EXIST);
        }
        if self.files.len() == MAX_NAMES {
            return Err(Errno::NOSPC);
        }
        self.files.push(NamedFile { name, descriptor: file.into_raw_fd() });
        Ok(())
    }

    fn open(&mut self, name: blake3::Hash, flags: c_int) -> Result<OwnedFd> {
        if flags & O_CREAT != 0 && (flags & O_EXCL != 0 || self.find(name).is_err()) {
            self.insert(name, fs::memfd_create(c"shm", MemfdFlags::CLOEXEC)?)?;
        }
        // Opening the file anew gives the caller an access mode and a position of its own.
        let flags = OFlags::from_bits_retain((flags & (O_ACCMODE | libc::O_TRUNC | libc::O_APPEND)) as u32);
        fs::open(ProcPath::of(&self.find(name)?).as_c_str(), flags, Mode::empty())
    }

    fn link(&mut self, existing: blake3::Hash, name: blake3::Hash) -> Result<CallOutcome> {
        let file = rustix::io::dup(self.find(existing)?)?;
        self.insert(name, file).map(|()| CallOutcome::DONE)
    }

    fn unlink(&mut self, name: blake3::Hash) -> Result<CallOutcome> {
        let position = self.files.iter().position(|file| file.name == name).ok_or(Errno::NOENT)?;
        // SAFETY: the entry owned the descriptor, and is gone.
        drop(unsafe { OwnedFd::from_raw_fd(self.files.swap_remove(position).descriptor) });
        Ok(CallOutcome::DONE)
    }
}

/// Identifies the entry of `/dev/shm` that `path` names. A hash takes less room than the longest name.
fn name_in_folder(path: &[u8]) -> Option<blake3::Hash> {
    path.strip_prefix(FOLDER).filter(|name| !name.is_empty() && !name.contains(&b'/')).map(blake3::hash)
}
