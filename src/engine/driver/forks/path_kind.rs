//! Tells the work of an isolated subagent from what its tools have left behind. Every function here blocks.

use std::io;

use super::trees::ForkTrees;
use crate::engine::owner_files::ignored_changes::{IgnoredChanges, any_difference, has_changed_file};
use crate::files::stored_mount_name;
use crate::files::stored_tree::{StoredNode, StoredTree, TreeDifference};
use crate::sandbox::AgentPath;
use crate::sandbox::shell::HOME_FILE;

/// What a changed path is, which decides how it is merged.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChangedPathKind {
    /// A conflict here keeps all the subagent's changes from being merged.
    Ordinary,
    /// An ignored path, or anything in `/tmp`. A conflict here leaves out only this path, with all below it.
    Ignored,
    /// An ignored folder of packages, which can be installed again.
    Installed,
    /// A folder of compiled files, which is valid only for the sources that it was built from.
    BuildCache,
    /// A `.git` folder, whose files are valid only together.
    Repository,
    /// A change that merely looking around makes: to git's index, or the file that the shell creates by itself.
    Incidental,
}

/// Judges the changes of a fork within one mount, in the order of a comparison.
pub(super) struct ChangedPathJudge<'a> {
    trees: &'a ForkTrees<'a>,
    ignored: IgnoredChanges<'a>,
    is_tmp: bool,
}

impl<'a> ChangedPathJudge<'a> {
    pub fn new(trees: &'a ForkTrees<'a>, mount: &'a AgentPath) -> Self {
        let ignored = IgnoredChanges::new(&trees.base, &trees.fork, trees.store, mount);
        Self { trees, ignored, is_tmp: *mount == AgentPath::tmp() }
    }

    pub fn kind_of(&mut self, difference: &TreeDifference) -> io::Result<ChangedPathKind> {
        let TreeDifference { path, old, new } = difference;
        let ForkTrees { base, fork, .. } = self.trees;
        if path.ends_with(".git") && (is_folder(old) || is_folder(new)) {
            let has_changed = changes_repository(base, fork, difference)?;
            return Ok(if has_changed { ChangedPathKind::Repository } else { ChangedPathKind::Incidental });
        }
        if self.is_tmp && adds_home_file(difference) {
            return Ok(ChangedPathKind::Incidental);
        }
        // Python writes this folder whether or not an ignore file names it.
        if path.ends_with("__pycache__") && (is_folder(old) || is_folder(new)) {
            return Ok(ChangedPathKind::BuildCache);
        }
        if !self.is_tmp {
            let kept = self.ignored.kept_sides(difference)?;
            if kept.old || kept.new {
                return Ok(ChangedPathKind::Ordinary);
            }
        }
        let Some(entries) = new.as_ref().and_then(StoredNode::entries) else { return Ok(ChangedPathKind::Ignored) };
        let holds = |name: &str| fork.entry(entries, name.as_ref()).map(|entry| entry.is_some());
        Ok(if path.ends_with("node_modules") || holds("pyvenv.cfg")? {
            ChangedPathKind::Installed
        } else if holds("CACHEDIR.TAG")? {
            ChangedPathKind::BuildCache
        } else {
            ChangedPathKind::Ignored
        })
    }
}

/// Returns whether a `.git` folder differs in more than its index, which even `git status` writes.
pub(super) fn changes_repository(old: &StoredTree, new: &StoredTree, folder: &TreeDifference) -> io::Result<bool> {
    any_difference(old, new, folder, |below| {
        let is_exempt = below.path.ends_with("index") || (is_folder(&below.old) && is_folder(&below.new));
        Ok(!is_exempt && has_changed_file(old, new, below)?)
    })
}

pub(super) fn is_folder(node: &Option<StoredNode>) -> bool {
    matches!(node, Some(StoredNode::Folder { .. }))
}

fn adds_home_file(TreeDifference { path, old, new }: &TreeDifference) -> bool {
    let (name, text) = HOME_FILE;
    old.is_none()
        && matches!(new, Some(StoredNode::File(file)) if file.size == text.len() as u64)
        && *path == stored_mount_name(&AgentPath::tmp()).join(name)
}
