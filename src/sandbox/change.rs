//! Writes and deletes files.
//!
//! A reader sees either a file's old content or its new content, never a part. A change to an operator's folder is
//! synced to disk before the call returns. A thread's own folders are not synced. Each change has two steps: preparing
//! it runs the checks and alters nothing, and applying it does the work.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::access::PathAccessKind;
use super::error::Result;
use super::handles::{READ_FLAGS, open_folder};
use super::listing::{kind_of, read_folder};
use super::resolve::{AncestorFolder, MAX_DEPTH, ResolvedNode, ResolvedPath, make_mount, too_deep};
use super::{AgentPath, DirEntryKind, FileOperation, FinalSymlinkPolicy, Mount, Sandbox, SandboxError};
use crate::folder_entry::temporary_name;

/// The result of writing a file.
#[derive(Clone, Debug, PartialEq)]
pub struct WrittenFile {
    /// The file's path after links were followed.
    pub path: AgentPath,
    pub created: bool,
}

/// A write that has passed every check and has not been applied yet.
pub struct PreparedWrite<'a> {
    requested: &'a AgentPath,
    resolved: ResolvedPath,
    mount: &'a Mount,
    /// The status of the file that will be replaced, if there is one.
    replaced: Option<Stat>,
}

impl PreparedWrite<'_> {
    /// Returns the result that applying the write will have.
    pub fn outcome(&self) -> WrittenFile {
        WrittenFile { path: self.resolved.path.clone(), created: self.replaced.is_none() }
    }

    /// Performs the write. A failed write may leave behind the parent folders that it created.
    pub fn apply(self, content: &mut dyn Read) -> Result<WrittenFile> {
        let written = self.outcome();
        let Self { requested, resolved, mount, replaced } = self;
        make_parents(resolved.ancestors, mount)
            .and_then(|parent| {
                replace_file(&parent, resolved.path.name(), replaced.as_ref(), content, !mount.thread_owned)
            })
            .map_err(|error| SandboxError::io(requested, error))?;
        Ok(written)
    }
}

/// A delete that has passed every check and has not been applied yet.
pub struct PreparedDelete<'a> {
    sandbox: &'a Sandbox,
    parent: OwnedFd,
    sync: bool,
    /// The entry's path after links were followed.
    pub path: AgentPath,
    pub kind: DirEntryKind,
    /// Whether an `interrupt` rule covers something in the folder.
    pub contains_guarded: bool,
}

