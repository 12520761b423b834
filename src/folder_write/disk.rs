//! Reads, moves and syncs the entries of open folders. Nothing here follows a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::faults::fault_point;
use super::names::MAX_DEPTH;

const READ_FLAGS: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);
/// For more entries than this, one sync of the whole file system is quicker than one for each.
const MAX_SINGLE_SYNCS: usize = 64;

/// One name in an open folder. Nothing need be there.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub folder: &'a File,
    pub name: &'a OsStr,
}

/// A digest of an entry's kind, mode and content, and of everything below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint(String);

impl Fingerprint {
    pub fn of_file(mode: u32, content: blake3::Hash) -> Self {
        Self(format!("file {mode:o} {content}"))
    }

    pub fn of_link(target: &Path) -> Self {
        Self(format!("link {}", blake3::hash(target.as_os_str().as_bytes())))
    }

    /// Stands for a pipe, a device, or something that cannot be read. No step of a write expects it.
    fn unknown() -> Self {
        Self("unknown".into())
    }
}

impl<'a> Entry<'a> {
    pub fn new(folder: &'a File, name: &'a (impl AsRef<OsStr> + ?Sized)) -> Self {
        Self { folder, name: name.as_ref() }
    }

    /// Returns the entry with the last name of `path`, in a folder that [`open_parent`] has opened.
    pub fn last_of(parent: &'a File, path: &'a Path) -> Self {
        Self { folder: parent, name: path.file_name().unwrap_or_default() }
    }

    pub fn status(self) -> io::Result<Option<Stat>> {
        match fs::statat(self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            status => Ok(Some(status?)),
        }
    }

    /// Returns `None` for anything but a regular file.
    pub fn open_file(self) -> io::Result<Option<File>> {
        let file = match fs::openat(self.folder, self.name, READ_FLAGS, Mode::empty()) {
            Err(Errno::NOENT | Errno::LOOP) => return Ok(None),
            opened => File::from(opened?),
        };
        Ok(file.metadata()?.is_file().then_some(file))
    }

    pub fn open_folder(self) -> io::Result<Option<File>> {
        open_folder(self.folder, self.name)
    }

    /// Returns `None` for anything but a link.
    pub fn read_link(self) -> io::Result<Option<PathBuf>> {
        match fs::readlinkat(self.folder, self.name, Vec::new()) {
            Err(Errno::NOENT | Errno::INVAL) => Ok(None),
            target => Ok(Some(OsString::from_vec(target?.into_bytes()).into())),
        }
    }

