//! `holdfast agents list` and `holdfast tools list`. They need no model and no database.

use std::sync::Arc;

use clap::Subcommand;
use serde_json::{Value, json};

use super::settings::{Flags, Settings};
use super::skills::{one_line, say_json};
use super::{Outcome, agents, say};
use crate::agent::{Definition, Registries, ToolDefinition, lacking};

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
}

pub fn agents(Agents::List { json }: Agents) -> Outcome {
    let registries = Registries::bundled();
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

pub fn tools(Tools::List { flags, tag, json }: Tools) -> Outcome {
    let definitions = agents::described(&Settings::load_without_access(flags)?)?;
    if json {
        let agent = |agent: &Definition| {
            let tools: Vec<_> = listed(agent, &tag).map(|(place, tool)| item(place, tool)).collect();
            let servers: Vec<_> = agent.mcp_servers.iter().map(|server| &server.name).collect();
            json!({"name": agent.name, "tools": tools, "mcp_servers": servers})
        };
        say_json(json!({"agents": definitions.iter().map(agent).collect::<Vec<_>>()}));
        return Ok(());
    }
    for agent in &definitions {
        let none = if tag.is_empty() { " no tools but the built-in ones" } else { " no tool has these tags" };
        let is_empty = listed(agent, &tag).next().is_none() && (agent.mcp_servers.is_empty() || !tag.is_empty());
        say(format_args!("{}:{}", agent.name, if is_empty { none } else { "" }));
        for (place, tool) in listed(agent, &tag) {
            let title = format!("{} ({place})", tool.spec.name);
            say(row("  ", &title, &tool.spec.description, &lacking(&tool.requires)));
        }
        for server in agent.mcp_servers.iter().filter(|_| tag.is_empty()) {
            say(format_args!("  {}_* (MCP): known once the server is connected", server.name));
        }
    }
    Ok(())
}

fn listed<'a>(agent: &'a Definition, tags: &'a [String]) -> impl Iterator<Item = (&'a str, &'a Arc<ToolDefinition>)> {
    let attached = agent.tools.iter().map(|tool| ("attached", tool));
    attached.chain(agent.catalog.iter().map(|tool| ("catalog", tool))).filter(|(_, tool)| tool.has_tags(tags))
}

fn item(place: &str, tool: &ToolDefinition) -> Value {
    let lacks = lacking(&tool.requires);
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
