//! Entries that a program registers.

use std::sync::Arc;

use super::{AgentEntry, Registries};
use crate::agent::draft::Draft;
use crate::agent::{ToolDefinition, code, settings, tools};
use crate::extension::Tool;

impl Registries {
    /// The registry lists a description of it with no command, by which it is selected as any other tool is.
    pub(crate) fn add_closure(&mut self, tool: Tool, replace: bool) -> Result<(), String> {
        code::check_tool(&tool)?;
        let listed = Arc::new(ToolDefinition {
            spec: tool.spec.clone(),
            command: Vec::new(),
            tags: tool.tags.clone(),
            requires: Default::default(),
            approval: tool.approval.into(),
            return_direct: tool.return_direct,
            timeout: None,
            network: None,
        });
        self.tools.register(vec![listed.clone()], replace)?;
        self.closures.push((listed, tool));
        Ok(())
    }

    pub(in crate::agent) fn closure(&self, listed: &Arc<ToolDefinition>) -> Option<&Tool> {
        self.closures.iter().find(|(other, _)| Arc::ptr_eq(other, listed)).map(|(_, tool)| tool)
    }

    /// This blocks.
    pub(crate) fn add_agent(&mut self, draft: Draft, aliases: Vec<String>, replace: bool) -> Result<(), String> {
        let written = draft.read().map_err(|error| error.to_string())?;
        let entry = || {
            let field = written.field();
            let table = field.table(settings::KEYS)?;
            if let Some(key) = table.get("use").or(table.get("options")) {
                return Err(key.fault("an agent in the registry cannot build on another; remove the key"));
            }
            code::check_place(&field, &table, &written.code, false)?;
            for alias in &aliases {
                tools::check_name(alias, settings::MAX_NAME_BYTES).map_err(|message| field.fault(message))?;
            }
            let name = settings::name(table.require("name", "reviewer")?)?;
            let description = table.require("description", "Finds sources.")?.word()?;
            Ok(AgentEntry::worker(name, aliases, description, written.root.clone()))
        };
        let entry = entry().map_err(|fault| written.blame(fault).to_string())?;
        self.agents.register(vec![AgentEntry { written: Some(Arc::new(written)), ..entry }], replace)
    }
}
