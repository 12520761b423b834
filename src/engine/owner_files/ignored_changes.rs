//! Decides which changes a patch or a diff leaves out as ignored. Everything here blocks.
//!
//! The later tree's rules decide. A path that was removed is also ignored if the earlier tree's rules ignored it, since
//! those rules may have gone with it. A path that git tracks in either tree is never ignored.

use std::io;
use std::path::Path;

use super::ignore_walk::IgnoreWalk;
use crate::files::FileStore;
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};
use crate::sandbox::AgentPath;

/// The most ignored paths that a patch, or a page of a diff, names.
pub(super) const MAX_NAMED_IGNORED_PATHS: usize = 100;

/// Judges the differences between two trees within one mount.
pub struct IgnoredChanges<'a> {
    old: IgnoreWalk<'a>,
    new: IgnoreWalk<'a>,
}

/// Says for each side of a difference whether it has a node that is not ignored.
pub struct KeptSides {
    pub old: bool,
    pub new: bool,
}

impl<'a> IgnoredChanges<'a> {
    pub fn new(old: &'a StoredTree, new: &'a StoredTree, store: &'a FileStore, mount: &'a AgentPath) -> Self {
        Self { old: IgnoreWalk::new(old, store, mount), new: IgnoreWalk::new(new, store, mount) }
    }

    /// The two sides are judged apart only if one is a folder and the other is not. An ignored folder that holds a
    /// tracked file is kept, and then each of its entries must be judged.
    pub fn kept_sides(&mut self, difference: &TreeDifference) -> io::Result<KeptSides> {
        let TreeDifference { path, old, new } = difference;
        let [old_is_folder, new_is_folder] = [old, new].map(|node| node.as_ref().map(|node| node.entries().is_some()));
        let new = match new_is_folder {
            Some(is_folder) => !self.new.ignores(path, is_folder)? || self.is_tracked(path)?,
            None => false,
        };
        let old = match old_is_folder {
            Some(_) if old_is_folder == new_is_folder => new,
            Some(is_folder) => {
                !(self.new.ignores(path, is_folder)? || self.old.ignores(path, is_folder)?) || self.is_tracked(path)?
            }
            None => false,
        };
        Ok(KeptSides { old, new })
    }

    fn is_tracked(&mut self, path: &Path) -> io::Result<bool> {
        // Git never tracks its own folder. It changes with most of git's commands, and is not worth reading an index for.
        Ok(!path.ends_with(".git") && (self.new.tracks(path)? || self.old.tracks(path)?))
    }
}

/// Returns whether any file or link at or below the path differs in more than its time. It stops at the first that does.
pub(in crate::engine) fn has_changed_file(
    old: &StoredTree,
    new: &StoredTree,
    difference: &TreeDifference,
) -> io::Result<bool> {
    any_difference(old, new, difference, |difference| {
        Ok(match (&difference.old, &difference.new) {
            (Some(StoredNode::File(old_file)), Some(StoredNode::File(new_file))) => {
                old_file.mode != new_file.mode || old.content(old_file)? != new.content(new_file)?
            }
            (None | Some(StoredNode::Folder { .. }), None | Some(StoredNode::Folder { .. })) => false,
            (old, new) => old != new,
        })
    })
}

/// Returns whether `counts` holds for the difference itself, or for any difference below its path.
pub(in crate::engine) fn any_difference(
    old: &StoredTree,
    new: &StoredTree,
    difference: &TreeDifference,
    counts: impl Fn(&TreeDifference) -> io::Result<bool>,
) -> io::Result<bool> {
    let mut is_found = counts(difference)?;
    if !is_found {
        new.compare_with(old, &difference.path, "", &mut |below| {
            is_found = counts(below)?;
            Ok(if is_found { AfterDifference::Stop } else { AfterDifference::Descend })
        })?;
    }
    Ok(is_found)
}
