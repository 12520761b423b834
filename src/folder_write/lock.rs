//! Lets the writers and readers of one folder take turns, across the processes of a host.
//!
//! The lock is on the folder itself, so it needs no file and ends with its process.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::CWD;

use super::disk;
use super::error::{FolderWriteError, Result, at_path};

/// Any program can lock a folder, so the wait has an end.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_millis(5);

/// Keeps every write out of a folder until it is dropped, including one by its own holder.
pub struct FolderLock {
    pub(super) root: File,
}

#[derive(Clone, Copy)]
pub(super) enum LockKind {
    Shared,
    Exclusive,
}

impl FolderLock {
    /// `folder` is canonical. If a link has taken the place of any part of it, the folder counts as gone.
    pub(super) fn acquire(folder: &Path, kind: LockKind, timeout: Duration) -> Result<Self> {
        let deadline = Instant::now() + timeout;
        loop {
            let root = disk::open_folder(CWD, folder.as_os_str()).map_err(at_path("."))?;
            let root = root.filter(|_| folder.canonicalize().is_ok_and(|real| real == folder));
            let root = root.ok_or(FolderWriteError::FolderGone)?;
            let attempt = match kind {
                LockKind::Shared => root.try_lock_shared(),
                LockKind::Exclusive => root.try_lock(),
            };
            match attempt {
                Ok(()) => return Ok(Self { root }),
                Err(TryLockError::Error(error)) => return Err(at_path(".")(error)),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Err(FolderWriteError::Busy),
                Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY_DELAY),
            }
        }
    }
}

impl Drop for FolderLock {
    /// Closing may not release the lock, because a process that is being started briefly shares the descriptor.
    fn drop(&mut self) {
        let _ = self.root.unlock();
    }
}
