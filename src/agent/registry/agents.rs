//! Agents in a registry. An entry is data: keys of `agent.yaml`, over which its user's options and keys are laid.

use std::sync::Arc;

use super::Entry;
use crate::agent::draft::Written;
use crate::agent::field::{self, Field};
use crate::agent::{Requirements, settings, tools};
use crate::text::yaml::{self, Node};

/// The agent with files and a shell, and every default.
pub const WORKSPACE_AGENT: &str = "deep_agent";

/// Those of a worker that lists none.
const OPTIONS: [&str; 6] = ["system_prompt", "skills", "discover_skills", "user_skills_dir", "interrupt_on", "tools"];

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
    pub options: Vec<String>,
    pub settings: Node,
    /// The options that are true or false, each with the keys that it adds to `settings`.
    pub(super) switches: Vec<(String, Node)>,
    /// The code and subagents of one that a program has registered.
    pub(in crate::agent) written: Option<Arc<Written>>,
}

impl AgentEntry {
    /// A worker. `settings` is YAML.
    pub fn new(name: &str, aliases: &[&str], description: &str, settings: &str) -> Result<Self, yaml::Error> {
        let aliases = aliases.iter().map(|&alias| alias.into()).collect();
        Ok(Self::worker(name, aliases, description, yaml::parse(settings)?))
    }

    /// From a pack's file.
    pub(in crate::agent) fn read(field: &Field) -> field::Result<Self> {
        let table = field.table(&["name", "aliases", "description", "requires", "options", "settings", "switches"])?;
        let worker = Self::worker(
            settings::name(table.require("name", "reviewer")?)?,
            table.read("aliases", Field::words)?.unwrap_or_default(),
            table.require("description", "Finds sources.")?.word()?,
            table.require("settings", "{tools: []}")?.node.clone(),
        );
        let switches = table.read("switches", Field::entries)?.unwrap_or_default();
        switches.iter().try_for_each(|(_, keys)| keys.table(settings::KEYS).map(drop))?;
        Ok(Self {
            requires: Requirements {
                bundled: true,
                ..table.read("requires", tools::requirements)?.unwrap_or_default()
            },
            options: table.read("options", Field::words)?.unwrap_or(worker.options),
            switches: switches.into_iter().map(|(name, keys)| (name.into(), keys.node.clone())).collect(),
            ..worker
        })
    }

    pub(in crate::agent) fn option_keys(&self) -> Vec<&str> {
        self.options.iter().map(String::as_str).collect()
    }

    pub(super) fn worker(name: &str, aliases: Vec<String>, description: &str, settings: Node) -> Self {
        Self {
            name: name.into(),
            aliases,
            description: description.into(),
            supervisor: false,
            requires: Requirements::default(),
            options: OPTIONS.map(String::from).into(),
            settings,
            switches: Vec::new(),
            written: None,
        }
    }
}

impl Entry for AgentEntry {
    const KIND: &'static str = "agent";

    fn name(&self) -> &str {
        &self.name
    }

    fn yields(&self) -> bool {
        self.requires.bundled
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
        AgentEntry { supervisor: true, options: vec!["workers".into(), "deepagent".into()], ..supervisor },
    ]
}
