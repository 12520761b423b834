//! Finds the agent that LangGraph's clients know as an assistant, by its UUID or by its name.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::core::protocol::{Metadata, Owner, RequestError, agent_id};
use crate::engine::Engine;
use crate::engine::queries::{AgentInfo, StoredAgentInfo};

pub fn assistant_id(agent: &str) -> Uuid {
    agent_id(agent)
}

/// An agent as an assistant. A configured agent is a graph with its default assistant, and a stored agent is a further
/// assistant of its template's graph.
pub enum Assistant {
    Configured(AgentInfo),
    Stored(StoredAgentInfo),
}

impl Assistant {
    /// Returns the agent's name.
    pub fn agent(&self) -> &str {
        match self {
            Self::Configured(agent) => &agent.name,
            Self::Stored(stored) => &stored.name,
        }
    }

    pub fn graph_id(&self) -> &str {
        match self {
            Self::Configured(agent) => &agent.name,
            Self::Stored(stored) => &stored.template,
        }
    }

    pub fn labels(&self) -> AssistantLabels {
        match self {
            // The UIs look for a graph's default assistant by this metadata.
            Self::Configured(_) => AssistantLabels {
                metadata: Metadata::from_iter([("created_by".into(), "system".into())]),
                ..AssistantLabels::default()
            },
            Self::Stored(stored) => serde_json::from_value(stored.labels.clone().into()).unwrap_or_default(),
        }
    }
}

/// What an assistant has besides its agent's definition. This type is stored, so it may only gain optional fields.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AssistantLabels {
    /// Any text. Without it, the assistant has the agent's name.
    pub name: Option<String>,
    pub config: Metadata,
    pub context: Metadata,
    pub metadata: Metadata,
}

/// Returns the assistant that a client's `assistant_id` means, which may be an assistant's UUID or an agent's name.
pub async fn resolve_assistant(engine: &Engine, owner: &Owner, assistant: &str) -> Result<Assistant, RequestError> {
    match resolve_even_if_deleted(engine, owner, assistant).await? {
        Assistant::Stored(stored) if stored.is_deleted => Err(engine.agents().unknown_agent(owner, assistant)),
        found => Ok(found),
    }
}

/// Like [`resolve_assistant`], for a request about work that has begun.
pub async fn resolve_even_if_deleted(
    engine: &Engine,
    owner: &Owner,
    assistant: &str,
) -> Result<Assistant, RequestError> {
    let id = assistant.parse::<Uuid>().ok();
    let mut configured = engine.agents().configured_names().into_iter();
    if let Some(name) = configured.find(|name| name == assistant || id.is_some_and(|id| id == assistant_id(name))) {
        // An agent that is hidden from the user must not give its name away for its id.
        if !engine.agents().configured_names_for(owner).contains(&name) {
            return Err(engine.agents().unknown_agent(owner, assistant));
        }
        return engine.agents().get(owner, &name).await.map(Assistant::Configured);
    }
    let name = match id {
        Some(id) => engine.stored_agents().name_of_id(id).await?,
        None => None,
    };
    let stored = engine.stored_agents().find(owner, name.as_deref().unwrap_or(assistant)).await?;
    stored.map(Assistant::Stored).ok_or_else(|| engine.agents().unknown_agent(owner, assistant))
}
