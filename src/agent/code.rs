//! Joins the parts of an agent that are code to those that are keys.

use std::sync::Arc;

use super::field::{Field, Result, Table};
use super::{Definition, ModelConfig, Provider, Registries, ToolDefinition, tools};
use crate::extension::{Code, Tool};

/// What stands for a custom provider. It reads no environment, and its script is never played.
pub fn custom_model() -> ModelConfig {
    ModelConfig::new(Provider::Scripted("- replies: [{text: ''}]".into()), "custom")
}

pub fn check_tool(tool: &Tool) -> std::result::Result<(), String> {
    let about = |message: &str| format!("the tool `{}`: {message}", tool.spec.name.escape_debug());
    tools::check_tool_name(&tool.spec.name).map_err(|message| about(&message))?;
    if tool.spec.parameters.get("type").is_none_or(|kind| kind != "object") {
        return Err(about("the arguments are an object; take a struct with named fields"));
    }
    Ok(())
}

/// The backend and the executor belong to the thread, so only the `main` agent brings them.
pub fn check_place(field: &Field, table: &Table, code: &Code, main: bool) -> Result<()> {
    if !main && (code.backend.is_some() || code.executor.is_some()) {
        return Err(field.fault("a backend or an executor belongs to the thread; give it to the main agent"));
    }
    if code.executor.is_some() && code.backend.is_none() {
        return Err(field.fault("an executor works on the files of a backend; add one"));
    }
    match table.get("workspace") {
        Some(workspace) if code.backend.is_some() => Err(workspace.fault("the backend is the workspace; keep one")),
        _ => Ok(()),
    }
}

/// Adds the tools and middleware of `layers`, and puts the registry's closures in the place of their descriptions.
pub fn attach(
    agent: &mut Definition,
    (field, table): (&Field, &Table),
    layers: &[&Code],
    registries: &Registries,
) -> Result<()> {
    let mut closures: Vec<Tool> = layers.iter().flat_map(|code| code.tools.clone()).collect();
    closures.iter().try_for_each(check_tool).map_err(|message| field.fault(message))?;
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
    let mut names: std::collections::HashSet<_> =
        agent.tools.iter().chain(&agent.catalog).map(|tool| &tool.spec.name).collect();
    if let Some(tool) = closures.iter().find(|tool| !names.insert(&tool.spec.name)) {
        return Err(field.fault(format!("two tools are called `{}`; rename one", tool.spec.name)));
    }
    agent.code.tools = closures;
    agent.code.middleware = layers.iter().flat_map(|code| code.middleware.clone()).collect();
    Ok(())
}
