//! Reads a stored agent's `tools`, `catalog` and `mcp_servers`. A list of tools replaces the template's list. In it, a name
//! picks one of the template's tools, and a map adds a worker tool.

use std::path::Path;
use std::sync::Arc;

use super::{approvals, keys};
use crate::agent::approvals::ASK_HUMAN;
use crate::agent::definition::AgentDefinition;
use crate::agent::reader::field::{FieldResult, YamlField, YamlTable};
use crate::agent::reader::reviewers;
use crate::agent::reader::tools::{self, ToolOrigin};
use crate::agent::suggestions::suggest;
use crate::agent::tool_definition::{ToolApproval, ToolDefinition};

/// The tools that a stored agent lists.
#[derive(Default)]
pub struct ListedTools {
    /// `None` keeps the inherited list.
    attached: Option<Vec<Arc<ToolDefinition>>>,
    catalog: Option<Vec<Arc<ToolDefinition>>>,
    workers: Vec<Arc<ToolDefinition>>,
    asks_human: bool,
}

impl ListedTools {
    pub fn read(table: &YamlTable, template: &AgentDefinition) -> FieldResult<Self> {
        let mut listed = Self::default();
        listed.attached = table.read("tools", |field| listed.read_list(field, template, true))?;
        listed.catalog = table.read("catalog", |field| listed.read_list(field, template, false))?;
        Ok(listed)
    }

    fn read_list(
        &mut self,
        field: &YamlField,
        template: &AgentDefinition,
        attaches: bool,
    ) -> FieldResult<Vec<Arc<ToolDefinition>>> {
        let mut list: Vec<Arc<ToolDefinition>> = Vec::new();
        for item in tools::tool_items(field)? {
            if attaches && item.node.text().map(str::trim) == Some(ASK_HUMAN) {
                self.asks_human = true;
                continue;
            }
            let tool = if item.is_map() {
                let tool = read_worker_tool(&item, template)?;
                self.workers.push(tool.clone());
                tool
            } else {
                pick_tool(&item, template, attaches)?
            };
            if list.iter().chain(self.attached.iter().flatten()).any(|other| other.spec.name == tool.spec.name) {
                return Err(item.error(format!("`{}` is listed twice; keep one", tool.spec.name)));
            }
            list.push(tool);
        }
        Ok(list)
    }

    /// Whether one of the worker tools needs approval.
    pub fn has_asking_tool(&self) -> bool {
        self.workers.iter().any(|tool| tool.approval == ToolApproval::Always)
    }

    /// Gives the agent these tools. Returns the names of the worker tools for which nothing above the agent demands an
    /// approval.
    pub fn apply(self, agent: &mut AgentDefinition, template: &AgentDefinition) -> Vec<String> {
        agent.human_supervised |= self.asks_human;
        agent.own_worker_tools = self.workers.iter().map(|tool| tool.spec.name.clone()).collect();
        let mut unbound = Vec::new();
        for tool in &self.workers {
            let name = &tool.spec.name;
            // A worker tool asks wherever a tool of its name would, so that replacing a tool lifts no approval.
            if let Some(bound) = reviewers::of_namesake(template, name) {
                agent.reviewers.entry(name.clone()).or_insert_with(|| bound.clone());
            }
            if approvals::namesake_asks_every_time(template, name) {
                agent.asks_every_time.insert(name.clone());
            }
            let rule = agent.approvals.remove(name).filter(|decisions| !decisions.is_empty());
            match rule.or_else(|| approvals::decisions_for_namesake(template, name)) {
                Some(decisions) => _ = agent.approvals.insert(name.clone(), decisions),
                None => unbound.push(name.clone()),
            }
        }
        let is_in =
            |list: &[Arc<ToolDefinition>], tool: &ToolDefinition| list.iter().any(|it| it.spec.name == tool.spec.name);
        for tool in self.attached.iter().chain(&self.catalog).flatten() {
            if !is_in(&self.workers, tool) {
                approvals::bind_picked_tool(agent, template, &tool.spec.name);
            }
        }
        if let Some(catalog) = self.catalog {
            agent.tools.retain(|tool| !is_in(&catalog, tool));
            agent.catalog = catalog;
        } else if !agent.deep_agent && template.deep_agent {
            // An agent that has given up files and commands must not keep them through a pack's tools.
            agent.catalog.retain(|tool| !tool.is_bundled());
        }
        if let Some(attached) = self.attached {
            agent.catalog.retain(|tool| !is_in(&attached, tool));
            agent.tools = attached;
        }
        unbound
    }
}

fn read_worker_tool(item: &YamlField, template: &AgentDefinition) -> FieldResult<Arc<ToolDefinition>> {
    let table = keys::table(item, keys::WORKER_TOOL)?;
    if table.read("worker", YamlField::boolean)? != Some(true) {
        return Err(
            item.error("needs `worker: true`; to pick one of the template's tools, give only its name, as text")
        );
    }
    table.read("parameters", keys::check_schema)?;
    let tool = tools::definition(item, ToolOrigin::Folder(Path::new("")))?;
    let name = &tool.spec.name;
    if template.code.tools.iter().any(|other| other.spec.name == *name) {
        return Err(item.error(format!("the template has a tool `{name}` that cannot be replaced; rename this one")));
    }
    if let Some(server) = template.mcp_servers.iter().find(|server| name.starts_with(&format!("{}_", server.name))) {
        let message =
            format!("names that begin with `{}_` belong to an MCP server of the template; rename it", server.name);
        return Err(item.error(message));
    }
    Ok(Arc::new(tool))
}

fn pick_tool(item: &YamlField, template: &AgentDefinition, attaches: bool) -> FieldResult<Arc<ToolDefinition>> {
    let name = item.trimmed_text()?;
    let is_named = |tool: &&Arc<ToolDefinition>| tool.spec.name == name;
    match (template.tools.iter().find(is_named), template.catalog.iter().find(is_named)) {
        // Such a tool asks only while it is in a catalog, and attaching it is the operator's choice to make.
        (None, Some(tool)) if attaches && tool.approval == ToolApproval::OnDemand => {
            Ok(Arc::new(ToolDefinition { approval: ToolApproval::Always, ..ToolDefinition::clone(tool) }))
        }
        (Some(tool), _) | (None, Some(tool)) => Ok(tool.clone()),
        (None, None) => {
            let known =
                Vec::from_iter(template.tools.iter().chain(&template.catalog).map(|tool| tool.spec.name.as_str()));
            let advice = if known.is_empty() { "it has none to pick".into() } else { suggest(name, &known) };
            Err(item.error(format!("the template has no tool `{name:.100}` in its `tools` or `catalog`; {advice}")))
        }
    }
}

/// An agent has all of the MCP servers that it inherits, or none of them.
pub fn read_mcp_servers(agent: &mut AgentDefinition, field: &YamlField) -> FieldResult<()> {
    if let Some((_, server)) = field.entries()?.first() {
        return Err(
            server.error("only the template can name an MCP server; leave `mcp_servers` out to have its servers")
        );
    }
    agent.mcp_servers.clear();
    Ok(())
}
