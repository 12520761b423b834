//! Defines [`CommandCleanup`].

use std::sync::Arc;

use super::command::CommandOutcome;
use super::command_protection::CommandProtection;
use super::error::CommandFailure;
use super::os::MountPlaceholders;
use super::supervisor_process::SupervisorProcess;
use super::workspace_permit::WorkspacePermit;
use crate::task::run_blocking;

/// What a command holds until none of its processes is left.
pub(super) struct CommandHoldings {
    pub placeholders: MountPlaceholders,
    pub protection: CommandProtection,
    pub permit: WorkspacePermit,
}

impl CommandHoldings {
    /// Removes the placeholders and repairs the protected paths. This blocks.
    #[cfg_attr(not(target_os = "linux"), allow(clippy::drop_non_drop))]
    pub fn release(self, outcome: Option<&mut CommandOutcome>) {
        drop(self.placeholders);
        self.protection.finish(outcome);
        drop(self.permit);
    }
}

/// Releases a command's holdings once the command has ended. If this value is dropped instead, as it is with the future
/// that runs the command, it kills the command and releases them in the background.
pub(super) struct CommandCleanup {
    supervisor: Arc<SupervisorProcess>,
    holdings: Option<CommandHoldings>,
}

impl CommandCleanup {
    pub fn new(supervisor: Arc<SupervisorProcess>, holdings: CommandHoldings) -> Self {
        Self { supervisor, holdings: Some(holdings) }
    }

    /// Call this once the command has ended. Adds the notes on protected paths to `result`.
    pub async fn finish(
        mut self,
        mut result: Result<CommandOutcome, CommandFailure>,
    ) -> Result<CommandOutcome, CommandFailure> {
        let on_disk = |held: &mut CommandHoldings| !held.placeholders.is_empty() || !held.protection.is_empty();
        let Some(holdings) = self.holdings.take_if(on_disk) else {
            self.holdings = None;
            return result;
        };
        run_blocking(move || {
            holdings.release(result.as_mut().ok());
            result
        })
        .await
    }
}

impl Drop for CommandCleanup {
    fn drop(&mut self) {
        let Some(holdings) = self.holdings.take() else { return };
        let supervisor = self.supervisor.clone();
        supervisor.kill();
        // The runtime may be shutting down, so this takes a thread of its own.
        let cleanup = std::thread::Builder::new().name("cleanup".into()).spawn(move || {
            supervisor.kill_and_wait();
            holdings.release(None);
        });
        if let Err(error) = cleanup {
            tracing::warn!(%error, "cannot clean up after a command");
        }
    }
}