    /// Creates a file that only its owner can read.
    pub fn create_file(self) -> io::Result<File> {
        fault_point()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self.folder, self.name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn create_folder(self, mode: Mode) -> io::Result<File> {
        fault_point()?;
        fs::mkdirat(self.folder, self.name, mode)?;
        self.open_folder()?.ok_or_else(|| Errno::NOENT.into())
    }

    /// Returns `None` if nothing is there.
    pub fn fingerprint(self) -> io::Result<Option<Fingerprint>> {
        self.fingerprint_at(0)
    }

    fn fingerprint_at(self, depth: usize) -> io::Result<Option<Fingerprint>> {
        let Some(status) = self.status()? else { return Ok(None) };
        let read = || -> io::Result<Option<Fingerprint>> {
            match kind_of(&status) {
                FileType::Symlink => Ok(self.read_link()?.map(|target| Fingerprint::of_link(&target))),
                FileType::RegularFile => {
                    let Some(file) = self.open_file()? else { return Ok(None) };
                    let mut hasher = blake3::Hasher::new();
                    io::copy(&mut &file, &mut hasher)?;
                    Ok(Some(Fingerprint::of_file(mode_of(&fs::fstat(&file)?), hasher.finalize())))
                }
                FileType::Directory if depth < MAX_DEPTH => {
                    let Some(folder) = self.open_folder()? else { return Ok(None) };
                    let mut hasher = blake3::Hasher::new();
                    for name in list(&folder)? {
                        if let Some(inner) = Entry::new(&folder, &name).fingerprint_at(depth + 1)? {
                            hasher.update(name.as_bytes()).update(&[0]).update(inner.0.as_bytes()).update(&[0]);
                        }
                    }
                    Ok(Some(Fingerprint(format!("folder {:o} {}", mode_of(&status), hasher.finalize()))))
                }
                _ => Ok(None),
            }
        };
        match read() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Some(Fingerprint::unknown())),
            found => Ok(Some(found?.unwrap_or_else(Fingerprint::unknown))),
        }
    }

    /// Renames the entry, unless something is at `to`. Returns `false` if that is so, or if the entry is gone.
    pub fn move_to(self, to: Entry<'_>) -> io::Result<bool> {
        fault_point()?;
        let moved = match fs::renameat_with(self.folder, self.name, to.folder, to.name, RenameFlags::NOREPLACE) {
            // Some file systems, such as NFS, cannot check and rename in one step.
            Err(error) if is_unsupported(error) => match to.status()? {
                Some(_) => Err(Errno::EXIST),
                None => fs::renameat(self.folder, self.name, to.folder, to.name),
            },
            moved => moved,
        };
        match moved {
            Ok(()) => Ok(true),
            Err(Errno::EXIST | Errno::NOENT) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Lets two entries change places in one step. Returns `false` if either is gone.
    pub fn exchange(self, other: Entry<'_>) -> io::Result<bool> {
        fault_point()?;
        match fs::renameat_with(self.folder, self.name, other.folder, other.name, RenameFlags::EXCHANGE) {
            Ok(()) => Ok(true),
            Err(Errno::NOENT) => Ok(false),
            Err(error) if is_unsupported(error) => Err(ErrorKind::Unsupported.into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Removes the entry if it is an empty folder.
    pub fn remove_empty_folder(self) -> io::Result<()> {
        fault_point()?;
        match fs::unlinkat(self.folder, self.name, AtFlags::REMOVEDIR) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// Removes the entry and everything below it. This is only for what lies in the scratch folder.
    pub fn remove_all(self) -> io::Result<()> {
        self.remove_all_at(0)
    }

    fn remove_all_at(self, depth: usize) -> io::Result<()> {
        let mut flags = AtFlags::empty();
        if let Some(folder) = self.open_folder()? {
            flags = AtFlags::REMOVEDIR;
            if depth <= MAX_DEPTH {
                list(&folder)?.iter().try_for_each(|name| Entry::new(&folder, name).remove_all_at(depth + 1))?;
            }
        }
        fault_point()?;
        match fs::unlinkat(self.folder, self.name, flags) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }
}

/// Returns `None` if nothing is there, or anything but a folder.
pub(super) fn open_folder(parent: impl AsFd, name: &OsStr) -> io::Result<Option<File>> {
    match fs::openat(parent, name, READ_FLAGS | OFlags::DIRECTORY, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        opened => Ok(Some(opened?.into())),
    }
}

/// Opens the folder at a relative path. Returns `None` if the way to it leads through anything but folders.
pub(super) fn open_below(root: &File, path: &Path) -> io::Result<Option<File>> {
    let mut folder = root.try_clone()?;
    for name in path {
        let Some(inner) = open_folder(&folder, name)? else { return Ok(None) };
        folder = inner;
    }
    Ok(Some(folder))
}

pub(super) fn open_parent(root: &File, path: &Path) -> io::Result<Option<File>> {
    open_below(root, path.parent().unwrap_or(path))
}

/// Returns the names in a folder, in order.
pub(super) fn list(folder: &File) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    names.sort();
    Ok(names)
}

pub(super) fn kind_of(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

pub(super) fn mode_of(status: &Stat) -> u32 {
    // The width of a mode differs between systems.
    (u64::from(status.st_mode) & 0o777) as u32
}

fn is_unsupported(error: Errno) -> bool {
    [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP].contains(&error)
}

/// Makes a file, or the names in a folder, last through a power cut.
pub(super) fn sync(file: &File) -> io::Result<()> {
    fault_point()?;
    match file.sync_all() {
        // Some file systems cannot sync a folder.
        Err(error) if Errno::from_io_error(&error).is_some_and(is_unsupported) => Ok(()),
        synced => synced,
    }
}

/// Makes several files and folders of one file system last through a power cut, with few waits for the disk.
pub(super) struct SyncBatch {
    syncs_each: bool,
}

impl SyncBatch {
    pub fn for_count(count: usize) -> Self {
        Self { syncs_each: count <= MAX_SINGLE_SYNCS || !cfg!(target_os = "linux") }
    }

    pub fn add(&self, file: &File) -> io::Result<()> {
        if !self.syncs_each {
            return Ok(());
        }
        // On macOS this leaves out the slow flush of the drive's cache, which `finish` makes once.
        match fs::fsync(file) {
            Err(error) if !is_unsupported(error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Syncs `folder` too.
    pub fn finish(&self, folder: &File) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if !self.syncs_each {
            fs::syncfs(folder)?;
        }
        sync(folder)
    }
}
