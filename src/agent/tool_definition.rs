//! The tools that an operator adds: commands of their own, and MCP servers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::{Network, Pack};
use crate::core::protocol::ToolSpec;

/// A command that runs in the sandbox, with its arguments as JSON on stdin and its result on stdout.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolDefinition {
    /// Its name is 1 to 64 of `A-Za-z0-9_-`, and its parameters are a valid JSON Schema for an object.
    pub spec: ToolSpec,
    /// Not empty.
    pub command: Vec<Word>,
    pub tags: Vec<String>,
    pub requires: Requirements,
    pub approval: Approval,
    /// Whether its result is the agent's answer.
    pub return_direct: bool,
    /// `None` means the sandbox's.
    pub timeout: Option<Duration>,
    /// `None` means the sandbox's.
    pub network: Option<Network>,
}

impl ToolDefinition {
    /// Whether it lists hosts of its own, and cannot do without them.
    pub fn needs_network(&self) -> bool {
        !self.requires.optional_network && self.network.as_ref().is_some_and(|network| !network.is_empty())
    }

    /// Whether it is a pack's. Such a tool gives way to any other of its name.
    pub fn is_bundled(&self) -> bool {
        self.requires.bundled
    }
}

/// When a call waits for a decision, unless `interrupt_on` names the tool.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Approval {
    #[default]
    Never,
    Always,
    /// Where it is in the catalog, and not where it is attached.
    OnDemand,
    /// As `execute` does.
    AsExecute,
}

impl From<bool> for Approval {
    fn from(asks: bool) -> Self {
        if asks { Self::Always } else { Self::Never }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Word {
    Text(String),
    /// A canonical host file under the agent's folder. The command gets a path at which it can read it.
    File(PathBuf),
    /// A file of a pack, by its path there. The command can read the whole pack.
    Packed(Pack, String),
    /// The interpreter of the bundled tools.
    Python,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requirements {
    pub executables: Vec<String>,
    /// The server's variables that it needs. This tool's command gets them, and no other does.
    pub env: Vec<String>,
    /// Those that it gets too, where they are set.
    pub optional_env: Vec<String>,
    /// Whether it runs without its hosts where the tier cannot give it a network.
    pub optional_network: bool,
    /// Those of its variables that hold the path of a program or a folder, which its command can then read.
    pub paths: Vec<String>,
    /// Modules that Python must be able to import.
    pub python: Vec<String>,
    /// Whether that is the interpreter of the bundled tools, and not `python3`.
    pub bundled: bool,
    /// What to add where anything is missing.
    pub remedy: Option<String>,
}

impl Requirements {
    /// All that its command gets.
    pub fn variables(&self) -> impl Iterator<Item = &String> {
        self.env.iter().chain(&self.optional_env)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct McpServer {
    /// 1 to 32 of `A-Za-z0-9_-`.
    pub name: String,
    pub transport: McpTransport,
    /// The names of the only tools of the server's that the agent keeps. `None` keeps all.
    pub tools: Option<Vec<String>>,
    /// Whether its tools are in the catalog, rather than attached.
    pub on_demand: bool,
    /// How long a call may go without an answer or a progress notification.
    pub timeout: Duration,
    /// How long a call may take in all, whatever its progress.
    pub max_timeout: Duration,
}

/// In `command`, `url` and the values of `env` and `headers`, `${NAME}` stands for that variable of Holdfast's.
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
