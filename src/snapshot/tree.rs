//! The files that a run of changes amounts to.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use crate::journal::{Change, Node};

const IMPLIED_FOLDER: Node = Node::Folder { mode: 0o755 };

pub type Children = BTreeMap<OsString, Branch>;

#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    pub node: Node,
    /// Empty but for a folder.
    pub children: Children,
}

impl Branch {
    fn set(&mut self, node: Node) {
        if !matches!(node, Node::Folder { .. }) {
            self.children.clear();
        }
        self.node = node;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(pub(super) Children);

impl Tree {
    /// Any change can follow any other, so writers that raced still give one tree.
    pub fn apply(&mut self, Change { path, node }: Change) {
        let mut names = path.iter();
        let Some(last) = names.next_back() else { return };
        let folder = || Branch { node: IMPLIED_FOLDER, children: Children::new() };
        let Some(node) = node else {
            let parent = names.try_fold(&mut self.0, |children, name| Some(&mut children.get_mut(name)?.children));
            parent.and_then(|children| children.remove(last));
            return;
        };
        let parent = names.fold(&mut self.0, |children, name| {
            let parent = children.entry(name.into()).or_insert_with(folder);
            if !matches!(parent.node, Node::Folder { .. }) {
                parent.set(IMPLIED_FOLDER);
            }
            &mut parent.children
        });
        parent.entry(last.into()).or_insert_with(folder).set(node);
    }

    /// Follows no link.
    pub fn get(&self, path: &Path) -> Option<&Branch> {
        let mut names = path.iter();
        let first = self.0.get(names.next()?)?;
        names.try_fold(first, |branch, name| branch.children.get(name))
    }
}
