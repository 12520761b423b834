//! Decides which mounts `setup` sees. The less it sees, the more threads can share its result.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Quota;
use crate::core::journal::MountTopology;
use crate::sandbox::{AgentPath, Mount, Mounts, Sandbox};

/// The sandbox for git and `setup`.
pub struct SetupView {
    pub sandbox: Arc<Sandbox>,
    /// The read-only host folders that it sees.
    pub host_folders: Vec<PathBuf>,
    /// Whether all else that it sees are the thread's own files.
    pub is_self_contained: bool,
}

impl SetupView {
    /// Shows the workspace, the thread's own mounts, and those other mounts of the agent that the script names.
    pub fn new(agents: &Sandbox, topology: &MountTopology, script: &str) -> Self {
        let is_own = |mount: &Mount| Quota::counted_path(&mount.at, topology).is_some() && mount.thread_owned;
        let is_named = |mount: &Mount| match mount.at.below(&AgentPath::workspace()) {
            Some(rest) => script.contains(rest),
            None => {
                script.contains(mount.at.as_str())
                    || script.contains(&*agents.to_shell_path(&mount.at).to_string_lossy())
            }
        };
        let (own, others): (Vec<_>, Vec<_>) = agents.mounts().iter().cloned().partition(is_own);
        let others: Vec<_> = others.into_iter().filter(is_named).collect();
        let is_read_only_folder = |mount: &Mount| !mount.thread_owned && !mount.writable;
        // A staged copy must go on sharing its pages with its base, so no other thread's files may replace it.
        let is_self_contained = others.iter().all(is_read_only_folder)
            && agents.remote_shell().is_none()
            && topology.staged_mounts().next().is_none();
        let host_folders = others.iter().map(|mount| mount.host.clone()).collect();
        // The rules keep the model from files. They still matter where `setup` could copy what is not the thread's.
        let permissions = if others.is_empty() { Default::default() } else { agents.permissions().clone() };
        let own = own.into_iter().map(|mount| Mount { writable: true, ..mount });
        let sandbox =
            agents.clone().with_mounts(Mounts::new(own.chain(others).collect())).with_permissions(permissions);
        Self { sandbox: Arc::new(sandbox), host_folders, is_self_contained }
    }
}
