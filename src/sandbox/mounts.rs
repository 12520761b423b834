//! The mount table: which host folder stands behind each path that the agent sees.

use std::path::PathBuf;
use std::sync::Arc;

use super::protection::Protection;
use super::{AgentPath, GitLink};

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub at: AgentPath,
    /// A canonical path: a folder, or (read-only) a single file.
    pub host: PathBuf,
    pub writable: bool,
    /// Whether the folder is the thread's own, as opposed to one of the operator's.
    pub own: bool,
    /// Whether names that begin with a dot, directly in the folder, are out of reach.
    pub hide_dot_files: bool,
    /// The repository outside the folder that its `.git` file rightly names.
    pub git: Option<Arc<GitLink>>,
    /// For a writable host folder, what may not change in it. The read-only mount that covers one of those
    /// paths for a command has it too.
    pub protection: Option<Arc<Protection>>,
}

impl Mount {
    pub fn read_only(at: AgentPath, host: PathBuf) -> Self {
        Self { at, host, writable: false, own: false, hide_dot_files: false, git: None, protection: None }
    }
}

/// The longest prefix wins. A path under no mount does not exist.
#[derive(Clone, Debug, Default)]
pub struct Mounts(Vec<Mount>);

impl Mounts {
    /// Of two mounts at one path, the later stays.
    pub fn new(mut mounts: Vec<Mount>) -> Self {
        mounts.reverse();
        mounts.sort_by(|a, b| a.at.cmp(&b.at));
        mounts.dedup_by(|a, b| a.at == b.at);
        Self(mounts)
    }

    /// Every mount, each after those that hold it.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mount> {
        self.0.iter()
    }

    /// The mount that holds `path`, and the rest of the path below it.
    pub fn find<'a>(&self, path: &'a AgentPath) -> Option<(&Mount, &'a str)> {
        self.0.iter().rev().find_map(|mount| Some((mount, path.below(&mount.at)?)))
    }
}
