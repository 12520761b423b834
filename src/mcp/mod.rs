//! The tools of MCP servers.
//!
//! [`Servers`] lists them and [`Tool::call`] runs one. A call reaches its server at most once, a server that is down
//! costs only its own tools, and no warning or [`Failure`] holds a secret or a host path.

mod call;
mod connection;
mod http;
mod http_client;
mod instructions;
mod keywords;
mod link;
mod listing;
mod name;
mod process;
mod progress;
mod redact;
mod reply;
mod schema;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::link::Link;
use self::listing::Listing;
use self::progress::ProgressOutput;
pub(crate) use self::redact::Redactor;
pub(crate) use self::variables::expand;
use crate::agent::{BadSetting, McpServer};
use crate::core::protocol::{Args, ToolError, ToolSpec};
use crate::model::endpoint::Env;

/// One message from a server.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// An agent's servers, shared by its threads. A server's process ends once this and its tools are dropped.
pub struct Servers {
    listings: Vec<Listing>,
}

pub struct Tool {
    /// Named `<server>_<tool>`, with a hash at the end where that would be invalid or ambiguous.
    pub spec: ToolSpec,
    /// The server's own claim.
    pub read_only: bool,
    pub on_demand: bool,
    /// What the server calls it.
    remote_name: String,
    /// See [`schema::Adapted::renamed`].
    renamed: HashMap<String, String>,
    link: Arc<Link>,
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub content: Vec<Content>,
    pub is_error: bool,
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Text(String),
    /// As the server sent it: it may be no image at all.
    Image(Vec<u8>),
}

#[derive(Debug, PartialEq)]
pub struct Failure {
    /// Retryable only where the server did not take the call.
    pub error: ToolError,
    pub message: String,
}

impl Servers {
    /// Checks the settings and reads variables from the environment. Starts nothing.
    pub fn new(servers: &[McpServer]) -> Result<Self, BadSetting> {
        Self::with_env(servers, &|name| std::env::var(name).ok())
    }

    fn with_env(servers: &[McpServer], env: Env<'_>) -> Result<Self, BadSetting> {
        let names: Arc<[String]> = servers.iter().map(|server| server.name.clone()).collect();
        let listings = servers.iter().map(|server| {
            let link = Link::new(server, env)
                .map_err(|bad| BadSetting::new(format!("mcp_servers.{}.{}", server.name, bad.key), bad.message))?;
            Ok(Listing::new(link, names.clone()))
        });
        Ok(Self { listings: listings.collect::<Result<_, _>>()? })
    }

    /// Every tool by name, and what is wrong at present: a warning is repeated for as long as it holds.
    pub async fn tools(&self) -> (Vec<Arc<Tool>>, Vec<String>) {
        let mut tools = Vec::new();
        let mut warnings = Vec::new();
        for (more_tools, more_warnings) in join_all(self.listings.iter().map(Listing::get)).await {
            tools.extend(more_tools);
            warnings.extend(more_warnings);
        }
        tools.sort_by(|a, b| (&a.spec.name, &a.remote_name).cmp(&(&b.spec.name, &b.remote_name)));
        tools.dedup_by(|second, first| {
            let taken = second.spec.name == first.spec.name;
            if taken {
                warnings.push(second.link.say(&format!("lists {} twice; the second is left out.", first.spec.name)));
            }
            taken
        });
        (tools, warnings)
    }

    /// The section of the system prompt with the instructions of the servers whose [tools](Self::tools) are known.
    pub fn prompt_section(&self, context_window: Option<u32>) -> Option<String> {
        let servers: Vec<_> = self.listings.iter().filter_map(Listing::instructions).collect();
        instructions::section(&servers, context_window)
    }
}

impl Tool {
    /// The name of its server.
    pub fn server(&self) -> &str {
        &self.link.name
    }

    /// Starts the server again if it has ended. Cancelling, or dropping the future, tells the server to stop.
    /// `on_output` gets a line for each progress notification.
    pub async fn call(
        &self,
        args: Args,
        cancel: &CancellationToken,
        on_output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Reply, Failure> {
        let args = args.into_iter().map(|(name, value)| (self.renamed.get(&name).cloned().unwrap_or(name), value));
        call::call(&self.link, &self.remote_name, args.collect(), cancel, ProgressOutput::new(on_output)).await
    }
}
