//! Reads and changes a stored tree by path.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::chunk_reader::{TREE_CHUNKS_PER_FETCH, TreeChunkReader};
use super::cursor::{DifferenceCursor, FolderCursor};
use super::node::{EntryName, FolderEdits, StoredFile, StoredFolder, StoredNode};
use super::page::{PageItem, PageValue};
use crate::core::journal::{ChunkId, ChunkedContent, FileNode, FileTreeChange};
use crate::files::snapshot::{IMPLIED_FOLDER_MODE, TreeSize};

/// A thread's files at one moment. Each top-level folder is a mount. Cloning it copies no entries.
#[derive(Clone)]
pub struct StoredTree {
    pub(super) reader: TreeChunkReader,
    pub(super) top: StoredFolder,
}

/// A page that a walk has yet to read.
struct UnreadPage {
    id: ChunkId,
    folder: Arc<Path>,
    /// The edits of the page's folder, which hide the page's entries of the same names.
    edits: Option<Arc<FolderEdits>>,
}

impl StoredTree {
    /// `page` is what [`Self::save`] returned, or `None` for a tree without files.
    pub fn new(reader: TreeChunkReader, page: Option<ChunkId>) -> Self {
        Self { reader, top: StoredFolder { page, ..StoredFolder::default() } }
    }

    /// Returns the node at `path`. Links are not followed.
    pub fn get(&self, path: &Path) -> io::Result<Option<StoredNode>> {
        let mut names = path.iter();
        let mut node = names.next().map_or(Ok(None), |name| self.entry(&self.top, name))?;
        for name in names {
            node = node.as_ref().and_then(StoredNode::entries).map_or(Ok(None), |folder| self.entry(folder, name))?;
        }
        Ok(node)
    }

    pub fn entry(&self, folder: &StoredFolder, name: &OsStr) -> io::Result<Option<StoredNode>> {
        self.reader.entry(folder, &EntryName::new(name))
    }

    /// Returns a folder's entries in order, from the first name that is shown as greater than `after`.
    pub fn list(&self, folder: &StoredFolder, after: &str) -> io::Result<FolderCursor> {
        DifferenceCursor::new(&self.reader, &StoredFolder::default(), folder, after).map(FolderCursor)
    }

    pub fn content(&self, file: &StoredFile) -> io::Result<ChunkedContent> {
        self.reader.content(file)
    }

    /// Returns a node without its entries. `default_mode` is for a mount's folder whose mode has never been set.
    pub fn file_node(&self, node: &StoredNode, default_mode: u32) -> io::Result<FileNode> {
        Ok(match node {
            StoredNode::File(file @ StoredFile { mode, modified, link_group, .. }) => FileNode::File {
                mode: *mode,
                modified: *modified,
                content: self.content(file)?,
                link_group: *link_group,
            },
            StoredNode::Folder { mode, .. } => FileNode::Folder { mode: mode.unwrap_or(default_mode) },
            StoredNode::Link { target } => FileNode::Link { target: target.clone() },
        })
    }

    /// Returns the size of the contents of all top-level folders except `folder`. It does not walk the tree.
    pub fn size_without(&self, folder: &Path) -> io::Result<TreeSize> {
        self.list(&self.top, "")?.try_fold(TreeSize::default(), |sum, mount| {
            let (name, node) = mount?;
            let counted = node.entries().filter(|_| name.as_os_str() != folder.as_os_str());
            Ok(sum + counted.map(|entries| entries.size).unwrap_or_default())
        })
    }

    /// Applies a change in memory, with the same result as `FileTree::apply`.
    pub fn apply(&mut self, change: &FileTreeChange) -> io::Result<()> {
        let names: Vec<_> = change.path.iter().collect();
        if change.node.is_none() && self.get(&change.path)?.is_none() {
            return Ok(());
        }
        apply(&self.reader, &mut self.top, &names, change.node.as_ref().map(StoredNode::of), None)
    }

    /// Passes everything below a folder to `visit`, each folder before its entries. It reads many pages at a time.
    pub fn for_each_below(
        &self,
        path: &Path,
        folder: &StoredFolder,
        visit: &mut dyn FnMut(FileTreeChange),
    ) -> io::Result<()> {
        let mut folders = vec![(path.to_owned(), folder.clone())];
        let mut unread = Vec::new();
        let mut visit_node = |path: PathBuf, node: &StoredNode, folders: &mut Vec<_>| {
            folders.extend(node.entries().map(|entries| (path.clone(), entries.clone())));
            self.file_node(node, IMPLIED_FOLDER_MODE).map(|node| visit(FileTreeChange { path, node: Some(node) }))
        };
        loop {
            while let Some((path, StoredFolder { page, edits, .. })) = folders.pop() {
                for (name, node) in edits.iter().flat_map(|edits| edits.iter()) {
                    node.as_ref().map_or(Ok(()), |node| visit_node(path.join(name.as_os_str()), node, &mut folders))?;
                }
                unread.extend(page.map(|id| UnreadPage { id, folder: path.into(), edits }));
            }
            let batch = unread.split_off(unread.len().saturating_sub(TREE_CHUNKS_PER_FETCH));
            if batch.is_empty() {
                return Ok(());
            }
            let pages = self.reader.uncached_pages(&Vec::from_iter(batch.iter().map(|page| page.id)))?;
            for (UnreadPage { folder, edits, .. }, page) in batch.into_iter().zip(pages) {
                for PageItem { name, value } in page.items {
                    match value {
                        PageValue::LowerPage(id) => {
                            unread.push(UnreadPage { id, folder: folder.clone(), edits: edits.clone() });
                        }
                        PageValue::Node(_) if edits.as_ref().is_some_and(|edits| edits.contains_key(&name)) => {}
                        PageValue::Node(node) => visit_node(folder.join(name.as_os_str()), &node, &mut folders)?,
                    }
                }
            }
        }
    }
}

/// Sets or removes the node at the path `names`. If the first name is a folder that has to be made, it gets `implied_mode`.
fn apply(
    reader: &TreeChunkReader,
    folder: &mut StoredFolder,
    names: &[&OsStr],
    node: Option<StoredNode>,
    implied_mode: Option<u32>,
) -> io::Result<()> {
    let Some((name, rest)) = names.split_first() else { return Ok(()) };
    let name = EntryName::new(name);
    // An entry that is taken out of the edits is not shared, so changing it copies nothing.
    let edited = Arc::make_mut(folder.edits.get_or_insert_default()).remove(&name);
    let mut entry = edited.map_or_else(|| reader.entry(folder, &name), Ok)?;
    let size_of = |entry: &Option<StoredNode>| entry.as_ref().map(StoredNode::size).unwrap_or_default();
    let size_before = size_of(&entry);
    if !rest.is_empty() && !matches!(entry, Some(StoredNode::Folder { .. })) {
        entry = Some(StoredNode::Folder { mode: implied_mode, entries: StoredFolder::default() });
    }
    let mut outcome = Ok(());
    match (&mut entry, node) {
        (Some(StoredNode::Folder { entries, .. }), node) if !rest.is_empty() => {
            outcome = apply(reader, entries, rest, node, Some(IMPLIED_FOLDER_MODE));
        }
        (Some(StoredNode::Folder { mode, .. }), Some(StoredNode::Folder { mode: new_mode, .. })) => *mode = new_mode,
        (entry, node) => *entry = node,
    }
    folder.size = folder.size - size_before + size_of(&entry);
    Arc::make_mut(folder.edits.get_or_insert_default()).insert(name, entry);
    outcome
}
