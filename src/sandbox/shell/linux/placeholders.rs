//! Creates missing mount points: empty folders and files that exist only while a command needs them.
//!
//! Removing a mount point removes the mounts on it in every namespace, so the removal has to wait for the last command
//! that uses the mount point, in any server. Each such command holds a shared `flock` on the placeholder. A special
//! mode marks the placeholder, so that the last command recognises it, as does the next command after a crash. A
//! placeholder that a command has filled becomes an ordinary entry.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, Stat};
use rustix::io::Errno;

// The sticky bit means nothing where only the owner has rights, so no ordinary entry has these modes.
const FOLDER_MODE: u32 = 0o1700;
const FILE_MODE: u32 = 0o1600;

/// How often to try again while another command is removing a placeholder.
const MAX_ATTEMPTS: usize = 2000;
const RETRY_DELAY: Duration = Duration::from_millis(1);

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// The placeholders that one command uses, parents before their children. Drop this value once the command has ended.
#[derive(Default)]
pub struct MountPlaceholders(Vec<LockedPlaceholder>);

struct LockedPlaceholder {
    parent: OwnedFd,
    host: PathBuf,
    lock: OwnedFd,
    /// The mode to give the placeholder if it has been filled and stays.
    ordinary_mode: u32,
}

impl MountPlaceholders {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the host path is one of these placeholders.
    pub(super) fn contains(&self, host: &Path) -> bool {
        self.0.iter().any(|placeholder| placeholder.host == host)
    }

    /// Ensures that `path` below `host` exists, as a folder or else as a file, and has no link on the way.
    pub(super) fn ensure(&mut self, host: &Path, path: &Path, folder: bool) -> io::Result<()> {
        let mut parent = fs::open(host, NO_LINK | OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        let host_mode = fs::fstat(&parent)?.st_mode;
        let mut names = path.iter().peekable();
        let mut entry = host.to_owned();
        while let Some(name) = names.next() {
            entry.push(name);
            parent = self.open_or_create(parent, &entry, folder || names.peek().is_some(), host_mode)?;
        }
        Ok(())
    }

    /// Opens the entry `host` through its `parent`, creating a placeholder if it is missing, and locks the entry if it
    /// is a placeholder.
    fn open_or_create(&mut self, parent: OwnedFd, host: &Path, folder: bool, host_mode: u32) -> io::Result<OwnedFd> {
        let name = name_of(host);
        for _ in 0..MAX_ATTEMPTS {
            let handle = match fs::openat(&parent, name, NO_LINK | OFlags::PATH, Mode::empty()) {
                Err(Errno::NOENT) => {
                    create_placeholder(&parent, name, folder)?;
                    continue;
                }
                opened => opened?,
            };
            let stat = fs::fstat(&handle)?;
            if kind(&stat) == FileType::Symlink || (kind(&stat) == FileType::Directory) != folder {
                return Err(Errno::NOTDIR.into());
            }
            if !is_placeholder(&stat) {
                return Ok(handle);
            }
            // NFS grants an exclusive lock only on a file that is open for writing.
            let access = if folder { OFlags::DIRECTORY } else { OFlags::RDWR | OFlags::NONBLOCK };
            let lock = match fs::openat(&parent, name, NO_LINK | access, Mode::empty()) {
                Err(Errno::NOENT) => continue,
                opened => opened?,
            };
            // On a file system without locks, nobody gets the exclusive lock either, so the placeholder stays.
            if fs::flock(&lock, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK) {
                std::thread::sleep(RETRY_DELAY);
            } else if is_at(&stat, &parent, name) {
                let ordinary_mode = host_mode & if folder { 0o2777 } else { 0o666 };
                self.0.push(LockedPlaceholder { parent, host: host.into(), lock, ordinary_mode });
                return Ok(handle);
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl Drop for MountPlaceholders {
    fn drop(&mut self) {
        while let Some(placeholder) = self.0.pop() {
            if let Err(errno) = placeholder.release() {
                tracing::debug!(%errno, name = ?name_of(&placeholder.host), "a mount point stays");
            }
        }
    }
}

impl LockedPlaceholder {
    /// Removes the placeholder if no other command uses it, or makes it an ordinary entry if it has been filled.
    fn release(&self) -> rustix::io::Result<()> {
        // Unlock first, so that when two commands end together, one of them gets the exclusive lock.
        fs::flock(&self.lock, FlockOperation::Unlock)?;
        fs::flock(&self.lock, FlockOperation::NonBlockingLockExclusive)?;
        let stat = fs::fstat(&self.lock)?;
        let name = name_of(&self.host);
        if !is_placeholder(&stat) || !is_at(&stat, &self.parent, name) {
            return Ok(());
        }
        let removed = match kind(&stat) {
            FileType::Directory => fs::unlinkat(&self.parent, name, AtFlags::REMOVEDIR),
            _ if stat.st_size == 0 => fs::unlinkat(&self.parent, name, AtFlags::empty()),
            _ => Err(Errno::NOTEMPTY),
        };
        match removed {
            Err(Errno::NOTEMPTY | Errno::EXIST) => fs::fchmod(&self.lock, Mode::from_raw_mode(self.ordinary_mode)),
            other => other,
        }
    }
}

fn create_placeholder(parent: &OwnedFd, name: &OsStr, folder: bool) -> rustix::io::Result<()> {
    let made = if folder {
        fs::mkdirat(parent, name, Mode::from_raw_mode(FOLDER_MODE))
    } else {
        fs::openat(parent, name, NO_LINK | OFlags::CREATE | OFlags::EXCL, Mode::from_raw_mode(FILE_MODE)).map(drop)
    };
    if made == Err(Errno::EXIST) { Ok(()) } else { made }
}

fn name_of(host: &Path) -> &OsStr {
    host.file_name().unwrap_or_default()
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn is_placeholder(stat: &Stat) -> bool {
    matches!(
        (kind(stat), stat.st_mode & 0o1777),
        (FileType::Directory, FOLDER_MODE) | (FileType::RegularFile, FILE_MODE)
    )
}

fn is_at(stat: &Stat, parent: &OwnedFd, name: &OsStr) -> bool {
    let found = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
    found.is_ok_and(|found| found.st_dev == stat.st_dev && found.st_ino == stat.st_ino)
}
