//! Writes and deletes.
//!
//! A reader sees a file's old content or its new, never a part. A change to an operator's folder is on the disk when it
//! returns; a thread's own folders are not synced. A change is first prepared, which refuses what it can and alters
//! nothing, and then carried out.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::access::Access;
use super::read::{kind_of, read_folder};
use super::resolve::{Level, MAX_DEPTH, Node, Place, READ, make_mount, open_folder, too_deep};
use super::{AgentPath, EntryKind, LastLink, Mount, Operation, Result, Sandbox, SandboxError};
use crate::folder_entry::draft_name;

#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    /// After links.
    pub path: AgentPath,
    pub created: bool,
}

/// A write that nothing forbids.
pub struct Writing<'a> {
    asked: &'a AgentPath,
    place: Place,
    mount: &'a Mount,
    old: Option<Stat>,
}

impl Writing<'_> {
    /// What it will have done.
    pub fn outcome(&self) -> Written {
        Written { path: self.place.path.clone(), created: self.old.is_none() }
    }

    /// If it fails, it may have made parent folders.
    pub fn carry_out(self, content: &mut dyn Read) -> Result<Written> {
        let written = self.outcome();
        let Self { asked, place, mount, old } = self;
        make_parents(place.levels, mount)
            .and_then(|parent| replace(&parent, place.path.name(), old.as_ref(), content, !mount.own))
            .map_err(|error| SandboxError::io(asked, error))?;
        Ok(written)
    }
}

/// A delete that nothing forbids.
pub struct Deleting<'a> {
    sandbox: &'a Sandbox,
    parent: OwnedFd,
    sync: bool,
    /// After links.
    pub path: AgentPath,
    pub kind: EntryKind,
    /// Whether an `interrupt` rule covers something in the folder.
    pub holds_guarded: bool,
}

impl Deleting<'_> {
    /// Returns the path after links. If it fails, part of a folder may be gone.
    pub fn carry_out(self) -> Result<AgentPath> {
        let Self { sandbox, parent, path, kind, .. } = &self;
        sandbox.dismantle(parent, path.name().as_ref(), path, *kind, &mut |parent, name, path, kind| {
            let flags = if kind == EntryKind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            match fs::unlinkat(parent, name, flags) {
                Ok(()) | Err(Errno::NOENT) => Ok(()),
                Err(errno) => Err(SandboxError::io(path, errno)),
            }
        })?;
        if self.sync {
            sync_folder(parent).map_err(|error| SandboxError::io(path, error))?;
        }
        Ok(self.path)
    }
}

/// Gets an entry's parent, its name on disk, its path and its kind.
type Action<'a> = &'a mut dyn FnMut(&OwnedFd, &OsStr, &AgentPath, EntryKind) -> Result<()>;

impl Sandbox {
    /// For the thread's owner, whom a file's mode does not stop. Creates or replaces a file, making its parents.
    /// `agent` is the agent's sandbox: see [`Self::check_link`].
    pub fn upload(&self, path: &AgentPath, content: &mut dyn Read, agent: &Self) -> Result<Written> {
        let writing = self.prepare(path, Access::Write)?;
        agent.check_link(path, &writing.place.path)?;
        writing.carry_out(content)
    }

    /// The agent makes the links, so none may steer the owner's write to where the agent could not write by itself.
    pub fn check_link(&self, asked: &AgentPath, found: &AgentPath) -> Result<()> {
        if asked == found || self.check_write(found).and(self.check_approval(found, Operation::Write)).is_ok() {
            return Ok(());
        }
        Err(SandboxError::denied(format!(
            "{asked} is behind a link to {found}, which is protected; name that path itself"
        )))
    }

    /// Would create or replace a file, through any link, making its parents. A replaced file keeps its mode.
    pub fn prepare_write<'a>(&'a self, path: &'a AgentPath) -> Result<Writing<'a>> {
        let writing = self.prepare(path, Access::Write)?;
        // Renaming over it would succeed, where the shell's write would not.
        if writing.old.is_some_and(|stat| stat.st_mode & 0o222 == 0) {
            return Err(SandboxError::denied(format!("{path} has no write permission in its mode")));
        }
        Ok(writing)
    }

    #[cfg(test)]
    pub fn write(&self, path: &AgentPath, content: &mut dyn Read) -> Result<Written> {
        self.prepare_write(path)?.carry_out(content)
    }

    /// Saves an oversized tool result, where the agent can read it but not change it.
    pub fn save_result(&self, name: &str, text: &str) -> Result<AgentPath> {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let path = AgentPath::results().child(&format!("{}.txt", name.chars().map(plain).collect::<String>()));
        Ok(self.prepare(&path, Access::Record)?.carry_out(&mut text.as_bytes())?.path)
    }

    fn prepare<'a>(&'a self, path: &'a AgentPath, access: Access) -> Result<Writing<'a>> {
        let place = self.resolve(path, access, LastLink::Follow)?;
        self.check_protection(path, &place.path, false)?;
        let old = match place.node {
            Node::Missing => None,
            Node::File(stat) => Some(stat),
            Node::Folder(_) => return Err(SandboxError::invalid(format!("{path} is a folder, not a file"))),
            Node::Link | Node::Special => return Err(SandboxError::special(path)),
        };
        Ok(Writing { asked: path, mount: self.holder(&place.path, path)?, place, old })
    }

    /// Deletes a file, a link (not its target), or a folder with all that is in it. Returns the path after links.
    pub fn delete(&self, path: &AgentPath) -> Result<AgentPath> {
        self.prepare_delete(path)?.carry_out()
    }

    pub fn prepare_delete(&self, asked: &AgentPath) -> Result<Deleting<'_>> {
        let Place { path, node, mut levels } = self.resolve(asked, Access::Write, LastLink::Keep)?;
        let sync = !self.holder(&path, asked)?.own;
        let found = levels.pop().and_then(|level| level.handle).zip(kind_of(&node));
        let (parent, kind) = found.ok_or_else(|| SandboxError::not_found(asked))?;
        self.check_protection(asked, &path, true)?;
        let mut holds_guarded = false;
        if !self.permissions.is_empty() {
            self.dismantle(&parent, path.name().as_ref(), &path, kind, &mut |_, _, path, _| {
                holds_guarded |= self.is_guarded(path, Operation::Write);
                Ok(())
            })?;
        }
        Ok(Deleting { sandbox: self, parent, sync, path, kind, holds_guarded })
    }

    /// Refuses a delete that cannot be allowed, whatever is on disk. Does no I/O.
    pub fn check_delete(&self, path: &AgentPath) -> Result<()> {
        self.check_write(path).and(self.holder(path, path)).map(drop)
    }

    /// Acts on all that is in a folder and then on the folder, as far as each may be deleted.
    fn dismantle(&self, parent: &OwnedFd, name: &OsStr, path: &AgentPath, kind: EntryKind, act: Action) -> Result<()> {
        if kind == EntryKind::Folder {
            if path.components().count() > MAX_DEPTH {
                return Err(too_deep(path));
            }
            let folder = open_folder(parent, name).map_err(|errno| SandboxError::io(path, errno))?;
            for child in read_folder(&folder, path)? {
                // What may not be read is in no preview, so nobody has seen that it would go. Nor is it named here.
                if self.check_write(&child.path).and_then(|()| self.check_read(&child.path)).is_err() {
                    return Err(SandboxError::denied(format!("{path} holds something that a rule protects")));
                }
                self.check_approval(&child.path, Operation::Write)?;
                self.dismantle(&folder, &child.name, &child.path, child.kind, act)?;
            }
        }
        act(parent, name, path, kind)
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
    let draft = draft_name();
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
