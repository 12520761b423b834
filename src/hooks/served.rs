//! Prepares an agent's hooks when the agent is served, and binds them to an execution as middleware.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::check_command::CheckCommand;
use super::confined_command::ConfinedCommand;
use super::context::HookContext;
use super::hook::{HookReceiver, ServedHook};
use super::middleware::HookMiddleware;
use super::own_files::CopiedCommand;
use super::tool_filter::ToolFilter;
use super::url::HookServer;
use crate::agent::{AgentDefinition, BadSetting, HookAction, HookCommand, HookDefinition, HookPoint, SandboxConfig};
use crate::core::protocol::ToolArgs;
use crate::extension::DynMiddleware;
use crate::sandbox::shell::Shell;

/// The time limit of a hook that sets none. That of a `before_stop` command is `sandbox.max_timeout`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// What an agent's hooks need from the node.
pub struct HookHost<'a> {
    /// The shell of the agent's own commands.
    pub agents_shell: Option<&'a Arc<Shell>>,
    /// The paths that no command may see.
    pub private_paths: &'a [PathBuf],
    /// The folder for the copies of the hooks' files.
    pub copies_folder: &'a Path,
}

/// The shells of the hooks of a main agent and its subagents, which share one wherever their settings are equal, and the
/// copies of the hooks' files.
#[derive(Clone, Default)]
pub struct HookShells {
    /// The host folders that the main agent, and so any of its subagents, can write.
    writable_folders: Vec<PathBuf>,
    shells: Vec<Arc<Shell>>,
    copies: Vec<CopiedCommand>,
}

impl HookShells {
    pub fn of(main_agent: &AgentDefinition) -> Self {
        Self { writable_folders: main_agent.writable_host_folders().cloned().collect(), ..Self::default() }
    }

    /// Copies each command's files once. A stored agent is built long after its template, whose files may have changed since.
    fn get_or_copy(&mut self, command: HookCommand, copies_folder: &Path) -> Result<CopiedCommand, BadSetting> {
        if let Some(copy) = self.copies.iter().find(|copy| copy.command == command) {
            return Ok(copy.clone());
        }
        let copy = CopiedCommand::new(command, copies_folder)
            .map_err(|error| BadSetting::new("command", format!("its files cannot be copied: {error}")))?;
        self.copies.push(copy.clone());
        Ok(copy)
    }

    /// Returns a shell with the agent's tier and limits, and with none of its variables, secrets or network.
    fn get_or_open(&mut self, agents: &SandboxConfig, private_paths: &[PathBuf]) -> Result<Arc<Shell>, BadSetting> {
        let SandboxConfig { isolation, memory_mb, processes, file_size_mb, .. } = *agents;
        let config = SandboxConfig { isolation, memory_mb, processes, file_size_mb, ..SandboxConfig::default() };
        if let Some(shell) = self.shells.iter().find(|shell| *shell.config() == config) {
            return Ok(shell.clone());
        }
        let shell = Shell::open_apart_from(&self.writable_folders, &config, private_paths)
            .map_err(|cause| BadSetting::new("command", format!("this needs a sandbox, and there is none: {cause}")))?;
        let shell = Arc::new(shell);
        self.shells.push(shell.clone());
        Ok(shell)
    }
}

/// The hooks of one agent.
pub struct ServedHooks(Vec<Arc<ServedHook>>);

/// An agent's hooks within one execution, followed by the middleware that is Rust code. They are kept apart by what they
/// act on, so that no event is prepared for hooks that do not want it.
#[derive(Default)]
pub struct AgentMiddleware {
    pub(crate) around_model: Vec<Arc<dyn DynMiddleware>>,
    pub(crate) around_tools: Vec<Arc<dyn DynMiddleware>>,
    /// The `before_stop` hooks alone. Each ends by itself at a cancel.
    pub(crate) checks: Vec<Arc<dyn DynMiddleware>>,
}

