//! Opens the folders below a root, one name at a time and without following a link, whatever their modes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::disk;

/// The permission bits that it takes to list a folder and to reach its entries.
pub(super) const READ_ACCESS: u32 = 0o500;
/// The permission bits that it takes to change a folder's entries.
pub(super) const WRITE_ACCESS: u32 = 0o700;

/// The mode that a folder gets once nothing below it is needed any more.
struct FinalMode {
    mode: u32,
    /// The mode that the folder was given for the time being, if `mode` is merely the one that it had before. Commands
    /// do leave folders that their owner may not use.
    widened_to: Option<u32>,
}

/// The root of one capture or restore. The folders below it get their final modes when it is dropped, at the latest.
pub(super) struct OpenRoot {
    pub handle: OwnedFd,
    final_modes: Mutex<BTreeMap<PathBuf, FinalMode>>,
}

impl OpenRoot {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { handle: disk::open_root(path)?, final_modes: Mutex::default() })
    }

    /// Returns a cursor that gives the owner the `access` bits of each folder that it opens.
    pub fn cursor(&self, access: u32) -> FolderCursor<'_> {
        FolderCursor { root: self, access, open: Vec::new() }
    }

    /// Has [`Self::set_final_modes`] give a folder this mode.
    pub fn defer_mode(&self, path: &Path, mode: u32) {
        self.final_modes.lock().insert(path.to_owned(), FinalMode { mode, widened_to: None });
    }

    /// Sets the deferred modes, and puts back those that were widened unless a command has set another mode since. A
    /// folder comes after its contents, because its mode may shut them off.
    pub fn set_final_modes(&self) -> io::Result<()> {
        let final_modes = std::mem::take(&mut *self.final_modes.lock());
        let mut cursor = self.cursor(0);
        let mut outcome = Ok(());
        for (path, FinalMode { mode, widened_to }) in final_modes.iter().rev() {
            let set = cursor.parent_of(path).and_then(|(parent, name)| match disk::status(parent, name)? {
                Some(status) if status.kind.is_dir() && widened_to.is_none_or(|widened| status.mode == widened) => {
                    disk::set_mode(parent, name, *mode)
                }
                _ => Ok(()),
            });
            if !set.as_ref().is_err_and(disk::was_replaced) {
                outcome = outcome.and(set);
            }
        }
        outcome
    }
}

impl Drop for OpenRoot {
    fn drop(&mut self) {
        // A mode is left only if the work has failed, and that failure is the one to report.
        let _ = self.set_final_modes();
    }
}

/// Keeps the folders on the way to the last path open, so that going through paths in order opens each folder once.
pub(super) struct FolderCursor<'a> {
    root: &'a OpenRoot,
    access: u32,
    open: Vec<(OsString, OwnedFd)>,
}

impl FolderCursor<'_> {
    pub fn folder(&mut self, path: &Path) -> io::Result<&OwnedFd> {
        let shared = self.open.iter().zip(path).take_while(|((open, _), name)| open == name).count();
        self.open.truncate(shared);
        for name in path.iter().skip(shared) {
            let handle = self.open_child(name)?;
            self.open.push((name.to_owned(), handle));
        }
        Ok(self.current())
    }

    /// Returns the folder that holds `path`, and the name in it.
    pub fn parent_of<'p>(&mut self, path: &'p Path) -> io::Result<(&OwnedFd, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.folder(parent)?, name))
    }

    fn current(&self) -> &OwnedFd {
        self.open.last().map_or(&self.root.handle, |(_, handle)| handle)
    }

    fn open_child(&self, name: &OsStr) -> io::Result<OwnedFd> {
        let parent = self.current();
        let status = disk::status(parent, name)?.ok_or(Errno::NOENT)?;
        if status.kind.is_dir() && status.mode & self.access != self.access {
            let widened = status.mode | self.access;
            let path = self.open.iter().map(|(name, _)| name.as_os_str()).chain([name]).collect();
            let mut final_modes = self.root.final_modes.lock();
            disk::set_mode(parent, name, widened)?;
            final_modes.entry(path).or_insert(FinalMode { mode: status.mode, widened_to: None }).widened_to =
                Some(widened);
        }
        disk::open_folder(parent, name)
    }
}
