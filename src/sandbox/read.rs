//! Opens files, lists folders and walks trees.
//!
//! A listing is sorted by name, shows mounts in place of the entries that they cover, and leaves out entries that may
//! not be read. A walk follows no link below its starting point, so it can neither loop nor leave the mounts. A denied
//! folder is listed only if it leads to an entry that may be read.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};

use super::access::PathAccessKind;
use super::error::Result;
use super::handles::{READ_FLAGS, open_folder};
use super::resolve::{MAX_DEPTH, ResolvedNode, ResolvedPath, open_mount, too_deep};
use super::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::core::protocol::ToolErrorCode;

/// A folder's entries are held in memory to be sorted, so their number is limited.
const MAX_FOLDER_ENTRIES: usize = 200_000;
/// How many entries of denied folders one walk examines. The visitor never sees these entries, so it cannot stop the
/// walk there.
const MAX_DENIED_ENTRIES: usize = 200_000;

/// An open file, or the listing of a folder.
#[derive(Debug)]
pub enum OpenedPath {
    File { file: File, size: u64 },
    Folder(Vec<DirEntry>),
}

/// One entry of a folder listing.
#[derive(Clone, Debug, PartialEq)]
pub struct DirEntry {
    pub path: AgentPath,
    pub kind: DirEntryKind,
    /// The size in bytes, which is zero for anything but a file.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DirEntryKind {
    File,
    Folder,
    Link,
    Other,
}

/// An entry that a walk has reached.
pub struct WalkEntry<'a> {
    pub path: &'a AgentPath,
    pub kind: DirEntryKind,
    sandbox: &'a Sandbox,
    parent: Option<&'a OwnedFd>,
    /// The name as it is on disk, where it need not be UTF-8.
    name: &'a OsStr,
}

impl WalkEntry<'_> {
    /// Opens the file, if that needs no approval or the call has been approved. Returns the file and its size.
    pub fn open(&self) -> Result<(File, u64)> {
        self.sandbox.check_approval(self.path, FileOperation::Read)?;
        self.open_without_approval()
    }

    fn open_without_approval(&self) -> Result<(File, u64)> {
        let opened = match (self.sandbox.mount_at(self.path), self.parent) {
            (Some(mount), _) => open_mount(mount, READ_FLAGS),
            (None, Some(parent)) => fs::openat(parent, self.name, READ_FLAGS, Mode::empty()),
            (None, None) => return Err(SandboxError::not_found(self.path)),
        };
        let file = File::from(opened.map_err(|errno| SandboxError::io(self.path, errno))?);
        let metadata = file.metadata().map_err(|error| SandboxError::io(self.path, error))?;
        if metadata.is_file() { Ok((file, metadata.len())) } else { Err(SandboxError::special(self.path)) }
    }

    fn entry(&self) -> DirEntry {
        let size = match (self.kind, self.sandbox.mount_at(self.path), self.parent) {
            (DirEntryKind::File, None, Some(parent)) => {
                fs::statat(parent, self.name, AtFlags::SYMLINK_NOFOLLOW).map_or(0, |stat| stat.st_size.unsigned_abs())
            }
            (DirEntryKind::File, ..) => self.open_without_approval().map_or(0, |(_, size)| size),
            _ => 0,
        };
        DirEntry { path: self.path.clone(), kind: self.kind, size }
    }
}

impl Sandbox {
    /// Returns the path that `path` leads to, and the kind of entry there, if one exists.
    pub fn locate(&self, path: &AgentPath, last_link: FinalSymlinkPolicy) -> Result<(AgentPath, Option<DirEntryKind>)> {
        let resolved = self.resolve(path, PathAccessKind::List, last_link)?;
        Ok((resolved.path, kind_of(&resolved.node)))
    }

