//! The in-memory tree of files that results from a sequence of changes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::{Add, Sub};
use std::path::Path;

use crate::core::journal::{ChunkedContent, FileNode, FileTreeChange};

/// The mode of a folder that exists only because a change put something below it.
pub const IMPLIED_FOLDER_MODE: u32 = 0o755;
const IMPLIED_FOLDER: FileNode = FileNode::Folder { mode: IMPLIED_FOLDER_MODE };

pub type TreeChildren = BTreeMap<OsString, TreeEntry>;

/// A number of bytes and a number of files. Folders and links count as files of zero bytes. The arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TreeSize {
    pub bytes: u64,
    pub files: u64,
}

impl TreeSize {
    pub fn fits(self, limit: Self) -> bool {
        self.bytes <= limit.bytes && self.files <= limit.files
    }
}

impl Add for TreeSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), files: self.files.saturating_add(other.files) }
    }
}

impl Sub for TreeSize {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_sub(other.bytes), files: self.files.saturating_sub(other.files) }
    }
}

/// A file, link or folder in a [`FileTree`].
#[derive(Clone, Debug, PartialEq)]
pub struct TreeEntry {
    pub node: FileNode,
    /// This is empty unless the node is a folder.
    pub children: TreeChildren,
    /// The size of everything in `children`. Each change keeps it up to date.
    size_below: TreeSize,
}

impl TreeEntry {
    /// Returns the size of this entry and of everything below it.
    pub fn size(&self) -> TreeSize {
        let bytes = if let FileNode::File { content, .. } = &self.node { content.size } else { 0 };
        self.size_below + TreeSize { bytes, files: 1 }
    }

    fn set(&mut self, node: FileNode) {
        if !matches!(node, FileNode::Folder { .. }) {
            self.children.clear();
            self.size_below = TreeSize::default();
        }
        self.node = node;
    }
}

/// The size of an entry before and after a change.
struct TreeSizeChange {
    before: TreeSize,
    after: TreeSize,
}

/// Sets or removes the node at the path `name/rest`. Returns how the size of the entry `name` has changed.
fn apply(
    children: &mut TreeChildren,
    name: &OsStr,
    mut rest: std::path::Iter<'_>,
    node: Option<FileNode>,
) -> TreeSizeChange {
    let next = rest.next();
    if node.is_none() && next.is_none() {
        let before = children.remove(name).map(|removed| removed.size()).unwrap_or_default();
        return TreeSizeChange { before, after: TreeSize::default() };
    }
    let mut before = TreeSize::default();
    let entry = match children.get_mut(name) {
        Some(entry) => {
            before = entry.size();
            entry
        }
        None if node.is_none() => return TreeSizeChange { before, after: before },
        None => {
            let folder =
                TreeEntry { node: IMPLIED_FOLDER, children: TreeChildren::new(), size_below: TreeSize::default() };
            children.entry(name.into()).or_insert(folder)
        }
    };
    if let Some(next) = next {
        if node.is_some() && !matches!(entry.node, FileNode::Folder { .. }) {
            entry.set(IMPLIED_FOLDER);
        }
        let change = apply(&mut entry.children, next, rest, node);
        entry.size_below = entry.size_below - change.before + change.after;
    } else if let Some(node) = node {
        entry.set(node);
    }
    TreeSizeChange { before, after: entry.size() }
}

/// A thread's files at one moment. Each top-level folder is a mount.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileTree(pub(super) TreeChildren);

impl FileTree {
    /// Applies a change. Any change can follow any other, so writers that raced still produce a valid tree.
    pub fn apply(&mut self, change: FileTreeChange) {
        let FileTreeChange { path, node } = change;
        let mut names = path.iter();
        if let Some(first) = names.next() {
            apply(&mut self.0, first, names, node);
        }
    }

    /// Returns the size of the contents of all top-level folders except `folder`. It does not walk the tree.
    pub fn size_without(&self, folder: &Path) -> TreeSize {
        let counted = self.0.iter().filter(|(name, _)| *name != folder.as_os_str());
        counted.fold(TreeSize::default(), |sum, (_, entry)| sum + entry.size_below)
    }

    /// Returns the content of every file, in no particular order.
    pub fn contents(&self) -> impl Iterator<Item = &ChunkedContent> {
        let mut to_visit = Vec::from_iter(self.0.values());
        let entries =
            std::iter::from_fn(move || to_visit.pop().inspect(|entry| to_visit.extend(entry.children.values())));
        entries.filter_map(|entry| if let FileNode::File { content, .. } = &entry.node { Some(content) } else { None })
    }

    /// Returns the entry at `path`. Links are not followed.
    pub fn get(&self, path: &Path) -> Option<&TreeEntry> {
        let mut names = path.iter();
        let first = self.0.get(names.next()?)?;
        names.try_fold(first, |entry, name| entry.children.get(name))
    }
}
