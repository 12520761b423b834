//! The system calls that a walk makes. Each takes a folder's handle and one name, and follows no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::folder_entry::temporary_name;
pub(super) use crate::folder_entry::{read_link, set_mode};

/// `NONBLOCK` is set in case a pipe has just taken a file's place.
pub(in crate::files) const READ_FLAGS: OFlags =
    OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);
/// At this depth, a removal moves a folder up instead of descending further.
const MAX_REMOVAL_DEPTH: usize = 32;

/// Held while a file's mode is widened so that it can be opened.
static WIDENED_FILE: Mutex<()> = Mutex::new(());

/// The result of `stat` for one entry of a folder.
#[derive(Clone, Copy, Debug)]
pub(in crate::files) struct DirEntryStat {
    pub kind: FileType,
    /// The permission bits. For a file, the setuid and setgid bits are left out.
    pub mode: u32,
    pub size: u64,
    /// The modification time, in nanoseconds.
    pub modified: i64,
    /// The inode's change time, in nanoseconds.
    pub changed: i128,
    pub inode: i128,
    /// Whether the entry has another hard link.
    pub is_linked: bool,
}

pub(in crate::files) fn open_root(path: &Path) -> io::Result<OwnedFd> {
    Ok(fs::open(path, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?)
}

pub(in crate::files) fn open_folder(parent: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    Ok(fs::openat(parent, name, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?)
}

/// Returns `None` if the entry does not exist.
pub(in crate::files) fn status(parent: &OwnedFd, name: &OsStr) -> io::Result<Option<DirEntryStat>> {
    match fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        stat => Ok(Some(convert(&stat?))),
    }
}

pub(in crate::files) fn status_of(file: &File) -> io::Result<DirEntryStat> {
    Ok(convert(&fs::fstat(file)?))
}

fn convert(stat: &fs::Stat) -> DirEntryStat {
    // The widths of these numbers differ between systems.
    let nanoseconds = |seconds: i128, nanos: i128| seconds * 1_000_000_000 + nanos;
    let modified = nanoseconds(stat.st_mtime.into(), stat.st_mtime_nsec.into());
    let kind = FileType::from_raw_mode(stat.st_mode);
    let mode_mask = if kind.is_dir() { 0o7777 } else { 0o1777 };
    DirEntryStat {
        kind,
        mode: (u64::from(stat.st_mode) & mode_mask) as u32,
        size: stat.st_size.unsigned_abs(),
        modified: modified.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        changed: nanoseconds(stat.st_ctime.into(), stat.st_ctime_nsec.into()),
        inode: stat.st_ino.into(),
        is_linked: stat.st_nlink > 1,
    }
}

/// Returns each name with its kind, which some file systems leave unknown.
pub(in crate::files) fn list(folder: &OwnedFd) -> io::Result<Vec<(OsString, FileType)>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        match entry.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push((OsStr::from_bytes(name).to_owned(), entry.file_type())),
        }
    }
    Ok(names)
}

/// Opens a file for reading, even if its mode forbids that. Commands do leave files that their owner may not read.
pub(super) fn open_file(parent: &OwnedFd, name: &OsStr, status: &DirEntryStat) -> io::Result<File> {
    let open = || fs::openat(parent, name, READ_FLAGS, Mode::empty());
    let file = File::from(match open() {
        Err(Errno::ACCESS) if status.mode & 0o400 == 0 => {
            // Another thread may be doing the same to another name of the file.
            let _one_at_a_time = WIDENED_FILE.lock();
            set_mode(parent, name, status.mode | 0o400)?;
            let opened = open();
            set_mode(parent, name, status.mode)?;
            opened?
        }
        opened => opened?,
    });
    if status_of(&file)?.kind.is_file() { Ok(file) } else { Err(Errno::NOENT.into()) }
}

/// Returns whether the error means that a command has changed the entry since its `stat`.
pub fn was_replaced(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| {
        [
            Errno::NOENT,
            Errno::NOTDIR,
            Errno::LOOP,
            Errno::INVAL,
            Errno::NXIO,
            Errno::EXIST,
            Errno::NOTEMPTY,
            Errno::ISDIR,
        ]
        .contains(&errno)
    })
}

/// Removes a folder, whatever the modes and the depth of its contents. No command may be able to replace the folder
/// itself.
pub fn remove_all(folder: &Path) -> io::Result<()> {
    let (Some(parent), Some(name)) = (folder.parent(), folder.file_name()) else { return Err(Errno::INVAL.into()) };
    match fs::open(parent, OFlags::CLOEXEC | OFlags::DIRECTORY, Mode::empty()) {
        Err(Errno::NOENT) => Ok(()),
        parent => remove(&parent?, name),
    }
}

pub(super) fn remove(parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let mut names = vec![name.to_owned()];
    while let Some(name) = names.pop() {
        remove_below(parent, &name, 0, &mut |folder, deep_folder| {
            let new_name = OsString::from(temporary_name());
            fs::renameat(folder, deep_folder, parent, &new_name)?;
            names.push(new_name);
            Ok(())
        })?;
    }
    Ok(())
}

fn remove_below(
    parent: &OwnedFd,
    name: &OsStr,
    depth: usize,
    move_up: &mut dyn FnMut(&OwnedFd, &OsStr) -> io::Result<()>,
) -> io::Result<()> {
    let Some(status) = status(parent, name)? else { return Ok(()) };
    if !status.kind.is_dir() {
        return Ok(fs::unlinkat(parent, name, AtFlags::empty())?);
    }
    if status.mode & 0o700 != 0o700 {
        set_mode(parent, name, 0o700)?;
    }
    if depth == MAX_REMOVAL_DEPTH {
        return move_up(parent, name);
    }
    let folder = open_folder(parent, name)?;
    list(&folder)?.iter().try_for_each(|(child, _)| remove_below(&folder, child, depth + 1, move_up))?;
    Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}