    /// Opens a file, or lists a folder.
    pub fn open(&self, path: &AgentPath) -> Result<OpenedPath> {
        let resolved = self.resolve_to_list(path)?;
        let ResolvedNode::Folder(handle) = &resolved.node else {
            self.check_approval(path, FileOperation::Read)?;
            let (file, size) = self.visit_file(&resolved, path)?.open()?;
            return Ok(OpenedPath::File { file, size });
        };
        self.entries(handle.as_ref(), &resolved.path).map(OpenedPath::Folder)
    }

    /// Lists a folder. For a file, returns the file's own entry without opening it.
    pub fn list(&self, path: &AgentPath) -> Result<Vec<DirEntry>> {
        let resolved = self.resolve_to_list(path)?;
        match &resolved.node {
            ResolvedNode::Folder(handle) => self.entries(handle.as_ref(), &resolved.path),
            _ => Ok(vec![DirEntry { path: path.clone(), ..self.visit_file(&resolved, path)?.entry() }]),
        }
    }

    /// Like [`Self::open`], but a folder is an error. Returns the file and its size.
    pub fn open_file(&self, path: &AgentPath) -> Result<(File, u64)> {
        self.visit_file(&self.resolve(path, PathAccessKind::Read, FinalSymlinkPolicy::Follow)?, path)?.open()
    }

    /// Returns the first `limit` files below a folder, at any depth.
    pub fn list_files(&self, below: &AgentPath, limit: usize) -> Result<Vec<DirEntry>> {
        let mut files = Vec::new();
        self.walk(below, |visit| {
            if files.len() >= limit {
                return ControlFlow::Break(());
            }
            if visit.kind == DirEntryKind::File {
                files.push(visit.entry());
            }
            ControlFlow::Continue(())
        })?;
        Ok(files)
    }

    /// Visits everything below `start`, or `start` itself if it is a file. Returns the number of folders that could not
    /// be listed.
    pub fn walk(&self, start: &AgentPath, mut visitor: impl FnMut(&WalkEntry<'_>) -> ControlFlow<()>) -> Result<usize> {
        self.walk_selectively(start, &mut visitor)
    }

    /// Like [`Self::walk`], but `visitor` also chooses which folders are entered.
    pub fn walk_selectively(&self, start: &AgentPath, visitor: &mut dyn WalkVisitor) -> Result<usize> {
        let resolved = self.resolve_to_list(start)?;
        let ResolvedNode::Folder(handle) = &resolved.node else {
            let _ = visitor.visit(&self.visit_file(&resolved, start)?);
            return Ok(0);
        };
        let mut walk = TreeWalk::new(self, visitor);
        let _ = walk.visit_folder(handle.as_ref(), &resolved.path)?;
        Ok(walk.unlisted_folders)
    }

    /// Resolves a path for listing. A denied folder with nothing to show is refused in the same words as a denied
    /// folder that does not exist.
    fn resolve_to_list(&self, path: &AgentPath) -> Result<ResolvedPath> {
        self.resolve(path, PathAccessKind::List, FinalSymlinkPolicy::Follow).or_else(|refusal| {
            let shows_something = |resolved: &ResolvedPath| {
                let ResolvedNode::Folder(handle) = &resolved.node else { return false };
                let stop = &mut |_: &WalkEntry<'_>| ControlFlow::Break(());
                let found = TreeWalk::new(self, stop).visit_folder(handle.as_ref(), &resolved.path);
                found.is_ok_and(|flow| flow.is_break())
            };
            let resolved =
                self.resolve(path, PathAccessKind::Traverse(FileOperation::Read), FinalSymlinkPolicy::Follow).ok();
            // Behind a denied link, the entries have paths that the rule does not cover.
            let resolved =
                resolved.filter(|resolved| resolved.path == *path || self.check(path, PathAccessKind::List).is_ok());
            resolved.filter(shows_something).ok_or(refusal)
        })
    }

    fn entries(&self, handle: Option<&OwnedFd>, folder: &AgentPath) -> Result<Vec<DirEntry>> {
        let stop = &mut |_: &WalkEntry<'_>| ControlFlow::Break(());
        let mut search = TreeWalk::new(self, stop);
        let mut children = self.children(handle, folder)?;
        children.retain(|child| self.may_list(child) || search.visit_child(handle, child).is_break());
        Ok(children.iter().map(|child| self.visit(child, handle).entry()).collect())
    }

    fn may_list(&self, child: &FolderChild) -> bool {
        self.check(&child.path, PathAccessKind::List).is_ok()
    }

    fn visit_file<'a>(&'a self, resolved: &'a ResolvedPath, requested: &AgentPath) -> Result<WalkEntry<'a>> {
        let path = &resolved.path;
        let name = resolved.path.name();
        let parent = resolved.parent();
        match resolved.node {
            ResolvedNode::File(_) => {
                Ok(WalkEntry { path, kind: DirEntryKind::File, sandbox: self, parent, name: name.as_ref() })
            }
            ResolvedNode::Folder(_) => Err(SandboxError::invalid(format!("{requested} is a folder, not a file"))),
            ResolvedNode::Missing => Err(SandboxError::not_found(requested)),
            ResolvedNode::Link | ResolvedNode::Special => Err(SandboxError::special(requested)),
        }
    }

    fn visit<'a>(&'a self, child: &'a FolderChild, parent: Option<&'a OwnedFd>) -> WalkEntry<'a> {
        WalkEntry { path: &child.path, kind: child.kind, sandbox: self, parent, name: &child.name }
    }

    /// Returns all entries of a folder, sorted by name, including the entries that may not be read.
    fn children(&self, handle: Option<&OwnedFd>, folder: &AgentPath) -> Result<Vec<FolderChild>> {
        let mut children = handle.map_or(Ok(Vec::new()), |handle| read_folder(handle, folder))?;
        let mounted = self.mounts.iter().filter_map(|mount| mount.at.below(folder)?.split('/').next());
        for name in mounted.filter(|name| !name.is_empty()).collect::<BTreeSet<_>>() {
            let path = folder.child(name);
            children.retain(|child| child.path != path);
            if let Some(kind) = self.examine(handle, &path).ok().as_ref().and_then(kind_of) {
                children.push(FolderChild { path, name: name.into(), kind });
            }
        }
        children.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(children)
    }
}

