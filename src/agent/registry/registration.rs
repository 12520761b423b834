//! Registers the tools and agents that a program supplies.

use std::sync::Arc;

use super::agents::AgentEntry;
use super::registries::AgentRegistries;
use crate::agent::draft::AgentDraft;
use crate::agent::reader::code;
use crate::agent::reader::document::ParsedAgent;
use crate::agent::reader::field::FieldResult;
use crate::agent::reader::settings::AGENT_KEYS;
use crate::agent::reader::values::{self, MAX_AGENT_NAME_BYTES};
use crate::agent::tool_definition::ToolDefinition;
use crate::extension::Tool;

impl AgentRegistries {
    /// Registers a tool that is Rust code. The registry lists a definition with no command, so the tool is selected
    /// like any other tool.
    pub(crate) fn add_closure(&mut self, tool: Tool, replace: bool) -> Result<(), String> {
        code::check_tool(&tool)?;
        let listed = Arc::new(ToolDefinition {
            spec: tool.spec.clone(),
            command: Vec::new(),
            worker: false,
            idempotent: tool.idempotent,
            tags: tool.tags.clone(),
            requires: Default::default(),
            approval: tool.needs_approval.into(),
            return_direct: tool.return_direct,
            timeout: None,
            network: None,
        });
        self.tools.register(vec![listed.clone()], replace)?;
        self.closures.push((listed, tool));
        Ok(())
    }

    /// Registers an agent that a program describes. This function blocks.
    pub(crate) fn add_agent(&mut self, draft: AgentDraft, aliases: Vec<String>, replace: bool) -> Result<(), String> {
        let parsed = draft.parse().map_err(|error| error.to_string())?;
        let entry = worker_entry(&parsed, aliases).map_err(|error| parsed.config_error(error).to_string())?;
        self.agents.register(vec![AgentEntry { parsed: Some(Arc::new(parsed)), ..entry }], replace)
    }
}

fn worker_entry(parsed: &ParsedAgent, aliases: Vec<String>) -> FieldResult<AgentEntry> {
    let field = parsed.field();
    let table = field.table(AGENT_KEYS)?;
    if let Some(key) = table.get("use").or(table.get("options")) {
        return Err(key.error("an agent in the registry cannot build on another; remove the key"));
    }
    code::refuse_backend(&field, &parsed.code)?;
    for alias in &aliases {
        values::check_name(alias, MAX_AGENT_NAME_BYTES).map_err(|message| field.error(message))?;
    }
    let name = values::agent_name(table.require("name", "reviewer")?)?;
    let description = table.require("description", "Finds sources.")?.trimmed_text()?;
    Ok(AgentEntry::worker(name, aliases, description, parsed.root.clone()))
}
