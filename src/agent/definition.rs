//! An agent as the rest of Holdfast knows it: checked, with defaults filled in and host paths canonical.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::limits::Patience;
use super::{
    ContextSchema, HostMemory, McpServer, McpTransport, ModelConfig, Namespace, Network, RemoteAgent, ToolDefinition,
};
use crate::core::journal::Budget;
use crate::core::protocol::DecisionKind;
use crate::extension::Code;

#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    pub description: Option<String>,
    /// The `agent.yaml` that it came from. A built-in agent has none.
    pub file: Option<PathBuf>,
    pub model: ModelConfig,
    /// Stands in place of the built-in prompt.
    pub system_prompt: Option<String>,
    /// Whether the file and shell tools are attached.
    pub deep_agent: bool,
    /// Whether `download_files` is attached even without them.
    pub download_files: bool,
    /// Otherwise the calls of its first reply are its answer, and none of them runs.
    pub runs_tools: bool,
    /// A supervisor has no shell and no tool that writes, and reads only the files that its subagents hand back.
    pub supervisor: bool,
    /// Whether `ask_human` is attached.
    pub human_supervised: bool,
    /// The declared tools that are always attached.
    pub tools: Vec<Arc<ToolDefinition>>,
    /// Those that are loaded on demand. No name is also attached, or built in.
    pub catalog: Vec<Arc<ToolDefinition>>,
    pub mcp_servers: Vec<McpServer>,
    /// Each whole, with all that it inherits. An agent that has any has `general-purpose` too, and so `task`.
    pub subagents: Vec<Definition>,
    /// Its subagents on other servers.
    pub remotes: Vec<RemoteAgent>,
    /// A valid JSON Schema for the final answer.
    pub response_format: Option<Value>,
    /// Whether another agent calls it.
    pub is_subagent: bool,
    /// For a subagent: whether its result is kept in the thread's state.
    pub capture_output: bool,
    /// The default policy of the built-in tools, with `interrupt_on` laid over it: the decisions that each tool allows,
    /// or none where it does not ask. A tool that is not here goes by its own definition.
    pub approvals: BTreeMap<String, Vec<DecisionKind>>,
    /// Nothing asks, whatever `permissions` say.
    pub auto_approve: bool,
    /// By agent path. `/workspace` is always among them.
    pub mounts: BTreeMap<String, MountConfig>,
    /// The host folders that are marked `shared`: all of a server's users are meant to write there.
    pub shared_folders: Vec<PathBuf>,
    /// The first that matches wins. With none, a call is allowed.
    pub permissions: Vec<Rule>,
    /// Those of the agents above a subagent, outermost first. Each list binds it as its own does.
    pub inherited_permissions: Vec<Vec<Rule>>,
    /// `None` takes any context.
    pub context_schema: Option<ContextSchema>,
    /// The agent paths of files that are always in the prompt.
    pub memory: Vec<String>,
    /// The host files that are always in the prompt.
    pub host_memory: Vec<HostMemory>,
    /// Whether the workspace's own `AGENTS.md` is in the prompt of an agent that has the file tools.
    pub discover_memory: bool,
    pub sandbox: SandboxConfig,
    /// Whether it has the skills that ship with Holdfast. An agent with no source at all is told nothing of skills.
    pub bundled_skills: bool,
    /// Whether the personal and project skills are looked for.
    pub discover_skills: bool,
    /// In place of `~/.holdfast/skills`. Absolute, but it need not exist.
    pub user_skills_dir: Option<PathBuf>,
    /// The listed sources. Later ones win.
    pub skills: Vec<SkillSource>,
    pub code: Code,
    /// Model calls per execution.
    pub max_steps: u32,
    /// The main agent's is for the whole execution. A subagent has none.
    pub budget: Budget,
    pub patience: Patience,
}

impl Definition {
    /// The key of a host folder that it can write, and that is not marked `shared`. No subagent can write another.
    pub fn unshared_writable_folder(&self) -> Option<String> {
        let is_unshared = |folder: &PathBuf| !self.shared_folders.contains(folder);
        let mount = self.mounts.iter().find_map(|(at, mount)| match &mount.backing {
            Backing::Host(folder) if mount.writable && is_unshared(folder) => {
                Some(if at == "/workspace" { "workspace".into() } else { format!("mounts.{at}") })
            }
            _ => None,
        });
        let is_unshared_source = |source: &SkillSource| matches!(&source.place, SkillPlace::Host { dir, writable: true } if is_unshared(dir));
        mount.or_else(|| self.skills.iter().position(is_unshared_source).map(|index| format!("skills[{index}]")))
    }

    /// Whether a command or an MCP server of its own gets this variable of the server's.
    pub fn passes_on(&self, variable: &str) -> bool {
        let of_tools = self.tools.iter().chain(&self.catalog).flat_map(|tool| tool.requires.variables());
        let mut templates = self.mcp_servers.iter().flat_map(|server| match &server.transport {
            McpTransport::Stdio { command, env, .. } => env.values().chain(command.as_slice()),
            McpTransport::Http { url, headers } => headers.values().chain(std::slice::from_ref(url)),
        });
        let references = ["${", "${env:"].map(|open| ["}", ":-"].map(|close| format!("{open}{variable}{close}")));
        self.sandbox.env.iter().chain(of_tools).any(|name| name == variable)
            || templates.any(|template| references.iter().flatten().any(|reference| template.contains(reference)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SandboxConfig {
    pub isolation: Isolation,
    pub shell: bool,
    /// For a command that names no time-out of its own.
    pub timeout: Duration,
    /// The most that a command may ask for.
    pub max_timeout: Duration,
    /// The server's variables that commands also get.
    pub env: Vec<String>,
    pub network: Network,
    pub memory_mb: u64,
    pub processes: u64,
    pub file_size_mb: u64,
}

impl Default for SandboxConfig {
    fn default() -> Self {
        Self {
            isolation: Isolation::Auto,
            shell: true,
            timeout: Duration::from_secs(120),
            max_timeout: Duration::from_secs(3600),
            env: Vec::new(),
            network: Network::default(),
            memory_mb: 4096,
            processes: 512,
            file_size_mb: 4096,
        }
    }
}

/// How the shell is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    Auto,
    Bubblewrap,
    Landlock,
    None,
}

impl Isolation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Bubblewrap => "bubblewrap",
            Self::Landlock => "landlock",
            Self::None => "none",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MountConfig {
    pub backing: Backing,
    /// For the agent. The thread's owner may write to all but a read-only host folder.
    pub writable: bool,
}

/// Where a mount's files are kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    /// Checkpointed with the thread.
    State,
    /// In the store, across threads.
    Store(Namespace),
    Host(PathBuf),
}

/// One entry of `permissions`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub read: bool,
    pub write: bool,
    /// Valid globs over agent paths. Each begins with `/` and has no `.` or `..` in it.
    pub paths: Vec<String>,
    pub mode: RuleMode,
    /// Whether it binds commands too.
    pub shell: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleMode {
    Allow,
    Deny,
    Interrupt,
}

/// A folder that holds one skill, or a collection of them.
#[derive(Clone, Debug, PartialEq)]
pub struct SkillSource {
    pub place: SkillPlace,
    pub label: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SkillPlace {
    Host {
        dir: PathBuf,
        writable: bool,
    },
    /// An agent path, which the agent sees already.
    Seen(String),
}

/// A setting that cannot be used. `key` is its dotted path in `agent.yaml`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{key}: {message}")]
pub struct BadSetting {
    pub key: String,
    pub message: String,
}

impl BadSetting {
    pub fn new(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { key: key.into(), message: message.into() }
    }
}