/// Receives the entries of a walk, and chooses which folders the walk enters.
pub trait WalkVisitor {
    fn visit(&mut self, visit: &WalkEntry<'_>) -> ControlFlow<()>;

    /// Whether to list a folder below the start. A folder that is not `shown` is denied, and is only entered because it
    /// may lead to an allowed entry.
    fn descend(&mut self, _folder: &AgentPath, _shown: bool) -> bool {
        true
    }

    /// Whether to visit the entries of a folder that has been listed.
    fn enter(&mut self, _listing: &FolderListing<'_>) -> bool {
        true
    }

    /// Called after the walk leaves a folder for which `descend` returned true.
    fn ascend(&mut self, _folder: &AgentPath) {}
}

impl<F: FnMut(&WalkEntry<'_>) -> ControlFlow<()>> WalkVisitor for F {
    fn visit(&mut self, visit: &WalkEntry<'_>) -> ControlFlow<()> {
        self(visit)
    }
}

/// The entries of a folder that a walk has listed.
pub struct FolderListing<'a> {
    pub path: &'a AgentPath,
    sandbox: &'a Sandbox,
    /// The entries, sorted by name.
    children: &'a [FolderChild],
}

impl FolderListing<'_> {
    /// Whether the folder has an entry with this name that may be read.
    pub fn has(&self, name: &str) -> bool {
        let found = self.children.binary_search_by(|child| child.name.as_os_str().cmp(name.as_ref()));
        found.is_ok_and(|position| self.sandbox.may_list(&self.children[position]))
    }

    /// Whether the folder itself may be read.
    pub fn is_shown(&self) -> bool {
        self.sandbox.check(self.path, PathAccessKind::List).is_ok()
    }
}

/// The state of one walk through a tree.
struct TreeWalk<'a> {
    sandbox: &'a Sandbox,
    visitor: &'a mut dyn WalkVisitor,
    /// The number of folders that could not be listed.
    unlisted_folders: usize,
    /// The number of denied entries that were examined and left out.
    denied_entries: usize,
}

