//! Opens files, lists folders and walks trees.
//!
//! A listing is sorted by name, shows mounts in place of the entries that they cover, and leaves out entries that may
//! not be read. A walk follows no link below its starting point, so it can neither loop nor leave the mounts. A denied
//! folder is listed only if it leads to an entry that may be read.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Mode};

use super::access::PathAccessKind;
use super::error::Result;
use super::handles::READ_FLAGS;
use super::listing::{DirEntryKind, FolderChild, kind_of, open_to_list, read_folder, read_opened_folder};
use super::resolve::{MAX_DEPTH, ResolvedNode, ResolvedPath, open_mount, too_deep};
use super::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox, SandboxError};

/// How many entries of denied folders one walk examines. The visitor never sees these entries, so it cannot stop the
/// walk there.
pub(super) const MAX_DENIED_ENTRIES: usize = 200_000;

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

    /// Like [`Self::open`], but returns `None` if reading the file needs an approval, even if the call has one.
    pub fn open_unless_guarded(&self) -> Option<Result<(File, u64)>> {
        (!self.sandbox.is_guarded(self.path, FileOperation::Read)).then(|| self.open_without_approval())
    }

    fn open_without_approval(&self) -> Result<(File, u64)> {
        let opened = match (self.sandbox.mount_at(self.path), self.parent) {
            (Some(mount), _) => open_mount(mount, READ_FLAGS),
            (None, Some(parent)) => fs::openat(parent, self.name, READ_FLAGS, Mode::empty()),
            (None, None) => return Err(SandboxError::not_found(self.path)),
        };
        let failed = |errno| SandboxError::io(self.path, errno);
        let file = File::from(opened.map_err(failed)?);
        // Something else may have taken the file's place since it was listed.
        let stat = fs::fstat(&file).map_err(failed)?;
        if FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile {
            Ok((file, stat.st_size.unsigned_abs()))
        } else {
            Err(SandboxError::special(self.path))
        }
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
        let resolved = self.resolve_to_list(start)?;
        let ResolvedNode::Folder(handle) = &resolved.node else {
            let _ = visitor(&self.visit_file(&resolved, start)?);
            return Ok(0);
        };
        let mut walk = TreeWalk::new(self, &mut visitor);
        let _ = walk.visit_folder(handle.as_ref(), &resolved.path)?;
        Ok(walk.unlisted_folders)
    }

    /// Resolves a path for listing. A denied folder with nothing to show is refused in the same words as a denied
    /// folder that does not exist.
    pub(super) fn resolve_to_list(&self, path: &AgentPath) -> Result<ResolvedPath> {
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

    pub(super) fn may_list(&self, child: &FolderChild) -> bool {
        self.check(&child.path, PathAccessKind::List).is_ok()
    }

    /// Whether a walk goes through a folder that may not be read, because the folder may lead to an entry that may.
    pub(super) fn may_pass_through(&self, child: &FolderChild) -> bool {
        self.check(&child.path, PathAccessKind::Traverse(FileOperation::Read)).is_ok()
    }

    pub(super) fn visit_file<'a>(&'a self, resolved: &'a ResolvedPath, requested: &AgentPath) -> Result<WalkEntry<'a>> {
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

    pub(super) fn visit<'a>(&'a self, child: &'a FolderChild, parent: Option<&'a OwnedFd>) -> WalkEntry<'a> {
        WalkEntry { path: &child.path, kind: child.kind, sandbox: self, parent, name: child.name_on_disk() }
    }

    /// Returns all entries of a folder, sorted by name, including the entries that may not be read.
    pub(super) fn children(&self, handle: Option<&OwnedFd>, folder: &AgentPath) -> Result<Vec<FolderChild>> {
        let on_disk = handle.map_or(Ok(Vec::new()), |handle| read_folder(handle, folder))?;
        Ok(self.sorted_with_mounts(on_disk, handle, folder))
    }

    fn sorted_with_mounts(
        &self,
        mut children: Vec<FolderChild>,
        handle: Option<&OwnedFd>,
        folder: &AgentPath,
    ) -> Vec<FolderChild> {
        let mounted = self.mounts.iter().filter_map(|mount| mount.at.below(folder)?.split('/').next());
        for name in mounted.filter(|name| !name.is_empty()).collect::<BTreeSet<_>>() {
            let path = folder.child(name);
            children.retain(|child| child.path != path);
            if let Some(kind) = self.examine(handle, &path).ok().as_ref().and_then(kind_of) {
                children.push(FolderChild::new(folder, name.as_ref(), kind));
            }
        }
        children.sort_unstable_by(|a, b| a.name_on_disk().cmp(b.name_on_disk()));
        children
    }

    /// Opens and lists a folder that a walk has reached.
    pub(super) fn list_child(&self, parent: Option<&OwnedFd>, child: &FolderChild) -> Result<ListedFolder> {
        let path = &child.path;
        if path.components().count() >= MAX_DEPTH {
            return Err(too_deep(path));
        }
        if self.leads_to_mount(path) {
            let handle = match self.examine(parent, path).map_err(|errno| SandboxError::io(path, errno))? {
                ResolvedNode::Folder(handle) => handle,
                _ => None,
            };
            return Ok(ListedFolder { children: self.children(handle.as_ref(), path)?, handle });
        }
        let handle = parent.map(|parent| open_to_list(parent, child.name_on_disk(), path)).transpose()?;
        let on_disk = handle.as_ref().map_or(Ok(Vec::new()), |handle| read_opened_folder(handle, path))?;
        Ok(ListedFolder { children: self.sorted_with_mounts(on_disk, handle.as_ref(), path), handle })
    }
}

