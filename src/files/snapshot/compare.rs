//! Compares two file trees.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::tree::{FileTree, TreeChildren};
use crate::core::journal::{FileNode, FileTreeChange};

/// A path at which two trees differ. At least one of `old` and `new` is present.
#[derive(Debug, PartialEq)]
pub struct TreeDifference<'a> {
    pub path: PathBuf,
    pub old: Option<&'a FileNode>,
    pub new: Option<&'a FileNode>,
}

impl FileTree {
    /// Returns every path that differs. A folder comes before its contents.
    pub fn differences<'a>(&'a self, new: &'a Self) -> Vec<TreeDifference<'a>> {
        let mut differences = Vec::new();
        compare(Path::new(""), Some(&self.0), Some(&new.0), &mut differences);
        differences
    }

    /// Returns the changes that turn this tree into `wanted`. A top-level folder stands for a mount, so it is emptied
    /// but never removed.
    pub fn changes_to(&self, wanted: &Self) -> Vec<FileTreeChange> {
        let mut changes = Vec::new();
        let mut replaced_subtree = None::<PathBuf>;
        for TreeDifference { path, new, .. } in self.differences(wanted) {
            let is_mount = new.is_none() && path.iter().nth(1).is_none();
            if is_mount || replaced_subtree.as_ref().is_some_and(|above| path.starts_with(above)) {
                continue;
            }
            replaced_subtree = (!matches!(new, Some(FileNode::Folder { .. }))).then(|| path.clone());
            changes.push(FileTreeChange { path, node: new.cloned() });
        }
        changes
    }
}

fn compare<'a>(
    at: &Path,
    old: Option<&'a TreeChildren>,
    new: Option<&'a TreeChildren>,
    differences: &mut Vec<TreeDifference<'a>>,
) {
    let names: BTreeSet<_> = old.into_iter().chain(new).flat_map(TreeChildren::keys).collect();
    for name in names {
        let path = at.join(name);
        let old_entry = old.and_then(|children| children.get(name));
        let new_entry = new.and_then(|children| children.get(name));
        let old_node = old_entry.map(|entry| &entry.node);
        let new_node = new_entry.map(|entry| &entry.node);
        if old_node != new_node {
            differences.push(TreeDifference { path: path.clone(), old: old_node, new: new_node });
        }
        compare(&path, old_entry.map(|entry| &entry.children), new_entry.map(|entry| &entry.children), differences);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_tree(random: &mut fastrand::Rng) -> FileTree {
        let mut tree = FileTree::default();
        tree.apply(FileTreeChange { path: "mount".into(), node: Some(FileNode::Folder { mode: 0o700 }) });
        for _ in 0..random.usize(..12) {
            let names: Vec<_> = (0..random.usize(1..4)).map(|_| random.char('a'..='c').to_string()).collect();
            let nodes = [
                None,
                Some(FileNode::Folder { mode: random.u32(..2) }),
                Some(FileNode::Link { target: "x".into() }),
                Some(FileNode::File {
                    mode: 0o644,
                    modified: random.i64(0..2),
                    content: Default::default(),
                    link_group: None,
                }),
            ];
            tree.apply(FileTreeChange {
                path: Path::new("mount").join(names.join("/")),
                node: random.choice(nodes).unwrap(),
            });
        }
        tree
    }

    #[test]
    fn the_changes_between_any_two_trees_make_one_the_other() {
        for seed in 0..500 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut tree = random_tree(random);
            let wanted = random_tree(random);
            tree.changes_to(&wanted).into_iter().for_each(|change| tree.apply(change));
            assert_eq!(tree, wanted, "seed {seed}");
            let emptied = tree.changes_to(&FileTree::default());
            assert!(emptied.iter().all(|change| change.node.is_none() && change.path.iter().count() == 2));
        }
    }
}
