//! Agents in a registry. An entry is data: keys of `agent.yaml`, which the options and keys of the entry's user
//! override.

use std::sync::Arc;

use super::entries::RegistryEntry;
use crate::agent::reader::document::ParsedAgent;
use crate::agent::tool_definition::ToolRequirements;
use crate::text::yaml::{self, YamlNode};

/// The name of the agent that has files, a shell and every default.
pub const WORKSPACE_AGENT: &str = "deep_agent";

/// The options of a worker that lists no options of its own.
const DEFAULT_OPTIONS: [&str; 6] =
    ["system_prompt", "skills", "discover_skills", "user_skills_dir", "interrupt_on", "tools"];

/// An agent that a file can ask for by name, with `use` or in `subagents`.
#[derive(Clone, Debug)]
pub struct AgentEntry {
    pub name: String,
    pub aliases: Vec<String>,
    pub description: String,
    /// A supervisor uses workers, and cannot be a worker itself.
    pub supervisor: bool,
    /// What the agent requires beyond the requirements of its tools.
    pub requires: ToolRequirements,
    /// The keys that `options` may hold.
    pub options: Vec<String>,
    pub settings: YamlNode,
    /// The options that are true or false, each with the keys that it adds to `settings`.
    pub(super) switches: Vec<(String, YamlNode)>,
    /// The code and the subagents of an agent that a program has registered.
    pub(in crate::agent) parsed: Option<Arc<ParsedAgent>>,
}

impl AgentEntry {
    /// Creates a worker. `settings` is YAML.
    pub fn new(
        name: &str,
        aliases: &[&str],
        description: &str,
        settings: &str,
    ) -> Result<Self, yaml::SettingsSyntaxError> {
        let aliases = aliases.iter().map(|&alias| alias.into()).collect();
        Ok(Self::worker(name, aliases, description, yaml::parse(settings)?))
    }

    pub(in crate::agent) fn option_keys(&self) -> Vec<&str> {
        self.options.iter().map(String::as_str).collect()
    }

    pub(super) fn worker(name: &str, aliases: Vec<String>, description: &str, settings: YamlNode) -> Self {
        Self {
            name: name.into(),
            aliases,
            description: description.into(),
            supervisor: false,
            requires: ToolRequirements::default(),
            options: DEFAULT_OPTIONS.map(String::from).into(),
            settings,
            switches: Vec::new(),
            parsed: None,
        }
    }
}

impl RegistryEntry for AgentEntry {
    const KIND: &'static str = "agent";

    fn name(&self) -> &str {
        &self.name
    }

    fn is_replaceable(&self) -> bool {
        self.requires.bundled
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::registry::entries::NamedRegistry;

    fn entry(name: &str, aliases: &[&str]) -> AgentEntry {
        AgentEntry::new(name, aliases, "", "{}").unwrap()
    }

    fn names(registry: &NamedRegistry<AgentEntry>) -> Vec<&str> {
        registry.iter().flat_map(RegistryEntry::names).collect()
    }

    #[test]
    fn an_entry_is_replaced_only_when_asked_and_a_bad_batch_changes_nothing() {
        let mut registry = NamedRegistry(vec![entry("a", &["a2"]), entry("b", &["b2"])]);
        for (bad, replace) in [
            (entry("a", &[]), false),
            (entry("a", &["b"]), true),
            (entry("a", &["b2"]), true),
            (entry("b2", &[]), true),
            (entry("c", &[]), true),
        ] {
            registry.register(vec![entry("c", &[]), bad], replace).unwrap_err();
            assert_eq!(names(&registry), ["a", "a2", "b", "b2"]);
        }
        registry.register(vec![entry("a", &["a3"])], true).unwrap();
        assert_eq!(names(&registry), ["b", "b2", "a", "a3"]);
        assert_eq!(registry.get("a3").unwrap().name, "a");
    }
}
