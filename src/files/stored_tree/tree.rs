//! Reads and changes a stored tree by path.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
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

    /// Returns the folder whose entries are the mounts.
    pub fn top(&self) -> &StoredFolder {
        &self.top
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
        self.apply_all(std::slice::from_ref(change))
    }

    /// Applies changes in order. It goes down to a folder only once for neighbours that put nodes in that folder.
    pub fn apply_all(&mut self, changes: &[FileTreeChange]) -> io::Result<()> {
        let are_neighbours = |first: &FileTreeChange, second: &FileTreeChange| {
            first.node.is_some() && second.node.is_some() && parent_bytes(first) == parent_bytes(second)
        };
        for neighbours in changes.chunk_by(are_neighbours) {
            let FileTreeChange { path, node } = &neighbours[0];
            if node.is_none() && self.get(path)?.is_none() {
                continue;
            }
            let parents: Vec<_> = path.parent().into_iter().flatten().collect();
            apply(&self.reader, &mut self.top, &parents, neighbours, None)?;
        }
        Ok(())
    }

    /// Puts a node of another of the thread's trees at `path`, with all that is below it. `None` removes the path.
    pub fn replace(&mut self, path: &Path, node: Option<StoredNode>) -> io::Result<()> {
        replace(&self.reader, &mut self.top, &Vec::from_iter(path), node)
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

/// Returns all of a change's path but its last name. This is several times quicker than parsing the path.
fn parent_bytes(change: &FileTreeChange) -> &[u8] {
    let path = change.path.as_os_str().as_bytes();
    let path = path.strip_suffix(b"/").unwrap_or(path);
    &path[..path.iter().rposition(|byte| *byte == b'/').unwrap_or_default()]
}

/// Sets or removes the nodes of `changes` in the folder at the path `parents`. If the first of the parents has to be
/// made, it gets `implied_mode`.
fn apply(
    reader: &TreeChunkReader,
    folder: &mut StoredFolder,
    parents: &[&OsStr],
    changes: &[FileTreeChange],
    implied_mode: Option<u32>,
) -> io::Result<()> {
    if let Some((name, rest)) = parents.split_first() {
        return edit_entry(reader, folder, name, |entry| {
            let (mode, mut entries) = match entry.take() {
                Some(StoredNode::Folder { mode, entries }) => (mode, entries),
                _ => (implied_mode, StoredFolder::default()),
            };
            let outcome = apply(reader, &mut entries, rest, changes, Some(IMPLIED_FOLDER_MODE));
            *entry = Some(StoredNode::Folder { mode, entries });
            outcome
        });
    }
    for change in changes {
        let Some(name) = change.path.file_name() else { continue };
        edit_entry(reader, folder, name, |entry| {
            match (entry, change.node.as_ref().map(StoredNode::of)) {
                (Some(StoredNode::Folder { mode, .. }), Some(StoredNode::Folder { mode: new, .. })) => *mode = new,
                (entry, node) => *entry = node,
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Sets or removes the node at the path `names`. Does nothing unless the path's parent is a folder.
fn replace(
    reader: &TreeChunkReader,
    folder: &mut StoredFolder,
    names: &[&OsStr],
    node: Option<StoredNode>,
) -> io::Result<()> {
    let Some((name, rest)) = names.split_first() else { return Ok(()) };
    edit_entry(reader, folder, name, |entry| {
        if rest.is_empty() {
            *entry = node;
        } else if let Some(StoredNode::Folder { entries, .. }) = entry {
            replace(reader, entries, rest, node)?;
        }
        Ok(())
    })
}

/// Lets `edit` change one entry of a folder, and keeps the folder's size right.
fn edit_entry(
    reader: &TreeChunkReader,
    folder: &mut StoredFolder,
    name: &OsStr,
    edit: impl FnOnce(&mut Option<StoredNode>) -> io::Result<()>,
) -> io::Result<()> {
    let name = EntryName::new(name);
    // An entry that is taken out of the edits is not shared, so changing it copies nothing.
    let edited = Arc::make_mut(folder.edits.get_or_insert_default()).remove(&name);
    let mut entry = edited.map_or_else(|| reader.entry(folder, &name), Ok)?;
    let size_of = |entry: &Option<StoredNode>| entry.as_ref().map(StoredNode::size).unwrap_or_default();
    let size_before = size_of(&entry);
    let outcome = edit(&mut entry);
    folder.size = folder.size - size_before + size_of(&entry);
    Arc::make_mut(folder.edits.get_or_insert_default()).insert(name, entry);
    outcome
}
