//! Merges each mount, and prepares the result for its commit.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::selection::{RevertSelection, StepTrees};
use crate::config::Quota;
use crate::core::journal::{FileNode, FileTreeChange};
use crate::core::protocol::{ErrorCode, JournalPosition, RequestError, Timestamp};
use crate::engine::owner_files::diff::unrecorded_mounts;
use crate::engine::owner_files::errors::unavailable;
use crate::engine::owner_files::view::{OwnerFileView, PathStorage};
use crate::files::merge::TreeMerge;
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree};
use crate::files::{ContentPacker, NewContents, PieceIndex, PreparedRoot, stored_mount_name};
use crate::sandbox::AgentPath;

/// The most files that the error for a conflict names.
const MAX_NAMED_CONFLICTS: usize = 20;

/// What a step is taken back to.
#[derive(Clone)]
pub struct RevertSource {
    /// The position of the files before the step.
    pub before: JournalPosition,
    /// For an input: the agent paths of its request's files. Other changes that came with the start are not the input's.
    pub only_paths: Option<Vec<String>>,
}

/// A revert that has passed every check. It is valid only while nobody appends to the journal.
#[derive(Default)]
pub struct PreparedRevert {
    /// Whether the step changed anything that a revert covers.
    pub step_has_changes: bool,
    /// The files without the step's changes, or `None` if they are like that already.
    pub root: Option<PreparedRoot>,
    /// The agent paths that change, in order. A folder is named only if nothing below it is.
    pub paths: Vec<String>,
    pub skipped_paths: Vec<String>,
    pub unchanged_mounts: Vec<String>,
}

/// `view` has the files just after the step, and `head` is the journal's last entry.
pub fn prepare_revert(
    view: &OwnerFileView,
    source: &RevertSource,
    head: JournalPosition,
) -> Result<PreparedRevert, RequestError> {
    let store = &view.file_store;
    let before = store.tree(source.before).map_err(unavailable)?;
    let now = store.tree(head).map_err(unavailable)?;
    let trees = StepTrees { before: &before, after: &view.tree, now: &now };
    let mut mounts = view.checkpointed_mounts();
    mounts.push(AgentPath::tmp());
    if has_changes_outside(trees, &mounts).map_err(unavailable)? {
        return Err(RequestError::invalid(
            "this step changed files in a mount that the thread's agent no longer has; restore the mount, or rewind",
        ));
    }
    let only_paths = source.only_paths.as_deref().map(|paths| stored_paths(view, paths));
    let contents = NewContents::new(store);
    let mut merge = RevertMerge {
        tree: now.clone(),
        modified: Timestamp::now().0.saturating_mul(1_000_000),
        paths: BTreeSet::new(),
        conflicts: Vec::new(),
    };
    let mut prepared = PreparedRevert { unchanged_mounts: unrecorded_mounts(view), ..PreparedRevert::default() };
    for mount in &mounts {
        let mut selection = RevertSelection::new(trees, store, mount, only_paths.as_ref());
        let sink = ContentPacker { stored: &PieceIndex::default(), new: &contents };
        let target = merge.tree.clone();
        let tree_merge =
            TreeMerge { base: trees.after, source: &before, target: &target, contents: &store, sink: &sink };
        merge.add_mount(&tree_merge, mount, &mut selection).map_err(unavailable)?;
        prepared.step_has_changes |= selection.has_changes;
        prepared.skipped_paths.append(&mut selection.skipped_paths);
    }
    if !merge.conflicts.is_empty() {
        return Err(conflict_error(merge.conflicts));
    }
    prepared.skipped_paths.sort();
    prepared.paths = without_enclosing_folders(merge.paths);
    if !prepared.paths.is_empty() {
        let quota = store.quota();
        let counted = |tree: &StoredTree| tree.size_without(&Quota::exempt()).map_err(unavailable);
        quota.check_growth(counted(&merge.tree)? - counted(&now)?, quota.free_in_stored(&now).map_err(unavailable)?)?;
        prepared.root = Some(PreparedRoot::of(merge.tree, head, contents.writer).map_err(unavailable)?);
    }
    Ok(prepared)
}

/// What the merges of the mounts so far add up to.
struct RevertMerge {
    tree: StoredTree,
    /// The time that the files get, in nanoseconds since 1970.
    modified: i64,
    paths: BTreeSet<String>,
    /// Each names an agent path and its cause.
    conflicts: Vec<String>,
}

impl RevertMerge {
    fn add_mount(
        &mut self,
        tree_merge: &TreeMerge<'_>,
        mount: &AgentPath,
        selection: &mut RevertSelection<'_>,
    ) -> io::Result<()> {
        let merged = tree_merge.run(&stored_mount_name(mount), &mut |difference| selection.is_wanted(difference))?;
        self.tree = merged.tree;
        for conflict in merged.conflicts {
            self.conflicts.push(format!("{} ({})", selection.agent_path(&conflict.path, false), conflict.cause));
        }
        for FileTreeChange { path, mut node } in merged.changes {
            let unit = selection.restored_unit_of(&path);
            let named = unit.unwrap_or(&path);
            let shown = self.tree.get(named)?.map_or_else(|| tree_merge.target.get(named), |node| Ok(Some(node)))?;
            self.paths.insert(selection.agent_path(named, shown.as_ref().and_then(StoredNode::entries).is_some()));
            // With its old time, a source file would look older than what has been built from it since.
            if unit.is_none()
                && let Some(FileNode::File { modified, .. }) = &mut node
            {
                *modified = self.modified;
                self.tree.apply(&FileTreeChange { path, node })?;
            }
        }
        Ok(())
    }
}

/// Returns whether the step changed files in any other mount than these and the saved results.
fn has_changes_outside(trees: StepTrees<'_>, mounts: &[AgentPath]) -> io::Result<bool> {
    let mut known: Vec<_> = mounts.iter().map(stored_mount_name).collect();
    known.push(stored_mount_name(&AgentPath::results()));
    let mut is_found = false;
    trees.after.compare_with(trees.before, Path::new(""), "", &mut |difference| {
        if known.contains(&difference.path) {
            return Ok(AfterDifference::SkipBelow);
        }
        is_found = difference.path.iter().nth(1).is_some();
        Ok(if is_found { AfterDifference::Stop } else { AfterDifference::Descend })
    })?;
    Ok(is_found)
}

/// Returns where the agent paths are among the thread's own files.
fn stored_paths(view: &OwnerFileView, paths: &[String]) -> BTreeSet<PathBuf> {
    let stored_path = |path: &String| match view.resolve(&AgentPath::parse(path).ok()?).ok()?.storage {
        PathStorage::Thread(stored) => Some(stored),
        _ => None,
    };
    paths.iter().filter_map(stored_path).collect()
}

fn without_enclosing_folders(paths: BTreeSet<String>) -> Vec<String> {
    let mut kept: Vec<String> = Vec::new();
    for path in paths {
        kept.pop_if(|last| last.ends_with('/') && path.starts_with(last.as_str()));
        kept.push(path);
    }
    kept
}

fn conflict_error(mut conflicts: Vec<String>) -> RequestError {
    if conflicts.len() > MAX_NAMED_CONFLICTS {
        let more = conflicts.len() - MAX_NAMED_CONFLICTS;
        conflicts.splice(MAX_NAMED_CONFLICTS.., [format!("and {more} more")]);
    }
    let detail = format!(
        "later changes overlap this step's, so nothing was taken back: {}; take back the later steps first, or rewind",
        conflicts.join("; ")
    );
    RequestError::new(ErrorCode::Conflict, detail)
}
