//! Saves the changes of a fork that are not merged, where its caller can read them. Every function here blocks.
//!
//! The saved files share their contents with the fork, so saving them stores only the pages of their folders.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::path_kind::{ChangedPathJudge, ChangedPathKind, is_folder};
use super::trees::ForkTrees;
use crate::core::journal::{FileNode, FileTreeChange};
use crate::engine::owner_files::ignored_changes::has_changed_file;
use crate::files::merge::now_in_nanoseconds;
use crate::files::snapshot::IMPLIED_FOLDER_MODE;
use crate::files::stored_tree::{AfterDifference, StoredTree};
use crate::files::{DELETED_LIST, SAVED_FOLDER_SUFFIX, stored_mount_name};
use crate::sandbox::AgentPath;

/// How much of a call's id is in the name of its folder.
const MAX_ID_CHARS: usize = 100;

/// Where a fork's changes were saved.
pub(super) struct SavedChanges {
    /// The folder's agent path.
    pub folder: String,
    pub has_deletions: bool,
}

/// Adds to `tree` a folder with the fork's version of each changed file at or below the stored `paths`. Returns `None` if no
/// change there is worth saving.
pub(super) fn set_aside(
    trees: &ForkTrees<'_>,
    paths: &[PathBuf],
    call_id: &str,
    tree: &mut StoredTree,
) -> io::Result<Option<SavedChanges>> {
    let sanitise = |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
    let name: String = call_id.chars().take(MAX_ID_CHARS).map(sanitise).chain(SAVED_FOLDER_SUFFIX.chars()).collect();
    let folder = stored_mount_name(&AgentPath::results()).join(&name);
    let mut copies = Vec::new();
    let mut deleted = Vec::new();
    for mount in &trees.mounts {
        let mut judge = ChangedPathJudge::new(trees, mount);
        trees.fork.compare_with(&trees.base, &stored_mount_name(mount), "", &mut |difference| {
            let path = &difference.path;
            if !paths.iter().any(|wanted| path.starts_with(wanted)) {
                let is_on_the_way = paths.iter().any(|wanted| wanted.starts_with(path));
                return Ok(if is_on_the_way { AfterDifference::Descend } else { AfterDifference::SkipBelow });
            }
            use ChangedPathKind::{BuildCache, Incidental, Installed};
            if matches!(judge.kind_of(difference)?, BuildCache | Incidental | Installed) {
                return Ok(AfterDifference::SkipBelow);
            }
            if is_folder(&difference.new) {
                return Ok(AfterDifference::Descend);
            }
            let agent_path = trees.agent_path(path);
            match &difference.new {
                None => deleted.extend([agent_path.as_os_str().as_bytes(), b"\n"].concat()),
                Some(node) if has_changed_file(&trees.base, &trees.fork, difference)? => {
                    let mut node = trees.fork.file_node(node, IMPLIED_FOLDER_MODE)?;
                    // A hard link would let a write in the workspace change the saved file.
                    if let FileNode::File { link_group, .. } = &mut node {
                        *link_group = None;
                    }
                    let path = folder.join(agent_path.strip_prefix("/").unwrap_or(&agent_path));
                    copies.push(FileTreeChange { path, node: Some(node) });
                }
                Some(_) => {}
            }
            Ok(AfterDifference::SkipBelow)
        })?;
    }
    if !deleted.is_empty() {
        copies.push(new_file(trees, &folder.join(DELETED_LIST), &deleted)?);
    }
    tree.apply_all(&copies)?;
    let saved = SavedChanges { folder: format!("{}/{name}", AgentPath::results()), has_deletions: !deleted.is_empty() };
    Ok((!copies.is_empty()).then_some(saved))
}

fn new_file(trees: &ForkTrees<'_>, path: &Path, mut bytes: &[u8]) -> io::Result<FileTreeChange> {
    let mut group = trees.sink.begin_group();
    group.add(&mut bytes, None)?;
    let content = group.finish()?.pop().ok_or_else(|| io::Error::other("a file's content was not stored"))?;
    let node = FileNode::File { mode: 0o644, modified: now_in_nanoseconds(), content, link_group: None };
    Ok(FileTreeChange { path: path.into(), node: Some(node) })
}
