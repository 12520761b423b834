//! The mount table, which maps each path that the agent sees to a host folder.

use std::path::PathBuf;
use std::sync::Arc;

use super::protection::FolderProtection;
use super::{AgentPath, GitLink, PathProtector};

/// A host folder or file, and the path at which the agent sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// The mount point, as the agent sees it.
    pub at: AgentPath,
    /// The canonical host path of a folder or, for a read-only mount, of a single file.
    pub host: PathBuf,
    pub writable: bool,
    /// Whether the folder belongs to the thread rather than to the operator.
    pub thread_owned: bool,
    /// Whether the agent is kept from the folder's top-level entries whose names begin with a dot.
    pub hide_dot_files: bool,
    /// The files that the agent is kept from, by their paths within the folder.
    pub hidden_files: Vec<PathBuf>,
    /// The repository outside the folder, if the folder's `.git` file names one and has been verified.
    pub git: Option<Arc<GitLink>>,
    /// For a writable host folder, the paths in it that must not change.
    pub protection: Option<Arc<FolderProtection>>,
    /// Whether this mount only makes one protected path of a writable mount read-only for a command. Every command in
    /// the writable mount keeps that path in place.
    pub covers_protected_path: bool,
}

impl Mount {
    /// The mounts below this path belong to a hook's command. No agent has them, and so no permission rule covers them.
    pub const HOOK_PATH: &str = "/holdfast/hook";

    #[cfg(target_os = "linux")]
    pub(super) fn belongs_to_hook(&self) -> bool {
        self.at.as_str().strip_prefix(Self::HOOK_PATH).is_some_and(|rest| rest.starts_with('/'))
    }

    /// Whether commands that differ in this mount belong to different sandboxes. Holdfast's own read-only mounts do not
    /// count, because skills change from one turn to the next, and a declared subagent lacks its parent's.
    pub(super) fn sets_agents_apart(&self) -> bool {
        self.writable || self.at.components().next() != Some("holdfast")
    }

    pub fn read_only(at: AgentPath, host: PathBuf) -> Self {
        Self {
            at,
            host,
            writable: false,
            thread_owned: false,
            hide_dot_files: false,
            hidden_files: Vec::new(),
            git: None,
            protection: None,
            covers_protected_path: false,
        }
    }
}

impl PathProtector {
    /// Adds protection to a mount if it is a writable host folder. Call this after the mount's `git` has been set.
    pub fn protect(self: &Arc<Self>, mount: &mut Mount) {
        if !mount.writable || mount.thread_owned {
            return;
        }
        let linked_git_dir = mount.git.as_ref().map(|link| link.git_dir.clone());
        mount.protection = Some(self.protection_for(&mount.at, &mount.host, linked_git_dir));
    }
}

/// A mount table. The mount with the longest matching prefix wins, and a path under no mount does not exist.
#[derive(Clone, Debug, Default)]
pub struct Mounts(Vec<Mount>);

impl Mounts {
    /// Builds the table. If two mounts have the same path, the later mount wins.
    pub fn new(mut mounts: Vec<Mount>) -> Self {
        mounts.reverse();
        mounts.sort_by(|a, b| a.at.cmp(&b.at));
        mounts.dedup_by(|a, b| a.at == b.at);
        Self(mounts)
    }

    /// Iterates over the mounts, outer mounts before the mounts nested in them.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mount> {
        self.0.iter()
    }

    /// Returns this table with the mounts at these mount points made read-only.
    pub fn with_read_only(&self, mount_points: &[String]) -> Self {
        let is_listed = |mount: &Mount| mount_points.iter().any(|at| at == mount.at.as_str());
        Self(
            self.iter().map(|mount| Mount { writable: mount.writable && !is_listed(mount), ..mount.clone() }).collect(),
        )
    }

    /// Returns whether the mount that contains `path` is at one of these mount points.
    pub fn is_in_any(&self, path: &AgentPath, mount_points: &[String]) -> bool {
        self.find(path).is_some_and(|(mount, _)| mount_points.iter().any(|at| at == mount.at.as_str()))
    }

    /// Returns the mount that contains `path`, and the rest of the path below that mount.
    pub fn find<'a>(&self, path: &'a AgentPath) -> Option<(&Mount, &'a str)> {
        self.0.iter().rev().find_map(|mount| Some((mount, path.below(&mount.at)?)))
    }
}
