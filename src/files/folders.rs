//! Locks a thread's folder on this host, and removes folders that are idle. Every function here blocks.
//!
//! A lease holder locks the folder, and the folder's modification time says when it was last locked. A folder is
//! renamed before it is removed, so nobody opens a half-removed folder. A lock on the parent keeps that rename from
//! happening after a lease holder has found the folder but before it has locked the folder: lease holders share the
//! parent's lock for that moment, and eviction takes it exclusively.

use std::fs::{self, File, ReadDir, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::layout::create_private;
use crate::files::snapshot;

const ABANDONED_PREFIX: &str = "abandoned-";

/// Restores access to a folder that a command has made unusable with `chmod`. An error is ignored, because the next
/// operation on the folder then fails too.
pub fn restore_owner_access(folder: &Path) {
    if folder
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir() && metadata.permissions().mode() & 0o700 != 0o700)
    {
        let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
    }
}

/// An open folder, whose lock is released when this value is dropped.
struct UnlockOnDrop(File);

impl Drop for UnlockOnDrop {
    fn drop(&mut self) {
        // Closing the file is not enough, because a command that is being forked shares the descriptor for a moment.
        let _ = self.0.unlock();
    }
}

fn parent(folder: &Path) -> &Path {
    folder.parent().unwrap_or(folder)
}

/// Shows eviction, and other processes on this host, that a thread's folder is in use.
pub struct ThreadFolderLock(UnlockOnDrop);

impl ThreadFolderLock {
    pub fn take(folder: &Path) -> io::Result<Self> {
        create_private(parent(folder))?;
        let parent_lock = UnlockOnDrop(File::open(parent(folder))?);
        // Any other error means that the file system has no locks. Eviction then removes nothing, so no lock is needed.
        while parent_lock.0.lock_shared().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
        loop {
            create_private(folder)?;
            let handle = File::open(folder)?;
            if !matches!(handle.try_lock(), Err(TryLockError::WouldBlock)) {
                let _ = handle.set_modified(SystemTime::now());
                return Ok(Self(UnlockOnDrop(handle)));
            }
            // A frozen lease holder still has the lock, and its command may still be writing. That lease holder keeps
            // the old folder, and this lease holder gets a new folder.
            remove(&abandon(folder)?);
        }
    }
}

impl Drop for ThreadFolderLock {
    fn drop(&mut self) {
        // If this fails, the folder is merely evicted early.
        let _ = self.0.0.set_modified(SystemTime::now());
    }
}

/// Renames a folder out of the way at once, and returns the blocking work that removes it.
pub fn discard(folder: &Path) -> io::Result<impl FnOnce() + Send + use<>> {
    let abandoned = abandon(folder)?;
    Ok(move || remove(&abandoned))
}

fn abandon(folder: &Path) -> io::Result<PathBuf> {
    let abandoned = folder.with_extension(format!("{ABANDONED_PREFIX}{:08x}", fastrand::u32(..)));
    fs::rename(folder, &abandoned)?;
    Ok(abandoned)
}

fn remove(abandoned: &Path) {
    match snapshot::remove_all(abandoned) {
        Err(error) if !snapshot::was_replaced(&error) => {
            tracing::warn!(%error, folder = %abandoned.display(), "cannot remove a folder; will try again");
        }
        _ => {}
    }
}

/// A scan of the threads' folders that can be paused and resumed.
#[derive(Default)]
pub struct ThreadFolderScan(Option<ReadDir>);

impl ThreadFolderScan {
    /// Returns the names of up to `limit` more folders. Fewer names mean that the scan has ended, and the next call
    /// starts a new scan. Abandoned folders are removed on the way, and entries that Holdfast did not create are left
    /// alone.
    pub fn next_names(&mut self, sessions: &Path, limit: usize) -> io::Result<Vec<String>> {
        let mut entries = match self.0.take().map_or_else(|| fs::read_dir(sessions), Ok) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names = Vec::new();
        while names.len() < limit {
            let Some(entry) = entries.next() else { return Ok(names) };
            let name = entry?.file_name().into_string().unwrap_or_default();
            match name.split_at_checked(32).filter(|(id, _)| id.bytes().all(|byte| byte.is_ascii_hexdigit())) {
                Some((_, "")) => names.push(name),
                Some((_, rest))
                    if rest.strip_prefix('.').is_some_and(|suffix| suffix.starts_with(ABANDONED_PREFIX)) =>
                {
                    remove(&sessions.join(name));
                }
                _ => {}
            }
        }
        self.0 = Some(entries);
        Ok(names)
    }
}

/// Removes the folder if nobody has used it for the `idle` time. Returns whether the folder was removed.
pub fn evict(folder: &Path, idle: Duration) -> bool {
    let is_idle = || io::Result::Ok(folder.symlink_metadata()?.modified()?.elapsed().unwrap_or_default() >= idle);
    let try_abandon = || {
        if !is_idle()? {
            return Ok(None);
        }
        restore_owner_access(folder);
        let parent_lock = UnlockOnDrop(File::open(parent(folder))?);
        parent_lock.0.try_lock()?;
        let handle = UnlockOnDrop(File::open(folder)?);
        handle.0.try_lock()?;
        is_idle()?.then(|| abandon(folder)).transpose()
    };
    match try_abandon() {
        Ok(Some(abandoned)) => {
            remove(&abandoned);
            return true;
        }
        Ok(None) => {}
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::NotFound) => {}
        Err(error) => tracing::warn!(%error, folder = %folder.display(), "cannot remove an idle folder"),
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_returns_each_folder_once_and_then_begins_again() {
        let sessions = tempfile::tempdir().unwrap();
        let mut scan = ThreadFolderScan::default();
        let names = Vec::from_iter((0..5).map(|number| format!("{number:032x}")));
        for name in names.iter().map(String::as_str).chain(["not ours"]) {
            fs::create_dir(sessions.path().join(name)).unwrap();
        }
        for _ in 0..2 {
            let parts = [(); 3].map(|()| scan.next_names(sessions.path(), 2).unwrap());
            assert_eq!(parts.each_ref().map(Vec::len), [2, 2, 1]);
            let mut seen = parts.concat();
            seen.sort();
            assert_eq!(seen, names);
        }
    }
}
