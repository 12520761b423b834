//! Merges stored trees, at a cost that follows what differs between the base and the source.
//!
//! A change of a file's time alone is no change. A folder is deleted only once nothing is left in it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::conflict::{ConflictCause, MAX_MERGED_BYTES, MergeConflict};
use super::text::merge_lines;
use crate::core::journal::{ChunkedContent, FileNode, FileTreeChange};
use crate::files::snapshot::{ContentSink, ContentSource, IMPLIED_FOLDER_MODE};
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};

/// The three trees of a merge, which all belong to one thread.
pub struct TreeMerge<'a> {
    pub base: &'a StoredTree,
    pub source: &'a StoredTree,
    pub target: &'a StoredTree,
    /// Has the contents of all three trees.
    pub contents: &'a dyn ContentSource,
    /// Takes the contents of the files whose lines are merged.
    pub sink: &'a dyn ContentSink,
}

/// All that could be merged, and what could not.
pub struct MergedChanges {
    /// What the merge changes in the target, in the order in which it must be applied. Each file, link and folder has a
    /// change of its own, so a folder is empty by the time that it is deleted or replaced.
    pub changes: Vec<FileTreeChange>,
    /// The target with those changes.
    pub tree: StoredTree,
    pub conflicts: Vec<MergeConflict>,
}

/// Says whether a difference between the base and the source is merged. If not, nothing below it is either.
pub type DifferenceFilter<'a> = dyn FnMut(&TreeDifference) -> io::Result<bool> + 'a;

/// The node that a path gets. `None` deletes the path.
type Resolution = Result<Option<FileNode>, ConflictCause>;

impl TreeMerge<'_> {
    /// Merges the differences below `folder` that pass the filter. The empty path stands for the whole tree.
    pub fn run(&self, folder: &Path, is_wanted: &mut DifferenceFilter<'_>) -> io::Result<MergedChanges> {
        let mut merged = MergedChanges { changes: Vec::new(), tree: self.target.clone(), conflicts: Vec::new() };
        // Each has the node that takes the folder's place, once the folder's entries have been merged.
        let mut deleted_folders: Vec<(PathBuf, Option<FileNode>)> = Vec::new();
        self.source.compare_with(self.base, folder, "", &mut |difference| {
            if !is_wanted(difference)? {
                return Ok(AfterDifference::SkipBelow);
            }
            let path = &difference.path;
            let base = plain_node(self.base, difference.old.as_ref())?;
            let source = plain_node(self.source, difference.new.as_ref())?;
            let target = plain_node(&merged.tree, merged.tree.get(path)?.as_ref())?;
            if is_folder(&base) && !is_folder(&source) && is_folder(&target) {
                deleted_folders.push((path.clone(), source));
                return Ok(AfterDifference::Descend);
            }
            if is_same(&base, &source) || is_same(&source, &target) {
                return Ok(AfterDifference::Descend);
            }
            let resolution = self.resolve(base, source, target)?;
            Ok(if merged.set(path, resolution)? { AfterDifference::Descend } else { AfterDifference::SkipBelow })
        })?;
        for (path, replacement) in deleted_folders.into_iter().rev() {
            let left = merged.tree.get(&path)?;
            if left.as_ref().and_then(StoredNode::entries).is_some_and(|entries| entries.size.files == 0) {
                merged.set(&path, Ok(replacement))?;
            } else if replacement.is_some() {
                merged.set(&path, Err(ConflictCause::DifferentKinds))?;
            }
        }
        Ok(merged)
    }

    /// Decides a path at which the source differs from both the base and the target.
    fn resolve(
        &self,
        base: Option<FileNode>,
        source: Option<FileNode>,
        target: Option<FileNode>,
    ) -> io::Result<Resolution> {
        use FileNode::{File, Folder};
        if is_same(&base, &target) {
            return Ok(Ok(source));
        }
        Ok(match (base, source, target) {
            (Some(Folder { mode: base }), Some(Folder { mode: source }), Some(Folder { mode: target })) => {
                Ok(Some(Folder { mode: merge_modes(base, source, target) }))
            }
            (_, Some(Folder { .. }), target @ Some(Folder { .. })) => Ok(target),
            // The target has deleted a folder in which the source has changed only the mode, or has replaced one that the
            // source has deleted.
            (Some(Folder { .. }), Some(Folder { .. }), target) | (Some(Folder { .. }), None, target) => Ok(target),
            (
                Some(File { mode: base_mode, content: base, .. }),
                Some(File { mode: source_mode, content: source, .. }),
                Some(File { mode: target_mode, content: target, .. }),
            ) => self.merge_contents(base, source, target)?.map(|content| {
                let mode = merge_modes(base_mode, source_mode, target_mode);
                Some(File { mode, modified: now_in_nanoseconds(), content, link_group: None })
            }),
            (None, Some(File { .. }), Some(File { .. })) => Err(ConflictCause::BothAdded),
            (_, None, _) | (_, _, None) => Err(ConflictCause::ChangedAndDeleted),
            _ => Err(ConflictCause::DifferentKinds),
        })
    }

    fn merge_contents(
        &self,
        base: ChunkedContent,
        source: ChunkedContent,
        target: ChunkedContent,
    ) -> io::Result<Result<ChunkedContent, ConflictCause>> {
        if base == target {
            return Ok(Ok(source));
        }
        if base == source || source == target {
            return Ok(Ok(target));
        }
        if [&base, &source, &target].iter().any(|content| content.size > MAX_MERGED_BYTES) {
            return Ok(Err(ConflictCause::TooLarge));
        }
        let read = |content: &ChunkedContent| {
            let mut bytes = Vec::new();
            self.contents.read(&[content]).read_to_end(&mut bytes).map(|_| bytes)
        };
        let text = match merge_lines(&read(&base)?, &read(&source)?, &read(&target)?) {
            Ok(text) => text,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut group = self.sink.begin_group();
        group.add(&mut text.as_slice(), None)?;
        group.finish()?.pop().map(Ok).ok_or_else(|| io::Error::other("a merged file was not stored"))
    }
}