/// An open folder with all its entries, sorted by name.
pub(super) struct ListedFolder {
    /// A folder that is not on disk has no handle.
    pub handle: Option<OwnedFd>,
    pub children: Vec<FolderChild>,
}

/// The state of one walk through a tree.
struct TreeWalk<'a> {
    sandbox: &'a Sandbox,
    visitor: &'a mut dyn FnMut(&WalkEntry<'_>) -> ControlFlow<()>,
    /// The number of folders that could not be listed.
    unlisted_folders: usize,
    /// The number of denied entries that were examined and left out.
    denied_entries: usize,
}

impl<'a> TreeWalk<'a> {
    fn new(sandbox: &'a Sandbox, visitor: &'a mut dyn FnMut(&WalkEntry<'_>) -> ControlFlow<()>) -> Self {
        Self { sandbox, visitor, unlisted_folders: 0, denied_entries: 0 }
    }

    fn visit_folder(&mut self, handle: Option<&OwnedFd>, path: &AgentPath) -> Result<ControlFlow<()>> {
        Ok(self.sandbox.children(handle, path)?.iter().try_for_each(|child| self.visit_child(handle, child)))
    }

    fn visit_child(&mut self, parent: Option<&OwnedFd>, child: &FolderChild) -> ControlFlow<()> {
        let shown = self.sandbox.may_list(child);
        if shown {
            (self.visitor)(&self.sandbox.visit(child, parent))?;
        } else {
            self.denied_entries += 1;
        }
        if child.kind != DirEntryKind::Folder || !(shown || self.sandbox.may_pass_through(child)) {
            return ControlFlow::Continue(());
        }
        if !shown && self.denied_entries > MAX_DENIED_ENTRIES {
            self.unlisted_folders += 1;
            return ControlFlow::Continue(());
        }
        let Ok(ListedFolder { handle, children }) = self.sandbox.list_child(parent, child) else {
            self.unlisted_folders += usize::from(shown);
            return ControlFlow::Continue(());
        };
        children.iter().try_for_each(|inner| self.visit_child(handle.as_ref(), inner))
    }
}
