//! An agent as the rest of Holdfast sees it: validated, with defaults filled in and host paths made canonical.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use super::approvals;
use super::context::{ContextSchema, NamespaceTemplate};
use super::hooks::{AgentHooks, HookCommand, HookPoint};
use super::model_config::ModelConfig;
use super::network::NetworkAllowList;
use super::remote_agent::RemoteAgent;
use super::review_mode::ReviewMode;
use super::reviewers::ToolReviewers;
use super::secrets::SecretConfig;
use super::seed::SeedConfig;
use super::tool_definition::{McpServerConfig, McpTransport, ToolDefinition};
use super::web::WebConfig;
use crate::core::journal::ExecutionBudget;
use crate::core::protocol::DecisionKind;
use crate::extension::AgentExtensions;

const DEFAULT_MAX_STEPS: u32 = 1000;
/// The agent path of the workspace mount.
pub const WORKSPACE_MOUNT: &str = "/workspace";

/// The complete configuration of one agent, with its subagents.
#[derive(Clone, Debug)]
pub struct AgentDefinition {
    pub name: String,
    pub description: Option<String>,
    /// The `agent.yaml` that the agent was read from. A built-in agent has none.
    pub file: Option<PathBuf>,
    pub model: ModelConfig,
    /// Replaces the built-in prompt.
    pub system_prompt: Option<String>,
    /// Whether the file and shell tools are attached.
    pub deep_agent: bool,
    /// Whether `download_files` is attached even without the file and shell tools.
    pub download_files: bool,
    /// Whether tool calls are run. If not, the calls in the agent's first reply are its answer.
    pub runs_tools: bool,
    /// A supervisor has no shell and no tool that writes, and reads only the files that its subagents hand back.
    pub supervisor: bool,
    /// Whether `ask_human` is attached.
    pub human_supervised: bool,
    /// The declared tools that are always attached.
    pub tools: Vec<Arc<ToolDefinition>>,
    /// The tools that are loaded on demand. No tool here has the name of an attached or a built-in tool.
    pub catalog: Vec<Arc<ToolDefinition>>,
    /// The names of the worker tools that a stored agent has declared itself. Its other tools are the template's.
    pub own_worker_tools: Vec<String>,
    pub mcp_servers: Vec<McpServerConfig>,
    /// The local subagents, each with everything that it inherits. An agent that has any subagent also has
    /// `general-purpose`, and therefore the `task` tool.
    pub subagents: Vec<Self>,
    /// The subagents on other servers.
    pub remotes: Vec<RemoteAgent>,
    /// A valid JSON Schema for the final answer.
    pub response_format: Option<Value>,
    /// Whether another agent calls this agent.
    pub is_subagent: bool,
    /// Whether this subagent's result is kept in the thread's state.
    pub capture_output: bool,
    /// Whether each `task` call of this subagent works on its own fork of the files.
    pub isolated: bool,
    /// The decisions that each tool allows: the default policy of the built-in tools, overridden by `interrupt_on`. An
    /// empty list means that the tool does not ask. A tool that is not listed follows its own definition.
    pub approvals: BTreeMap<String, Vec<DecisionKind>>,
    /// The tools whose calls no standing approval covers. A subagent and a stored agent can only add to them.
    pub asks_every_time: BTreeSet<String>,
    /// Who decides on a tool's calls in place of the thread's owner, by the tool's name. Such a tool always asks.
    pub reviewers: BTreeMap<String, ToolReviewers>,
    /// What a person is asked about. A subagent has its main agent's value.
    pub review: ReviewMode,
    /// If set, no call asks the thread's owner for approval, whatever `permissions` say.
    pub auto_approve: bool,
    /// The mounts by agent path. `/workspace` is always present.
    pub mounts: BTreeMap<String, MountConfig>,
    /// What a new thread begins with. A subagent's is empty.
    pub seed: SeedConfig,
    /// The host folders that are marked `shared`: all of a server's users are meant to write there.
    pub shared_folders: Vec<PathBuf>,
    /// The first rule that matches a call decides. A call that matches no rule is allowed.
    pub permissions: Vec<PermissionRule>,
    /// The permissions of the agents above a subagent, outermost first. Each list binds the subagent as its own list
    /// does.
    pub inherited_permissions: Vec<Vec<PermissionRule>>,
    /// The groups whose members may run a main agent. With `None`, every user may.
    pub access_groups: Option<Vec<String>>,
    /// `None` accepts any context.
    pub context_schema: Option<ContextSchema>,
    /// The agent paths of files that are always in the prompt.
    pub memory: Vec<String>,
    /// The host files that are always in the prompt.
    pub host_memory: Vec<HostMemoryFile>,
    /// Whether the workspace's own `AGENTS.md` is in the prompt of an agent that has the file tools.
    pub discover_memory: bool,
    pub sandbox: SandboxConfig,
    pub web: WebConfig,
    /// Whether the agent has the skills that ship with Holdfast. An agent with no source of skills at all is told
    /// nothing about skills.
    pub bundled_skills: bool,
    /// Whether the personal and project skills are looked for.
    pub discover_skills: bool,
    /// Replaces `~/.holdfast/skills`. The path is absolute, but the folder need not exist.
    pub user_skills_dir: Option<PathBuf>,
    /// The sources that `skills` lists. If two sources have a skill of the same name, the later source wins.
    pub skills: Vec<SkillSource>,
    /// The agent's own hooks, after those that it inherits.
    pub hooks: AgentHooks,
    /// The parts of the agent that a program supplies as Rust code.
    pub code: AgentExtensions,
    /// The most model calls in one execution.
    pub max_steps: u32,
    /// The main agent's budget covers the whole execution. A subagent has no budget of its own.
    pub budget: ExecutionBudget,
    pub approval_timeouts: ApprovalTimeouts,
}

