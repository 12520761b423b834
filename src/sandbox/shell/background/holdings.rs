//! What a background process holds until none of its processes is left, and what it gives back while it is frozen.
//! Every function here blocks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::core::journal::ProcessLoss;
use crate::sandbox::shell::command_protection::BackgroundProtection;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::freezer::{FreezeHold, ProcessFreezer};
use crate::sandbox::shell::os::{DeniedPaths, MountPlaceholders, SharedLoopback};
use crate::sandbox::shell::setup::ShellSetup;
use crate::sandbox::shell::workspace_permit::WorkspaceResident;
use crate::sandbox::{AgentPath, Mounts, Permissions};

/// A step of the agent is expected to end within this time, or within the longest time-out of a command.
const USUAL_STEP_LIMIT: Duration = Duration::from_secs(3600);

/// The settings that a background process was confined by.
pub(super) struct ProcessConfinement {
    pub setup: Arc<ShellSetup>,
    pub mounts: Mounts,
    pub permissions: Arc<Permissions>,
}

impl ProcessConfinement {
    pub fn denied_paths(&self, placeholders: &mut MountPlaceholders) -> Result<DeniedPaths, CommandFailure> {
        let Self { setup, mounts, permissions } = self;
        DeniedPaths::find(mounts, permissions, &setup.view, setup.sees_host_paths(), placeholders)
    }

    /// Returns for how long a process may run between two freezes. After a crash, a protected path that changed within
    /// that time is put back.
    pub fn step_limit(&self) -> Duration {
        self.setup.config.max_timeout.max(USUAL_STEP_LIMIT)
    }

    fn host_path(&self, shell_path: PathBuf) -> Option<PathBuf> {
        if self.setup.sees_host_paths() {
            return Some(shell_path);
        }
        let agent_path = AgentPath::parse(&shell_path.to_string_lossy()).ok()?;
        let (mount, _) = self.mounts.find(&agent_path)?;
        Some(mount.host.join(shell_path.strip_prefix(mount.at.as_str()).ok()?))
    }
}

pub(super) struct BackgroundHoldings {
    pub freezer: Arc<ProcessFreezer>,
    /// Present while the thread's driver has the process frozen.
    pub hold: Option<FreezeHold>,
    pub protection: BackgroundProtection,
    pub denied_at_start: DeniedPaths,
    pub _placeholders: [MountPlaceholders; 2],
    pub _loopback: SharedLoopback,
    pub _resident: WorkspaceResident,
}

impl BackgroundHoldings {
    /// Returns false if the process is ending, or has ended.
    pub fn freeze(&mut self) -> bool {
        self.hold.get_or_insert_with(|| self.freezer.hold()).has_processes()
    }

    /// Returns the host paths of the files that the process can write through a memory map, if it is frozen.
    pub fn mapped_files(&self, confinement: &ProcessConfinement) -> Option<Vec<PathBuf>> {
        let shell_paths = self.hold.as_ref()?.mapped_files();
        Some(shell_paths.into_iter().filter_map(|path| confinement.host_path(path)).collect())
    }

    /// Lets the process run again. After an error, it stays frozen and must be killed.
    pub fn thaw(&mut self, confinement: &ProcessConfinement) -> Result<(), ProcessLoss> {
        if self.hold.is_none() {
            return Ok(());
        }
        let denied = confinement.denied_paths(&mut MountPlaceholders::default());
        if !denied.is_ok_and(|denied| self.denied_at_start.covers(&denied)) {
            return Err(ProcessLoss::PathDenied);
        }
        if let Err(error) = self.protection.resume(confinement.step_limit()) {
            tracing::warn!(%error, "cannot protect a host folder from a background process, so the process is killed");
            return Err(ProcessLoss::Uncontrolled);
        }
        self.hold = None;
        Ok(())
    }
}
