//! Captures a folder: finds the changes that turn a stored tree into what is on disk.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::contents::ContentSink;
use super::disk::{self, DirEntryStat};
use super::links::LinkGroupIds;
use super::stat_cache::{self, StatCache};
use super::tree::{TreeChildren, TreeEntry};
use super::{FileTree, MAX_DEPTH, SyncedFolder, TreeSize, WalkScope};
use crate::core::journal::{ChunkedContent, FileNode, FileTreeChange};

/// The differences that a capture found.
#[derive(Debug, Default, PartialEq)]
pub struct FolderCapture {
    /// A folder's change comes before the changes to its contents.
    pub changes: Vec<FileTreeChange>,
    /// Whether something lies below [`MAX_DEPTH`], and so was left out.
    pub too_deep: bool,
    /// The files that were skipped, because the capture had already read as many bytes as it may.
    pub too_large: Vec<PathBuf>,
}

/// How much a tree may grow.
pub struct GrowthLimit<'a> {
    pub free: TreeSize,
    /// A folder whose files do not count.
    pub exempt: &'a Path,
}

/// Describes changes that exceed a [`GrowthLimit`].
#[derive(Debug, PartialEq)]
pub struct ExcessGrowth {
    /// What the changes would add, less what they would free.
    pub growth: TreeSize,
    /// The first path for which there was no room.
    pub path: PathBuf,
}

/// How much the entries that a walk has visited have grown and shrunk, compared with the tree.
#[derive(Default)]
struct GrowthTally {
    grown: TreeSize,
    shrunk: TreeSize,
    /// The first path at which the net growth exceeded the limit.
    first_over_limit: Option<PathBuf>,
}

impl SyncedFolder {
    /// Returns the changes that would make `tree` match the disk.
    pub fn capture(&mut self, tree: &FileTree, scope: &WalkScope, sink: &dyn ContentSink) -> io::Result<FolderCapture> {
        self.walk(tree, scope, None, false, sink).map(|(capture, _)| capture)
    }

    /// Like [`Self::capture`], but only if all the changes together fit the limit. A file that is known not to fit is
    /// not read.
    pub fn capture_within(
        &mut self,
        tree: &FileTree,
        scope: &WalkScope,
        limit: &GrowthLimit<'_>,
        sink: &dyn ContentSink,
    ) -> io::Result<Result<FolderCapture, ExcessGrowth>> {
        let mut stop_reading_when_full = true;
        loop {
            let (capture, GrowthTally { grown, shrunk, first_over_limit }) =
                self.walk(tree, scope, Some(limit), stop_reading_when_full, sink)?;
            let growth = grown - shrunk;
            match first_over_limit {
                Some(path) if !growth.fits(limit.free) => return Ok(Err(ExcessGrowth { growth, path })),
                // Deletions later in the walk have made enough room, as when a file is moved. Walk again, and read
                // everything.
                Some(_) if stop_reading_when_full => stop_reading_when_full = false,
                _ => return Ok(Ok(capture)),
            }
        }
    }

    /// With `stop_reading_when_full`, the walk only counts sizes once it has exceeded the limit.
    fn walk(
        &mut self,
        tree: &FileTree,
        scope: &WalkScope,
        limit: Option<&GrowthLimit<'_>>,
        stop_reading_when_full: bool,
        sink: &dyn ContentSink,
    ) -> io::Result<(FolderCapture, GrowthTally)> {
        let root = disk::open_root(&self.path)?;
        let mut walk = CaptureWalk {
            stat_cache: &mut self.stat_cache,
            sink,
            path: PathBuf::new(),
            depth: 0,
            readable_bytes: self.max_capture_bytes,
            limit,
            stop_reading_when_full,
            tally: GrowthTally::default(),
            link_groups: LinkGroupIds::default(),
            capture: FolderCapture::default(),
        };
        let walked = scope.routes().iter().try_for_each(|route| walk.visit_folder(&root, &tree.0, route));
        let CaptureWalk { capture, tally, .. } = walk;
        self.stat_cache.save(walked.is_ok() && *scope == WalkScope::All && tally.first_over_limit.is_none());
        walked?;
        Ok((capture, tally))
    }
}

/// Returns the names to visit in a folder. That is the next name on the route or, at the route's end, every name that
/// is on disk or in the tree.
pub(super) fn names_to_visit(folder: &OwnedFd, known: &TreeChildren, route: &[&OsStr]) -> io::Result<Vec<OsString>> {
    if let Some(next) = route.first() {
        return Ok(vec![next.into()]);
    }
    let mut names = disk::list(folder)?;
    names.sort_unstable();
    let deleted: Vec<_> = known.keys().filter(|name| names.binary_search(name).is_err()).cloned().collect();
    Ok(deleted.into_iter().chain(names).collect())
}

