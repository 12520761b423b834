//! Merges a person's edits to a staged folder into the thread's copy.
//!
//! The person's version always takes its path. Where the thread's version cannot be merged with it, that is kept in a
//! folder outside the mount. At an ignored path it is simply replaced, and remains in the earlier checkpoints.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::changed_files::{ChangedFile, agent_path, changed_files};
use super::tree_edits::{file_above, put};
use crate::engine::owner_files::ignored_changes::IgnoredChanges;
use crate::files::merge::{ConflictCause, MergeConflict, TreeMerge};
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree};
use crate::files::{ContentPacker, NewContents, PieceIndex, StagedTrees, stored_mount_name};
use crate::sandbox::AgentPath;

/// The folder in `/tmp` that holds the thread's versions of conflicting files.
const CONFLICTS_FOLDER: &str = "holdfast-conflicts";

/// The thread's files, as edits are merged into them.
pub struct IncomingEdits<'a> {
    trees: &'a StagedTrees,
    /// Says whether the agent may read an agent path.
    is_readable: &'a dyn Fn(&str) -> bool,
    pub tree: StoredTree,
    /// The agent paths of the files that the edits have changed, except for ignored ones.
    pub edited_paths: BTreeSet<String>,
    /// The conflicts, by agent path.
    pub conflicts: BTreeMap<String, ConflictCause>,
}

impl<'a> IncomingEdits<'a> {
    pub fn new(trees: &'a StagedTrees, tree: StoredTree, is_readable: &'a dyn Fn(&str) -> bool) -> Self {
        Self { trees, is_readable, tree, edited_paths: BTreeSet::new(), conflicts: BTreeMap::new() }
    }

    /// Returns the folder below which the thread's version of each conflicting file lies, at the file's agent path.
    pub fn conflicts_folder(&self) -> String {
        format!("{}/{CONFLICTS_FOLDER}/{}", AgentPath::tmp(), self.trees.position.0)
    }

    /// Merges the edits that turned the mount's folder from `before` into `after`.
    pub fn merge(&mut self, mount: &AgentPath, before: &StoredTree, after: &StoredTree) -> io::Result<()> {
        let folder = stored_mount_name(mount);
        if before.get(&folder)?.is_none() {
            return self.add_first_copy(mount, after);
        }
        let own = self.tree.clone();
        let mut edited = Vec::new();
        let replaced = self.replace_ignored(mount, before, after, &mut edited)?;
        let new = NewContents::new(&self.trees.store);
        let merge = TreeMerge {
            base: before,
            source: after,
            target: &self.tree,
            contents: &&self.trees.store,
            sink: &ContentPacker { stored: &PieceIndex::default(), new: &new },
        };
        let merged = merge.run(&folder, &mut |difference| Ok(!replaced.contains(&difference.path)))?;
        self.trees.keep(new.writer)?;
        self.tree = merged.tree;
        for conflict in merged.conflicts {
            self.give_way(mount, &conflict, &own, after)?;
        }

        // The edit may be older than what the agent has built since, and a build tool would then overlook it.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64);
        for file in edited {
            let path = file.tree_path();
            let node = self.tree.get(&path)?;
            if node == own.get(&path)? {
                continue;
            }
            self.edited_paths.insert(file.path);
            if let Some(StoredNode::File(mut stored)) = node {
                stored.modified = now;
                self.tree.replace(&path, Some(StoredNode::File(stored)))?;
            }
        }
        Ok(())
    }

    /// A file that the thread has already, such as an upload, stays in place of the folder's.
    fn add_first_copy(&mut self, mount: &AgentPath, copy: &StoredTree) -> io::Result<()> {
        let folder = stored_mount_name(mount);
        let Some(node) = copy.get(&folder)? else { return Ok(()) };
        let own_files = changed_files(&self.trees.empty(), &self.tree, std::slice::from_ref(mount))?;
        put(&mut self.tree, &folder, Some(node))?;
        own_files.into_iter().try_for_each(|file| put(&mut self.tree, &file.tree_path(), file.new))
    }

    /// Gives the ignored paths the person's version, and returns them. Adds the other changes to `edited`.
    fn replace_ignored(
        &mut self,
        mount: &AgentPath,
        before: &StoredTree,
        after: &StoredTree,
        edited: &mut Vec<ChangedFile>,
    ) -> io::Result<HashSet<PathBuf>> {
        let mut ignored = IgnoredChanges::new(before, after, &self.trees.store, mount);
        let mut replaced = HashSet::new();
        after.compare_with(before, &stored_mount_name(mount), "", &mut |difference| {
            let kept = ignored.kept_sides(difference)?;
            if kept.old || kept.new {
                edited.extend(ChangedFile::of(difference, mount, after)?);
                return Ok(AfterDifference::Descend);
            }
            let path = &difference.path;
            let own = self.tree.get(path)?;
            let has_only_folders =
                [&difference.old, &difference.new, &own].into_iter().flatten().all(|node| node.entries().is_some());
            // What only the thread has in the folder stays, such as the objects of its own commits.
            if has_only_folders && own != difference.old {
                return Ok(AfterDifference::Descend);
            }
            if file_above(&self.tree, path)?.is_none() {
                put(&mut self.tree, path, difference.new.clone())?;
            }
            replaced.insert(path.clone());
            Ok(AfterDifference::SkipBelow)
        })?;
        Ok(replaced)
    }

    /// Sets aside what `own` has in the way of the person's version.
    fn give_way(
        &mut self,
        mount: &AgentPath,
        conflict: &MergeConflict,
        own: &StoredTree,
        after: &StoredTree,
    ) -> io::Result<()> {
        let in_the_way = file_above(own, &conflict.path)?.unwrap_or(&conflict.path);
        let shown = agent_path(mount, in_the_way);
        // After a rewind, several edits may meet the same file. Only the first of them finds the agent's version.
        if !self.conflicts.contains_key(&shown) {
            self.set_aside(mount, own, in_the_way)?;
            self.conflicts.insert(shown, conflict.cause);
        }
        put(&mut self.tree, &conflict.path, after.get(&conflict.path)?)
    }

    /// Copies the files and links that `own` has at and below `top` to the conflicts folder. No rule covers that folder,
    /// so what the agent may not read is left out, and remains only in the earlier checkpoints.
    fn set_aside(&mut self, mount: &AgentPath, own: &StoredTree, top: &Path) -> io::Result<()> {
        let mut nodes = Vec::new();
        match own.get(top)? {
            Some(StoredNode::Folder { .. }) => {
                own.compare_with(&self.trees.empty(), top, "", &mut |difference| {
                    let file = difference.new.clone().filter(|node| node.entries().is_none());
                    nodes.extend(file.map(|node| (difference.path.clone(), node)));
                    Ok(AfterDifference::Descend)
                })?;
            }
            Some(node) => nodes.push((top.to_owned(), node)),
            None => {}
        }
        let mut folder = stored_mount_name(&AgentPath::tmp());
        folder.extend([CONFLICTS_FOLDER, &self.trees.position.0.to_string()]);
        folder.extend(mount.components().map(Path::new));
        for (path, node) in nodes {
            if (self.is_readable)(&agent_path(mount, &path)) {
                put(&mut self.tree, &folder.join(PathBuf::from_iter(path.iter().skip(1))), Some(node))?;
            }
        }
        Ok(())
    }
}
