//! Mount points that are not on disk: empty folders and files that last only while a command needs them.
//!
//! Removing a mount point lifts the mounts on it in every namespace, so it has to wait for the last command that uses
//! it, in whichever server. Each holds a shared `flock` on it. Its mode marks it, so that the last one knows it for a
//! placeholder, and so does the next command after a crash. One that a command has filled becomes an ordinary entry.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, Stat};
use rustix::io::Errno;

// The sticky bit means nothing where only the owner has rights, so no ordinary entry has these modes.
const FOLDER_MODE: u32 = 0o1700;
const FILE_MODE: u32 = 0o1600;

/// For waiting on a placeholder that another command is removing.
const TRIES: usize = 2000;
const PAUSE: Duration = Duration::from_millis(1);

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// Those that one command uses, each after its parent. Drop it once the command has ended.
#[derive(Default)]
pub struct Placeholders(Vec<Held>);

struct Held {
    parent: OwnedFd,
    name: OsString,
    lock: OwnedFd,
    /// For one that stays.
    ordinary_mode: u32,
}

impl Placeholders {
    /// Sees to it that a folder, or else a file, is at `path` below `host`, with no link on the way.
    pub(super) fn hold(&mut self, host: &Path, path: &Path, folder: bool) -> io::Result<()> {
        let mut parent = fs::open(host, NO_LINK | OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        let host_mode = fs::fstat(&parent)?.st_mode;
        let mut names = path.iter().peekable();
        while let Some(name) = names.next() {
            parent = self.step(parent, name, folder || names.peek().is_some(), host_mode)?;
        }
        Ok(())
    }

    fn step(&mut self, parent: OwnedFd, name: &OsStr, folder: bool, host_mode: u32) -> io::Result<OwnedFd> {
        for _ in 0..TRIES {
            let handle = match fs::openat(&parent, name, NO_LINK | OFlags::PATH, Mode::empty()) {
                Err(Errno::NOENT) => {
                    make(&parent, name, folder)?;
                    continue;
                }
                opened => opened?,
            };
            let stat = fs::fstat(&handle)?;
            if kind(&stat) == FileType::Symlink || (kind(&stat) == FileType::Directory) != folder {
                return Err(Errno::NOTDIR.into());
            }
            if !is_marked(&stat) {
                return Ok(handle);
            }
            // NFS gives an exclusive lock only on a file that is open for writing.
            let access = if folder { OFlags::DIRECTORY } else { OFlags::RDWR | OFlags::NONBLOCK };
            let lock = match fs::openat(&parent, name, NO_LINK | access, Mode::empty()) {
                Err(Errno::NOENT) => continue,
                opened => opened?,
            };
            // Where the file system has no locks, nobody gets the exclusive one either, and the placeholder stays.
            if fs::flock(&lock, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK) {
                std::thread::sleep(PAUSE);
            } else if is_at(&stat, &parent, name) {
                let ordinary_mode = host_mode & if folder { 0o2777 } else { 0o666 };
                self.0.push(Held { parent, name: name.into(), lock, ordinary_mode });
                return Ok(handle);
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        while let Some(held) = self.0.pop() {
            if let Err(errno) = held.release() {
                tracing::debug!(%errno, name = ?held.name, "a mount point stays");
            }
        }
    }
}

impl Held {
    fn release(&self) -> rustix::io::Result<()> {
        // In this order, of two that end together one gets the lock.
        fs::flock(&self.lock, FlockOperation::Unlock)?;
        fs::flock(&self.lock, FlockOperation::NonBlockingLockExclusive)?;
        let stat = fs::fstat(&self.lock)?;
        if !is_marked(&stat) || !is_at(&stat, &self.parent, &self.name) {
            return Ok(());
        }
        let removed = match kind(&stat) {
            FileType::Directory => fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR),
            _ if stat.st_size == 0 => fs::unlinkat(&self.parent, &self.name, AtFlags::empty()),
            _ => Err(Errno::NOTEMPTY),
        };
        match removed {
            Err(Errno::NOTEMPTY | Errno::EXIST) => fs::fchmod(&self.lock, Mode::from_raw_mode(self.ordinary_mode)),
            other => other,
        }
    }
}

fn make(parent: &OwnedFd, name: &OsStr, folder: bool) -> rustix::io::Result<()> {
    let made = if folder {
        fs::mkdirat(parent, name, Mode::from_raw_mode(FOLDER_MODE))
    } else {
        fs::openat(parent, name, NO_LINK | OFlags::CREATE | OFlags::EXCL, Mode::from_raw_mode(FILE_MODE)).map(drop)
    };
    if made == Err(Errno::EXIST) { Ok(()) } else { made }
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn is_marked(stat: &Stat) -> bool {
    matches!(
        (kind(stat), stat.st_mode & 0o1777),
        (FileType::Directory, FOLDER_MODE) | (FileType::RegularFile, FILE_MODE)
    )
}

fn is_at(stat: &Stat, parent: &OwnedFd, name: &OsStr) -> bool {
    let found = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
    found.is_ok_and(|found| (found.st_dev, found.st_ino) == (stat.st_dev, stat.st_ino))
}