impl AgentDefinition {
    /// Returns an agent with every default, but with no catalog and no subagents.
    pub(super) fn bare(name: &str, model: ModelConfig) -> Self {
        Self {
            name: name.into(),
            description: None,
            file: None,
            model,
            system_prompt: None,
            deep_agent: true,
            download_files: false,
            runs_tools: true,
            approvals: approvals::default_policy(),
            asks_every_time: BTreeSet::new(),
            reviewers: BTreeMap::new(),
            supervisor: false,
            human_supervised: false,
            tools: Vec::new(),
            catalog: Vec::new(),
            own_worker_tools: Vec::new(),
            mcp_servers: Vec::new(),
            subagents: Vec::new(),
            remotes: Vec::new(),
            response_format: None,
            is_subagent: false,
            capture_output: false,
            isolated: false,
            inherited_permissions: Vec::new(),
            review: ReviewMode::Calls,
            auto_approve: false,
            mounts: [(WORKSPACE_MOUNT.into(), MountConfig { backing: MountBacking::State, writable: true })].into(),
            seed: SeedConfig::default(),
            shared_folders: Vec::new(),
            permissions: Vec::new(),
            access_groups: None,
            context_schema: None,
            memory: Vec::new(),
            host_memory: Vec::new(),
            discover_memory: true,
            sandbox: SandboxConfig::default(),
            web: WebConfig::default(),
            bundled_skills: true,
            discover_skills: true,
            user_skills_dir: None,
            skills: Vec::new(),
            hooks: AgentHooks::default(),
            code: Default::default(),
            max_steps: DEFAULT_MAX_STEPS,
            budget: Default::default(),
            approval_timeouts: Default::default(),
        }
    }

    /// Returns the configuration key of a host folder that the agent can write and that is not marked `shared`.
    /// Subagents need no check, because they can write only where their parent can.
    pub fn unshared_writable_folder(&self) -> Option<String> {
        let is_unshared = |folder: Option<&PathBuf>| folder.is_some_and(|folder| !self.shared_folders.contains(folder));
        if let Some((path, _)) = self.mounts.iter().find(|(_, mount)| is_unshared(mount.writable_host_folder())) {
            return Some(if path == WORKSPACE_MOUNT { "workspace".into() } else { format!("mounts.{path}") });
        }
        let index = self.skills.iter().position(|source| is_unshared(source.writable_host_folder()))?;
        Some(format!("skills[{index}]"))
    }

    /// Refuses an agent that has reviewers. Call this where there are no users, since nobody could decide there.
    pub fn check_runs_without_users(&self) -> Result<(), String> {
        let Some(key) = self.first_reviewers_key() else { return Ok(()) };
        Err(format!(
            "the agent `{}`: {key}: there are no users here, so no reviewer could decide; run the agent with `holdfast \
             serve` and API keys or a JWT setting, or remove `reviewers`",
            self.name
        ))
    }

    fn first_reviewers_key(&self) -> Option<String> {
        let in_subagent =
            |subagent: &Self| Some(format!("subagents.{}.{}", subagent.name, subagent.first_reviewers_key()?));
        let own = self.reviewers.keys().next().map(|tool| format!("interrupt_on.{tool}.reviewers"));
        own.or_else(|| self.subagents.iter().find_map(in_subagent))
    }

    /// Returns the host folders that the agent can write, through a mount or through a source of skills.
    pub fn writable_host_folders(&self) -> impl Iterator<Item = &PathBuf> {
        let mounted = self.mounts.values().filter_map(MountConfig::writable_host_folder);
        mounted.chain(self.skills.iter().filter_map(SkillSource::writable_host_folder))
    }

