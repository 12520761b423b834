//! Opens files, lists folders and walks trees.
//!
//! A listing shows mounts over what lies under them, leaves out what may not be read, and is sorted by name. A walk
//! follows no link below its start, so it can neither loop nor leave the mounts. A denied folder shows only as the way
//! to something in it that may be read.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};

use super::access::Access;
use super::resolve::{MAX_DEPTH, Node, Place, READ, open_folder, open_mount, too_deep};
use super::{AgentPath, LastLink, Operation, Result, Sandbox, SandboxError};
use crate::core::protocol::ToolErrorCode;

/// A folder is held in memory to be sorted.
const MAX_FOLDER_ENTRIES: usize = 200_000;
/// How many entries of denied folders one walk looks through. Its visitor never sees them, and so cannot stop it.
const MAX_PASSED_ENTRIES: usize = 200_000;

#[derive(Debug)]
pub enum Opened {
    File { file: File, size: u64 },
    Folder(Vec<DirEntry>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct DirEntry {
    pub path: AgentPath,
    pub kind: EntryKind,
    /// Zero for anything but a file.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryKind {
    File,
    Folder,
    Link,
    Other,
}

/// An entry that a walk has reached.
pub struct Visit<'a> {
    pub path: &'a AgentPath,
    pub kind: EntryKind,
    sandbox: &'a Sandbox,
    parent: Option<&'a OwnedFd>,
    /// As on disk, where it need not be UTF-8.
    name: &'a OsStr,
}

impl Visit<'_> {
    pub fn open(&self) -> Result<(File, u64)> {
        self.sandbox.check_approval(self.path, Operation::Read)?;
        self.open_unasked()
    }

    fn open_unasked(&self) -> Result<(File, u64)> {
        let opened = match (self.sandbox.mount_at(self.path), self.parent) {
            (Some(mount), _) => open_mount(mount, READ),
            (None, Some(parent)) => fs::openat(parent, self.name, READ, Mode::empty()),
            (None, None) => return Err(SandboxError::not_found(self.path)),
        };
        let file = File::from(opened.map_err(|errno| SandboxError::io(self.path, errno))?);
        let metadata = file.metadata().map_err(|error| SandboxError::io(self.path, error))?;
        if metadata.is_file() { Ok((file, metadata.len())) } else { Err(SandboxError::special(self.path)) }
    }

    fn entry(&self) -> DirEntry {
        let size = match (self.kind, self.sandbox.mount_at(self.path), self.parent) {
            (EntryKind::File, None, Some(parent)) => {
                fs::statat(parent, self.name, AtFlags::SYMLINK_NOFOLLOW).map_or(0, |stat| stat.st_size.unsigned_abs())
            }
            (EntryKind::File, ..) => self.open_unasked().map_or(0, |(_, size)| size),
            _ => 0,
        };
        DirEntry { path: self.path.clone(), kind: self.kind, size }
    }
}

impl Sandbox {
    /// Where `path` leads, and what is there, if anything.
    pub fn locate(&self, path: &AgentPath, last_link: LastLink) -> Result<(AgentPath, Option<EntryKind>)> {
        let place = self.resolve(path, Access::List, last_link)?;
        Ok((place.path, kind_of(&place.node)))
    }

    pub fn open(&self, path: &AgentPath) -> Result<Opened> {
        let place = self.resolve_to_list(path)?;
        let Node::Folder(handle) = &place.node else {
            self.check_approval(path, Operation::Read)?;
            let (file, size) = self.visit_file(&place, path)?.open()?;
            return Ok(Opened::File { file, size });
        };
        self.entries(handle.as_ref(), &place.path).map(Opened::Folder)
    }

    /// What is in a folder, or else the file itself, without opening it.
    pub fn list(&self, path: &AgentPath) -> Result<Vec<DirEntry>> {
        let place = self.resolve_to_list(path)?;
        match &place.node {
            Node::Folder(handle) => self.entries(handle.as_ref(), &place.path),
            _ => Ok(vec![DirEntry { path: path.clone(), ..self.visit_file(&place, path)?.entry() }]),
        }
    }

    /// Like [`Self::open`], where a folder is a mistake.
    pub fn open_file(&self, path: &AgentPath) -> Result<(File, u64)> {
        self.visit_file(&self.resolve(path, Access::Read, LastLink::Follow)?, path)?.open()
    }

    /// The first `limit` files at any depth.
    pub fn list_files(&self, below: &AgentPath, limit: usize) -> Result<Vec<DirEntry>> {
        let mut files = Vec::new();
        self.walk(below, |visit| {
            if files.len() >= limit {
                return ControlFlow::Break(());
            }
            if visit.kind == EntryKind::File {
                files.push(visit.entry());
            }
            ControlFlow::Continue(())
        })?;
        Ok(files)
    }

