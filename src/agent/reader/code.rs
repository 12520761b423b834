//! Combines the parts of an agent that are Rust code with the parts that are keys.

use std::collections::HashSet;
use std::sync::Arc;

use super::document::ParsedAgent;
use super::field::{FieldResult, YamlField, YamlTable};
use super::tools;
use crate::agent::definition::AgentDefinition;
use crate::agent::model_config::ModelConfig;
use crate::agent::providers::ProviderKind;
use crate::agent::registry::AgentRegistries;
use crate::agent::tool_definition::ToolDefinition;
use crate::extension::{AgentExtensions, Tool};

/// Returns the placeholder configuration of a custom provider. It reads no environment variable, and its script is
/// never played.
pub fn custom_model() -> ModelConfig {
    ModelConfig::new(ProviderKind::Scripted("- replies: [{text: ''}]".into()), "custom")
}

/// Checks the name and the parameters of a tool that is Rust code.
pub fn check_tool(tool: &Tool) -> Result<(), String> {
    let about = |message: &str| format!("the tool `{}`: {message}", tool.spec.name.escape_debug());
    tools::check_tool_name(&tool.spec.name).map_err(|message| about(&message))?;
    if tool.spec.parameters.get("type").is_none_or(|kind| kind != "object") {
        return Err(about("the arguments are an object; take a struct with named fields"));
    }
    Ok(())
}

/// The backend and the executor belong to the thread, so an agent other than the main agent may have neither.
pub fn refuse_backend(field: &YamlField, code: &AgentExtensions) -> FieldResult<()> {
    if code.backend.is_some() || code.executor.is_some() {
        return Err(field.error("a backend or an executor belongs to the thread; give it to the main agent"));
    }
    Ok(())
}

/// Checks that the main agent's backend, executor and `workspace` fit together.
pub fn check_backend(field: &YamlField, table: &YamlTable, code: &AgentExtensions) -> FieldResult<()> {
    if code.executor.is_some() && code.backend.is_none() {
        return Err(field.error("an executor works on the files of a backend; add one"));
    }
    match table.get("workspace") {
        Some(workspace) if code.backend.is_some() => Err(workspace.error("the backend is the workspace; keep one")),
        _ => Ok(()),
    }
}

/// Adds the tools and the middleware of `layers`, and replaces each registry entry that stands for a closure with that
/// closure.
pub fn attach(
    agent: &mut AgentDefinition,
    field: &YamlField,
    table: &YamlTable,
    layers: &[&ParsedAgent],
    registries: &AgentRegistries,
) -> FieldResult<()> {
    let mut closures: Vec<Tool> = layers.iter().flat_map(|layer| layer.code.tools.clone()).collect();
    closures.iter().try_for_each(check_tool).map_err(|message| field.error(message))?;
    if table.get("catalog").is_none() {
        agent.catalog.retain(|listed| closures.iter().all(|tool| tool.spec.name != listed.spec.name));
    }
    for (tools, on_demand) in [(&mut agent.tools, false), (&mut agent.catalog, true)] {
        tools.retain(|listed: &Arc<ToolDefinition>| {
            let closure = registries.closure(listed);
            closures.extend(closure.map(|tool| Tool { on_demand, ..tool.clone() }));
            closure.is_none()
        });
    }
    let mut names: HashSet<_> = agent.tools.iter().chain(&agent.catalog).map(|tool| &tool.spec.name).collect();
    if let Some(tool) = closures.iter().find(|tool| !names.insert(&tool.spec.name)) {
        return Err(field.error(format!("two tools are called `{}`; rename one", tool.spec.name)));
    }
    agent.code.tools = closures;
    agent.code.middleware = layers.iter().flat_map(|layer| layer.code.middleware.clone()).collect();
    Ok(())
}
