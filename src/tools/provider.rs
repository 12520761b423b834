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

    /// Returns the agent's MCP servers.
    pub fn mcp_servers(&self) -> &Arc<mcp::McpServerPool> {
        &self.mcp
    }

    /// Like [`Self::new_executor_with`], for a caller that has no context. The executor lacks the tools of the MCP
    /// servers that need one.
    pub async fn new_executor(&self) -> (ToolExecutor, Vec<String>) {
        self.new_executor_with(&self.mcp).await
    }

    /// Creates the executor for one execution, and returns it with warnings for the caller. `servers` are the agent's
    /// servers for the execution's context. The executor's list of MCP tools never changes, so that a provider's prompt
    /// cache hits.
    pub async fn new_executor_with(&self, servers: &mcp::McpServerPool) -> (ToolExecutor, Vec<String>) {
        let mcp::McpToolsAndWarnings { tools, mut warnings } = servers.tools().await;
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
}
