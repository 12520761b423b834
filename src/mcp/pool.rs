//! All the MCP servers of one agent.

use std::sync::Arc;

use futures_util::future::join_all;

use super::client::McpServerClient;
use super::instructions;
use super::listing::{McpToolCache, McpToolsAndWarnings};
use crate::agent::{BadSetting, McpServerConfig};
use crate::net::EnvLookup;

/// The MCP servers of one agent, which all of the agent's threads share. A server's process ends once the pool and the
/// server's tools are dropped.
pub struct McpServerPool {
    pub(super) tool_caches: Vec<McpToolCache>,
}

impl McpServerPool {
    /// Checks the settings and reads variables from the environment. Starts nothing.
    pub fn new(servers: &[McpServerConfig]) -> Result<Self, BadSetting> {
        Self::with_env(servers, &|name| std::env::var(name).ok())
    }

    pub(super) fn with_env(servers: &[McpServerConfig], env: EnvLookup<'_>) -> Result<Self, BadSetting> {
        let names: Arc<[String]> = servers.iter().map(|server| server.name.clone()).collect();
        let tool_caches = servers.iter().map(|server| {
            let server_client = McpServerClient::new(server, env)
                .map_err(|bad| BadSetting::new(format!("mcp_servers.{}.{}", server.name, bad.key), bad.message))?;
            Ok(McpToolCache::new(server_client, names.clone()))
        });
        Ok(Self { tool_caches: tool_caches.collect::<Result<_, _>>()? })
    }

    /// Returns every tool, ordered by name, with warnings about current problems. A warning is repeated for as long as
    /// its problem lasts.
    pub async fn tools(&self) -> McpToolsAndWarnings {
        let mut tools = Vec::new();
        let mut warnings = Vec::new();
        for listed in join_all(self.tool_caches.iter().map(McpToolCache::get)).await {
            tools.extend(listed.tools);
            warnings.extend(listed.warnings);
        }
        tools.sort_by(|a, b| (&a.spec.name, &a.remote_name).cmp(&(&b.spec.name, &b.remote_name)));
        tools.dedup_by(|second, first| {
            let is_duplicate = second.spec.name == first.spec.name;
            if is_duplicate {
                warnings.push(
                    second.server_client.sentence(&format!("lists {} twice; the second is left out.", first.spec.name)),
                );
            }
            is_duplicate
        });
        McpToolsAndWarnings { tools, warnings }
    }

    /// Returns the section of the system prompt that holds the servers' instructions. It covers only the servers whose
    /// [tools](Self::tools) are known.
    pub fn prompt_section(&self, context_window: Option<u32>) -> Option<String> {
        let servers: Vec<_> = self.tool_caches.iter().filter_map(McpToolCache::instructions).collect();
        instructions::section(&servers, context_window)
    }
}
