//! Captures a folder: finds the changes that turn a stored tree into what is on disk. It walks first and reads
//! afterwards, so nothing is read unless all of it fits the quota.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use tokio::sync::Notify;

use super::contents::ContentSink;
use super::cursor::{OpenRoot, READ_ACCESS};
use super::disk::{self, DirEntryStat};
use super::links::LinkGroupIds;
use super::plan::{WalkPlan, WalkScope};
use super::reading::{FileToRead, read_files};
use super::survey::{FolderSurvey, SurveyedEntry, SyncDirection};
use super::synced_folder::SyncedFolder;
use super::tree::{FileTree, TreeEntry, TreeSize};
use crate::core::journal::{ChunkedContent, FileNode, FileTreeChange};

/// The differences that a capture found.
#[derive(Debug, Default, PartialEq)]
pub struct FolderCapture {
    /// A folder's change comes before the changes to its contents.
    pub changes: Vec<FileTreeChange>,
    /// Whether something lies below [`super::MAX_DEPTH`], and so was left out.
    pub too_deep: bool,
    /// The files that were skipped, because the capture had already read as many bytes as it may.
    pub too_large: Vec<PathBuf>,
}

/// How much a tree may grow.
pub struct GrowthLimit<'a> {
    /// The room that the tree leaves. What lies at the cache paths takes some of it.
    pub free: TreeSize,
    /// A folder whose files do not count.
    pub exempt: &'a Path,
}

/// Describes changes that exceed a [`GrowthLimit`].
#[derive(Debug, PartialEq)]
pub struct ExcessGrowth {
    /// What the changes would add, less what they would free.
    pub growth: TreeSize,
    /// The room that there was.
    pub free: TreeSize,
    /// The first path for which there was no room.
    pub path: PathBuf,
}

/// The circumstances of a capture.
#[derive(Default)]
pub struct CaptureOptions<'a> {
    pub limit: Option<GrowthLimit<'a>>,
    /// Whether it is certain that no command is still running in the folder.
    pub is_idle: bool,
    /// This is notified before the capture begins to read, if it has much to read.
    pub long_read: Option<&'a Notify>,
}

impl SyncedFolder {
    /// Returns the changes that would make `tree` match the disk. After a capture of everything, the caller must apply
    /// the changes to the tree or undo them on the disk, because they need not be found again.
    pub fn capture(&mut self, tree: &FileTree, scope: &WalkScope, sink: &dyn ContentSink) -> io::Result<FolderCapture> {
        let captured = self.capture_within(tree, scope, &CaptureOptions::default(), sink)?;
        captured.map_err(|_| io::ErrorKind::QuotaExceeded.into())
    }

    /// Like [`Self::capture`], but only if all the changes together fit the limit.
    pub fn capture_within(
        &mut self,
        tree: &FileTree,
        scope: &WalkScope,
        options: &CaptureOptions<'_>,
        sink: &dyn ContentSink,
    ) -> io::Result<Result<FolderCapture, ExcessGrowth>> {
        let captured = self.try_capture(tree, scope, options, sink);
        if let Some(watch) = self.watch.as_ref().filter(|_| *scope == WalkScope::All) {
            if !matches!(captured, Ok(Ok(FolderCapture { too_deep: false, .. }))) {
                watch.require_scan();
            }
            watch.release_unused();
        }
        captured
    }

    fn try_capture(
        &mut self,
        tree: &FileTree,
        scope: &WalkScope,
        options: &CaptureOptions<'_>,
        sink: &dyn ContentSink,
    ) -> io::Result<Result<FolderCapture, ExcessGrowth>> {
        let root = OpenRoot::open(&self.path)?;
        let cached_before = self.cached.size_beyond(tree);
        let mut plan = WalkPlan::default();
        let survey = match scope {
            WalkScope::All => self.survey_changes(&root, tree, plan, SyncDirection::DiskToTree, options.is_idle)?,
            WalkScope::Paths(paths) => {
                plan.add_subtrees(paths);
                self.survey_planned(&root, tree, &plan, SyncDirection::DiskToTree)?
            }
        };
        if let Some(excess) = options.limit.as_ref().and_then(|limit| self.excess(tree, &survey, limit, cached_before))
        {
            return Ok(Err(excess));
        }
        let mut capture = FolderCapture { too_deep: survey.too_deep, ..FolderCapture::default() };
        let mut readable_bytes = self.max_capture_bytes;
        let mut entries = survey.entries;
        entries.retain(|entry| {
            let Some(file) = file_to_read(entry) else { return true };
            let left = readable_bytes.checked_sub(file.status.size);
            readable_bytes = left.unwrap_or(readable_bytes);
            capture.too_large.extend(left.is_none().then(|| entry.path.clone()));
            left.is_some()
        });
        let files: Vec<_> = entries.iter().filter_map(file_to_read).collect();
        let read = read_files(&root, &files, sink, options.long_read)?;
        self.stat_cache.add(read.digests);
        if *scope == WalkScope::All {
            if options.is_idle {
                self.revisited.clear();
            } else if self.watch.as_ref().is_some_and(|watch| watch.closes_early()) {
                self.revisited.extend(files.iter().map(|file| file.path.to_owned()));
            }
            self.revisited.extend(capture.too_large.iter().cloned());
        }
        capture.changes = changes_of(&root, entries, read.contents)?;
        root.set_final_modes()?;
        Ok(Ok(capture))
    }

