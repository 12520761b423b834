//! Writes and deletes.
//!
//! A reader sees a file's old content or its new, never a part. A change to an operator's folder is on the disk when it
//! returns; a thread's own folders are not synced.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::read::read_folder;
use super::resolve::{Access, Level, MAX_DEPTH, Node, READ, make_mount, open_folder, too_deep};
use super::{AgentPath, EntryKind, LastLink, Mount, Result, Sandbox, SandboxError};

#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    /// After links.
    pub path: AgentPath,
    pub created: bool,
}

impl Sandbox {
    /// Creates or replaces a file, through any link, making its parents. A replaced file keeps its mode.
    pub fn write(&self, path: &AgentPath, content: &mut dyn Read) -> Result<Written> {
        self.put(path, Access::Write, content)
    }

    /// Saves an oversized tool result, where the agent can read it but not change it.
    pub fn save_result(&self, name: &str, text: &str) -> Result<AgentPath> {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let path = AgentPath::results().child(&format!("{}.txt", name.chars().map(plain).collect::<String>()));
        Ok(self.put(&path, Access::Record, &mut text.as_bytes())?.path)
    }

    fn put(&self, path: &AgentPath, access: Access, content: &mut dyn Read) -> Result<Written> {
        let place = self.resolve(path, access, LastLink::Follow)?;
        let old = match place.node {
            Node::Missing => None,
            // Renaming over it would succeed, where the shell's write would not.
            Node::File(stat) if stat.st_mode & 0o222 == 0 => {
                return Err(SandboxError::denied(format!("{path} has no write permission in its mode")));
            }
            Node::File(stat) => Some(stat),
            Node::Folder(_) => return Err(SandboxError::invalid(format!("{path} is a folder, not a file"))),
            Node::Link | Node::Special => return Err(SandboxError::special(path)),
        };
        let mount = self.holder(&place.path, path)?;
        make_parents(place.levels, mount)
            .and_then(|parent| replace(&parent, place.path.name(), old.as_ref(), content, !mount.own))
            .map_err(|error| SandboxError::io(path, error))?;
        Ok(Written { path: place.path, created: old.is_none() })
    }

    /// Deletes a file, a link (not its target), or a folder with all that is in it. Returns the path after links.
    pub fn delete(&self, path: &AgentPath) -> Result<AgentPath> {
        let place = self.resolve(path, Access::Write, LastLink::Keep)?;
        let mount = self.holder(&place.path, path)?;
        let parent = place.parent().filter(|_| !matches!(place.node, Node::Missing));
        let parent = parent.ok_or_else(|| SandboxError::not_found(path))?;
        self.remove(parent, place.path.name().as_ref(), &place.path, matches!(place.node, Node::Folder(_)))?;
        if !mount.own {
            sync_folder(parent).map_err(|error| SandboxError::io(path, error))?;
        }
        Ok(place.path)
    }

    /// Refuses a delete that cannot be allowed, whatever is on disk. Does no I/O.
    pub fn check_delete(&self, path: &AgentPath) -> Result<()> {
        self.check_write(path).and(self.holder(path, path)).map(drop)
    }

    fn remove(&self, parent: &OwnedFd, name: &OsStr, path: &AgentPath, is_folder: bool) -> Result<()> {
        let failed = |errno| SandboxError::io(path, errno);
        if is_folder {
            if path.components().count() > MAX_DEPTH {
                return Err(too_deep(path));
            }
            let folder = open_folder(parent, name).map_err(failed)?;
            for child in read_folder(&folder, path)? {
                self.check_write(&child.path)?;
                self.remove(&folder, &child.name, &child.path, child.kind == EntryKind::Folder)?;
            }
        }
        match fs::unlinkat(parent, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() }) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(failed(errno)),
        }
    }

    /// The mount within which `path` can be replaced or removed.
    fn holder(&self, path: &AgentPath, asked: &AgentPath) -> Result<&Mount> {
        let mount = self.mounts.find(path).filter(|_| !self.leads_to_mount(path)).map(|(mount, _)| mount);
        mount.ok_or_else(|| SandboxError::denied(format!("{asked} is a mount point, or holds one, and has to stay")))
    }
}

/// Returns the handle of the last level.
fn make_parents(levels: Vec<Level>, mount: &Mount) -> io::Result<OwnedFd> {
    let mut levels = levels.into_iter().skip_while(|level| level.path != mount.at);
    let mut folder = match levels.next().and_then(|level| level.handle) {
        Some(handle) => handle,
        None => make_mount(mount)?,
    };
    for Level { path, handle } in levels {
        folder = match handle {
            Some(handle) => handle,
            None => {
                match fs::mkdirat(&folder, path.name(), Mode::from_raw_mode(0o777)) {
                    Ok(()) if !mount.own => sync_folder(&folder)?,
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(errno) => return Err(errno.into()),
                }
                open_folder(&folder, path.name())?
            }
        };
    }
    Ok(folder)
}

fn replace(parent: &OwnedFd, name: &str, old: Option<&Stat>, content: &mut dyn Read, sync: bool) -> io::Result<()> {
    let draft = format!(".holdfast-{:016x}.tmp", fastrand::u64(..));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    // The new content of a private file is private from the start.
    let mode = Mode::from_raw_mode(if old.is_some() { 0o600 } else { 0o666 });
    let mut file = File::from(fs::openat(parent, &draft, flags, mode)?);
    let mut finish = || {
        io::copy(content, &mut file)?;
        if let Some(old) = old {
            // Only root may give a file away, and only a member may set its group. Otherwise it becomes ours.
            let _ =
                fchown(&file, Some(old.st_uid), Some(old.st_gid)).or_else(|_| fchown(&file, None, Some(old.st_gid)));
            fs::fchmod(&file, Mode::from_raw_mode(old.st_mode & 0o777))?;
        }
        if sync {
            file.sync_all()?;
        }
        io::Result::Ok(fs::renameat(parent, &draft, parent, name)?)
    };
    finish().inspect_err(|_| {
        let _ = fs::unlinkat(parent, &draft, AtFlags::empty());
    })?;
    if sync { sync_folder(parent) } else { Ok(()) }
}

fn sync_folder(handle: &OwnedFd) -> io::Result<()> {
    match fs::openat(handle, ".", READ | OFlags::DIRECTORY, Mode::empty()).and_then(fs::fsync) {
        // Some network file systems cannot sync a folder.
        Ok(()) | Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
