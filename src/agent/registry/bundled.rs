//! The registries that ship in the binary: the built-in agents, and the tools and agents of the packs.

use std::sync::{Arc, LazyLock};

use super::agents::{AgentEntry, WORKSPACE_AGENT};
use super::registries::AgentRegistries;
use crate::agent::definition::AgentDefinition;
use crate::agent::model_config::ModelConfig;
use crate::agent::pack::BundledPack;
use crate::agent::reader::document::{self, ConfigError};
use crate::agent::reader::field::{FieldResult, YamlField};
use crate::agent::reader::settings::AGENT_KEYS;
use crate::agent::reader::tools::{self, ToolOrigin};
use crate::agent::reader::values;
use crate::agent::tool_definition::{ToolDefinition, ToolRequirements};

/// Nothing here can fail at run time: every name is a constant, and a test builds every entry.
static BUNDLED: LazyLock<AgentRegistries> = LazyLock::new(|| {
    let mut tools = Vec::new();
    let mut agents = built_in_agents();
    for pack in BundledPack::all() {
        tools.extend(read_pack_files(pack, "tools", |root| read_tools(root, pack)).concat());
        agents.extend(read_pack_files(pack, "agents", read_agent));
    }
    let mut registries = AgentRegistries::empty();
    registries.tools.register(tools, false).expect("the bundled tools have distinct names");
    registries.agents.register(agents, false).expect("the bundled agents have distinct names");
    registries
});

impl AgentRegistries {
    /// Returns the tools and agents that ship in the binary.
    pub fn bundled() -> &'static Self {
        &BUNDLED
    }
}

impl AgentDefinition {
    /// Returns an agent with every default.
    pub fn built_in(name: &str, model: ModelConfig) -> Self {
        let catalog = AgentRegistries::bundled().tools.iter().map(tools::with_approval_for_services).collect();
        Self { catalog, ..Self::bare(name, model) }.with_subagents(Vec::new())
    }
}

fn built_in_agents() -> Vec<AgentEntry> {
    let entry = |name, aliases, description, settings| {
        AgentEntry::new(name, aliases, description, settings).expect("the settings are constant YAML")
    };
    let supervisor = entry("main_agent", &[], "Hands each part of a task to a worker.", "{catalog: []}");
    vec![
        entry(WORKSPACE_AGENT, &["deepagent"], "Works in the workspace with files and a shell.", "{}"),
        AgentEntry { supervisor: true, options: vec!["workers".into(), "deepagent".into()], ..supervisor },
    ]
}

/// Reads each YAML file in one folder of a pack.
fn read_pack_files<T>(pack: BundledPack, folder: &str, read: impl Fn(&YamlField) -> FieldResult<T>) -> Vec<T> {
    let mut values = Vec::new();
    for file in pack.files(folder, "yaml") {
        let (text, _, _) = encoding_rs::UTF_8.decode(file.contents());
        match document::parse_yaml(&text).and_then(|root| read(&YamlField::root(&root))) {
            Ok(value) => values.push(value),
            Err(error) => panic!("a pack is broken: {}", ConfigError::new(file.path().into(), error)),
        }
    }
    values
}

fn read_tools(root: &YamlField, pack: BundledPack) -> FieldResult<Vec<Arc<ToolDefinition>>> {
    root.items()?.iter().map(|item| tools::definition(item, ToolOrigin::Pack(pack)).map(Arc::new)).collect()
}

fn read_agent(field: &YamlField) -> FieldResult<AgentEntry> {
    let table = field.table(&["name", "aliases", "description", "requires", "options", "settings", "switches"])?;
    let worker = AgentEntry::worker(
        values::agent_name(table.require("name", "reviewer")?)?,
        table.read("aliases", YamlField::text_list)?.unwrap_or_default(),
        table.require("description", "Finds sources.")?.trimmed_text()?,
        table.require("settings", "{tools: []}")?.node.clone(),
    );
    let switches = table.read("switches", YamlField::entries)?.unwrap_or_default();
    for (_, keys) in &switches {
        keys.table(AGENT_KEYS)?;
    }
    Ok(AgentEntry {
        requires: ToolRequirements {
            bundled: true,
            ..table.read("requires", tools::requirements)?.unwrap_or_default()
        },
        options: table.read("options", YamlField::text_list)?.unwrap_or(worker.options),
        switches: switches.into_iter().map(|(name, keys)| (name.into(), keys.node.clone())).collect(),
        ..worker
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::ProviderKind;

    /// Loading the packs neither compiles the schemas nor builds the agents, so this test has to.
    #[test]
    fn each_bundled_schema_compiles_and_each_agent_builds() {
        let registries = AgentRegistries::bundled();
        for tool in registries.tools.iter() {
            let name = &tool.spec.name;
            let schema = &tool.spec.parameters;
            assert!(schema["type"] == "object" && jsonschema::validator_for(schema).is_ok(), "{name}");
            assert!(tool.network.is_some(), "{name} must state its network");
        }
        for entry in registries.agents.iter() {
            entry.standalone(ModelConfig::new(ProviderKind::OpenAi, "m"), registries).unwrap();
        }
    }
}