    /// Visits everything below `start`, or `start` itself if it is a file. Returns how many
    /// folders on the way could not be listed.
    pub fn walk(&self, start: &AgentPath, mut visitor: impl FnMut(&Visit<'_>) -> ControlFlow<()>) -> Result<usize> {
        self.walk_guided(start, &mut visitor)
    }

    /// The same, in the folders that `guide` chooses.
    pub fn walk_guided(&self, start: &AgentPath, guide: &mut dyn Guide) -> Result<usize> {
        let place = self.resolve_to_list(start)?;
        let Node::Folder(handle) = &place.node else {
            let _ = guide.visit(&self.visit_file(&place, start)?);
            return Ok(0);
        };
        let mut walk = Walk::new(self, guide);
        let _ = walk.folder(handle.as_ref(), &place.path)?;
        Ok(walk.unlisted)
    }

    /// A denied folder with nothing to show is refused in the same words as one that is not there.
    fn resolve_to_list(&self, path: &AgentPath) -> Result<Place> {
        self.resolve(path, Access::List, LastLink::Follow).or_else(|refusal| {
            let shows_something = |place: &Place| {
                let Node::Folder(handle) = &place.node else { return false };
                let stop = &mut |_: &Visit<'_>| ControlFlow::Break(());
                let found = Walk::new(self, stop).folder(handle.as_ref(), &place.path);
                found.is_ok_and(|flow| flow.is_break())
            };
            let place = self.resolve(path, Access::Pass(Operation::Read), LastLink::Follow).ok();
            // Behind a denied link, the entries have names that the rule does not cover.
            let place = place.filter(|place| place.path == *path || self.check(path, Access::List).is_ok());
            place.filter(shows_something).ok_or(refusal)
        })
    }

    fn entries(&self, handle: Option<&OwnedFd>, folder: &AgentPath) -> Result<Vec<DirEntry>> {
        let stop = &mut |_: &Visit<'_>| ControlFlow::Break(());
        let mut search = Walk::new(self, stop);
        let mut children = self.children(handle, folder)?;
        children.retain(|child| self.shows(child) || search.child(handle, child).is_break());
        Ok(children.iter().map(|child| self.visit(child, handle).entry()).collect())
    }

    fn shows(&self, child: &Child) -> bool {
        self.check(&child.path, Access::List).is_ok()
    }

    fn visit_file<'a>(&'a self, place: &'a Place, asked: &AgentPath) -> Result<Visit<'a>> {
        let path = &place.path;
        let name = place.path.name();
        let parent = place.parent();
        match place.node {
            Node::File(_) => Ok(Visit { path, kind: EntryKind::File, sandbox: self, parent, name: name.as_ref() }),
            Node::Folder(_) => Err(SandboxError::invalid(format!("{asked} is a folder, not a file"))),
            Node::Missing => Err(SandboxError::not_found(asked)),
            Node::Link | Node::Special => Err(SandboxError::special(asked)),
        }
    }

    fn visit<'a>(&'a self, child: &'a Child, parent: Option<&'a OwnedFd>) -> Visit<'a> {
        Visit { path: &child.path, kind: child.kind, sandbox: self, parent, name: &child.name }
    }

    /// Those that may not be read too.
    fn children(&self, handle: Option<&OwnedFd>, folder: &AgentPath) -> Result<Vec<Child>> {
        let mut children = handle.map_or(Ok(Vec::new()), |handle| read_folder(handle, folder))?;
        let mounted = self.mounts.iter().filter_map(|mount| mount.at.below(folder)?.split('/').next());
        for name in mounted.filter(|name| !name.is_empty()).collect::<BTreeSet<_>>() {
            let path = folder.child(name);
            children.retain(|child| child.path != path);
            if let Some(kind) = self.look(handle, &path).ok().as_ref().and_then(kind_of) {
                children.push(Child { path, name: name.into(), kind });
            }
        }
        children.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(children)
    }
}

/// Sees the entries of a walk, and chooses the folders that it goes into.
pub trait Guide {
    fn visit(&mut self, visit: &Visit<'_>) -> ControlFlow<()>;

    /// Whether to list a folder below the start. One that is not `shown` is denied, and only leads to something allowed.
    fn descend(&mut self, _folder: &AgentPath, _shown: bool) -> bool {
        true
    }

    /// Whether to visit the entries of a folder that has been listed.
    fn enter(&mut self, _listing: &Listing<'_>) -> bool {
        true
    }

    /// Follows each `descend` that agreed.
    fn ascend(&mut self, _folder: &AgentPath) {}
}

impl<F: FnMut(&Visit<'_>) -> ControlFlow<()>> Guide for F {
    fn visit(&mut self, visit: &Visit<'_>) -> ControlFlow<()> {
        self(visit)
    }
}

/// The names in a folder.
pub struct Listing<'a> {
    pub path: &'a AgentPath,
    sandbox: &'a Sandbox,
    /// Sorted by name.
    children: &'a [Child],
}

