//! Captures and restores hard links. Each name of a linked file is stored whole, with the id of its link group, so any
//! name can be changed or deleted by itself.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;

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
    path: PathBuf,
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
    pub fn add(&mut self, node: &'t FileNode, path: PathBuf, inode: i128) {
        if let Some(group) = group_of(node) {
            self.by_group.entry(group).or_insert(LinkOriginal { node, path, inode });
            self.inodes.insert(inode);
        }
    }

    /// Makes `name` in `folder` a link to the original of `node`, in one step.
    pub fn link(&self, root: &OwnedFd, node: &FileNode, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let original = self.original_of(node).ok_or(Errno::NOENT)?;
        let temporary = temporary_name();
        link_from(root, &original.path, folder, &temporary)?;
        let renamed = fs::renameat(folder, &temporary, folder, name);
        // A rename onto another name of the same file does nothing.
        disk::remove(folder, temporary.as_ref())?;
        Ok(renamed?)
    }
}

/// Creates `name` in `folder` as a hard link to `path`. It follows no symbolic link on the way to `path`, and it enters
/// folders whatever their modes.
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
