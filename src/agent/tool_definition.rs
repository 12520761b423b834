//! The tools that an operator adds to an agent: commands, worker tools, and MCP servers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::network::NetworkAllowList;
use super::pack::BundledPack;
use super::review_mode::ReviewMode;
use crate::core::protocol::ToolSpec;

/// A command that runs in the sandbox, with its arguments as JSON on stdin and its result on stdout, or a tool that the
/// application's workers run.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolDefinition {
    /// The name is 1 to 64 of `A-Za-z0-9_-`, and the parameters are a valid JSON Schema for an object.
    pub spec: ToolSpec,
    /// The program and its arguments. It is empty for a worker tool, and for a registry entry that stands for a closure.
    pub command: Vec<CommandWord>,
    /// Whether the application's workers run the tool.
    pub worker: bool,
    /// Whether a call takes effect once however often it runs under its id, so that it runs again after a crash.
    pub idempotent: bool,
    pub tags: Vec<String>,
    pub requires: ToolRequirements,
    pub approval: ToolApproval,
    /// Whether the tool's result is the agent's answer.
    pub return_direct: bool,
    /// `None` means the sandbox's timeout, or for a worker tool one hour.
    pub timeout: Option<Duration>,
    /// `None` means the sandbox's network.
    pub network: Option<NetworkAllowList>,
}

impl ToolDefinition {
    /// Whether the tool lists hosts of its own, and cannot work without them.
    pub fn needs_network(&self) -> bool {
        !self.requires.optional_network && self.lists_hosts()
    }

    pub(super) fn lists_hosts(&self) -> bool {
        self.network.as_ref().is_some_and(|network| !network.is_empty())
    }

    /// Whether the tool has `approval: execute`, and asks by default although `execute` does not. Commands run unasked
    /// under `review: effects` because they can be undone, and a worker's call cannot.
    pub fn asks_although_commands_do_not(&self, review: ReviewMode) -> bool {
        self.worker && self.approval == ToolApproval::AsExecute && review == ReviewMode::Effects
    }

    /// Whether the tool has every one of `tags`.
    pub fn has_tags(&self, tags: &[String]) -> bool {
        tags.iter().all(|tag| self.tags.iter().any(|own| own.eq_ignore_ascii_case(tag)))
    }

    /// Whether the tool comes from a pack. Any other tool of the same name replaces such a tool.
    pub fn is_bundled(&self) -> bool {
        self.requires.bundled
    }
}

/// When a call waits for a decision, unless `interrupt_on` names the tool.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ToolApproval {
    #[default]
    Never,
    Always,
    /// The tool asks if it is in the catalog, but not if it is attached.
    OnDemand,
    /// The tool asks whenever `execute` does.
    AsExecute,
}

impl From<bool> for ToolApproval {
    fn from(asks: bool) -> Self {
        if asks { Self::Always } else { Self::Never }
    }
}

/// One word of a tool's command.
#[derive(Clone, Debug, PartialEq)]
pub enum CommandWord {
    Text(String),
    /// A canonical host file under the agent's folder. The command receives a path at which it can read the file.
    File(PathBuf),
    /// A file of a pack, by its path within the pack. The command can read the whole pack.
    PackFile(BundledPack, String),
    /// The interpreter of the bundled tools.
    Python,
}

/// What a tool or a worker needs from the machine that it runs on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolRequirements {
    pub executables: Vec<String>,
    /// The server's environment variables that the tool needs. No other command receives them.
    pub env: Vec<String>,
    /// The variables that the tool also receives if they are set.
    pub optional_env: Vec<String>,
    /// Whether the tool runs without its hosts if the isolation tier cannot give it a network.
    pub optional_network: bool,
    /// The variables that hold the path of a program or a folder. The tool's command can read those paths.
    pub paths: Vec<String>,
    /// Modules that Python must be able to import.
    pub python: Vec<String>,
    /// Whether the tool comes from a pack, and so runs with the interpreter of the bundled tools instead of `python3`.
    pub bundled: bool,
    /// Advice that is added to the message if anything is missing.
    pub remedy: Option<String>,
}

impl ToolRequirements {
    /// Returns the names of all variables that the tool's command receives.
    pub fn variables(&self) -> impl Iterator<Item = &String> {
        self.env.iter().chain(&self.optional_env)
    }
}

/// One entry of `mcp_servers`.
#[derive(Clone, Debug, PartialEq)]
pub struct McpServerConfig {
    /// The name is 1 to 32 of `A-Za-z0-9_-`.
    pub name: String,
    pub transport: McpTransport,
    /// Set if the server is sent OAuth tokens. Only a server with a `url` has it.
    pub oauth: Option<McpOAuthConfig>,
    /// The names of the server's tools that the agent keeps. `None` keeps all of them.
    pub tools: Option<Vec<String>>,
    /// The names of the server's tools whose calls are sent again after a crash. `*` stands for all of them.
    pub idempotent: Vec<String>,
    /// Whether the server's tools are in the catalog, rather than attached.
    pub on_demand: bool,
    /// How long a call may go without an answer or a progress notification.
    pub timeout: Duration,
    /// How long a call may take in all, whatever its progress.
    pub max_timeout: Duration,
}

/// The `oauth` key of an MCP server. In `client_id`, `client_secret` and `private_key`, `${NAME}` stands for that environment
/// variable of the Holdfast process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct McpOAuthConfig {
    /// The id of a client that the operator has registered.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// The client's key, in PEM.
    pub private_key: Option<String>,
    /// The only authorization server that may be used. It is set wherever the client has a secret or a key.
    pub issuer: Option<String>,
    /// The URL of a document that describes the client. It serves as the client's id.
    pub client_metadata_url: Option<String>,
    /// The scopes to ask for. If there are none, the server says which.
    pub scopes: Vec<String>,
    /// Whether the client gets one token for itself, so that no user signs in.
    pub uses_client_credentials: bool,
    /// The hosts that the sign-in may lead to although they are not public.
    pub private_hosts: Vec<String>,
}

impl McpOAuthConfig {
    /// Returns the values that may refer to variables.
    pub fn templates(&self) -> impl Iterator<Item = &String> {
        self.client_id.iter().chain(&self.client_secret).chain(&self.private_key)
    }
}

/// How an MCP server is reached. In `command`, `url` and the values of `env` and `headers`, `${NAME}` stands for that
/// environment variable of the Holdfast process.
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
