//! Refuses an isolated subagent whose files cannot be forked.

use super::definition::{AgentDefinition, BadSetting, MountBacking, WORKSPACE_MOUNT};
use super::review_mode::ReviewMode;

impl AgentDefinition {
    /// Refuses an isolated subagent if it, or an agent below it, can write files that the thread does not keep. Call this
    /// once flags can no longer change the mounts.
    pub fn check_can_be_isolated(&self) -> Result<(), BadSetting> {
        match self.isolated.then(|| self.obstacle_to_fork()).flatten() {
            Some(message) => Err(BadSetting::new("isolated", message)),
            None => Ok(()),
        }
    }

    /// Returns whether this agent, or any agent below it, is isolated.
    pub fn uses_forks(&self) -> bool {
        self.isolated || self.subagents.iter().any(Self::uses_forks)
    }

    fn obstacle_to_fork(&self) -> Option<String> {
        if self.code.backend.is_some() {
            let message = "a file backend keeps /workspace, and its files cannot be forked; let the thread keep its own \
                           files, which `workspace.from` can fill, or remove `isolated`";
            return Some(message.into());
        }
        if self.code.executor.is_some() {
            return Some(
                "an executor runs the commands, and they would not see the fork; remove one of the two".into(),
            );
        }
        let host_folder =
            self.mounts.iter().find(|(_, mount)| mount.writable && matches!(mount.backing, MountBacking::Host(_)));
        // Under `review: effects`, the thread has its own copy of a writable host folder.
        if let Some((path, _)) = host_folder.filter(|_| self.review == ReviewMode::Calls) {
            let other_way =
                if path == WORKSPACE_MOUNT { "start from a copy with `workspace.from`" } else { "make it read-only" };
            return Some(format!(
                "{path} is a writable host folder, which cannot be forked; set `review: effects`, or {other_way}"
            ));
        }
        if self.skills.iter().any(|source| source.writable_host_folder().is_some()) {
            return Some("a writable folder of skills cannot be forked; make it read-only for this subagent".into());
        }
        self.subagents.iter().find_map(Self::obstacle_to_fork)
    }
}
