//! Finds a served agent by its name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::served::ServedAgent;
use crate::core::protocol::{ErrorCode, RequestError};

/// The main agents that this node serves, in the order of their names.
pub struct AgentDirectory(BTreeMap<String, Arc<ServedAgent>>);

impl AgentDirectory {
    pub fn new(agents: Vec<ServedAgent>) -> Self {
        Self(agents.into_iter().map(|agent| (agent.definition.name.clone(), Arc::new(agent))).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<ServedAgent>> {
        self.0.values()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<ServedAgent>> {
        self.0.get(name)
    }

    /// Returns the agent of that name, or an error that lists the agents that there are.
    pub fn require(&self, name: &str) -> Result<&Arc<ServedAgent>, RequestError> {
        self.get(name).ok_or_else(|| {
            let detail = format!("there is no agent `{name:.100}`; this server has {}", self.quoted_names());
            RequestError::new(ErrorCode::UnknownAgent, detail)
        })
    }

    /// Returns the named agent. A caller may leave out the name if only one agent is served.
    pub fn choose(&self, name: Option<&str>) -> Result<&Arc<ServedAgent>, RequestError> {
        match (name, self.all().next()) {
            (Some(name), _) => self.require(name),
            (None, Some(only)) if self.0.len() == 1 => Ok(only),
            (None, _) => {
                Err(RequestError::invalid(format!("agent is needed, since this server has {}", self.quoted_names())))
            }
        }
    }

    fn quoted_names(&self) -> String {
        self.names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    }
}
