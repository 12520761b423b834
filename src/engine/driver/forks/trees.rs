//! What a merge of a fork works with.

use std::io;
use std::path::{Path, PathBuf};

use crate::files::merge::{MergedChanges, TreeMerge};
use crate::files::snapshot::ContentSink;
use crate::files::stored_tree::{StoredTree, TreeDifference};
use crate::files::{FileStore, stored_mount_name};
use crate::sandbox::AgentPath;

/// A fork at its beginning and at its end. Every function here blocks.
pub(super) struct ForkTrees<'a> {
    pub base: StoredTree,
    pub fork: StoredTree,
    /// Every mount but that of oversized results. Those that the thread does not keep are in neither tree.
    pub mounts: Vec<AgentPath>,
    pub store: &'a FileStore,
    /// Takes the contents that neither the fork nor its caller has.
    pub sink: &'a dyn ContentSink,
}

impl ForkTrees<'_> {
    /// Merges the fork's changes to one mount into `target`, as far as they pass the filter.
    pub fn merge_into(
        &self,
        target: &StoredTree,
        mount: &AgentPath,
        is_wanted: &mut dyn FnMut(&TreeDifference) -> io::Result<bool>,
    ) -> io::Result<MergedChanges> {
        let merge = TreeMerge { base: &self.base, source: &self.fork, target, contents: &self.store, sink: self.sink };
        merge.run(&stored_mount_name(mount), is_wanted)
    }

    /// Returns the path by which agents know a path in the trees.
    pub fn agent_path(&self, path: &Path) -> PathBuf {
        let in_mount =
            |at: &AgentPath| Some(Path::new(at.as_str()).join(path.strip_prefix(stored_mount_name(at)).ok()?));
        self.mounts.iter().find_map(in_mount).unwrap_or_else(|| path.into())
    }
}

/// Returns what two trees have at one path.
pub(super) fn difference_at(old: &StoredTree, new: &StoredTree, path: &Path) -> io::Result<TreeDifference> {
    Ok(TreeDifference { path: path.into(), old: old.get(path)?, new: new.get(path)? })
}
