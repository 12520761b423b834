//! Captures and restores hard links. Each name of a linked file is stored whole, with the id of its link group, so any
//! name can be changed or deleted by itself.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

use super::cursor::FolderCursor;
use super::disk::{self, DirEntryStat};
use crate::core::journal::FileNode;
use crate::folder_entry::temporary_name;

/// Assigns a link group to each hard-linked file that one capture visits.
#[derive(Default)]
pub(super) struct LinkGroupIds {
    by_inode: HashMap<i128, u64>,
    taken: HashSet<u64>,
}

impl LinkGroupIds {
    /// Returns the file's link group. If possible, the file keeps the group that it had at this path, so that it does
    /// not seem to have changed.
    pub fn of(&mut self, status: &DirEntryStat, old: Option<&FileNode>) -> Option<u64> {
        if !status.is_linked {
            return None;
        }
        let old_group = old.and_then(group_of);
        let choose = || old_group.filter(|group| self.taken.insert(*group)).unwrap_or_else(|| fastrand::u64(..));
        Some(*self.by_inode.entry(status.inode).or_insert_with(choose))
    }
}

/// The first name of each link group that one restore has found correct or has written. Other names are linked to that
/// name.
#[derive(Default)]
pub(super) struct LinkOriginals<'t> {
    by_group: HashMap<u64, LinkOriginal<'t>>,
    inodes: HashSet<i128>,
}

struct LinkOriginal<'t> {
    node: &'t FileNode,
    path: &'t Path,
    inode: i128,
}

pub(super) fn group_of(node: &FileNode) -> Option<u64> {
    if let FileNode::File { link_group, .. } = node { *link_group } else { None }
}

impl<'t> LinkOriginals<'t> {
    /// Names that were captured at different times may share a group and yet differ. Such names are not linked.
    fn original_of(&self, node: &FileNode) -> Option<&LinkOriginal<'t>> {
        self.by_group.get(&group_of(node)?).filter(|original| original.node == node)
    }

    pub fn has_original(&self, node: &FileNode) -> bool {
        self.original_of(node).is_some()
    }

    /// Returns whether a file on disk shares its inode with exactly the names that it should, among the names visited
    /// so far.
    pub fn is_linked_correctly(&self, status: &DirEntryStat, node: &FileNode) -> bool {
        match self.original_of(node) {
            Some(original) => original.inode == status.inode,
            None if group_of(node).is_some() => !self.inodes.contains(&status.inode),
            None => !status.is_linked,
        }
    }

    /// Records a file that is now correct on disk.
    pub fn add(&mut self, node: &'t FileNode, path: &'t Path, inode: i128) {
        if let Some(group) = group_of(node) {
            self.by_group.entry(group).or_insert(LinkOriginal { node, path, inode });
            self.inodes.insert(inode);
        }
    }

    /// Makes `path` a link to the original of `node`, in one step.
    pub fn link(
        &self,
        node: &FileNode,
        from: &mut FolderCursor<'_>,
        to: &mut FolderCursor<'_>,
        path: &Path,
    ) -> io::Result<()> {
        let (original_folder, original_name) = from.parent_of(self.original_of(node).ok_or(Errno::NOENT)?.path)?;
        let (folder, name) = to.parent_of(path)?;
        let temporary = temporary_name();
        fs::linkat(original_folder, original_name, folder, &temporary, AtFlags::empty())?;
        let renamed = fs::renameat(folder, &temporary, folder, name);
        // A rename onto another name of the same file does nothing.
        disk::remove(folder, temporary.as_ref())?;
        Ok(renamed?)
    }
}