impl ServedHooks {
    /// Refuses a hook that could never answer. This function blocks.
    pub fn open(agent: &AgentDefinition, host: &HookHost, shells: &mut HookShells) -> Result<Self, BadSetting> {
        let mut hooks = Vec::new();
        for hook in agent.hooks.iter() {
            let receiver = open_receiver(hook, agent, host, shells).map_err(|setting| {
                BadSetting::new(format!("hooks.{}.{}", hook.point.as_str(), setting.key), setting.message)
            })?;
            let is_check = matches!(receiver, HookReceiver::Check(_));
            let timeout = hook.timeout.unwrap_or(if is_check { agent.sandbox.max_timeout } else { DEFAULT_TIMEOUT });
            hooks.push(Arc::new(ServedHook {
                point: hook.point,
                receiver,
                filter: ToolFilter::new(hook, agent),
                timeout,
            }));
        }
        Ok(Self(hooks))
    }

    pub fn has(&self, point: HookPoint) -> bool {
        self.0.iter().any(|hook| hook.point == point)
    }

    /// Returns the shell in which the `before_stop` commands run.
    pub fn check_shell(&self) -> Option<&Shell> {
        self.0.iter().find_map(|hook| match &hook.receiver {
            HookReceiver::Check(check) => check.shell.as_deref(),
            _ => None,
        })
    }

    /// Whether an `after_tool` hook sees the result of this call.
    pub fn revise_result_of(&self, tool: &str, args: &ToolArgs) -> bool {
        self.0.iter().any(|hook| hook.point == HookPoint::AfterTool && hook.filter.matches(tool, args))
    }

    pub fn bind(&self, agent: &AgentDefinition, context: HookContext) -> AgentMiddleware {
        let context = Arc::new(context);
        let mut bound = AgentMiddleware::default();
        for hook in &self.0 {
            let list = match hook.point {
                HookPoint::BeforeModel | HookPoint::AfterModel => &mut bound.around_model,
                HookPoint::BeforeTool | HookPoint::AfterTool => &mut bound.around_tools,
                HookPoint::BeforeStop => &mut bound.checks,
            };
            list.push(Arc::new(HookMiddleware { hook: hook.clone(), context: context.clone() }));
        }
        bound.around_model.extend_from_slice(&agent.code.middleware);
        bound.around_tools.extend_from_slice(&agent.code.middleware);
        bound
    }
}

fn open_receiver(
    hook: &HookDefinition,
    agent: &AgentDefinition,
    host: &HookHost,
    shells: &mut HookShells,
) -> Result<HookReceiver, BadSetting> {
    if let Some(replay) = &agent.code.replay
        && (!matches!(hook.action, HookAction::Command(_))
            || hook.point == HookPoint::AfterModel && replay.supplies_replies())
    {
        return Ok(HookReceiver::Replayed(replay.clone()));
    }
    let command = match &hook.action {
        HookAction::Url { url, headers } => return Ok(HookReceiver::Server(HookServer::new(url, headers)?)),
        HookAction::Worker(name) => {
            return Ok(HookReceiver::Worker { name: name.clone(), is_from_stored_agent: hook.is_from_stored_agent() });
        }
        HookAction::Command(command) => agent.hook_command(hook.point, command),
    };
    let copy = shells.get_or_copy(command, host.copies_folder)?;
    let mut hooks_shell = || shells.get_or_open(&agent.sandbox, host.private_paths);
    if hook.point != HookPoint::BeforeStop {
        return Ok(HookReceiver::Command(ConfinedCommand { copy, shell: hooks_shell()? }));
    }
    let shell = match host.agents_shell {
        Some(shell) => Some(shell.clone()),
        None if agent.code.executor.is_none() || !agent.sandbox.shell => Some(hooks_shell()?),
        None if copy.command.files.is_empty() && agent.deep_agent && !agent.supervisor => None,
        None => {
            let message = "a check runs where `execute` does, and a custom executor cannot run this one; name no file \
                           of the agent's folder, and let the agent have `execute`";
            return Err(BadSetting::new("command", message));
        }
    };
    Ok(HookReceiver::Check(CheckCommand::new(copy, shell, agent)))
}
