//! Chooses which of a step's changes to one mount are taken back.
//!
//! An ignored path, such as a cache or a repository's `.git`, is a *unit*: its files make sense only together, and tools
//! rewrite them all the time. So a unit is never merged. It goes back whole if nothing in it has changed since the step,
//! and otherwise it stays as it is.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::engine::owner_files::ignored_changes::{IgnoredChanges, KeptSides, has_changed_file};
use crate::engine::owner_files::steps::shell_home_file;
use crate::files::stored_tree::{StoredNode, StoredTree, TreeDifference};
use crate::files::{FileStore, stored_mount_name};
use crate::sandbox::AgentPath;

/// What a repository's folder holds, whatever its name is.
const GIT_FOLDER_ENTRIES: [&str; 3] = ["HEAD", "objects", "refs"];

/// The thread's files at three moments.
#[derive(Clone, Copy)]
pub(super) struct StepTrees<'a> {
    pub before: &'a StoredTree,
    pub after: &'a StoredTree,
    pub now: &'a StoredTree,
}

/// Judges the differences that lead from the files after the step to those before it, in the order of a walk.
pub(super) struct RevertSelection<'a> {
    trees: StepTrees<'a>,
    mount: &'a AgentPath,
    /// If set, the step changed only these stored paths, and the folders above them.
    only_paths: Option<&'a BTreeSet<PathBuf>>,
    ignored_then: IgnoredChanges<'a>,
    ignored_now: IgnoredChanges<'a>,
    /// The stored paths of the units that go back.
    restored_units: HashSet<PathBuf>,
    /// The agent paths of the units that stay.
    pub skipped_paths: Vec<String>,
    /// Whether the step changed anything in the mount besides the times of files.
    pub has_changes: bool,
}

impl<'a> RevertSelection<'a> {
    pub fn new(
        trees: StepTrees<'a>,
        store: &'a FileStore,
        mount: &'a AgentPath,
        only_paths: Option<&'a BTreeSet<PathBuf>>,
    ) -> Self {
        Self {
            trees,
            mount,
            only_paths,
            ignored_then: IgnoredChanges::new(trees.before, trees.after, store, mount),
            ignored_now: IgnoredChanges::new(trees.now, trees.now, store, mount),
            restored_units: HashSet::new(),
            skipped_paths: Vec::new(),
            has_changes: false,
        }
    }

    pub fn is_wanted(&mut self, difference: &TreeDifference) -> io::Result<bool> {
        let TreeDifference { path, old: after, new: before } = difference;
        if *path == shell_home_file() || !self.belongs_to_step(path) {
            return Ok(false);
        }
        if self.restored_unit_of(path).is_some() {
            return Ok(true);
        }
        if !self.is_unit(difference)? {
            self.has_changes = self.has_changes || self.is_change(difference)?;
            return Ok(true);
        }
        if !differs(self.trees.after, self.trees.before, path)? {
            return Ok(false);
        }
        self.has_changes = true;
        if !differs(self.trees.after, self.trees.now, path)? {
            self.restored_units.insert(path.clone());
            return Ok(true);
        }
        if differs(self.trees.before, self.trees.now, path)? {
            let is_folder = before.iter().chain(after).any(|node| node.entries().is_some());
            self.skipped_paths.push(self.agent_path(path, is_folder));
        }
        Ok(false)
    }

    /// Returns the unit that the stored path is, or lies in, if that unit goes back.
    pub fn restored_unit_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().find(|above| self.restored_units.contains(*above))
    }

    /// A folder's path ends in a slash.
    pub fn agent_path(&self, path: &Path, is_folder: bool) -> String {
        let relative: PathBuf = path.iter().skip(1).collect();
        format!("{}/{}{}", self.mount, relative.display(), if is_folder { "/" } else { "" })
    }

    fn belongs_to_step(&self, path: &Path) -> bool {
        // The paths below a folder sort right after it.
        self.only_paths
            .is_none_or(|paths| paths.range(path.to_owned()..).next().is_some_and(|next| next.starts_with(path)))
    }

    fn is_unit(&mut self, difference: &TreeDifference) -> io::Result<bool> {
        let TreeDifference { path, old: after, new: before } = difference;
        // `/tmp` is also the home folder of commands, so it has their caches.
        if path.starts_with(stored_mount_name(&AgentPath::tmp())) || path.ends_with("__pycache__") {
            return Ok(true);
        }
        let is_ignored = |sides: KeptSides| !sides.old && !sides.new;
        let forwards = TreeDifference { path: path.clone(), old: before.clone(), new: after.clone() };
        Ok(is_ignored(self.ignored_then.kept_sides(&forwards)?)
            || is_ignored(self.ignored_now.kept_sides(&forwards)?)
            || is_git_folder(self.trees.after, after.as_ref())?
            || is_git_folder(self.trees.before, before.as_ref())?)
    }

    /// A folder is not changed by what differs below it.
    fn is_change(&self, difference: &TreeDifference) -> io::Result<bool> {
        match (&difference.old, &difference.new) {
            (Some(StoredNode::Folder { mode, .. }), Some(StoredNode::Folder { mode: other, .. })) => Ok(mode != other),
            _ => differs(self.trees.after, self.trees.before, &difference.path),
        }
    }
}

/// Returns whether only one tree has the path, or a file or link at or below it differs in more than its time.
fn differs(first: &StoredTree, second: &StoredTree, path: &Path) -> io::Result<bool> {
    let difference = TreeDifference { path: path.to_owned(), old: first.get(path)?, new: second.get(path)? };
    Ok(difference.old.is_some() != difference.new.is_some() || has_changed_file(first, second, &difference)?)
}

fn is_git_folder(tree: &StoredTree, node: Option<&StoredNode>) -> io::Result<bool> {
    let Some(entries) = node.and_then(StoredNode::entries) else { return Ok(false) };
    for name in GIT_FOLDER_ENTRIES {
        if tree.entry(entries, name.as_ref())?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}