impl PreparedDelete<'_> {
    /// Performs the delete, and returns the path after links were followed. If the delete fails, part of a folder may
    /// already be gone.
    pub fn apply(self) -> Result<AgentPath> {
        let Self { sandbox, parent, path, kind, .. } = &self;
        sandbox.for_each_deletable(parent, path.name().as_ref(), path, *kind, &mut |parent, name, path, kind| {
            let flags = if kind == DirEntryKind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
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

/// A callback that receives an entry's parent folder, its name on disk, its path and its kind.
type DirEntryCallback<'a> = &'a mut dyn FnMut(&OwnedFd, &OsStr, &AgentPath, DirEntryKind) -> Result<()>;

impl Sandbox {
    /// Creates or replaces a file for the thread's owner, creating parent folders as needed. A read-only file mode does
    /// not stop the owner. `agent` is the agent's sandbox: see [`Self::check_link`].
    pub fn upload(&self, path: &AgentPath, content: &mut dyn Read, agent: &Self) -> Result<WrittenFile> {
        let prepared = self.prepare(path, PathAccessKind::Write)?;
        agent.check_link(path, &prepared.resolved.path)?;
        prepared.apply(content)
    }

    /// Refuses the owner's write if a link leads it to a path that the agent could not write by itself. The agent
    /// creates the links, so it must not gain access through them.
    pub fn check_link(&self, requested: &AgentPath, found: &AgentPath) -> Result<()> {
        if requested == found || self.check_write(found).and(self.check_approval(found, FileOperation::Write)).is_ok() {
            return Ok(());
        }
        Err(SandboxError::denied(format!(
            "{requested} is behind a link to {found}, which is protected; name that path itself"
        )))
    }

    /// Prepares to create or replace a file, following links and creating parent folders. A replaced file keeps its
    /// mode.
    pub fn prepare_write<'a>(&'a self, path: &'a AgentPath) -> Result<PreparedWrite<'a>> {
        let prepared = self.prepare(path, PathAccessKind::Write)?;
        // Renaming over a read-only file would succeed, although a write from the shell would fail.
        if prepared.replaced.is_some_and(|stat| stat.st_mode & 0o222 == 0) {
            return Err(SandboxError::denied(format!("{path} has no write permission in its mode")));
        }
        Ok(prepared)
    }

    #[cfg(test)]
    pub fn write(&self, path: &AgentPath, content: &mut dyn Read) -> Result<WrittenFile> {
        self.prepare_write(path)?.apply(content)
    }

    /// Saves an oversized tool result in a folder where the agent can read it but not change it.
    pub fn save_result(&self, name: &str, text: &str) -> Result<AgentPath> {
        let sanitise = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let path = AgentPath::results().child(&format!("{}.txt", name.chars().map(sanitise).collect::<String>()));
        Ok(self.prepare(&path, PathAccessKind::SystemWrite)?.apply(&mut text.as_bytes())?.path)
    }

    fn prepare<'a>(&'a self, path: &'a AgentPath, access: PathAccessKind) -> Result<PreparedWrite<'a>> {
        let resolved = self.resolve(path, access, FinalSymlinkPolicy::Follow)?;
        self.check_protection(path, &resolved.path, false)?;
        let replaced = match resolved.node {
            ResolvedNode::Missing => None,
            ResolvedNode::File(stat) => Some(stat),
            ResolvedNode::Folder(_) => return Err(SandboxError::invalid(format!("{path} is a folder, not a file"))),
            ResolvedNode::Link | ResolvedNode::Special => return Err(SandboxError::special(path)),
        };
        Ok(PreparedWrite { requested: path, mount: self.enclosing_mount(&resolved.path, path)?, resolved, replaced })
    }

    /// Deletes a file, a link (not its target), or a folder with all its contents. Returns the path after links were
    /// followed.
    pub fn delete(&self, path: &AgentPath) -> Result<AgentPath> {
        self.prepare_delete(path)?.apply()
    }

    /// Prepares a [`Self::delete`].
    pub fn prepare_delete(&self, requested: &AgentPath) -> Result<PreparedDelete<'_>> {
        let ResolvedPath { path, node, mut ancestors } =
            self.resolve(requested, PathAccessKind::Write, FinalSymlinkPolicy::Keep)?;
        let sync = !self.enclosing_mount(&path, requested)?.thread_owned;
        let parent = ancestors.pop().and_then(|ancestor| ancestor.handle);
        let (parent, kind) = parent.zip(kind_of(&node)).ok_or_else(|| SandboxError::not_found(requested))?;
        self.check_protection(requested, &path, true)?;
        let mut holds_guarded = false;
        if !self.permissions.is_empty() {
            self.for_each_deletable(&parent, path.name().as_ref(), &path, kind, &mut |_, _, path, _| {
                holds_guarded |= self.is_guarded(path, FileOperation::Write);
                Ok(())
            })?;
        }
        Ok(PreparedDelete { sandbox: self, parent, sync, path, kind, contains_guarded: holds_guarded })
    }

    /// Refuses a delete that is forbidden regardless of what is on disk. Does no I/O.
    pub fn check_delete(&self, path: &AgentPath) -> Result<()> {
        self.check_write(path)?;
        self.enclosing_mount(path, path)?;
        Ok(())
    }

    /// Calls `act` on everything in a folder and then on the folder itself. Stops with an error at the first entry that
    /// may not be deleted.
    fn for_each_deletable(
        &self,
        parent: &OwnedFd,
        name: &OsStr,
        path: &AgentPath,
        kind: DirEntryKind,
        act: DirEntryCallback,
    ) -> Result<()> {
        if kind == DirEntryKind::Folder {
            if path.components().count() > MAX_DEPTH {
                return Err(too_deep(path));
            }
            let folder = open_folder(parent, name).map_err(|errno| SandboxError::io(path, errno))?;
            for child in read_folder(&folder, path)? {
                // An unreadable entry appears in no preview, so nobody has seen that it would be deleted. The error
                // does not name the entry either.
                if self.check_write(&child.path).and_then(|()| self.check_read(&child.path)).is_err() {
                    return Err(SandboxError::denied(format!("{path} holds something that a rule protects")));
                }
                self.check_approval(&child.path, FileOperation::Write)?;
                self.for_each_deletable(&folder, child.name_on_disk(), &child.path, child.kind, act)?;
            }
        }
        act(parent, name, path, kind)
    }

    /// Returns the mount within which `path` can be replaced or removed.
    fn enclosing_mount(&self, path: &AgentPath, requested: &AgentPath) -> Result<&Mount> {
        match self.mounts.find(path) {
            Some((mount, _)) if !self.leads_to_mount(path) => Ok(mount),
            _ => Err(SandboxError::denied(format!("{requested} is a mount point, or holds one, and has to stay"))),
        }
    }
}

/// Creates the ancestor folders that are missing, and returns the handle of the innermost folder.
fn make_parents(ancestors: Vec<AncestorFolder>, mount: &Mount) -> io::Result<OwnedFd> {
    let mut ancestors = ancestors.into_iter().skip_while(|ancestor| ancestor.path != mount.at);
    let mut folder = match ancestors.next().and_then(|ancestor| ancestor.handle) {
        Some(handle) => handle,
        None => make_mount(mount)?,
    };
    for AncestorFolder { path, handle } in ancestors {
        folder = match handle {
            Some(handle) => handle,
            None => {
                match fs::mkdirat(&folder, path.name(), Mode::from_raw_mode(0o777)) {
                    Ok(()) if !mount.thread_owned => sync_folder(&folder)?,
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(errno) => return Err(errno.into()),
                }
                open_folder(&folder, path.name())?
            }
        };
    }
    Ok(folder)
}

/// Writes `content` to a temporary file, and then renames that file to `name`.
fn replace_file(
    parent: &OwnedFd,
    name: &str,
    replaced: Option<&Stat>,
    content: &mut dyn Read,
    sync: bool,
) -> io::Result<()> {
    let temporary = temporary_name();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    // The new content of a private file is private from the start.
    let mode = Mode::from_raw_mode(if replaced.is_some() { 0o600 } else { 0o666 });
    let mut file = File::from(fs::openat(parent, &temporary, flags, mode)?);
    let mut finish = || {
        io::copy(content, &mut file)?;
        if let Some(replaced) = replaced {
            // Only root may change a file's owner, and only a member of a group may assign that group. Otherwise the
            // new file belongs to the server's user.
            let _ = fchown(&file, Some(replaced.st_uid), Some(replaced.st_gid))
                .or_else(|_| fchown(&file, None, Some(replaced.st_gid)));
            fs::fchmod(&file, Mode::from_raw_mode(replaced.st_mode & 0o777))?;
        }
        if sync {
            file.sync_all()?;
        }
        io::Result::Ok(fs::renameat(parent, &temporary, parent, name)?)
    };
    finish().inspect_err(|_| {
        let _ = fs::unlinkat(parent, &temporary, AtFlags::empty());
    })?;
    if sync { sync_folder(parent) } else { Ok(()) }
}

fn sync_folder(handle: &OwnedFd) -> io::Result<()> {
    match fs::openat(handle, ".", READ_FLAGS | OFlags::DIRECTORY, Mode::empty()).and_then(fs::fsync) {
        // Some network file systems cannot sync a folder.
        Ok(()) | Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
