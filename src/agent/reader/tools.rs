//! Reads `tools` and `catalog`. No two tools of an agent have the same name, and no tool has the name of a built-in
//! tool.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::field::{FieldResult, YamlField, YamlTable};
use super::{network, values};
use crate::agent::approvals::{ASK_HUMAN, is_built_in_tool};
use crate::agent::availability::missing_requirements;
use crate::agent::definition::AgentDefinition;
use crate::agent::pack::BundledPack;
use crate::agent::python;
use crate::agent::registry::AgentRegistries;
use crate::agent::tool_definition::{CommandWord, ToolApproval, ToolDefinition, ToolRequirements};
use crate::core::protocol::ToolSpec;

const MAX_TOOLS: usize = 2000;
/// The longest name that the providers accept.
const MAX_NAME_BYTES: usize = 64;

/// Where a tool is defined, and therefore where the files are that its command names.
#[derive(Clone, Copy)]
pub enum ToolOrigin<'a> {
    Folder(&'a Path),
    Pack(BundledPack),
}

/// Fills in the agent's tools and its catalog.
pub fn read(
    agent: &mut AgentDefinition,
    table: &YamlTable,
    base: &Path,
    registries: &AgentRegistries,
) -> FieldResult<()> {
    for item in table.read("tools", tool_items)?.unwrap_or_default() {
        if item.node.text().map(str::trim) == Some(ASK_HUMAN) {
            agent.human_supervised = true;
        } else {
            add_tools(&mut agent.tools, &item, base, registries)?;
        }
    }
    let is_attached = |tool: &ToolDefinition| agent.tools.iter().any(|other| other.spec.name == tool.spec.name);
    agent.catalog.clear();
    match table.read("catalog", tool_items)? {
        None if agent.is_subagent => {}
        None => {
            // An agent that was given neither files nor commands must not gain them through a pack's tools.
            let is_offered = |tool: &ToolDefinition| !is_attached(tool) && (agent.deep_agent || !tool.is_bundled());
            agent.catalog.extend(registries.tools.iter().filter(|tool| is_offered(tool)).cloned());
        }
        Some(items) => {
            for item in items {
                let before = agent.catalog.len();
                add_tools(&mut agent.catalog, &item, base, registries)?;
                if let Some(tool) = agent.catalog.iter().skip(before).find(|tool| is_attached(tool)) {
                    return Err(item.error(format!("`{}` is also in `tools`; keep one", tool.spec.name)));
                }
            }
        }
    }
    Ok(())
}

/// Makes each tool that reaches a service ask for approval, unless `tools` or `catalog` names the tool. Attached tools
/// that come from a registry entry are exempt, because a worker may select the tools that it is designed for by their
/// tags.
pub fn require_approval_for_services(
    agent: &mut AgentDefinition,
    table: &YamlTable,
    tools_come_from_entry: bool,
) -> FieldResult<()> {
    let mut named = HashSet::new();
    for key in ["tools", "catalog"] {
        for item in table.read(key, tool_items)?.unwrap_or_default() {
            let entries = item.entries().unwrap_or_default();
            let name = entries.iter().find(|(key, _)| *key == "name").map_or(&item, |(_, name)| name);
            named.extend(name.node.text().map(str::trim));
        }
    }
    let attached: &mut [_] = if tools_come_from_entry { &mut [] } else { &mut agent.tools };
    for tool in attached.iter_mut().chain(&mut agent.catalog) {
        if !named.contains(tool.spec.name.as_str()) {
            *tool = with_approval_for_services(tool);
        }
    }
    Ok(())
}

/// Returns the tool as an agent gets it without naming it: a tool that reaches a service always asks for approval.
pub fn with_approval_for_services(tool: &Arc<ToolDefinition>) -> Arc<ToolDefinition> {
    if tool.lists_hosts() {
        Arc::new(ToolDefinition { approval: ToolApproval::Always, ..ToolDefinition::clone(tool) })
    } else {
        Arc::clone(tool)
    }
}

