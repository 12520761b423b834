//! How two trees differ.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::tree::{Branch, Children, Tree};
use crate::core::journal::{Change, Node};

/// At least one side is there.
#[derive(Debug, PartialEq)]
pub struct Difference<'a> {
    pub path: PathBuf,
    pub old: Option<&'a Node>,
    pub new: Option<&'a Node>,
}

impl Tree {
    /// Every path that differs, each folder before what it holds.
    pub fn differences<'a>(&'a self, new: &'a Self) -> Vec<Difference<'a>> {
        let mut found = Vec::new();
        compare(Path::new(""), Some(&self.0), Some(&new.0), &mut found);
        found
    }

    /// What would make this tree into `wanted`. A top-level folder stands for a mount, so it is emptied but not removed.
    pub fn changes_to(&self, wanted: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut covered = None::<PathBuf>;
        for Difference { path, new, .. } in self.differences(wanted) {
            let is_mount = new.is_none() && path.iter().nth(1).is_none();
            if is_mount || covered.as_ref().is_some_and(|above| path.starts_with(above)) {
                continue;
            }
            covered = (!matches!(new, Some(Node::Folder { .. }))).then(|| path.clone());
            changes.push(Change { path, node: new.cloned() });
        }
        changes
    }
}

fn compare<'a>(at: &Path, old: Option<&'a Children>, new: Option<&'a Children>, found: &mut Vec<Difference<'a>>) {
    let names: BTreeSet<_> = old.into_iter().chain(new).flat_map(Children::keys).collect();
    for name in names {
        let path = at.join(name);
        let [old, new] = [old, new].map(|side| side.and_then(|side| side.get(name)));
        let [was, is] = [old, new].map(|branch| branch.map(|branch| &branch.node));
        if was != is {
            found.push(Difference { path: path.clone(), old: was, new: is });
        }
        let below = |branch: Option<&'a Branch>| branch.map(|branch| &branch.children);
        compare(&path, below(old), below(new), found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_tree(random: &mut fastrand::Rng) -> Tree {
        let mut tree = Tree::default();
        tree.apply(Change { path: "mount".into(), node: Some(Node::Folder { mode: 0o700 }) });
        for _ in 0..random.usize(..12) {
            let names: Vec<_> = (0..random.usize(1..4)).map(|_| random.char('a'..='c').to_string()).collect();
            let nodes = [
                None,
                Some(Node::Folder { mode: random.u32(..2) }),
                Some(Node::Link { target: "x".into() }),
                Some(Node::File {
                    mode: 0o644,
                    modified: random.i64(0..2),
                    content: Default::default(),
                    link_group: None,
                }),
            ];
            tree.apply(Change { path: Path::new("mount").join(names.join("/")), node: random.choice(nodes).unwrap() });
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
            let emptied = tree.changes_to(&Tree::default());
            assert!(emptied.iter().all(|change| change.node.is_none() && change.path.iter().count() == 2));
        }
    }
}
