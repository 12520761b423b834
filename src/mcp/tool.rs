//! One tool of an MCP server.

use std::collections::HashMap;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::call::{McpCall, McpCallOutcome};
use super::client::McpServerClient;
use super::error::McpCallError;
use super::failure;
use super::host::McpUserContact;
use super::progress::McpProgressOutput;
use crate::core::protocol::{ToolArgs, ToolSpec};

/// A tool that an MCP server has listed.
pub struct McpTool {
    /// The spec that the model sees. Its name is `<server>_<tool>`, with a hash at the end if that name would be invalid
    /// or ambiguous.
    pub spec: ToolSpec,
    /// Whether the server claims that the tool only reads.
    pub read_only: bool,
    /// Whether the tool belongs in the catalog.
    pub on_demand: bool,
    /// The server's own name for the tool.
    pub(super) remote_name: String,
    /// The server's names for arguments, keyed by the names that the model sees in their place.
    pub(super) renamed_arguments: HashMap<String, String>,
    pub(super) server_client: Arc<McpServerClient>,
}

impl McpTool {
    /// Returns the name of the tool's server.
    pub fn server(&self) -> &str {
        &self.server_client.name
    }

    /// Returns whether the operator has marked the tool as idempotent. The server's own hint is not relied on.
    pub fn is_idempotent(&self) -> bool {
        self.server_client.idempotent_tools.iter().any(|name| name == "*" || *name == self.remote_name)
    }

    /// Calls the tool, and first restarts the server if it has ended. Cancelling the call, or dropping the future, tells
    /// the server to stop. `on_output` receives a line for each progress notification.
    pub async fn call(
        &self,
        args: ToolArgs,
        call_id: Option<&str>,
        contact: &McpUserContact,
        cancel: &CancellationToken,
        on_output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<McpCallOutcome, McpCallError> {
        let args =
            args.into_iter().map(|(name, value)| (self.renamed_arguments.get(&name).cloned().unwrap_or(name), value));
        let call = McpCall::new(&self.server_client, &self.remote_name, args.collect(), call_id, contact);
        tokio::select! {
            biased;
            () = cancel.cancelled() => Err(failure::cancelled()),
            outcome = call.run(McpProgressOutput::new(on_output)) => outcome,
        }
    }
}
