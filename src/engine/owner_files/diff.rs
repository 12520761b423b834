//! Compares a thread's own files between two checkpoints. Everything here blocks.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::ignored_changes::{IgnoredChanges, KeptSides, MAX_NAMED_IGNORED_PATHS, has_changed_file};
use super::listing::{cursor_within, kind_of};
use super::unavailable;
use super::view::OwnerFileView;
use crate::core::protocol::{CheckpointDiff, FileChange, FileDiff, Page, PageRequest, RequestError};
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};
use crate::files::{ContentReader, FileStore, stored_mount_name};
use crate::sandbox::{AgentPath, Mount};
use crate::tools::unified_diff;

/// A file that is larger than this gets no patch.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// A page ends early once its patches have taken this long.
const PAGE_TIME_LIMIT: Duration = Duration::from_secs(2);

/// Returns one page of the differences between the tree `old` and the files of the view.
pub fn diff_page(
    old: &StoredTree,
    view: &OwnerFileView,
    folder: Option<&AgentPath>,
    keeps_ignored: bool,
    paging: &PageRequest,
) -> Result<CheckpointDiff, RequestError> {
    let mut mounts = view.checkpointed_mounts();
    if let Some(folder) = folder {
        view.check_has_checkpoints(folder)?;
        mounts.extend(scratch_mounts());
    }
    mounts.sort();
    mounts.dedup();
    let after = paging.cursor.as_deref().unwrap_or_default();
    let limit = paging.limit()? as usize + 1;
    let search = DifferenceSearch { old, new: &view.tree, store: &view.file_store, keeps_ignored, after, limit };
    let mut ignored_paths = Vec::new();
    let mut differences = Vec::new();
    for mount in &mounts {
        let relative = match folder {
            Some(folder) if mount.below(folder).is_none() => folder.below(mount),
            _ => Some(""),
        };
        if let Some(relative) = relative {
            differences.extend(search.in_mount(mount, relative, &mut ignored_paths).map_err(unavailable)?);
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
        let (change, node) = match (&old, &new) {
            (None, Some(new)) => (FileChange::Added, new),
            (Some(_), Some(new)) => (FileChange::Modified, new),
            (Some(old), None) => (FileChange::Removed, old),
            (None, None) => continue,
        };
        let read = |node| FileDiffSide::read(node, view).map_err(unavailable);
        let patch = patch_between(&path, &read(old.as_ref())?, &read(new.as_ref())?);
        items.push(FileDiff { path, change, kind: kind_of(node), patch });
    }
    // A later page finds the ignored paths that come after this page's last item.
    ignored_paths.retain(|path| next.as_deref().is_none_or(|last| path.trim_end_matches('/') <= last));
    ignored_paths.sort();
    ignored_paths.truncate(MAX_NAMED_IGNORED_PATHS);
    Ok(CheckpointDiff { items, next, ignored_paths, unrecorded_mounts: unrecorded_mounts(view) })
}

/// Finds the first differences whose agent paths are greater than `after`.
struct DifferenceSearch<'a> {
    old: &'a StoredTree,
    new: &'a StoredTree,
    store: &'a FileStore,
    keeps_ignored: bool,
    after: &'a str,
    limit: usize,
}

impl DifferenceSearch<'_> {
    /// Returns the differences at and below a path within a mount, each with its agent path. The mount's own folder is
    /// left out. Adds the first changed paths that it leaves out as ignored to `ignored_paths`.
    fn in_mount(
        &self,
        mount: &AgentPath,
        relative: &str,
        ignored_paths: &mut Vec<String>,
    ) -> io::Result<Vec<(String, TreeDifference)>> {
        let stored_mount = stored_mount_name(mount);
        let start = stored_mount.join(relative);
        let agent_path = |tree_path: &Path| {
            format!("{mount}/{}", tree_path.strip_prefix(&stored_mount).unwrap_or(tree_path).display())
        };
        let mut found = Vec::new();
        let mut ignored = (!self.keeps_ignored).then(|| IgnoredChanges::new(self.old, self.new, self.store, mount));
        let max_ignored_paths = ignored_paths.len() + MAX_NAMED_IGNORED_PATHS;
        let mut add = |difference: &TreeDifference| {
            let path = agent_path(&difference.path);
            if let Some(ignored) = &mut ignored
                && let KeptSides { old: false, new: false } = ignored.kept_sides(difference)?
            {
                if ignored_paths.len() < max_ignored_paths
                    && path.as_str() > self.after
                    && has_changed_file(self.old, self.new, difference)?
                {
                    let is_folder = difference.old.iter().chain(&difference.new).any(|node| node.entries().is_some());
                    ignored_paths.push(if is_folder { path + "/" } else { path });
                }
                return Ok(AfterDifference::SkipBelow);
            }
            if path.as_str() > self.after && self.is_shown(difference)? {
                found.push((path, difference.clone()));
            }
            io::Result::Ok(if found.len() < self.limit { AfterDifference::Descend } else { AfterDifference::Stop })
        };
        if !relative.is_empty() {
            let top = TreeDifference { path: start.clone(), old: self.old.get(&start)?, new: self.new.get(&start)? };
            if add(&top)? == AfterDifference::SkipBelow {
                return Ok(Vec::new());
            }
        }
        if let Some(after) = cursor_within(format!("{mount}/{relative}").trim_end_matches('/'), self.after) {
            self.new.compare_with(self.old, &start, after, &mut add)?;
        }
        Ok(found)
    }

    /// A folder is not shown for what differs below it, and a file is not shown if only such things as its time differ.
    fn is_shown(&self, difference: &TreeDifference) -> io::Result<bool> {
        Ok(match (&difference.old, &difference.new) {
            (Some(StoredNode::File(old)), Some(StoredNode::File(new))) => {
                old.mode != new.mode || old.size != new.size || self.old.content(old)? != self.new.content(new)?
            }
            (Some(StoredNode::Folder { mode: old, .. }), Some(StoredNode::Folder { mode: new, .. })) => old != new,
            (old, new) => old != new,
        })
    }
}

/// Returns the mounts that every thread has. They have checkpoints, but are compared only on request.
fn scratch_mounts() -> [AgentPath; 2] {
    [AgentPath::tmp(), AgentPath::results()]
}

/// Returns the mounts that the agent or the thread's owner can write to, and that have no checkpoints.
pub fn unrecorded_mounts(view: &OwnerFileView) -> Vec<String> {
    let mut recorded = view.checkpointed_mounts();
    recorded.extend(scratch_mounts());
    let is_unrecorded = |mount: &&Mount| (mount.writable || mount.thread_owned) && !recorded.contains(&mount.at);
    let mut paths: Vec<_> =
        view.agent_sandbox.mounts().iter().filter(is_unrecorded).map(|mount| mount.at.to_string()).collect();
    paths.sort();
    paths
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
    fn read(node: Option<&StoredNode>, view: &OwnerFileView) -> io::Result<Self> {
        let content = match node {
            None => return Ok(Self::Absent),
            Some(StoredNode::File(file)) if file.size <= MAX_TEXT_BYTES => view.tree.content(file)?,
            Some(_) => return Ok(Self::Opaque),
        };
        Ok(match String::from_utf8(ContentReader::new(&view.file_store, [&content]).read_bytes(content.size)?) {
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
