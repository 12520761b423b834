//! `tools` and `catalog`. No two of an agent's tools have one name, and none has that of a built-in tool.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::field::{Field, Result, Table};
use super::registry::Registries;
use super::{Approval, Definition, Network, Pack, Requirements, ToolDefinition, Word, approvals, lacking_each, python};
use crate::core::protocol::ToolSpec;

const MAX_TOOLS: usize = 2000;
/// What the providers accept.
const MAX_NAME_BYTES: usize = 64;

type Tools = Vec<Arc<ToolDefinition>>;

/// Where the files are that a definition names.
#[derive(Clone, Copy)]
pub enum Home<'a> {
    Folder(&'a Path),
    Pack(Pack),
}

/// Fills in the agent's tools and its catalog.
pub fn read(agent: &mut Definition, table: &Table, base: &Path, registries: &Registries) -> Result<()> {
    for item in table.read("tools", items)?.unwrap_or_default() {
        if item.node.text().map(str::trim) == Some(approvals::ASK_HUMAN) {
            agent.human_supervised = true;
        } else {
            add(&mut agent.tools, &item, base, registries)?;
        }
    }
    let is_attached = |tool: &ToolDefinition| agent.tools.iter().any(|other| other.spec.name == tool.spec.name);
    agent.catalog.clear();
    match table.read("catalog", items)? {
        None if agent.is_subagent => {}
        None => {
            // An agent that was given neither files nor commands does not come by them through a pack.
            let is_offered = |tool: &ToolDefinition| !is_attached(tool) && (agent.deep_agent || !tool.is_bundled());
            agent.catalog.extend(registries.tools.iter().filter(|tool| is_offered(tool)).cloned());
        }
        Some(items) => {
            for item in items {
                let before = agent.catalog.len();
                add(&mut agent.catalog, &item, base, registries)?;
                if let Some(tool) = agent.catalog.iter().skip(before).find(|tool| is_attached(tool)) {
                    return Err(item.fault(format!("`{}` is also in `tools`; keep one", tool.spec.name)));
                }
            }
        }
    }
    Ok(())
}

/// Has each tool that reaches a service ask first, unless `tools` or `catalog` names it. A worker's definition may name
/// the tools that it is made for by their tags.
pub fn ask_before_services(agent: &mut Definition, table: &Table, has_workers_tools: bool) -> Result<()> {
    let mut named = HashSet::new();
    for key in ["tools", "catalog"] {
        for item in table.read(key, items)?.unwrap_or_default() {
            let entries = item.entries().unwrap_or_default();
            let name = entries.iter().find(|(key, _)| *key == "name").map_or(&item, |(_, name)| name);
            named.extend(name.node.text().map(str::trim));
        }
    }
    for tool in agent.tools.iter_mut().filter(|_| !has_workers_tools).chain(&mut agent.catalog) {
        if !named.contains(tool.spec.name.as_str()) {
            *tool = as_unnamed(tool);
        }
    }
    Ok(())
}

/// The tool, for an agent that has it without naming it. If it reaches a service, it asks first.
pub fn as_unnamed(tool: &Arc<ToolDefinition>) -> Arc<ToolDefinition> {
    match tool.network.as_ref().is_some_and(|network| !network.is_empty()) {
        true => Arc::new(ToolDefinition { approval: Approval::Always, ..ToolDefinition::clone(tool) }),
        false => Arc::clone(tool),
    }
}

fn items<'a>(field: &Field<'a>) -> Result<Vec<Field<'a>>> {
    let items = field.items()?;
    if items.len() > MAX_TOOLS {
        return Err(field.fault(format!("more than {MAX_TOOLS} tools; remove some")));
    }
    Ok(items)
}

fn add(tools: &mut Tools, item: &Field, base: &Path, registries: &Registries) -> Result<()> {
    for tool in select(item, base, registries)? {
        match tools.iter().find(|other| other.spec.name == tool.spec.name) {
            None => tools.push(tool),
            // Selections from the registry may overlap.
            Some(other) if Arc::ptr_eq(other, &tool) => {}
            Some(_) => return Err(item.fault(format!("two tools are called `{}`; rename one", tool.spec.name))),
        }
    }
    Ok(())
}

fn select(item: &Field, base: &Path, registries: &Registries) -> Result<Tools> {
    if !item.is_map() {
        let tool = registries.tools.get(name(item)?).map_err(|message| item.fault(message))?;
        return Ok(vec![tool.clone()]);
    }
    if item.entries()?.iter().any(|(key, _)| matches!(*key, "name" | "command" | "description")) {
        return Ok(vec![definition(item, Home::Folder(base))?.into()]);
    }
    let table = item.table(&["tags", "require_available"])?;
    let tags = table.require("tags", "[text]")?.words()?;
    let tools = registries.tools.tagged(&tags);
    if tools.is_empty() {
        return Err(item.fault(format!("no tool in the registry has all of [{}]; correct the tags", tags.join(", "))));
    }
    if table.read("require_available", Field::flag)? == Some(true) {
        for (tool, lacks) in tools.iter().zip(lacking_each(tools.iter().map(|tool| &tool.requires))) {
            if !lacks.is_empty() {
                return Err(item.fault(format!("`{}` is not available. {}", tool.spec.name, lacks.join(" "))));
            }
        }
    }
    Ok(tools)
}

