//! `holdfast agents list` and `holdfast tools list`. They need no model and no database.

use clap::Subcommand;
use serde_json::{Value, json};

use super::screen::{one_line, say_json};
use super::settings::{Flags, Settings};
use super::{Outcome, agents, install, say};
use crate::agent::{Definition, Registries, ToolDefinition, lacking_each};

#[derive(Subcommand)]
pub enum Agents {
    /// List the registry's agents, with their aliases and what each lacks
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Subcommand)]
pub enum Tools {
    /// List each agent's attached and catalog tools, with what each lacks
    List {
        #[command(flatten)]
        flags: Flags,
        /// Only tools with this tag; repeat it for those that have all
        #[arg(long, value_name = "TAG")]
        tag: Vec<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Set up the Python environment of the bundled tools, or bring it up to date
    Install(install::Flags),
}

pub fn agents(Agents::List { json }: Agents) -> Outcome {
    let registries = Registries::bundled();
    // One look for all, which is remembered.
    let of_tools = registries.tools.iter().map(|tool| &tool.requires);
    lacking_each(of_tools.chain(registries.agents.iter().map(|entry| &entry.requires)));
    let mut items = Vec::new();
    for entry in registries.agents.iter() {
        let lacks = entry.lacking(registries)?;
        if json {
            items.push(json!({
                "name": entry.name, "aliases": entry.aliases, "description": entry.description,
                "supervisor": entry.supervisor, "options": entry.options, "available": lacks.is_empty(), "lacks": lacks,
            }));
        } else {
            let also = if entry.aliases.is_empty() { "".into() } else { format!(" ({})", entry.aliases.join(", ")) };
            say(row("", &format!("{}{also}", entry.name), &entry.description, &lacks));
        }
    }
    if json {
        say_json(json!({"items": items}));
    }
    Ok(())
}

pub fn tools(command: Tools) -> Outcome {
    match command {
        Tools::List { flags, tag, json } => list_tools(flags, &tag, json),
        Tools::Install(flags) => install::run(flags),
    }
}

fn list_tools(flags: Flags, tag: &[String], json: bool) -> Outcome {
    let definitions = agents::described(&Settings::load_without_access(flags)?)?;
    if json {
        let agent = |agent: &Definition| {
            let tools: Vec<_> = listed(agent, tag).iter().map(item).collect();
            let servers: Vec<_> = agent.mcp_servers.iter().map(|server| &server.name).collect();
            json!({"name": agent.name, "tools": tools, "mcp_servers": servers})
        };
        say_json(json!({"agents": definitions.iter().map(agent).collect::<Vec<_>>()}));
        return Ok(());
    }
    for agent in &definitions {
        let none = if tag.is_empty() { " no tools but the built-in ones" } else { " no tool has these tags" };
        let tools = listed(agent, tag);
        let is_empty = tools.is_empty() && (agent.mcp_servers.is_empty() || !tag.is_empty());
        say(format_args!("{}:{}", agent.name, if is_empty { none } else { "" }));
        for (place, tool, lacks) in tools {
            let title = format!("{} ({place})", tool.spec.name);
            say(row("  ", &title, &tool.spec.description, &lacks));
        }
        for server in agent.mcp_servers.iter().filter(|_| tag.is_empty()) {
            say(format_args!("  {}_* (MCP): known once the server is connected", server.name));
        }
    }
    Ok(())
}

/// A tool's place, the tool, and what it lacks.
type Listed<'a> = (&'static str, &'a ToolDefinition, Vec<String>);

fn listed<'a>(agent: &'a Definition, tags: &[String]) -> Vec<Listed<'a>> {
    let attached = agent.tools.iter().map(|tool| ("attached", tool));
    let all = attached.chain(agent.catalog.iter().map(|tool| ("catalog", tool)));
    let tools: Vec<_> = all.filter(|(_, tool)| tool.has_tags(tags)).collect();
    let lacks = lacking_each(tools.iter().map(|(_, tool)| &tool.requires));
    tools.into_iter().zip(lacks).map(|((place, tool), lacks)| (place, tool.as_ref(), lacks)).collect()
}

fn item((place, tool, lacks): &Listed) -> Value {
    json!({
        "name": tool.spec.name, "description": tool.spec.description, "place": place, "tags": tool.tags,
        "available": lacks.is_empty(), "lacks": lacks,
    })
}

fn row(indent: &str, title: &str, description: &str, lacks: &[String]) -> String {
    let state = if lacks.is_empty() { "available" } else { "UNAVAILABLE" };
    let head = format!("{indent}{title}: {state}. {}", one_line(description));
    lacks.iter().fold(head, |row, lack| format!("{row}\n{indent}  {}", one_line(lack)))
}