pub(super) fn tool_items<'a>(field: &YamlField<'a>) -> FieldResult<Vec<YamlField<'a>>> {
    let items = field.items()?;
    if items.len() > MAX_TOOLS {
        return Err(field.error(format!("more than {MAX_TOOLS} tools; remove some")));
    }
    Ok(items)
}

fn add_tools(
    tools: &mut Vec<Arc<ToolDefinition>>,
    item: &YamlField,
    base: &Path,
    registries: &AgentRegistries,
) -> FieldResult<()> {
    for tool in select_tools(item, base, registries)? {
        match tools.iter().find(|other| other.spec.name == tool.spec.name) {
            None => tools.push(tool),
            // Selections from the registry may overlap.
            Some(other) if Arc::ptr_eq(other, &tool) => {}
            Some(_) => return Err(item.error(format!("two tools are called `{}`; rename one", tool.spec.name))),
        }
    }
    Ok(())
}

/// Returns the tools that one list item stands for. The item is a name, a definition, or a selection by tags.
fn select_tools(item: &YamlField, base: &Path, registries: &AgentRegistries) -> FieldResult<Vec<Arc<ToolDefinition>>> {
    if !item.is_map() {
        let tool = registries.tools.get(read_tool_name(item)?).map_err(|message| item.error(message))?;
        return Ok(vec![tool.clone()]);
    }
    if item.entries()?.iter().any(|(key, _)| matches!(*key, "name" | "command" | "worker" | "description")) {
        return Ok(vec![definition(item, ToolOrigin::Folder(base))?.into()]);
    }
    let table = item.table(&["tags", "require_available"])?;
    let tags = table.require("tags", "[text]")?.text_list()?;
    let tools = registries.tools.tagged(&tags);
    if tools.is_empty() {
        return Err(item.error(format!("no tool in the registry has all of [{}]; correct the tags", tags.join(", "))));
    }
    if table.read("require_available", YamlField::boolean)? == Some(true) {
        for (tool, missing) in tools.iter().zip(missing_requirements(tools.iter().map(|tool| &tool.requires))) {
            if !missing.is_empty() {
                return Err(item.error(format!("`{}` is not available. {}", tool.spec.name, missing.join(" "))));
            }
        }
    }
    Ok(tools)
}

/// Reads the definition of one tool.
pub fn definition(field: &YamlField, origin: ToolOrigin) -> FieldResult<ToolDefinition> {
    let table = field.table(&[
        "name",
        "description",
        "parameters",
        "command",
        "worker",
        "idempotent",
        "tags",
        "requires",
        "approval",
        "return_direct",
        "timeout",
        "network",
    ])?;
    let bundled = matches!(origin, ToolOrigin::Pack(_));
    // A test compiles the schemas of the packs, so they need not be compiled at every start.
    let parameters = |field: &YamlField| if bundled { Ok(field.node.to_json()) } else { read_parameters(field) };
    let spec = ToolSpec {
        name: read_tool_name(table.require("name", "count_words")?)?.into(),
        description: table.require("description", "Count the words of a text.")?.trimmed_text()?.into(),
        parameters: table.read("parameters", parameters)?.unwrap_or(json!({"type": "object", "properties": {}})),
    };
    let worker = table.read("worker", YamlField::boolean)?.unwrap_or_default();
    if worker && let Some(key) = ["command", "requires", "network"].into_iter().find_map(|key| table.get(key)) {
        return Err(
            key.error("a worker tool runs in your application, not in the sandbox; remove this key or `worker`")
        );
    }
    let command =
        if worker { Vec::new() } else { values::command(table.require("command", "[python3, tools/count.py]")?)? };
    let words = command.into_iter().enumerate();
    Ok(ToolDefinition {
        spec,
        command: words.map(|(position, text)| command_word(text, position == 0, origin)).collect(),
        worker,
        idempotent: table.read("idempotent", YamlField::boolean)?.unwrap_or_default(),
        tags: table.read("tags", YamlField::text_list)?.unwrap_or_default(),
        requires: ToolRequirements { bundled, ..table.read("requires", requirements)?.unwrap_or_default() },
        approval: table.read("approval", |field| read_approval(field, bundled))?.unwrap_or_default(),
        return_direct: table.read("return_direct", YamlField::boolean)?.unwrap_or_default(),
        timeout: table.read("timeout", YamlField::seconds)?,
        network: table.read("network", network::network)?,
    })
}

