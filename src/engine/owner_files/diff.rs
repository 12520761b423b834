//! Compares a thread's own files between two checkpoints. Everything here blocks.

use std::path::Path;
use std::time::{Duration, Instant};

use super::listing::kind_of;
use super::unavailable;
use super::view::OwnerFileView;
use crate::core::journal::FileNode;
use crate::core::protocol::{CheckpointDiff, FileChange, FileDiff, Page, PageRequest, RequestError};
use crate::files::snapshot::{FileTree, TreeDifference};
use crate::files::{FileStore, stored_mount_name};
use crate::sandbox::{AgentPath, Mount};
use crate::tools::unified_diff;

/// A file that is larger than this gets no patch.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// A page ends early once its patches have taken this long.
const PAGE_TIME_LIMIT: Duration = Duration::from_secs(2);

/// Returns one page of the differences between the tree `old` and the files of the view.
pub fn diff_page(
    old: &FileTree,
    view: &OwnerFileView,
    folder: Option<&AgentPath>,
    paging: &PageRequest,
) -> Result<CheckpointDiff, RequestError> {
    let mut mounts = view.checkpointed_mounts();
    if let Some(folder) = folder {
        view.check_has_checkpoints(folder)?;
        mounts.extend(scratch_mounts());
    }
    let mut differences = Vec::new();
    for difference in old.differences(&view.tree) {
        if !is_only_touched(&difference)
            && let Some(path) = agent_path_of(&difference.path, &mounts)
            && folder.is_none_or(|folder| AgentPath::parse(&path).is_ok_and(|path| path.below(folder).is_some()))
        {
            differences.push((path, difference));
        }
    }
    let Page { items: differences, mut next } = paging.page_by_name(differences, |(path, _)| path)?;

    let mut items = Vec::<FileDiff>::new();
    let began_at = Instant::now();
    for (path, TreeDifference { old, new, .. }) in differences {
        if let Some(last) = items.last()
            && began_at.elapsed() > PAGE_TIME_LIMIT
        {
            next = Some(last.path.clone());
            break;
        }
        let (change, node) = match (old, new) {
            (None, Some(new)) => (FileChange::Added, new),
            (Some(_), Some(new)) => (FileChange::Modified, new),
            (Some(old), None) => (FileChange::Removed, old),
            (None, None) => continue,
        };
        let patch = patch_between(
            &path,
            &FileDiffSide::read(old, &view.file_store)?,
            &FileDiffSide::read(new, &view.file_store)?,
        );
        items.push(FileDiff { path, change, kind: kind_of(node), patch });
    }
    Ok(CheckpointDiff { items, next, unrecorded_mounts: unrecorded_mounts(view) })
}

/// Returns the agent's name for a path of the tree, if the path lies below one of the mounts.
fn agent_path_of(tree_path: &Path, mounts: &[AgentPath]) -> Option<String> {
    let (mount, relative) =
        mounts.iter().find_map(|mount| Some((mount, tree_path.strip_prefix(stored_mount_name(mount)).ok()?)))?;
    relative.iter().next().map(|_| format!("{mount}/{}", relative.display()))
}

/// Returns the mounts that every thread has. They have checkpoints, but are compared only on request.
fn scratch_mounts() -> [AgentPath; 2] {
    [AgentPath::tmp(), AgentPath::results()]
}

/// Returns the mounts that the agent or the thread's owner can write to, and that have no checkpoints.
fn unrecorded_mounts(view: &OwnerFileView) -> Vec<String> {
    let mut recorded = view.checkpointed_mounts();
    recorded.extend(scratch_mounts());
    let is_unrecorded = |mount: &&Mount| (mount.writable || mount.thread_owned) && !recorded.contains(&mount.at);
    let mut paths: Vec<_> =
        view.agent_sandbox.mounts().iter().filter(is_unrecorded).map(|mount| mount.at.to_string()).collect();
    paths.sort();
    paths
}

/// Whether a file has kept its mode and its content, and so differs only in such things as its time.
fn is_only_touched(difference: &TreeDifference<'_>) -> bool {
    matches!(
        (difference.old, difference.new),
        (Some(FileNode::File { mode, content, .. }), Some(FileNode::File { mode: new_mode, content: new_content, .. }))
            if mode == new_mode && content == new_content
    )
}

/// What a path held at one of the two checkpoints.
#[derive(PartialEq)]
enum FileDiffSide {
    Absent,
    Text(String),
    /// A folder, a link, a binary file or a large file, which a patch cannot show.
    Opaque,
}

impl FileDiffSide {
    fn read(node: Option<&FileNode>, file_store: &FileStore) -> Result<Self, RequestError> {
        let content = match node {
            None => return Ok(Self::Absent),
            Some(FileNode::File { content, .. }) if content.size <= MAX_TEXT_BYTES => content,
            Some(_) => return Ok(Self::Opaque),
        };
        Ok(match String::from_utf8(file_store.fetch(&content.chunks).map_err(unavailable)?.concat()) {
            Ok(text) if !text.contains('\0') => Self::Text(text),
            _ => Self::Opaque,
        })
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

fn patch_between(path: &str, old: &FileDiffSide, new: &FileDiffSide) -> Option<String> {
    if old == new || *old == FileDiffSide::Opaque || *new == FileDiffSide::Opaque {
        return None;
    }
    Some(unified_diff(&AgentPath::parse(path).ok()?, old.text(), new.text()))
}
