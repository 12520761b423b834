//! Merges a fork's changes into its caller's files, each by the rule for its kind of path. Every function here blocks.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::path_kind::{ChangedPathJudge, ChangedPathKind, changes_repository, is_folder};
use super::trees::{ForkTrees, difference_at};
use crate::core::journal::{FileNode, FileTreeChange};
use crate::engine::owner_files::ignored_changes::has_changed_file;
use crate::files::merge::{MergeConflict, now_in_nanoseconds};
use crate::files::snapshot::IMPLIED_FOLDER_MODE;
use crate::files::stored_mount_name;
use crate::files::stored_tree::{StoredTree, TreeDifference};
use crate::sandbox::AgentPath;

/// What merging a fork would give. Its paths are paths in the trees.
pub(super) struct MergedFork {
    /// The caller's files with the changes. It must not be used if there are conflicts.
    pub tree: StoredTree,
    pub conflicts: Vec<MergeConflict>,
    /// The ordinary files that were changed.
    pub files: Vec<PathBuf>,
    /// The ignored paths and the repositories that were changed.
    pub ignored: BTreeSet<PathBuf>,
    /// The ignored paths and the repositories that both sides have changed, and that stay as the caller has them.
    pub left_out: Vec<PathBuf>,
}

/// The paths of one mount that are not merged as ordinary files are.
#[derive(Default)]
struct SpecialPaths {
    /// Each is merged whole or not at all. None lies below another.
    ignored: BTreeSet<PathBuf>,
    /// The three-way merge passes over these.
    skipped: BTreeSet<PathBuf>,
    /// The `.git` folders that take the place of the caller's.
    repositories: Vec<TreeDifference>,
}

impl SpecialPaths {
    fn ignored_at_or_above<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().find(|above| self.ignored.contains(*above))
    }
}

impl MergedFork {
    pub fn of(trees: &ForkTrees<'_>, caller: &StoredTree) -> io::Result<Self> {
        let mut merged = Self {
            tree: caller.clone(),
            conflicts: Vec::new(),
            files: Vec::new(),
            ignored: BTreeSet::new(),
            left_out: Vec::new(),
        };
        for mount in &trees.mounts {
            merged.merge_mount(trees, mount)?;
        }
        Ok(merged)
    }

    fn merge_mount(&mut self, trees: &ForkTrees<'_>, mount: &AgentPath) -> io::Result<()> {
        let caller = self.tree.clone();
        let whole_mount = difference_at(&trees.base, &caller, &stored_mount_name(mount))?;
        let has_caller_changed = has_changed_file(&trees.base, &caller, &whole_mount)?;
        let mut judge = ChangedPathJudge::new(trees, mount);
        let mut special = SpecialPaths::default();
        let mut merged = trees.merge_into(&caller, mount, &mut |difference| {
            let path = &difference.path;
            let is_within_ignored = special.ignored_at_or_above(path).is_some();
            if is_within_ignored && !path.ends_with(".git") {
                return Ok(true);
            }
            let is_deleted = difference.new.is_none();
            let is_merged = match judge.kind_of(difference)? {
                ChangedPathKind::Ordinary => return Ok(true),
                ChangedPathKind::Ignored | ChangedPathKind::Installed => true,
                // A build tool would take the files for up to date, although they lack the caller's changes.
                ChangedPathKind::BuildCache => is_deleted || !has_caller_changed,
                ChangedPathKind::Incidental => false,
                ChangedPathKind::Repository => {
                    if changes_repository(&trees.base, &caller, &difference_at(&trees.base, &caller, path)?)? {
                        self.left_out.push(path.clone());
                        false
                    } else {
                        special.repositories.extend((!is_deleted).then(|| difference.clone()));
                        is_deleted
                    }
                }
            };
            if !is_merged {
                special.skipped.insert(path.clone());
            } else if !is_within_ignored {
                special.ignored.insert(path.clone());
            }
            Ok(is_merged)
        })?;

        let mut clashing = BTreeSet::new();
        for conflict in std::mem::take(&mut merged.conflicts) {
            match special.ignored_at_or_above(&conflict.path).map(Path::to_owned) {
                Some(ignored) => _ = clashing.insert(ignored),
                None => self.conflicts.push(conflict),
            }
        }
        if !self.conflicts.is_empty() {
            return Ok(());
        }
        if !clashing.is_empty() {
            let is_wanted = |path: &PathBuf| !special.skipped.contains(path) && !clashing.contains(path);
            merged = trees.merge_into(&caller, mount, &mut |difference| Ok(is_wanted(&difference.path)))?;
            self.conflicts.append(&mut merged.conflicts);
        }
        self.tree = merged.tree;
        self.note_changes(merged.changes, &special, &caller)?;
        for repository in special.repositories {
            if !repository.path.ancestors().any(|above| clashing.contains(above)) {
                self.replace_repository(repository)?;
            }
        }
        self.left_out.extend(clashing);
        Ok(())
    }

    /// Lists what was merged. As after `git merge`, each ordinary file gets the present time, so that a build sees it as new.
    fn note_changes(
        &mut self,
        changes: Vec<FileTreeChange>,
        special: &SpecialPaths,
        caller: &StoredTree,
    ) -> io::Result<()> {
        let now = now_in_nanoseconds();
        let mut touched = Vec::new();
        for mut change in changes {
            if let Some(ignored) = special.ignored_at_or_above(&change.path) {
                self.ignored.insert(ignored.into());
                continue;
            }
            match &mut change.node {
                Some(FileNode::Folder { .. }) => {}
                None if is_folder(&caller.get(&change.path)?) => {}
                Some(FileNode::Link { .. }) | None => self.files.push(change.path),
                Some(FileNode::File { modified, .. }) => {
                    *modified = now;
                    self.files.push(change.path.clone());
                    touched.push(change);
                }
            }
        }
        self.tree.apply_all(&touched)
    }

    fn replace_repository(&mut self, TreeDifference { path, new, .. }: TreeDifference) -> io::Result<()> {
        // The caller may have deleted the folder in which the subagent has made a repository.
        let parent = path.parent().filter(|parent| parent.iter().count() > 1);
        if let Some(parent) = parent
            && !is_folder(&self.tree.get(parent)?)
        {
            self.left_out.push(path);
            return Ok(());
        }
        // This also creates the mount's own folder, which a tree lacks until it has a file there.
        self.tree.apply(&FileTreeChange {
            path: path.clone(),
            node: Some(FileNode::Folder { mode: IMPLIED_FOLDER_MODE }),
        })?;
        self.tree.replace(&path, new)?;
        self.ignored.insert(path);
        Ok(())
    }
}