pub fn definition(field: &Field, home: Home) -> Result<ToolDefinition> {
    let table = field.table(&[
        "name",
        "description",
        "parameters",
        "command",
        "tags",
        "requires",
        "approval",
        "return_direct",
        "timeout",
        "network",
    ])?;
    let bundled = matches!(home, Home::Pack(_));
    // A test compiles the packs' schemas, so that no start has to.
    let parameters = |field: &Field| if bundled { Ok(field.node.to_json()) } else { parameters(field) };
    let spec = ToolSpec {
        name: name(table.require("name", "count_words")?)?.into(),
        description: table.require("description", "Count the words of a text.")?.word()?.into(),
        parameters: table.read("parameters", parameters)?.unwrap_or(json!({"type": "object", "properties": {}})),
    };
    let words = command(table.require("command", "[python3, tools/count.py]")?)?.into_iter().enumerate();
    Ok(ToolDefinition {
        spec,
        command: words.map(|(position, text)| word(text, position == 0, home)).collect(),
        tags: table.read("tags", Field::words)?.unwrap_or_default(),
        requires: Requirements { bundled, ..table.read("requires", requirements)?.unwrap_or_default() },
        approval: table.read("approval", |field| approval(field, bundled))?.unwrap_or_default(),
        return_direct: table.read("return_direct", Field::flag)?.unwrap_or_default(),
        timeout: table.read("timeout", Field::seconds)?,
        network: table.read("network", Network::read)?,
    })
}

fn approval(field: &Field, bundled: bool) -> Result<Approval> {
    match field.flag() {
        // Whoever attaches a bundled tool has chosen it, and says in `interrupt_on` whether it asks.
        Ok(true) if bundled => Ok(Approval::OnDemand),
        Ok(asks) => Ok(asks.into()),
        Err(_) => {
            field.choice(&[("execute", Approval::AsExecute)]).map_err(|_| field.expected("true, false or execute"))
        }
    }
}

fn name<'a>(field: &Field<'a>) -> Result<&'a str> {
    let name = field.word()?;
    check_tool_name(name).map_err(|message| field.fault(message))?;
    Ok(name)
}

pub fn check_tool_name(name: &str) -> std::result::Result<(), String> {
    check_name(name, MAX_NAME_BYTES)?;
    if approvals::is_built_in(name) {
        return Err(format!("`{name}` is the name of a built-in tool; remove or rename it"));
    }
    Ok(())
}

pub fn check_name(name: &str, most: usize) -> std::result::Result<(), String> {
    let safe = (1..=most).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    safe.then_some(()).ok_or_else(|| format!("models see the name; use 1 to {most} of A-Z, a-z, 0-9, `_` and `-`"))
}

/// A program and its arguments, word for word.
pub fn command(field: &Field) -> Result<Vec<String>> {
    let items = field.items()?;
    items.first().ok_or_else(|| field.fault("is empty; name a program"))?.word()?;
    items.iter().map(argument).collect()
}

/// One word of a command.
pub fn argument(field: &Field) -> Result<String> {
    match field.text()? {
        text if text.contains('\0') => Err(field.expected("text with no NUL")),
        text => Ok(text.to_owned()),
    }
}

fn word(text: String, is_program: bool, home: Home) -> Word {
    let base = match home {
        Home::Folder(base) => base,
        Home::Pack(_) if is_program && text == python::ON_PATH => return Word::Python,
        Home::Pack(pack) if pack.has_file(&text) => return Word::Packed(pack, text),
        Home::Pack(_) => return Word::Text(text),
    };
    // As in a shell, a program with no slash comes from PATH.
    if is_program && !text.contains('/') {
        return Word::Text(text);
    }
    let file = base.join(&text).canonicalize().ok().filter(|file| file.starts_with(base) && file.is_file());
    file.map_or(Word::Text(text), Word::File)
}

pub fn requirements(field: &Field) -> Result<Requirements> {
    let table =
        field.table(&["executables", "env", "optional_env", "optional_network", "paths", "python", "remedy"])?;
    let module = |item: &Field| {
        let name = item.word()?;
        let is_part = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
        let valid = name.split('.').all(is_part);
        valid.then(|| name.to_owned()).ok_or_else(|| item.expected("a module's name, as written after `import`"))
    };
    let variables = |key: &str| -> Result<Vec<String>> {
        Ok(table.read(key, |field| field.items()?.iter().map(Field::variable).collect())?.unwrap_or_default())
    };
    let requires = Requirements {
        executables: table.read("executables", Field::words)?.unwrap_or_default(),
        env: variables("env")?,
        optional_env: variables("optional_env")?,
        optional_network: table.read("optional_network", Field::flag)?.unwrap_or_default(),
        paths: variables("paths")?,
        python: table.read("python", |field| field.items()?.iter().map(module).collect())?.unwrap_or_default(),
        bundled: false,
        remedy: table.read("remedy", Field::word)?.map(String::from),
    };
    match requires.paths.iter().find(|name| !requires.variables().any(|passed| passed == *name)) {
        Some(name) => Err(field.fault(format!("{name} is in `paths` alone; add it to `env` or `optional_env`"))),
        None => Ok(requires),
    }
}

fn parameters(field: &Field) -> Result<Value> {
    let schema = schema(field)?;
    if schema.get("type").is_none_or(|kind| kind != "object") {
        return Err(field.fault("the arguments are an object; set `type: object`"));
    }
    Ok(schema)
}

/// A JSON Schema that compiles by itself. The validator is built without a way to fetch a `$ref`.
pub fn schema(field: &Field) -> Result<Value> {
    if !field.is_map() {
        return Err(field.expected("a JSON Schema, such as {type: object}"));
    }
    let schema = field.node.to_json();
    jsonschema::validator_for(&schema).map_err(|error| match error.kind() {
        jsonschema::error::ValidationErrorKind::Referencing(_) => {
            field.fault("a `$ref` or `$schema` leads to nothing in this schema; none is fetched, so use `$defs`")
        }
        _ => field.fault(format!("is not a valid JSON Schema at `{}`: {error}", error.instance_path())),
    })?;
    Ok(schema)
}
