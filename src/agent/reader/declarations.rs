//! Reads how an agent and its subagents are declared: by their own keys, by `use` of a registry entry, or in code.

use std::collections::HashSet;
use std::sync::Arc;

use super::document::ParsedAgent;
use super::field::{FieldResult, YamlField, YamlTable};
use super::remotes::{self, REMOTE_MARKER_KEYS};
use super::settings::{AGENT_KEYS, THREAD_KEYS};
use super::{code, values};
use crate::agent::registry::{AgentEntry, AgentRegistries, WORKSPACE_AGENT};
use crate::agent::remote_agent::RemoteAgent;
use crate::extension::DynProvider;
use crate::text::yaml::YamlNode;

/// The name that a supervisor uses for its workspace worker.
const WORKSPACE_WORKER: &str = "deepagent";

/// What the user wrote about one agent, with the registry entry that the agent uses.
pub struct AgentDeclaration<'a> {
    pub field: YamlField<'a>,
    /// The agent's own keys, with its `options` as defaults.
    pub table: YamlTable<'a>,
    pub entry: Option<&'a AgentEntry>,
    /// The settings of `entry`, with the options filled in.
    pub entry_settings: Option<YamlNode>,
    pub default_name: Option<&'a str>,
    /// Present if a program describes the agent.
    pub parsed: Option<&'a ParsedAgent>,
}

impl<'a> AgentDeclaration<'a> {
    /// `extra_keys` are the keys that are valid only at the agent's position in the tree.
    pub fn read(field: &YamlField<'a>, extra_keys: &[&str], registries: &'a AgentRegistries) -> FieldResult<Self> {
        let table = field.table(&[AGENT_KEYS, extra_keys].concat())?;
        let Some(used) = table.get("use") else {
            if let Some(options) = table.get("options") {
                return Err(options.error("options are for an agent from the registry; add `use`, or remove them"));
            }
            return Ok(Self {
                field: field.clone(),
                table,
                entry: None,
                entry_settings: None,
                default_name: None,
                parsed: None,
            });
        };
        let entry = registries.agents.get(used.trimmed_text()?).map_err(|message| used.error(message))?;
        let declaration = Self::from_entry(entry, field, table.get("options"))?;
        Ok(Self { table: table.with_defaults(declaration.table), ..declaration })
    }

    pub fn from_entry(
        entry: &'a AgentEntry,
        field: &YamlField<'a>,
        options: Option<&YamlField<'a>>,
    ) -> FieldResult<Self> {
        let options = match options {
            Some(options) => options.table(&entry.option_keys())?,
            None => YamlTable::empty(field),
        };
        let (settings, table) = entry.configure(options)?;
        Ok(Self {
            field: field.clone(),
            table,
            entry: Some(entry),
            entry_settings: Some(settings),
            default_name: Some(&entry.name),
            parsed: None,
        })
    }

    /// Returns the layers that supply code to the agent: first its registry entry, and then the agent itself.
    pub fn code_layers(&self) -> impl Iterator<Item = &'a ParsedAgent> + use<'a> {
        self.entry.and_then(|entry| entry.parsed.as_deref()).into_iter().chain(self.parsed)
    }

    /// Returns the provider that code supplies. A model that the agent names overrides the provider of its registry
    /// entry.
    pub fn custom_provider(&self) -> Option<Arc<dyn DynProvider>> {
        if self.table.get("model").is_some() {
            return self.parsed?.code.provider.clone();
        }
        self.code_layers().filter_map(|layer| layer.code.provider.clone()).last()
    }

    pub fn name(&self) -> FieldResult<&'a str> {
        match self.default_name {
            Some(name) if self.table.get("name").is_none() => Ok(name),
            _ => values::agent_name(self.table.require("name", "reviewer")?),
        }
    }
}

pub struct DeclaredSubagents<'a> {
    pub local: Vec<AgentDeclaration<'a>>,
    pub remote: Vec<RemoteAgent>,
}

/// Reads an agent's subagents and workers. All of their names and options are checked before any of them is built.
pub fn read_subagents<'a>(
    field: &YamlField<'a>,
    table: &YamlTable<'a>,
    layers: &[&'a ParsedAgent],
    registries: &'a AgentRegistries,
) -> FieldResult<DeclaredSubagents<'a>> {
    let find_entry = |name, field: &YamlField| registries.agents.get(name).map_err(|message| field.error(message));
    let mut local = Vec::new();
    let mut remote = Vec::new();
    for key in ["workers", "subagents"] {
        for item in table.read(key, YamlField::items)?.unwrap_or_default() {
            if let Some(agent) = remotes::read(&item)? {
                remote.push((item, agent));
            } else if item.is_map() {
                local.push(read_local_subagent(&item, registries)?);
            } else {
                local.push(AgentDeclaration::from_entry(find_entry(item.trimmed_text()?, &item)?, &item, None)?);
            }
        }
    }
    for parsed in layers.iter().flat_map(|layer| &layer.subagents) {
        let in_parent = |error| parsed.error_in_parent(error);
        match remotes::read(&parsed.field()).map_err(in_parent)? {
            Some(agent) => remote.push((field.clone(), agent)),
            None => local.push(read_parsed_subagent(parsed, registries).map_err(in_parent)?),
        }
    }
    if let Some(option) = table.get(WORKSPACE_WORKER)
        && (option.is_map() || option.boolean()?)
    {
        let options = option.is_map().then_some(option);
        let declaration = AgentDeclaration::from_entry(find_entry(WORKSPACE_AGENT, field)?, option, options)?;
        local.push(AgentDeclaration { default_name: Some(WORKSPACE_WORKER), ..declaration });
    }
    check_subagents(&local, &remote)?;
    Ok(DeclaredSubagents { local, remote: remote.into_iter().map(|(_, agent)| agent).collect() })
}

/// Checks that no subagent is a supervisor, and that no two subagents have the same name.
fn check_subagents(local: &[AgentDeclaration], remote: &[(YamlField, RemoteAgent)]) -> FieldResult<()> {
    let duplicate = |field: &YamlField, name: &str| {
        field.error(format!("two subagents are called `{name}`; give one another `name`"))
    };
    let mut names = HashSet::new();
    for declaration in local {
        if let Some(entry) = declaration.entry
            && entry.supervisor
        {
            let message = format!("`{}` uses workers and cannot be one; use it at the top of the file", entry.name);
            return Err(declaration.field.error(message));
        }
        let name = declaration.name()?;
        if !names.insert(name) {
            return Err(duplicate(&declaration.field, name));
        }
    }
    for (field, agent) in remote {
        if !names.insert(&agent.name) {
            return Err(duplicate(field, &agent.name));
        }
    }
    Ok(())
}

fn read_local_subagent<'a>(item: &YamlField<'a>, registries: &'a AgentRegistries) -> FieldResult<AgentDeclaration<'a>> {
    if let Some((_, field)) = item.entries()?.iter().find(|(key, _)| THREAD_KEYS.contains(key)) {
        return Err(field.error("belongs to the thread, which subagents share; set it at the top of the file"));
    }
    AgentDeclaration::read(item, &[&["capture_output", "isolated"][..], &REMOTE_MARKER_KEYS].concat(), registries)
}

fn read_parsed_subagent<'a>(
    parsed: &'a ParsedAgent,
    registries: &'a AgentRegistries,
) -> FieldResult<AgentDeclaration<'a>> {
    let declaration = read_local_subagent(&parsed.field(), registries)?;
    code::refuse_backend(&declaration.field, &parsed.code)?;
    declaration.name()?;
    Ok(AgentDeclaration { parsed: Some(parsed), ..declaration })
}
