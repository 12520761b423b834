//! Maps between agents' names and the UUIDs by which LangGraph's clients know them as assistants.

use uuid::{Uuid, uuid};

use crate::core::protocol::RequestError;
use crate::engine::Engine;
use crate::engine::queries::AgentInfo;

/// Clients keep the ids that are derived from this namespace, so it must never change.
const ID_NAMESPACE: Uuid = uuid!("5d1c0f0e-7b56-4c3b-9a4e-6f2d8b71c9a3");

/// The id depends on the agent's name alone, so it is the same on every node and after a restart.
pub fn assistant_id(agent: &str) -> Uuid {
    Uuid::new_v5(&ID_NAMESPACE, agent.as_bytes())
}

/// Returns the agent that a client's `assistant_id` means, which may be an assistant's UUID or an agent's name.
pub fn resolve_assistant(engine: &Engine, assistant: &str) -> Result<AgentInfo, RequestError> {
    let id = assistant.parse::<Uuid>().ok();
    let name = id.and_then(|id| engine.agents().names().find(|name| assistant_id(name) == id));
    engine.agents().get(name.unwrap_or(assistant))
}