    /// Returns whether each thread works on its own copy of this mount's host folder.
    pub fn stages(&self, mount: &MountConfig) -> bool {
        self.review == ReviewMode::Effects && mount.writable_host_folder().is_some()
    }

    /// Returns the command of one of the agent's hooks, with only those files that it gets from the agent's folder.
    /// This is not settled when the hook is read, because a flag may make a host folder the workspace after that.
    pub fn hook_command(&self, point: HookPoint, command: &HookCommand) -> HookCommand {
        match self.mounts.get(WORKSPACE_MOUNT).and_then(MountConfig::writable_host_folder) {
            Some(workspace) if point == HookPoint::BeforeStop => command.clone().without_files_of(workspace),
            _ => command.clone(),
        }
    }

    /// Returns whether this agent or a subagent may write scripts for the libraries of the bundled tools. Where such tools
    /// are only in the catalog, the agent's own project comes first, and so does an active virtual environment.
    pub fn needs_bundled_python(&self) -> bool {
        let has_own_python = !self.seed.is_empty() || std::env::var_os("VIRTUAL_ENV").is_some();
        self.has_attached_bundled_tool() || !has_own_python && self.catalog.iter().any(|tool| tool.is_bundled())
    }

    /// Returns the uploaded skills of this agent and its subagents. Agents that have the same skills count once.
    pub fn uploaded_skills(&self) -> Vec<&UploadedSkills> {
        let mut all = Vec::from_iter(self.subagents.iter().flat_map(Self::uploaded_skills));
        all.extend(self.skills.iter().filter_map(|source| match &source.location {
            SkillSourceLocation::Uploaded(uploaded) => Some(uploaded),
            _ => None,
        }));
        all.sort_by(|a, b| a.dir.cmp(&b.dir));
        all.dedup();
        all
    }

    fn has_attached_bundled_tool(&self) -> bool {
        self.tools.iter().any(|tool| tool.is_bundled()) || self.subagents.iter().any(Self::has_attached_bundled_tool)
    }

    /// Returns the names of the attached tools, the tools in the catalog, and the tools that are Rust code.
    pub(super) fn added_tool_names(&self) -> impl Iterator<Item = &str> {
        let declared = self.tools.iter().chain(&self.catalog).map(|tool| tool.spec.name.as_str());
        declared.chain(self.code.tools.iter().map(|tool| tool.spec.name.as_str()))
    }

    /// Whether the agent or one of its subagents has an MCP server that each user signs in to.
    pub fn needs_sign_in(&self) -> bool {
        self.mcp_servers.iter().flat_map(|server| &server.oauth).any(|oauth| !oauth.uses_client_credentials)
            || self.subagents.iter().any(|subagent| subagent.needs_sign_in())
    }

    /// Whether one of the agent's commands, MCP servers or hooks receives this environment variable of the server.
    pub fn exposes_variable(&self, variable: &str) -> bool {
        let tool_variables = self.tools.iter().chain(&self.catalog).flat_map(|tool| tool.requires.variables());
        let templates = self.mcp_servers.iter().flat_map(|server| match &server.transport {
            McpTransport::Stdio { command, env, .. } => env.values().chain(command.as_slice()),
            McpTransport::Http { url, headers } => headers.values().chain(std::slice::from_ref(url)),
        });
        let oauth = self.mcp_servers.iter().flat_map(|server| &server.oauth).flat_map(|oauth| oauth.templates());
        let mut templates = templates.chain(oauth).chain(self.hooks.header_templates());
        let references = ["${", "${env:"].map(|open| ["}", ":-"].map(|close| format!("{open}{variable}{close}")));
        self.sandbox.env.iter().chain(tool_variables).any(|name| name == variable)
            || self.sandbox.secrets.iter().any(|secret| secret.name == variable)
            || templates.any(|template| references.iter().flatten().any(|reference| template.contains(reference)))
    }
}

/// How long tool calls wait for a person's decision. A timeout of `None` means that the call waits for ever.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApprovalTimeouts {
    pub(super) default: Option<Duration>,
    pub(super) by_tool: BTreeMap<String, Option<Duration>>,
}

impl ApprovalTimeouts {
    pub fn for_tool(&self, tool: &str) -> Option<Duration> {
        self.by_tool.get(tool).copied().unwrap_or(self.default)
    }

    /// Returns the timeouts that a subagent starts with. The timeouts of single tools are inherited separately, as part
    /// of `interrupt_on`, unless the tools have `reviewers`.
    pub(super) fn inherited(&self, reviewers: &BTreeMap<String, ToolReviewers>) -> Self {
        let mut by_tool = self.by_tool.clone();
        by_tool.retain(|tool, _| reviewers.contains_key(tool));
        Self { default: self.default, by_tool }
    }
}