fn read_approval(field: &YamlField, bundled: bool) -> FieldResult<ToolApproval> {
    match field.boolean() {
        // A user who attaches a bundled tool has chosen the tool, and can make it ask with `interrupt_on`.
        Ok(true) if bundled => Ok(ToolApproval::OnDemand),
        Ok(asks) => Ok(asks.into()),
        Err(_) => {
            field.choice(&[("execute", ToolApproval::AsExecute)]).map_err(|_| field.expected("true, false or execute"))
        }
    }
}

fn read_tool_name<'a>(field: &YamlField<'a>) -> FieldResult<&'a str> {
    let name = field.trimmed_text()?;
    check_tool_name(name).map_err(|message| field.error(message))?;
    Ok(name)
}

pub fn check_tool_name(name: &str) -> Result<(), String> {
    values::check_name(name, MAX_NAME_BYTES)?;
    if is_built_in_tool(name) {
        return Err(format!("`{name}` is the name of a built-in tool; remove or rename it"));
    }
    Ok(())
}

/// Decides whether a word of a tool's command names a file that comes with the tool.
fn command_word(text: String, is_program: bool, origin: ToolOrigin) -> CommandWord {
    let base = match origin {
        ToolOrigin::Folder(base) => base,
        ToolOrigin::Pack(_) if is_program && text == python::DEFAULT_INTERPRETER => return CommandWord::Python,
        ToolOrigin::Pack(pack) if pack.has_file(&text) => return CommandWord::PackFile(pack, text),
        ToolOrigin::Pack(_) => return CommandWord::Text(text),
    };
    // As in a shell, a program with no slash comes from PATH.
    if is_program && !text.contains('/') {
        return CommandWord::Text(text);
    }
    let file = base.join(&text).canonicalize().ok().filter(|file| file.starts_with(base) && file.is_file());
    file.map_or(CommandWord::Text(text), CommandWord::File)
}

/// Reads `requires`.
pub fn requirements(field: &YamlField) -> FieldResult<ToolRequirements> {
    let table =
        field.table(&["executables", "env", "optional_env", "optional_network", "paths", "python", "remedy"])?;
    let module = |item: &YamlField| {
        let name = item.trimmed_text()?;
        let is_part = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
        if !name.split('.').all(is_part) {
            return Err(item.expected("a module's name, as written after `import`"));
        }
        Ok(name.to_owned())
    };
    let variables = |key: &str| table.read(key, YamlField::variable_names).map(Option::unwrap_or_default);
    let requires = ToolRequirements {
        executables: table.read("executables", YamlField::text_list)?.unwrap_or_default(),
        env: variables("env")?,
        optional_env: variables("optional_env")?,
        optional_network: table.read("optional_network", YamlField::boolean)?.unwrap_or_default(),
        paths: variables("paths")?,
        python: table.read("python", |field| field.items()?.iter().map(module).collect())?.unwrap_or_default(),
        bundled: false,
        remedy: table.read("remedy", YamlField::trimmed_text)?.map(String::from),
    };
    match requires.paths.iter().find(|name| !requires.variables().any(|passed| passed == *name)) {
        Some(name) => Err(field.error(format!("{name} is in `paths` alone; add it to `env` or `optional_env`"))),
        None => Ok(requires),
    }
}

fn read_parameters(field: &YamlField) -> FieldResult<Value> {
    let schema = values::json_schema(field)?;
    if schema.get("type").is_none_or(|kind| kind != "object") {
        return Err(field.error("the arguments are an object; set `type: object`"));
    }
    Ok(schema)
}
