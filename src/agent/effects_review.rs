//! What `review: effects` means for one agent, and which agents cannot have it.

use super::definition::{AgentDefinition, BadSetting, Isolation, MountBacking};
use super::review_mode::ReviewMode;

impl AgentDefinition {
    /// Whether a call that nobody has approved is kept from the network and from store mounts.
    pub fn asks_about_effects(&self) -> bool {
        self.review == ReviewMode::Effects && !self.auto_approve
    }

    /// Returns the mount points of the store mounts that the agent can write only with an approval under `review: effects`.
    pub fn guarded_store_mounts(&self) -> Vec<String> {
        if !self.asks_about_effects() {
            return Vec::new();
        }
        let stores =
            self.mounts.iter().filter(|(_, mount)| mount.writable && matches!(mount.backing, MountBacking::Store(_)));
        stores.map(|(at, _)| at.clone()).collect()
    }

    /// Refuses an agent with `review: effects` whose calls cannot be undone. Its subagents are not checked.
    pub fn check_calls_can_be_undone(&self) -> Result<(), BadSetting> {
        if self.review != ReviewMode::Effects {
            return Ok(());
        }
        let refuse = |key: &str, cause: &str, remedy: &str| {
            let message = format!(
                "`review: effects` runs calls unasked because it can undo them, and {cause}; {remedy}, or set `review: calls`"
            );
            Err(BadSetting::new(key, message))
        };
        if self.code.executor.is_some() {
            return refuse("review", "a custom executor's commands cannot be undone", "remove the executor");
        }
        if self.code.backend.is_some() {
            return refuse("review", "a write to a file backend cannot be undone", "remove the backend");
        }
        if self.sandbox.isolation == Isolation::None {
            return refuse("sandbox.isolation", "with `isolation: none` nothing can be undone", "use another tier");
        }
        match self.skills.iter().position(|source| source.writable_host_folder().is_some()) {
            Some(index) => refuse(
                &format!("skills[{index}]"),
                "a write to a folder of skills cannot be undone",
                "remove `writable`, or list the folder in `mounts` and name it by its `path`",
            ),
            None => Ok(()),
        }
    }
}