impl MergedChanges {
    /// Records a change or a conflict. Returns false for a conflict.
    fn set(&mut self, path: &Path, resolution: Resolution) -> io::Result<bool> {
        let is_blocked = matches!(resolution, Ok(Some(_))) && self.has_file_above(path)?;
        match resolution.and_then(|node| if is_blocked { Err(ConflictCause::DifferentKinds) } else { Ok(node) }) {
            Ok(node) if node == plain_node(&self.tree, self.tree.get(path)?.as_ref())? => Ok(true),
            Ok(node) => {
                let change = FileTreeChange { path: path.into(), node };
                self.tree.apply(&change)?;
                self.changes.push(change);
                Ok(true)
            }
            Err(cause) => {
                self.conflicts.push(MergeConflict { path: path.into(), cause });
                Ok(false)
            }
        }
    }

    /// Returns whether a file or a link is where the path needs a folder.
    fn has_file_above(&self, path: &Path) -> io::Result<bool> {
        for parent in path.ancestors().skip(1) {
            if let Some(node) = self.tree.get(parent)? {
                return Ok(node.entries().is_none());
            }
        }
        Ok(false)
    }
}

/// Returns a node without its entries.
fn plain_node(tree: &StoredTree, node: Option<&StoredNode>) -> io::Result<Option<FileNode>> {
    node.map(|node| tree.file_node(node, IMPLIED_FOLDER_MODE)).transpose()
}

fn is_folder(node: &Option<FileNode>) -> bool {
    matches!(node, Some(FileNode::Folder { .. }))
}

/// Compares two nodes, without their times and their hard links.
fn is_same(first: &Option<FileNode>, second: &Option<FileNode>) -> bool {
    match (first, second) {
        (Some(FileNode::File { mode, content, .. }), Some(FileNode::File { mode: other_mode, content: other, .. })) => {
            mode == other_mode && content == other
        }
        _ => first == second,
    }
}

/// Takes each bit that the source has changed from the source, and every other from the target.
fn merge_modes(base: u32, source: u32, target: u32) -> u32 {
    let changed = base ^ source;
    (source & changed) | (target & !changed)
}

/// Returns the modification time of a file that is written now.
pub fn now_in_nanoseconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}
