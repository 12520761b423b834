//! The way in which a client names a checkpoint of the main agent or of a subagent.

use serde::Deserialize;

use super::errors::unsupported;
use super::render;
use crate::core::protocol::RequestError;

#[derive(Default, Deserialize)]
pub struct CheckpointRef {
    pub checkpoint_id: Option<String>,
    pub checkpoint_ns: Option<String>,
}

impl CheckpointRef {
    /// Returns the `task` call that began the subagent, or `None` for the main agent.
    pub fn task_call(&self) -> Option<&str> {
        self.checkpoint_ns.as_deref().and_then(render::task_call_of)
    }

    /// Returns the checkpoint's id, and refuses a subagent's checkpoint.
    pub fn into_main_agent_id(self) -> Result<Option<String>, RequestError> {
        match self.task_call() {
            None => Ok(self.checkpoint_id),
            Some(_) => Err(unsupported("going on from a subagent's checkpoint", "use one of the main agent's")),
        }
    }
}
