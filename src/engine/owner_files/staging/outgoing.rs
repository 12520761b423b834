//! Finds the changes in a thread's copies that can be offered to a person.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use super::changed_files::{ChangedFile, agent_path};
use super::tree_edits::apply_files;
use crate::engine::owner_files::ignored_changes::{IgnoredChanges, MAX_NAMED_IGNORED_PATHS, has_changed_file};
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};
use crate::files::{FileStore, stored_mount_name};
use crate::sandbox::AgentPath;

/// Returns the relative paths of those changes that must stay in the thread.
type ProtectionCheck<'a> = dyn Fn(&[ChangedFile]) -> io::Result<BTreeSet<PathBuf>> + 'a;

/// The changes between the base and the thread's files, sorted into those that can leave the thread and those that stay.
pub struct OutgoingChanges {
    /// The base, with the changes that can be offered.
    pub offered: StoredTree,
    /// The first ignored paths that have changed. The path of a folder ends in a slash.
    pub ignored_paths: Vec<String>,
    /// The first changed paths that are protected, or whose change would replace a file that has to stay.
    pub protected_paths: Vec<String>,
}

impl OutgoingChanges {
    pub fn new(base: StoredTree) -> Self {
        Self { offered: base, ignored_paths: Vec::new(), protected_paths: Vec::new() }
    }

    /// Adds the changes in one mount. `now` has the thread's files.
    pub fn add_mount(
        &mut self,
        mount: &AgentPath,
        now: &StoredTree,
        store: &FileStore,
        protected_among: &ProtectionCheck<'_>,
    ) -> io::Result<()> {
        let base = &self.offered.clone();
        let mut ignored = IgnoredChanges::new(base, now, store, mount);
        let mut files = Vec::new();
        now.compare_with(base, &stored_mount_name(mount), "", &mut |difference| {
            let sides = ignored.kept_sides(difference)?;
            let part = |is_kept: bool| TreeDifference {
                path: difference.path.clone(),
                old: difference.old.clone().filter(|_| sides.old == is_kept),
                new: difference.new.clone().filter(|_| sides.new == is_kept),
            };
            let dropped = part(false);
            if (dropped.old.is_some() || dropped.new.is_some())
                && self.ignored_paths.len() < MAX_NAMED_IGNORED_PATHS
                && has_changed_file(base, now, &dropped)?
            {
                let ending = if has_folder(&dropped) { "/" } else { "" };
                self.ignored_paths.push(agent_path(mount, &difference.path) + ending);
            }
            let kept = part(true);
            files.extend(ChangedFile::of(&kept, mount, now)?);
            Ok(if has_folder(&kept) { AfterDifference::Descend } else { AfterDifference::SkipBelow })
        })?;
        let protected = protected_among(&files)?;
        self.protected_paths
            .extend(files.extract_if(.., |file| protected.contains(&file.relative)).map(|file| file.path));
        self.protected_paths.extend(apply_files(&mut self.offered, &files, now)?);
        self.protected_paths.sort();
        self.protected_paths.truncate(MAX_NAMED_IGNORED_PATHS);
        Ok(())
    }
}

fn has_folder(difference: &TreeDifference) -> bool {
    difference.old.iter().chain(&difference.new).any(|node| matches!(node, StoredNode::Folder { .. }))
}
