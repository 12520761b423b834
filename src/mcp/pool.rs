//! All the MCP servers of one agent.

use std::sync::Arc;

use futures_util::future::join_all;

use super::client::McpServerClient;
use super::credentials::McpUser;
use super::host::McpSignInNeed;
use super::instructions;
use super::listing::{McpToolCache, McpToolsAndWarnings};
use super::sessions::McpSessionTable;
use crate::agent::{BadSetting, ExecutionContext, McpServerConfig};
use crate::net::EnvLookup;
use crate::secret_values::UserSecrets;

/// The MCP servers of one agent, which all of the agent's threads share. A server's process ends once the pool and the
/// server's tools are dropped.
///
/// A server whose headers depend on the context is reached only through the pool that [`Self::for_context`] returns.
/// A server that each user signs in to is reached only through the pool that [`Self::for_user`] returns.
#[derive(Default)]
pub struct McpServerPool {
    pub(super) tool_caches: Vec<Arc<McpToolCache>>,
    session_tables: Vec<McpSessionTable>,
}

impl McpServerPool {
    /// Checks the settings and reads variables from the environment. Starts nothing.
    pub fn new(servers: &[McpServerConfig]) -> Result<Self, BadSetting> {
        Self::with_env(servers, &|name| std::env::var(name).ok())
    }

    pub(super) fn with_env(servers: &[McpServerConfig], env: EnvLookup<'_>) -> Result<Self, BadSetting> {
        let names: Arc<[String]> = servers.iter().map(|server| server.name.clone()).collect();
        let mut pool = Self::default();
        for server in servers {
            let server_client = McpServerClient::new(server, env)
                .map_err(|bad| BadSetting::new(format!("mcp_servers.{}.{}", server.name, bad.key), bad.message))?;
            if server_client.context_headers.is_empty() && !server_client.needs_user() {
                pool.tool_caches.push(Arc::new(McpToolCache::new(server_client, names.clone())));
            } else {
                pool.session_tables.push(McpSessionTable::new(server_client, names.clone()));
            }
        }
        Ok(pool)
    }

    /// Returns all the servers as an execution with this context reaches them. Its sessions stay open for as long as
    /// the returned pool is held. The error names the context value that is missing or bad.
    pub fn for_context(
        self: &Arc<Self>,
        context: &ExecutionContext,
        secrets: &UserSecrets,
    ) -> Result<Arc<Self>, String> {
        self.for_user(context, secrets, None)
    }

    /// Like [`Self::for_context`]. Without a user, the servers that need a sign-in are left out.
    pub fn for_user(
        self: &Arc<Self>,
        context: &ExecutionContext,
        secrets: &UserSecrets,
        user: Option<&Arc<dyn McpUser>>,
    ) -> Result<Arc<Self>, String> {
        if self.session_tables.is_empty() {
            return Ok(self.clone());
        }
        let mut tool_caches = self.tool_caches.clone();
        for table in self.session_tables.iter().filter(|table| user.is_some() || !table.needs_user()) {
            tool_caches.push(table.session(context, secrets, user)?);
        }
        Ok(Arc::new(Self { tool_caches, session_tables: Vec::new() }))
    }

    /// Returns the names of the servers that cannot be reached without a context.
    pub fn servers_that_need_context(&self) -> impl Iterator<Item = &str> {
        self.session_tables.iter().filter(|table| !table.needs_user()).map(McpSessionTable::server_name)
    }

    /// Returns the names of the servers that cannot be reached without a user who signs in.
    pub fn servers_that_need_user(&self) -> impl Iterator<Item = &str> {
        self.session_tables.iter().filter(|table| table.needs_user()).map(McpSessionTable::server_name)
    }

    /// Returns the demands of the servers that have refused to list their [tools](Self::tools) until the user signs in.
    pub fn sign_in_needs(&self) -> Vec<McpSignInNeed> {
        self.tool_caches.iter().filter_map(|cache| cache.sign_in_need()).collect()
    }

    /// Returns every tool, ordered by name, with warnings about current problems. A warning is repeated for as long as
    /// its problem lasts.
    pub async fn tools(&self) -> McpToolsAndWarnings {
        let mut tools = Vec::new();
        let mut warnings = Vec::new();
        for listed in join_all(self.tool_caches.iter().map(|cache| cache.get())).await {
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
    /// [tools](Self::tools) are known, and that nobody signs in to.
    pub fn prompt_section(&self, context_window: Option<u32>) -> Option<String> {
        self.section_of(false, context_window)
    }

    /// Returns the same section for the servers that the user signs in to. That may happen during a turn.
    pub fn sign_in_prompt_section(&self, context_window: Option<u32>) -> Option<String> {
        self.section_of(true, context_window)
    }

    fn section_of(&self, needs_user: bool, context_window: Option<u32>) -> Option<String> {
        let caches = self.tool_caches.iter().filter(|cache| cache.needs_user() == needs_user);
        let servers: Vec<_> = caches.filter_map(|cache| cache.instructions()).collect();
        instructions::section(&servers, context_window)
    }
}