/// Reads a file's content, and remembers the `stat` that stands for it.
pub(super) fn read_content(
    parent: &OwnedFd,
    name: &OsStr,
    status: &DirEntryStat,
    previous: Option<&ChunkedContent>,
    stat_cache: &mut StatCache,
    sink: &dyn ContentSink,
) -> io::Result<ChunkedContent> {
    let settled = stat_cache::settle(status);
    let mut group = sink.begin_group();
    group.add(&mut disk::open_file(parent, name, status)?.take(status.size), previous)?;
    let content = group.finish()?.remove(0);
    if settled {
        stat_cache.add(status, &content);
    }
    Ok(content)
}

struct CaptureWalk<'a> {
    stat_cache: &'a mut StatCache,
    sink: &'a dyn ContentSink,
    path: PathBuf,
    depth: usize,
    /// How many more bytes this capture may read.
    readable_bytes: u64,
    limit: Option<&'a GrowthLimit<'a>>,
    stop_reading_when_full: bool,
    tally: GrowthTally,
    link_groups: LinkGroupIds,
    capture: FolderCapture,
}

impl CaptureWalk<'_> {
    fn visit_folder(&mut self, folder: &OwnedFd, known: &TreeChildren, route: &[&OsStr]) -> io::Result<()> {
        for name in names_to_visit(folder, known, route)? {
            if self.depth == MAX_DEPTH {
                self.capture.too_deep = true;
                break;
            }
            self.path.push(&name);
            self.depth += 1;
            let visited = self.visit_entry(folder, &name, known.get(&name), route.get(1..).unwrap_or_default());
            self.path.pop();
            self.depth -= 1;
            // If a command is replacing the entry, the capture at the end of that command will find the change.
            if let Err(error) = visited
                && !disk::was_replaced(&error)
            {
                return Err(error);
            }
        }
        Ok(())
    }

    fn visit_entry(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        known: Option<&TreeEntry>,
        route: &[&OsStr],
    ) -> io::Result<()> {
        let status = disk::status(parent, name)?;
        self.count(status.as_ref(), known);
        if !self.stop_reading_when_full || self.tally.first_over_limit.is_none() {
            self.compare(parent, name, status, known.map(|entry| &entry.node))?;
        }
        let Some(status) = status.filter(|status| status.kind.is_dir()) else { return Ok(()) };
        let no_children = TreeChildren::new();
        let children = known.map_or(&no_children, |entry| &entry.children);
        disk::with_mode(parent, name, &status, 0o500, || {
            self.visit_folder(&disk::open_folder(parent, name)?, children, route)
        })
    }

    fn count(&mut self, status: Option<&DirEntryStat>, known: Option<&TreeEntry>) {
        let new = match (status, known.map(|entry| &entry.node)) {
            // The folder's contents are counted when the walk reaches them.
            (Some(DirEntryStat { kind: FileType::Directory, .. }), Some(FileNode::Folder { .. })) => return,
            (Some(DirEntryStat { kind: FileType::Directory | FileType::Symlink, .. }), _) => {
                TreeSize { bytes: 0, files: 1 }
            }
            (Some(&DirEntryStat { kind: FileType::RegularFile, size, .. }), _) => TreeSize { bytes: size, files: 1 },
            _ => TreeSize::default(),
        };
        let old = known.map(TreeEntry::size).unwrap_or_default();
        let tally = &mut self.tally;
        let Some(limit) = self.limit else { return };
        if new == old || self.path.starts_with(limit.exempt) {
            return;
        }
        tally.grown = tally.grown + (new - old);
        tally.shrunk = tally.shrunk + (old - new);
        if tally.first_over_limit.is_none() && !(tally.grown - tally.shrunk).fits(limit.free) {
            tally.first_over_limit = Some(self.path.clone());
        }
    }

    fn compare(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        status: Option<DirEntryStat>,
        old: Option<&FileNode>,
    ) -> io::Result<()> {
        let node = match status {
            Some(status @ DirEntryStat { kind: FileType::RegularFile, mode, modified, .. }) => {
                let known = if let Some(FileNode::File { content, .. }) = old { Some(content) } else { None };
                let content = match known.filter(|known| self.stat_cache.is_unchanged(&status, known)) {
                    Some(known) => known.clone(),
                    None if status.size > self.readable_bytes => {
                        self.capture.too_large.push(self.path.clone());
                        return Ok(());
                    }
                    None => {
                        self.readable_bytes -= status.size;
                        read_content(parent, name, &status, known, self.stat_cache, self.sink)?
                    }
                };
                Some(FileNode::File { mode, modified, content, link_group: self.link_groups.of(&status, old) })
            }
            Some(DirEntryStat { kind: FileType::Directory, mode, .. }) => Some(FileNode::Folder { mode }),
            Some(DirEntryStat { kind: FileType::Symlink, .. }) => {
                Some(FileNode::Link { target: disk::read_link(parent, name)? })
            }
            _ => None,
        };
        if node.as_ref() != old {
            self.capture.changes.push(FileTreeChange { path: self.path.clone(), node });
        }
        Ok(())
    }
}
