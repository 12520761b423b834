//! Carries files from one tree over to another.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::changed_files::ChangedFile;
use crate::core::journal::{FileNode, FileTreeChange};
use crate::files::snapshot::IMPLIED_FOLDER_MODE;
use crate::files::stored_tree::{StoredNode, StoredTree};

/// Puts a node at `path`, with all that is below it, and makes each parent a folder. `None` removes the path.
pub(super) fn put(tree: &mut StoredTree, path: &Path, node: Option<StoredNode>) -> io::Result<()> {
    if node.is_some() {
        tree.apply(&FileTreeChange { path: path.into(), node: Some(FileNode::Folder { mode: IMPLIED_FOLDER_MODE }) })?;
    }
    tree.replace(path, node)
}

/// Returns the file or the link that is where `path` needs a folder, if there is one.
pub(super) fn file_above<'a>(tree: &StoredTree, path: &'a Path) -> io::Result<Option<&'a Path>> {
    for parent in path.ancestors().skip(1) {
        if let Some(node) = tree.get(parent)? {
            return Ok(node.entries().is_none().then_some(parent));
        }
    }
    Ok(None)
}

/// Applies some of the changes that lead from the tree to `goal`. A folder that `goal` lacks goes with its last file.
///
/// Returns the agent paths of the changes that it has left out, because they would replace a file that is to stay.
pub(super) fn apply_files(tree: &mut StoredTree, files: &[ChangedFile], goal: &StoredTree) -> io::Result<Vec<String>> {
    let mut parents = BTreeSet::<PathBuf>::new();
    for file in files.iter().filter(|file| file.new.is_none()) {
        let path = file.tree_path();
        tree.replace(&path, None)?;
        // The mount's own folder stays.
        parents.extend(path.ancestors().skip(1).filter(|parent| parent.iter().count() > 1).map(PathBuf::from));
    }
    for parent in parents.iter().rev() {
        let is_wanted = goal.get(parent)?.is_some_and(|node| node.entries().is_some());
        if !is_wanted && !holds_file(tree, tree.get(parent)?)? {
            tree.replace(parent, None)?;
        }
    }
    let mut blocked = Vec::new();
    for file in files.iter().filter(|file| file.new.is_some()) {
        let path = file.tree_path();
        let folder = tree.get(&path)?.filter(|node| node.entries().is_some());
        if holds_file(tree, folder)? || file_above(tree, &path)?.is_some() {
            blocked.push(file.path.clone());
        } else {
            put(tree, &path, file.new.clone())?;
        }
    }
    Ok(blocked)
}

/// Returns whether the node is a file or a link, or has one below it.
fn holds_file(tree: &StoredTree, node: Option<StoredNode>) -> io::Result<bool> {
    let Some(StoredNode::Folder { entries, .. }) = &node else { return Ok(node.is_some()) };
    for entry in tree.list(entries, "")? {
        if holds_file(tree, Some(entry?.1))? {
            return Ok(true);
        }
    }
    Ok(false)
}
