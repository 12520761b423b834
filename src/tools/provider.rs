//! Holds the tools of one agent, and creates a [`ToolExecutor`] for each of the agent's executions.

use std::sync::Arc;

use super::executor::ToolExecutor;
use super::registry::{ToolProviderOptions, ToolRegistry};
use crate::agent::{AgentDefinition, BadSetting};
use crate::mcp;

/// The source of one agent's tools. It combines the configured tools with the current tools of the MCP servers.
pub struct ToolProvider {
    registry: ToolRegistry,
    executor_without_mcp: ToolExecutor,
    mcp: Arc<mcp::McpServerPool>,
}

impl ToolProvider {
    pub fn new(definition: &AgentDefinition, options: ToolProviderOptions) -> Self {
        let registry = ToolRegistry::new(definition, &options);
        Self { executor_without_mcp: ToolExecutor::new(registry.clone()), registry, mcp: options.mcp }
    }

    /// Creates the executor for one execution, and returns it with warnings for the caller. The executor's list of MCP
    /// tools never changes, so that a provider's prompt cache hits.
    pub async fn new_executor(&self) -> (ToolExecutor, Vec<String>) {
        let mcp::McpToolsAndWarnings { tools, mut warnings } = self.mcp.tools().await;
        if tools.is_empty() {
            return (self.executor_without_mcp.clone(), warnings);
        }
        let mut registry = self.registry.clone();
        warnings.extend(registry.add_mcp_tools(tools));
        (ToolExecutor::new(registry), warnings)
    }

    /// Refuses an agent that has more attached tools than its model takes.
    pub fn check_size(&self, definition: &AgentDefinition) -> Result<(), BadSetting> {
        self.registry.check_size(!definition.mcp_servers.is_empty())
    }

    /// Returns the section of the system prompt that holds the instructions of the MCP servers. It covers only the
    /// servers that [`Self::new_executor`] has reached.
    pub fn mcp_instructions(&self, context_window: Option<u32>) -> Option<String> {
        self.mcp.prompt_section(context_window)
    }
}
