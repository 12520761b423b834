//! Agents in a registry. An entry is data: keys of `agent.yaml`, over which its user's options and keys are laid.

use std::sync::Arc;

use super::Entry;
use crate::agent::Requirements;
use crate::agent::draft::Written;
use crate::text::yaml::{self, Node};

/// The agent with files and a shell, and every default.
pub const WORKSPACE_AGENT: &str = "deep_agent";

#[derive(Clone, Debug)]
pub struct AgentEntry {
    pub name: String,
    pub aliases: Vec<String>,
    pub description: String,
    /// A supervisor uses workers and is not one.
    pub supervisor: bool,
    /// Beyond what its tools require.
    pub requires: Requirements,
    /// The keys that `options` may hold.
    pub options: &'static [&'static str],
    pub settings: Node,
    /// The code and subagents of one that a program has registered.
    pub(in crate::agent) written: Option<Arc<Written>>,
}

impl AgentEntry {
    /// A worker. `settings` is YAML.
    pub fn new(name: &str, aliases: &[&str], description: &str, settings: &str) -> Result<Self, yaml::Error> {
        let aliases = aliases.iter().map(|&alias| alias.into()).collect();
        Ok(Self::worker(name, aliases, description, yaml::parse(settings)?))
    }

    pub(super) fn worker(name: &str, aliases: Vec<String>, description: &str, settings: Node) -> Self {
        Self {
            name: name.into(),
            aliases,
            description: description.into(),
            supervisor: false,
            requires: Requirements::default(),
            options: &["system_prompt", "skills", "discover_skills", "user_skills_dir", "interrupt_on", "tools"],
            settings,
            written: None,
        }
    }
}

impl Entry for AgentEntry {
    const KIND: &'static str = "agent";

    fn name(&self) -> &str {
        &self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }
}

pub fn built_in() -> Vec<AgentEntry> {
    let entry = |name, aliases, description, settings| {
        AgentEntry::new(name, aliases, description, settings).expect("the settings are constant YAML")
    };
    let supervisor = entry("main_agent", &[], "Hands each part of a task to a worker.", "{catalog: []}");
    vec![
        entry(WORKSPACE_AGENT, &["deepagent"], "Works in the workspace with files and a shell.", "{}"),
        AgentEntry { supervisor: true, options: &["workers", "deepagent"], ..supervisor },
    ]
}
