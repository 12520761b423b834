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

/// A folder whose mode was widened, because commands do leave folders that their owner may not use.
struct WidenedMode {
    original: u32,
    granted: u32,
}

/// The root of one capture or restore. The modes that were widened below it are put back when it is dropped.
pub(super) struct OpenRoot {
    pub handle: OwnedFd,
    widened: Mutex<BTreeMap<PathBuf, WidenedMode>>,
}

impl OpenRoot {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { handle: disk::open_root(path)?, widened: Mutex::default() })
    }

    /// Returns a cursor that gives the owner the `access` bits of each folder that it opens.
    pub fn cursor(&self, access: u32) -> FolderCursor<'_> {
        FolderCursor { root: self, access, open: Vec::new() }
    }

    /// Lets a folder keep the mode that it has now.
    pub fn keep_mode(&self, path: &Path) {
        self.widened.lock().remove(path);
    }

    /// Puts back the modes that were widened, except where a command has set another mode since.
    pub fn narrow_modes(&self) -> io::Result<()> {
        let widened = std::mem::take(&mut *self.widened.lock());
        let mut cursor = self.cursor(0);
        let mut outcome = Ok(());
        for (path, mode) in widened.iter().rev() {
            let narrowed = cursor.parent_of(path).and_then(|(parent, name)| match disk::status(parent, name)? {
                Some(status) if status.kind.is_dir() && status.mode == mode.granted => {
                    disk::set_mode(parent, name, mode.original)
                }
                _ => Ok(()),
            });
            if !narrowed.as_ref().is_err_and(disk::was_replaced) {
                outcome = outcome.and(narrowed);
            }
        }
        outcome
    }
}

impl Drop for OpenRoot {
    fn drop(&mut self) {
        // A mode is left only if the work has failed, and that failure is the one to report.
        let _ = self.narrow_modes();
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
            let granted = status.mode | self.access;
            let path = self.open.iter().map(|(name, _)| name.as_os_str()).chain([name]).collect();
            let mut widened = self.root.widened.lock();
            disk::set_mode(parent, name, granted)?;
            widened.entry(path).or_insert(WidenedMode { original: status.mode, granted }).granted = granted;
        }
        disk::open_folder(parent, name)
    }
}
