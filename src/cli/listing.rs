//! `holdfast agents` and `holdfast tools`. Their listings need no model and no database.

use clap::Subcommand;
use serde_json::{Value, json};

use super::screen::{one_line, print_json, print_line};
use super::settings::{CliSettings, SettingsFlags};
use super::tools_call::ToolsCallFlags;
use super::{CliResult, agents, install};
use crate::agent::{AgentDefinition, AgentRegistries, ToolDefinition, missing_requirements};

#[derive(Subcommand)]
pub enum AgentsCommand {
    /// List the registry's agents, with their aliases and what each lacks
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Subcommand)]
pub enum ToolsCommand {
    /// List each agent's attached and catalog tools, with what each lacks
    List {
        #[command(flatten)]
        flags: SettingsFlags,
        /// Only tools with this tag; repeat it for those that have all
        #[arg(long, value_name = "TAG")]
        tag: Vec<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run one tool with no model, and print its result
    Call(ToolsCallFlags),
    /// Set up the Python environment of the bundled tools, or bring it up to date
    Install(install::InstallFlags),
}

pub fn run_agents(AgentsCommand::List { json }: AgentsCommand) -> CliResult {
    let registries = AgentRegistries::bundled();
    // Check all requirements in one pass. The results are cached for the calls below.
    let tool_requirements = registries.tools.iter().map(|tool| &tool.requires);
    missing_requirements(tool_requirements.chain(registries.agents.iter().map(|entry| &entry.requires)));
    let mut items = Vec::new();
    for entry in registries.agents.iter() {
        let missing = entry.missing_requirements(registries)?;
        if json {
            items.push(json!({
                "name": entry.name, "aliases": entry.aliases, "description": entry.description,
                "supervisor": entry.supervisor, "options": entry.options, "available": missing.is_empty(), "lacks": missing,
            }));
        } else {
            let aliases = if entry.aliases.is_empty() { "".into() } else { format!(" ({})", entry.aliases.join(", ")) };
            print_line(format_row("", &format!("{}{aliases}", entry.name), &entry.description, &missing));
        }
    }
    if json {
        print_json(json!({"items": items}));
    }
    Ok(())
}

pub fn list_tools(flags: SettingsFlags, tags: &[String], json: bool) -> CliResult {
    let definitions = agents::load_without_model(&CliSettings::load_without_access(flags)?)?;
    if json {
        let agent_json = |agent: &AgentDefinition| {
            let tools: Vec<_> = tools_with_tags(agent, tags).iter().map(ToolListingRow::to_json).collect();
            let servers: Vec<_> = agent.mcp_servers.iter().map(|server| &server.name).collect();
            json!({"name": agent.name, "tools": tools, "mcp_servers": servers})
        };
        print_json(json!({"agents": definitions.iter().map(agent_json).collect::<Vec<_>>()}));
    } else {
        definitions.iter().for_each(|agent| print_tools(agent, tags));
    }
    Ok(())
}

fn print_tools(agent: &AgentDefinition, tags: &[String]) {
    let tools = tools_with_tags(agent, tags);
    let servers = if tags.is_empty() { &agent.mcp_servers[..] } else { &[] };
    let note = if !tools.is_empty() || !servers.is_empty() {
        ""
    } else if tags.is_empty() {
        " no tools but the built-in ones"
    } else {
        " no tool has these tags"
    };
    print_line(format_args!("{}:{note}", agent.name));
    for ToolListingRow { placement, tool, missing } in tools {
        let title = format!("{} ({placement})", tool.spec.name);
        print_line(format_row("  ", &title, &tool.spec.description, &missing));
    }
    for server in servers {
        print_line(format_args!("  {}_* (MCP): known once the server is connected", server.name));
    }
}

struct ToolListingRow<'a> {
    /// Either `attached` or `catalog`.
    placement: &'static str,
    tool: &'a ToolDefinition,
    /// The tool's requirements that this machine does not meet.
    missing: Vec<String>,
}

impl ToolListingRow<'_> {
    fn to_json(&self) -> Value {
        let Self { placement, tool, missing } = self;
        json!({
            "name": tool.spec.name, "description": tool.spec.description, "place": placement, "tags": tool.tags,
            "available": missing.is_empty(), "lacks": missing,
        })
    }
}

fn tools_with_tags<'a>(agent: &'a AgentDefinition, tags: &[String]) -> Vec<ToolListingRow<'a>> {
    let attached = agent.tools.iter().map(|tool| ("attached", tool));
    let catalog = agent.catalog.iter().map(|tool| ("catalog", tool));
    let tools: Vec<_> = attached.chain(catalog).filter(|(_, tool)| tool.has_tags(tags)).collect();
    let missing_by_tool = missing_requirements(tools.iter().map(|(_, tool)| &tool.requires));
    let rows = tools.into_iter().zip(missing_by_tool);
    rows.map(|((placement, tool), missing)| ToolListingRow { placement, tool: tool.as_ref(), missing }).collect()
}

fn format_row(indent: &str, title: &str, description: &str, missing: &[String]) -> String {
    let state = if missing.is_empty() { "available" } else { "UNAVAILABLE" };
    let head = format!("{indent}{title}: {state}. {}", one_line(description));
    missing.iter().fold(head, |row, requirement| format!("{row}\n{indent}  {}", one_line(requirement)))
}
