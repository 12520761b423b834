//! Lists the files and links in which two trees differ. A folder is no change by itself, and neither is a file's time.

use std::io;
use std::path::{Path, PathBuf};

use crate::core::journal::MountTopology;
use crate::files::stored_mount_name;
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};
use crate::sandbox::AgentPath;

/// Only these bits of a file's mode are compared, shown and written.
const PERMISSION_BITS: u32 = 0o777;

/// A path at which two trees have different files or links. A side that is a folder counts as absent.
#[derive(Clone)]
pub struct ChangedFile {
    /// The agent path, with replacement characters for whatever is not UTF-8.
    pub path: String,
    pub mount: AgentPath,
    /// The path within the mount.
    pub relative: PathBuf,
    pub old: Option<StoredNode>,
    pub new: Option<StoredNode>,
}

impl ChangedFile {
    /// Returns `None` unless a file or a link has changed at the difference's own path. `tree` is any tree of the thread.
    pub(super) fn of(difference: &TreeDifference, mount: &AgentPath, tree: &StoredTree) -> io::Result<Option<Self>> {
        let [old, new] =
            [&difference.old, &difference.new].map(|node| node.clone().filter(|it| it.entries().is_none()));
        let is_same = match (&old, &new) {
            (Some(StoredNode::File(old)), Some(StoredNode::File(new))) => {
                (old.mode ^ new.mode) & PERMISSION_BITS == 0
                    && old.size == new.size
                    && tree.content(old)? == tree.content(new)?
            }
            _ => old == new,
        };
        let path = &difference.path;
        Ok((!is_same).then(|| Self {
            path: agent_path(mount, path),
            mount: mount.clone(),
            relative: path.iter().skip(1).collect(),
            old,
            new,
        }))
    }

    pub fn tree_path(&self) -> PathBuf {
        stored_mount_name(&self.mount).join(&self.relative)
    }

    /// Returns the mode of the old side and of the new side, in git's form.
    pub fn modes(&self) -> [Option<String>; 2] {
        [&self.old, &self.new].map(|node| match node.as_ref()? {
            StoredNode::File(file) => Some(format!("100{:03o}", file.mode & PERMISSION_BITS)),
            _ => Some("120000".into()),
        })
    }
}

/// Returns the agent path of a path in a tree that lies below the mount's folder.
pub fn agent_path(mount: &AgentPath, tree_path: &Path) -> String {
    format!("{mount}/{}", PathBuf::from_iter(tree_path.iter().skip(1)).display())
}

pub fn staged_mounts(topology: &MountTopology) -> Vec<AgentPath> {
    topology.staged_mounts().filter_map(|at| AgentPath::parse(at).ok()).collect()
}

/// Returns the changes from `old` to `new` within the mounts, in the order of their agent paths.
pub fn changed_files(old: &StoredTree, new: &StoredTree, mounts: &[AgentPath]) -> io::Result<Vec<ChangedFile>> {
    let mut files = Vec::new();
    for mount in mounts {
        new.compare_with(old, &stored_mount_name(mount), "", &mut |difference| {
            files.extend(ChangedFile::of(difference, mount, new)?);
            Ok(AfterDifference::Descend)
        })?;
    }
    files.sort_by(|first, second| first.path.cmp(&second.path));
    Ok(files)
}
