//! Hard links. Each name of a linked file is stored whole, with the id of its group, so any name can change or go alone.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use super::disk::{self, Status};
use crate::core::journal::Node;
use crate::folder_entry::draft_name;

/// Gives the linked files that one capture meets their groups.
#[derive(Default)]
pub(super) struct GroupIds {
    by_inode: HashMap<i128, u64>,
    taken: HashSet<u64>,
}

impl GroupIds {
    /// A file keeps the group that it had at this path where it can, so that it does not seem to have changed.
    pub fn of(&mut self, status: &Status, old: Option<&Node>) -> Option<u64> {
        if !status.is_linked {
            return None;
        }
        let old_group = old.and_then(group_of);
        let choose = || old_group.filter(|group| self.taken.insert(*group)).unwrap_or_else(|| fastrand::u64(..));
        Some(*self.by_inode.entry(status.inode).or_insert_with(choose))
    }
}

/// The first name of each group that one restore has found right, or has written.
#[derive(Default)]
pub(super) struct Originals<'t> {
    by_group: HashMap<u64, Original<'t>>,
    inodes: HashSet<i128>,
}

struct Original<'t> {
    node: &'t Node,
    path: PathBuf,
    inode: i128,
}

pub(super) fn group_of(node: &Node) -> Option<u64> {
    if let Node::File { link_group, .. } = node { *link_group } else { None }
}

impl<'t> Originals<'t> {
    /// Names that were captured at different times may share a group and yet differ. Those are not linked.
    fn original_of(&self, node: &Node) -> Option<&Original<'t>> {
        self.by_group.get(&group_of(node)?).filter(|original| original.node == node)
    }

    pub fn has_original(&self, node: &Node) -> bool {
        self.original_of(node).is_some()
    }

    /// Whether a file on disk shares its inode with just the names that it should, of those met so far.
    pub fn is_linked_rightly(&self, status: &Status, node: &Node) -> bool {
        match self.original_of(node) {
            Some(original) => original.inode == status.inode,
            None if group_of(node).is_some() => !self.inodes.contains(&status.inode),
            None => !status.is_linked,
        }
    }

    /// Takes note of a file that is now right.
    pub fn add(&mut self, node: &'t Node, path: PathBuf, inode: i128) {
        if let Some(group) = group_of(node) {
            self.by_group.entry(group).or_insert(Original { node, path, inode });
            self.inodes.insert(inode);
        }
    }

    /// Makes `name` in `folder` a link to the original of `node`, in one step.
    pub fn link(&self, root: &OwnedFd, node: &Node, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let original = self.original_of(node).ok_or(Errno::NOENT)?;
        let draft = draft_name();
        link_from(root, &original.path, folder, &draft)?;
        let renamed = fs::renameat(folder, &draft, folder, name);
        // A rename onto another name of the same file does nothing.
        disk::remove(folder, draft.as_ref())?;
        Ok(renamed?)
    }
}

/// Follows no link on the way to `path`, and enters folders whatever their modes.
fn link_from(start: &OwnedFd, path: &Path, folder: &OwnedFd, name: &str) -> io::Result<()> {
    let mut names = path.iter();
    let first = names.next().ok_or(Errno::NOENT)?;
    let rest = names.as_path();
    if rest.as_os_str().is_empty() {
        return Ok(fs::linkat(start, first, folder, name, AtFlags::empty())?);
    }
    let status = disk::status(start, first)?.ok_or(Errno::NOENT)?;
    disk::with_mode(start, first, &status, 0o500, || link_from(&disk::open_folder(start, first)?, rest, folder, name))
}