    fn excess(
        &self,
        tree: &FileTree,
        survey: &FolderSurvey<'_>,
        limit: &GrowthLimit<'_>,
        cached_before: TreeSize,
    ) -> Option<ExcessGrowth> {
        let free = limit.free - cached_before;
        let cached = self.cached.size_beyond(tree);
        let mut grown = TreeSize::default();
        let mut shrunk = cached_before - cached;
        let mut first_over_limit = None;
        for entry in survey.entries.iter().filter(|entry| !entry.path.starts_with(limit.exempt)) {
            let new = match (entry.status.map(|status| status.kind), entry.node()) {
                // The folder's contents have entries of their own.
                (Some(FileType::Directory), Some(FileNode::Folder { .. })) => continue,
                (Some(FileType::Directory | FileType::Symlink), _) => TreeSize { bytes: 0, files: 1 },
                (Some(FileType::RegularFile), _) => {
                    TreeSize { bytes: entry.status.map_or(0, |status| status.size), files: 1 }
                }
                _ => TreeSize::default(),
            };
            let old = entry.known.map(TreeEntry::size).unwrap_or_default();
            grown = grown + (new - old);
            shrunk = shrunk + (old - new);
            if first_over_limit.is_none() && !(grown - shrunk).fits(free) {
                first_over_limit = Some(entry.path.as_path());
            }
        }
        let growth = grown + (cached - cached_before) - shrunk;
        if growth.fits(free) {
            return None;
        }
        let path = first_over_limit.or_else(|| survey.cached.iter().find_map(|change| change.found_path()));
        Some(ExcessGrowth { growth, free, path: path.unwrap_or(Path::new("")).to_owned() })
    }
}

fn known_content<'t>(entry: &SurveyedEntry<'t>) -> Option<&'t ChunkedContent> {
    if let Some(FileNode::File { content, .. }) = entry.node() { Some(content) } else { None }
}

fn file_to_read<'a>(entry: &'a SurveyedEntry<'_>) -> Option<FileToRead<'a>> {
    let status = entry.status.filter(|status| status.kind.is_file() && !entry.has_known_content)?;
    Some(FileToRead { path: &entry.path, status, previous: known_content(entry) })
}

/// `contents` has an element for each of the entries that had to be read. An entry that a command has replaced is left
/// to the capture at the end of that command.
fn changes_of(
    root: &OpenRoot,
    entries: Vec<SurveyedEntry<'_>>,
    contents: Vec<Option<ChunkedContent>>,
) -> io::Result<Vec<FileTreeChange>> {
    let mut cursor = root.cursor(READ_ACCESS);
    let mut contents = contents.into_iter();
    let mut link_groups = LinkGroupIds::default();
    let mut changes = Vec::new();
    for entry in entries {
        let node = match entry.status {
            Some(status @ DirEntryStat { kind: FileType::RegularFile, mode, modified, .. }) => {
                let content =
                    if entry.has_known_content { known_content(&entry).cloned() } else { contents.next().flatten() };
                let Some(content) = content else { continue };
                Some(FileNode::File { mode, modified, content, link_group: link_groups.of(&status, entry.node()) })
            }
            Some(DirEntryStat { kind: FileType::Directory, mode, .. }) => Some(FileNode::Folder { mode }),
            Some(DirEntryStat { kind: FileType::Symlink, .. }) => {
                match cursor.parent_of(&entry.path).and_then(|(parent, name)| disk::read_link(parent, name)) {
                    Err(error) if disk::was_replaced(&error) => continue,
                    target => Some(FileNode::Link { target: target? }),
                }
            }
            _ => None,
        };
        if node.as_ref() != entry.node() {
            changes.push(FileTreeChange { path: entry.path, node });
        }
    }
    Ok(changes)
}
