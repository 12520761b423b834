//! The tools that an operator adds: commands of their own, and MCP servers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::Network;
use crate::protocol::ToolSpec;

/// A command that runs in the sandbox, with its arguments as JSON on stdin and its result on stdout.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolDefinition {
    /// Its name is 1 to 64 of `A-Za-z0-9_-`, and its parameters are a valid JSON Schema for an object.
    pub spec: ToolSpec,
    /// Not empty.
    pub command: Vec<Word>,
    pub tags: Vec<String>,
    pub requires: Requirements,
    /// Whether a call waits for a decision, unless `interrupt_on` says otherwise.
    pub approval: bool,
    /// Whether its result is the agent's answer.
    pub return_direct: bool,
    /// `None` means the sandbox's.
    pub timeout: Option<Duration>,
    /// `None` means the sandbox's.
    pub network: Option<Network>,
}

impl ToolDefinition {
    /// Whether it lists hosts of its own.
    pub fn needs_network(&self) -> bool {
        self.network.as_ref().is_some_and(|network| !network.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Word {
    Text(String),
    /// A canonical host file under the agent's folder. The command gets a path at which it can read it.
    File(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requirements {
    pub executables: Vec<String>,
    /// The server's variables that it needs. This tool's command gets them, and no other does.
    pub env: Vec<String>,
    /// Modules that `python3` must be able to import.
    pub python: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct McpServer {
    /// 1 to 32 of `A-Za-z0-9_-`.
    pub name: String,
    pub transport: McpTransport,
    /// Whether its tools are in the catalog, rather than attached.
    pub on_demand: bool,
    /// For one call.
    pub timeout: Duration,
}

/// In a value of `env` or `headers`, `${NAME}` stands for that variable of the server's.
#[derive(Clone, Debug, PartialEq)]
pub enum McpTransport {
    /// The operator's own program, which runs on the host, in `folder`.
    Stdio {
        command: Vec<String>,
        env: BTreeMap<String, String>,
        folder: PathBuf,
    },
    Http {
        url: String,
        headers: BTreeMap<String, String>,
    },
}
