//! The files that a run of changes amounts to.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::{Add, Sub};
use std::path::Path;

use crate::core::journal::{Change, Node};

const IMPLIED_FOLDER: Node = Node::Folder { mode: 0o755 };

pub type Children = BTreeMap<OsString, Branch>;

/// An amount of files. Folders and links count as files of no bytes. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub bytes: u64,
    pub files: u64,
}

impl Size {
    pub fn fits(self, room: Self) -> bool {
        self.bytes <= room.bytes && self.files <= room.files
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), files: self.files.saturating_add(other.files) }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_sub(other.bytes), files: self.files.saturating_sub(other.files) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    pub node: Node,
    /// Empty but for a folder.
    pub children: Children,
    /// Of all that is in `children`, kept up to date by each change.
    below: Size,
}

impl Branch {
    /// With all that is below it.
    pub fn size(&self) -> Size {
        let bytes = if let Node::File { content, .. } = &self.node { content.size } else { 0 };
        self.below + Size { bytes, files: 1 }
    }

    fn set(&mut self, node: Node) {
        if !matches!(node, Node::Folder { .. }) {
            (self.children, self.below) = Default::default();
        }
        self.node = node;
    }
}

/// Gives the size of what `name` stood for before, and after.
fn apply(children: &mut Children, name: &OsStr, mut rest: std::path::Iter<'_>, node: Option<Node>) -> (Size, Size) {
    let before = children.get(name).map(Branch::size);
    let next = rest.next();
    if node.is_none() && (next.is_none() || before.is_none()) {
        children.remove(name);
        return (before.unwrap_or_default(), Size::default());
    }
    let folder = || Branch { node: IMPLIED_FOLDER, children: Children::new(), below: Size::default() };
    let branch = children.entry(name.into()).or_insert_with(folder);
    if let Some(next) = next {
        if node.is_some() && !matches!(branch.node, Node::Folder { .. }) {
            branch.set(IMPLIED_FOLDER);
        }
        let (was, is) = apply(&mut branch.children, next, rest, node);
        branch.below = branch.below - was + is;
    } else if let Some(node) = node {
        branch.set(node);
    }
    (before.unwrap_or_default(), branch.size())
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(pub(super) Children);

impl Tree {
    /// Any change can follow any other, so writers that raced still give one tree.
    pub fn apply(&mut self, Change { path, node }: Change) {
        let mut names = path.iter();
        if let Some(first) = names.next() {
            apply(&mut self.0, first, names, node);
        }
    }

    /// Of all that its top folders hold, apart from one. It walks nothing.
    pub fn size_without(&self, folder: &Path) -> Size {
        let counted = self.0.iter().filter(|(name, _)| *name != folder.as_os_str());
        counted.fold(Size::default(), |sum, (_, branch)| sum + branch.below)
    }

    /// Follows no link.
    pub fn get(&self, path: &Path) -> Option<&Branch> {
        let mut names = path.iter();
        let first = self.0.get(names.next()?)?;
        names.try_fold(first, |branch, name| branch.children.get(name))
    }
}