impl<'a> TreeWalk<'a> {
    fn new(sandbox: &'a Sandbox, visitor: &'a mut dyn WalkVisitor) -> Self {
        Self { sandbox, visitor, unlisted_folders: 0, denied_entries: 0 }
    }

    fn visit_folder(&mut self, handle: Option<&OwnedFd>, path: &AgentPath) -> Result<ControlFlow<()>> {
        let children = self.sandbox.children(handle, path)?;
        if !self.visitor.enter(&FolderListing { path, sandbox: self.sandbox, children: &children }) {
            return Ok(ControlFlow::Continue(()));
        }
        Ok(children.iter().try_for_each(|child| self.visit_child(handle, child)))
    }

    fn visit_child(&mut self, parent: Option<&OwnedFd>, child: &FolderChild) -> ControlFlow<()> {
        let shown = self.sandbox.may_list(child);
        if shown {
            self.visitor.visit(&self.sandbox.visit(child, parent))?;
        } else {
            self.denied_entries += 1;
        }
        let passable =
            || shown || self.sandbox.check(&child.path, PathAccessKind::Traverse(FileOperation::Read)).is_ok();
        if child.kind != DirEntryKind::Folder || !passable() {
            return ControlFlow::Continue(());
        }
        if !shown && self.denied_entries > MAX_DENIED_ENTRIES {
            self.unlisted_folders += 1;
            return ControlFlow::Continue(());
        }
        if !self.visitor.descend(&child.path, shown) {
            return ControlFlow::Continue(());
        }
        let inside = self.open_child(parent, child).and_then(|inner| self.visit_folder(inner.as_ref(), &child.path));
        self.visitor.ascend(&child.path);
        inside.unwrap_or_else(|_| {
            self.unlisted_folders += usize::from(shown);
            ControlFlow::Continue(())
        })
    }

    fn open_child(&self, parent: Option<&OwnedFd>, child: &FolderChild) -> Result<Option<OwnedFd>> {
        let failed = |errno| SandboxError::io(&child.path, errno);
        if child.path.components().count() >= MAX_DEPTH {
            return Err(too_deep(&child.path));
        }
        if !self.sandbox.leads_to_mount(&child.path) {
            return parent.map(|parent| open_folder(parent, &child.name)).transpose().map_err(failed);
        }
        match self.sandbox.examine(parent, &child.path).map_err(failed)? {
            ResolvedNode::Folder(handle) => Ok(handle),
            _ => Ok(None),
        }
    }
}

/// An entry of a folder, with both its agent path and its name on disk.
pub(super) struct FolderChild {
    pub path: AgentPath,
    pub name: OsString,
    pub kind: DirEntryKind,
}

/// Returns the entries that are on disk, in no particular order and without checking permissions.
pub(super) fn read_folder(handle: &OwnedFd, path: &AgentPath) -> Result<Vec<FolderChild>> {
    let failed = |errno| SandboxError::io(path, errno);
    let listing = fs::openat(handle, ".", READ_FLAGS | OFlags::DIRECTORY, Mode::empty()).and_then(Dir::new);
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
            FileType::RegularFile => DirEntryKind::File,
            FileType::Directory => DirEntryKind::Folder,
            FileType::Symlink => DirEntryKind::Link,
            _ => DirEntryKind::Other,
        };
        children.push(FolderChild { path: path.child(&name.to_string_lossy()), name: name.into(), kind });
    }
    Ok(children)
}

pub(super) fn kind_of(node: &ResolvedNode) -> Option<DirEntryKind> {
    match node {
        ResolvedNode::Folder(_) => Some(DirEntryKind::Folder),
        ResolvedNode::File(_) => Some(DirEntryKind::File),
        ResolvedNode::Link => Some(DirEntryKind::Link),
        ResolvedNode::Special => Some(DirEntryKind::Other),
        ResolvedNode::Missing => None,
    }
}