impl Listing<'_> {
    /// Whether the folder holds an entry of that name that may be read.
    pub fn has(&self, name: &str) -> bool {
        let found = self.children.binary_search_by(|child| child.name.as_os_str().cmp(name.as_ref()));
        found.is_ok_and(|position| self.sandbox.shows(&self.children[position]))
    }

    /// Whether the folder itself may be read.
    pub fn is_shown(&self) -> bool {
        self.sandbox.check(self.path, Access::List).is_ok()
    }
}

struct Walk<'a> {
    sandbox: &'a Sandbox,
    guide: &'a mut dyn Guide,
    unlisted: usize,
    /// Entries that were looked at and left out.
    passed: usize,
}

impl<'a> Walk<'a> {
    fn new(sandbox: &'a Sandbox, guide: &'a mut dyn Guide) -> Self {
        Self { sandbox, guide, unlisted: 0, passed: 0 }
    }

    fn folder(&mut self, handle: Option<&OwnedFd>, path: &AgentPath) -> Result<ControlFlow<()>> {
        let children = self.sandbox.children(handle, path)?;
        if !self.guide.enter(&Listing { path, sandbox: self.sandbox, children: &children }) {
            return Ok(ControlFlow::Continue(()));
        }
        Ok(children.iter().try_for_each(|child| self.child(handle, child)))
    }

    fn child(&mut self, parent: Option<&OwnedFd>, child: &Child) -> ControlFlow<()> {
        let shown = self.sandbox.shows(child);
        if shown {
            self.guide.visit(&self.sandbox.visit(child, parent))?;
        } else {
            self.passed += 1;
        }
        let passable = || shown || self.sandbox.check(&child.path, Access::Pass(Operation::Read)).is_ok();
        if child.kind != EntryKind::Folder || !passable() {
            return ControlFlow::Continue(());
        }
        if !shown && self.passed > MAX_PASSED_ENTRIES {
            self.unlisted += 1;
            return ControlFlow::Continue(());
        }
        if !self.guide.descend(&child.path, shown) {
            return ControlFlow::Continue(());
        }
        let inside = self.enter(parent, child).and_then(|inner| self.folder(inner.as_ref(), &child.path));
        self.guide.ascend(&child.path);
        inside.unwrap_or_else(|_| {
            self.unlisted += usize::from(shown);
            ControlFlow::Continue(())
        })
    }

    fn enter(&self, parent: Option<&OwnedFd>, child: &Child) -> Result<Option<OwnedFd>> {
        let failed = |errno| SandboxError::io(&child.path, errno);
        if child.path.components().count() >= MAX_DEPTH {
            return Err(too_deep(&child.path));
        }
        if !self.sandbox.leads_to_mount(&child.path) {
            return parent.map(|parent| open_folder(parent, &child.name)).transpose().map_err(failed);
        }
        match self.sandbox.look(parent, &child.path).map_err(failed)? {
            Node::Folder(handle) => Ok(handle),
            _ => Ok(None),
        }
    }
}

pub(super) struct Child {
    pub path: AgentPath,
    pub name: OsString,
    pub kind: EntryKind,
}

/// What is on disk, in no order.
pub(super) fn read_folder(handle: &OwnedFd, path: &AgentPath) -> Result<Vec<Child>> {
    let failed = |errno| SandboxError::io(path, errno);
    let listing = fs::openat(handle, ".", READ | OFlags::DIRECTORY, Mode::empty()).and_then(Dir::new);
    let mut children = Vec::new();
    for entry in listing.map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        if children.len() >= MAX_FOLDER_ENTRIES {
            let message = format!("{path} holds more than {MAX_FOLDER_ENTRIES} entries; use the shell for it");
            return Err(SandboxError::new(ToolErrorCode::LimitExceeded, message));
        }
        let file_type = match entry.file_type() {
            // Some file systems, NFS among them, leave the type out of a listing.
            FileType::Unknown => fs::statat(handle, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
            known => known,
        };
        let kind = match file_type {
            FileType::RegularFile => EntryKind::File,
            FileType::Directory => EntryKind::Folder,
            FileType::Symlink => EntryKind::Link,
            _ => EntryKind::Other,
        };
        children.push(Child { path: path.child(&name.to_string_lossy()), name: name.into(), kind });
    }
    Ok(children)
}

pub(super) fn kind_of(node: &Node) -> Option<EntryKind> {
    match node {
        Node::Folder(_) => Some(EntryKind::Folder),
        Node::File(_) => Some(EntryKind::File),
        Node::Link => Some(EntryKind::Link),
        Node::Special => Some(EntryKind::Other),
        Node::Missing => None,
    }
}
