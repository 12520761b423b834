//! A registry's agent on its own, with no file that uses it.

use super::agents::AgentEntry;
use super::registries::AgentRegistries;
use crate::agent::availability::missing_requirements;
use crate::agent::definition::AgentDefinition;
use crate::agent::model_config::ModelConfig;
use crate::agent::providers::ProviderKind;
use crate::agent::reader::tree;
use crate::agent::review_mode::ReviewMode;
use crate::agent::tool_definition::ToolRequirements;

impl AgentEntry {
    /// Builds the agent with its default options, under its canonical name.
    pub fn standalone(&self, model: ModelConfig, registries: &AgentRegistries) -> Result<AgentDefinition, String> {
        self.standalone_with_review(model, None, registries)
    }

    /// Like [`Self::standalone`], with `review` in place of the default.
    pub fn standalone_with_review(
        &self,
        model: ModelConfig,
        review: Option<ReviewMode>,
        registries: &AgentRegistries,
    ) -> Result<AgentDefinition, String> {
        tree::read_entry(self, model, review, registries)
            .map_err(|error| format!("{}: {}: {}", self.name, error.key, error.message))
    }

    /// Returns a sentence for each thing that the agent or its attached tools need and this machine lacks. This
    /// function blocks.
    pub fn missing_requirements(&self, registries: &AgentRegistries) -> Result<Vec<String>, String> {
        let agent = self.standalone(ModelConfig::new(ProviderKind::Scripted(String::new()), ""), registries)?;
        let agents = std::iter::once(&agent).chain(&agent.subagents).filter(|agent| agent.runs_tools);
        // An entry that names its own variables can work without the tools that need other variables.
        let is_essential = |tool: &&ToolRequirements| {
            self.requires.env.is_empty() || tool.env.iter().all(|name| self.requires.env.contains(name))
        };
        let tool_requirements = agents.flat_map(|agent| &agent.tools).map(|tool| &tool.requires).filter(is_essential);
        let own_requirements = agent.runs_tools.then_some(&self.requires);
        let mut missing = Vec::new();
        for sentence in missing_requirements(own_requirements.into_iter().chain(tool_requirements)).concat() {
            if !missing.contains(&sentence) {
                missing.push(sentence);
            }
        }
        Ok(missing)
    }
}
