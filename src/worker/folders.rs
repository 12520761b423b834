//! Who may use a thread's folder on this host, and when it leaves the disk. Everything here blocks.
//!
//! A holder locks the folder, and its modification time says when one last did. A folder leaves by being renamed, so
//! nobody opens half of one. The parent's lock keeps that rename from falling between a holder's finding the folder and
//! locking it: holders share it for that moment, and a sweep takes it alone.

use std::fs::{self, File, ReadDir, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::layout::create_private;
use crate::files::snapshot;

const ABANDONED: &str = "abandoned-";

/// Takes back a folder that a command has made unusable with `chmod`. Where that fails, so will what follows.
pub(super) fn reclaim(folder: &Path) {
    if folder.symlink_metadata().is_ok_and(|found| found.is_dir() && found.permissions().mode() & 0o700 != 0o700) {
        let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
    }
}

/// An open folder, which may be locked.
struct Handle(File);

impl Drop for Handle {
    fn drop(&mut self) {
        // Closing would not do: a command that is being forked shares the descriptor for a moment.
        let _ = self.0.unlock();
    }
}

fn parent(folder: &Path) -> &Path {
    folder.parent().unwrap_or(folder)
}

/// Shows sweeps, and other processes on this host, that the folder is in use.
pub(super) struct Lock(Handle);

impl Lock {
    pub fn take(folder: &Path) -> io::Result<Self> {
        create_private(parent(folder))?;
        let gate = Handle(File::open(parent(folder))?);
        // Where the file system has no locks, there is nothing to learn, and no sweep removes anything.
        while gate.0.lock_shared().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
        loop {
            create_private(folder)?;
            let handle = File::open(folder)?;
            if !matches!(handle.try_lock(), Err(TryLockError::WouldBlock)) {
                let _ = handle.set_modified(SystemTime::now());
                return Ok(Self(Handle(handle)));
            }
            // A holder that froze still has it, and its command may still be writing. It keeps the old folder.
            remove(&abandon(folder)?);
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Without it, the folder merely leaves early.
        let _ = self.0.0.set_modified(SystemTime::now());
    }
}

fn abandon(folder: &Path) -> io::Result<PathBuf> {
    let abandoned = folder.with_extension(format!("{ABANDONED}{:08x}", fastrand::u32(..)));
    fs::rename(folder, &abandoned).map(|()| abandoned)
}

fn remove(abandoned: &Path) {
    match snapshot::remove_all(abandoned) {
        Err(error) if !snapshot::was_replaced(&error) => {
            tracing::warn!(%error, folder = %abandoned.display(), "cannot remove a folder; will try again");
        }
        _ => {}
    }
}

/// A walk through the threads' folders that can be left off and taken up again.
#[derive(Default)]
pub(super) struct Round(Option<ReadDir>);

impl Round {
    /// The names of the next folders, which are fewer than `most` only as the round ends. The next call begins another.
    /// Removes the abandoned ones, and leaves alone what Holdfast did not make.
    pub fn next(&mut self, sessions: &Path, most: usize) -> io::Result<Vec<String>> {
        let mut entries = match self.0.take().map_or_else(|| fs::read_dir(sessions), Ok) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names = Vec::new();
        while names.len() < most {
            let Some(entry) = entries.next() else { return Ok(names) };
            let name = entry?.file_name().into_string().unwrap_or_default();
            match name.split_at_checked(32).filter(|(id, _)| id.bytes().all(|it| it.is_ascii_hexdigit())) {
                Some((_, "")) => names.push(name),
                Some((_, rest)) if rest.strip_prefix('.').is_some_and(|it| it.starts_with(ABANDONED)) => {
                    remove(&sessions.join(name));
                }
                _ => {}
            }
        }
        self.0 = Some(entries);
        Ok(names)
    }
}

/// Removes the folder if nobody has used it for that long, and gives whether it did.
pub(super) fn evict(folder: &Path, idle: Duration) -> bool {
    let is_idle = || io::Result::Ok(folder.symlink_metadata()?.modified()?.elapsed().unwrap_or_default() >= idle);
    let take_away = || {
        if !is_idle()? {
            return Ok(None);
        }
        reclaim(folder);
        let gate = Handle(File::open(parent(folder))?);
        gate.0.try_lock()?;
        let handle = Handle(File::open(folder)?);
        handle.0.try_lock()?;
        is_idle()?.then(|| abandon(folder)).transpose()
    };
    match take_away() {
        Ok(abandoned) => return abandoned.inspect(|folder| remove(folder)).is_some(),
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::NotFound) => {}
        Err(error) => tracing::warn!(%error, folder = %folder.display(), "cannot remove an idle folder"),
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_meets_each_folder_once_and_then_begins_again() {
        let sessions = tempfile::tempdir().unwrap();
        let mut round = Round::default();
        let names = Vec::from_iter((0..5).map(|number| format!("{number:032x}")));
        for name in names.iter().map(String::as_str).chain(["not ours"]) {
            fs::create_dir(sessions.path().join(name)).unwrap();
        }
        for _ in 0..2 {
            let parts = [(); 3].map(|()| round.next(sessions.path(), 2).unwrap());
            assert_eq!(parts.each_ref().map(Vec::len), [2, 2, 1]);
            let mut met = parts.concat();
            met.sort();
            assert_eq!(met, names);
        }
    }
}
