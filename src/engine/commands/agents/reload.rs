//! Replaces this node's configured agents with what their files say now.

use crate::agent::AgentDefinition;
use crate::core::protocol::RequestError;
use crate::engine::AgentSetupError;
use crate::engine::commands::{Command, CommandContext};
use crate::task::run_blocking;

/// Serves the agents anew. An execution that this node is running keeps the agent that it has, and stored agents are
/// derived from the new templates when they are next needed. Returns the reason for each agent that could not be
/// reloaded.
pub struct ReloadAgents {
    pub definitions: Vec<AgentDefinition>,
    /// Whether every file was read. Only then is it known that an agent which no file describes is gone.
    pub is_complete: bool,
}

impl Command for ReloadAgents {
    type Output = Vec<String>;

    async fn execute(self, context: &CommandContext) -> Result<Vec<String>, RequestError> {
        let Self { definitions, is_complete } = self;
        let agents = context.agents.clone();
        let has_key = context.secrets.has_key();
        let reload = move || {
            let reconfigure = |definition: AgentDefinition| {
                AgentSetupError::check_secret_key(&definition, has_key)?;
                agents.reconfigure(definition)
            };
            let names = Vec::from_iter(definitions.iter().map(|definition| definition.name.clone()));
            let failures = definitions.into_iter().filter_map(|definition| reconfigure(definition).err());
            let failures = Vec::from_iter(failures.map(|error| error.to_string()));
            for agent in agents.all_configured() {
                let AgentDefinition { name, file, .. } = &*agent.definition;
                if is_complete && failures.is_empty() && file.is_some() && !names.contains(name) {
                    agents.remove_configured(name);
                }
            }
            failures
        };
        let failures = run_blocking(reload).await;
        context.scheduler.set_agents(context.agents.configured_names());
        Ok(failures)
    }
}