/// A memory file on the host, such as a file beside `agent.yaml`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostMemoryFile {
    /// The name as it is written in `memory`.
    pub name: String,
    /// The workspace file that the same name refers to. `None` if the name leads out of the agent's folder.
    pub agent_path: Option<String>,
    /// The absolute path, with no link followed.
    pub path: PathBuf,
    /// The canonical path when the agent was loaded. `None` if there was no such file.
    pub target: Option<PathBuf>,
}

/// The `sandbox` settings: how an agent's commands are confined and limited.
#[derive(Clone, Debug, PartialEq)]
pub struct SandboxConfig {
    pub isolation: Isolation,
    pub shell: bool,
    /// The timeout of a command that sets no timeout of its own.
    pub timeout: Duration,
    /// The longest timeout that a command may ask for.
    pub max_timeout: Duration,
    /// The names of the server's environment variables that commands also receive.
    pub env: Vec<String>,
    pub network: NetworkAllowList,
    pub secrets: Vec<SecretConfig>,
    pub memory_mb: u64,
    pub processes: u64,
    pub file_size_mb: u64,
    /// The absolute paths, as the agent sees them, that stay on disk between calls and are not checkpointed.
    pub cache: Vec<String>,
    /// Whether a script's `python3` is the interpreter of the bundled tools. No key sets this: it follows from the tools.
    pub has_bundled_python: bool,
}

impl Default for SandboxConfig {
    fn default() -> Self {
        Self {
            isolation: Isolation::Auto,
            shell: true,
            timeout: Duration::from_secs(120),
            max_timeout: Duration::from_secs(3600),
            env: Vec::new(),
            network: NetworkAllowList::default(),
            secrets: Vec::new(),
            memory_mb: 4096,
            processes: 512,
            file_size_mb: 4096,
            cache: Vec::new(),
            has_bundled_python: false,
        }
    }
}

/// How the shell is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Isolation {
    Auto,
    Bubblewrap,
    Landlock,
    None,
}

impl Isolation {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The workspace, or one entry of `mounts`.
#[derive(Clone, Debug, PartialEq)]
pub struct MountConfig {
    pub backing: MountBacking,
    /// Whether the agent may write here. The thread's owner may write to every mount except a read-only host folder.
    pub writable: bool,
}

impl MountConfig {
    fn writable_host_folder(&self) -> Option<&PathBuf> {
        match &self.backing {
            MountBacking::Host(folder) if self.writable => Some(folder),
            _ => None,
        }
    }
}

/// Where a mount's files are kept.
#[derive(Clone, Debug, PartialEq)]
pub enum MountBacking {
    /// The files are checkpointed with the thread.
    State,
    /// The files are in the store, where they outlive a thread.
    Store(NamespaceTemplate),
    /// The files are in this folder on the host.
    Host(PathBuf),
}

/// One entry of `permissions`.
#[derive(Clone, Debug, PartialEq)]
pub struct PermissionRule {
    pub read: bool,
    pub write: bool,
    /// Valid globs over agent paths. Each glob begins with `/` and has no `.` or `..` component.
    pub paths: Vec<String>,
    pub mode: PermissionMode,
    /// Whether the rule also applies to commands.
    pub shell: bool,
    /// Whether an `allow` rule that names a secret file lets it be read unasked. Only the operator's rules do.
    pub may_open_secrets: bool,
}

/// What happens to a call that matches a permission rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum PermissionMode {
    Allow,
    Deny,
    Interrupt,
}

/// One entry of `skills`: a folder that holds one skill, or a collection of skills.
#[derive(Clone, Debug, PartialEq)]
pub struct SkillSource {
    pub location: SkillSourceLocation,
    pub label: Option<String>,
}

impl SkillSource {
    pub(super) fn writable_host_folder(&self) -> Option<&PathBuf> {
        match &self.location {
            SkillSourceLocation::Host { dir, writable: true } => Some(dir),
            _ => None,
        }
    }
}

/// Where the folder of a skill source is.
#[derive(Clone, Debug, PartialEq)]
pub enum SkillSourceLocation {
    /// A folder on the host, which is mounted for the agent.
    Host { dir: PathBuf, writable: bool },
    /// A path that the agent can already see.
    AgentPath(String),
    /// The skills that came with a stored agent.
    Uploaded(UploadedSkills),
}

/// The uploaded skills of one agent, whose files are in the database.
#[derive(Clone, Debug, PartialEq)]
pub struct UploadedSkills {
    /// Where this node puts them, each in a folder of its name. The last component follows from `digests` alone.
    pub dir: PathBuf,
    /// The digest of each skill's files, by the skill's name.
    pub digests: BTreeMap<String, String>,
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
