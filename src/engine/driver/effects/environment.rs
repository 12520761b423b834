//! What one agent works with during an execution: its sandbox, its tools and its system prompt.

use std::io::Read;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::memory::{self, MemoryPrompt};
use crate::agent::{BadSetting, ExecutionContext, HookPoint};
use crate::core::journal::{AgentSetup, ChunkedContent, ExecutionRequest, MountTopology};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode};
use crate::engine::ServedAgent;
use crate::extension::Scope;
use crate::files::{ContentReader, FileStore};
use crate::hooks::{AgentMiddleware, HookContext};
use crate::mcp::{McpServerPool, McpSignInNeed, McpUser};
use crate::prompt::build_system_prompt;
use crate::sandbox::shell::RemoteShell;
use crate::sandbox::{AgentPath, Sandbox, SandboxError};
use crate::skills::HostSkills;
use crate::task::run_blocking;
use crate::tools::{ToolExecutor, ToolMiddleware};

/// An agent's setup, with the warnings that arose while it was built.
pub(super) struct PreparedSetup {
    pub setup: Arc<AgentSetup>,
    pub warnings: Vec<String>,
}

/// The sandbox, tools and skills of one agent during one execution.
pub(super) struct AgentEnvironment {
    pub agent: Arc<ServedAgent>,
    pub sandbox: Arc<Sandbox>,
    pub tool_executor: ToolExecutor,
    pub middleware: AgentMiddleware,
    /// This is an error if a listed source of skills has disappeared. An execution that has already started goes on
    /// without that source, and any other execution fails.
    skills: Result<HostSkills, BadSetting>,
    tool_warnings: Vec<String>,
    context: Arc<ExecutionContext>,
    /// Holding these keeps the sessions for this context open.
    mcp_servers: Arc<McpServerPool>,
    /// The servers that list no tools until the user has signed in, without those that the agent has to do without.
    pub sign_in_needs: Mutex<Vec<McpSignInNeed>>,
    /// The instructions of the servers that the user has signed in to. The turn's setup may be older than the sign-in.
    sign_in_section: Option<String>,
    /// Skills and memory are read once in a turn, however often a subagent is called.
    setup: OnceLock<Arc<AgentSetup>>,
}

pub(super) fn configuration_error(reason: impl ToString) -> ExecutionError {
    ExecutionError::permanent(ExecutionErrorCode::ConfigurationError, reason.to_string())
}

impl AgentEnvironment {
    pub async fn open(
        agent: &Arc<ServedAgent>,
        folder: &str,
        topology: &MountTopology,
        scope: Scope,
        user: Arc<dyn McpUser>,
        hook_context: impl FnOnce(Arc<Sandbox>) -> HookContext + Send + 'static,
    ) -> Result<Arc<Self>, ExecutionError> {
        let context = scope.context.clone();
        let mcp_servers = agent
            .tool_provider
            .mcp_servers()
            .for_user(&context, &scope.user_secrets, Some(&user))
            .map_err(configuration_error)?;
        let (tool_executor, tool_warnings) = agent.tool_provider.new_executor_with(&mcp_servers).await;
        let sign_in_needs = Mutex::new(mcp_servers.sign_in_needs());
        let sign_in_section = mcp_servers.sign_in_prompt_section(agent.model.context_window());
        let agent = agent.clone();
        let folder = folder.to_owned();
        let topology = topology.clone();
        run_blocking(move || {
            let skills = agent.file_view.host_skills(&topology);
            let mounts = match &skills {
                Ok(skills) => agent.file_view.mounts(&folder, &topology, skills),
                Err(_) => agent.file_view.mounts(
                    &folder,
                    &topology,
                    &agent.file_view.remaining_host_skills(&topology).map_err(configuration_error)?,
                ),
            };
            let remote_shell = |executor| Arc::new(RemoteShell::new(executor, scope.clone(), &agent.definition.skills));
            let remote_shell = agent.executor.clone().map(remote_shell);
            let sandbox =
                Arc::new(agent.sandbox(mounts).with_user_secrets(&scope.user_secrets).with_remote_shell(remote_shell));
            let hook_context = hook_context(sandbox.clone());
            let cancel = hook_context.cancel.clone();
            let middleware = agent.hooks.bind(&agent.definition, hook_context);
            let hooks = middleware.around_tools.clone();
            let tool_executor = tool_executor.with_middleware(ToolMiddleware { hooks, scope, cancel });
            Ok(Arc::new(Self {
                agent,
                sandbox,
                tool_executor,
                middleware,
                skills,
                tool_warnings,
                context,
                mcp_servers,
                sign_in_needs,
                sign_in_section,
                setup: OnceLock::new(),
            }))
        })
        .await
    }

    /// Writes the files that came with the request, and returns their paths with links resolved. This function blocks.
    pub fn write_request_files(
        &self,
        request: &ExecutionRequest,
        file_store: &FileStore,
    ) -> Result<Vec<AgentPath>, ExecutionError> {
        self.skills.as_ref().map_err(configuration_error)?;
        let owners_sandbox = self.agent.owners_sandbox(self.sandbox.mounts().iter().cloned().collect());
        let mut contents = ContentReader::new(file_store, request.files.values());
        let mut write = |path: &str, content: &ChunkedContent| {
            Ok(owners_sandbox
                .upload(&AgentPath::parse(path)?, &mut contents.by_ref().take(content.size), &self.sandbox)?
                .path)
        };
        let written: Result<_, SandboxError> =
            request.files.iter().map(|(path, content)| write(path, content)).collect();
        written.map_err(|error| {
            ExecutionError::permanent(
                ExecutionErrorCode::WorkspaceError,
                format!("cannot write the request's files: {error}"),
            )
        })
    }

    /// Builds the instructions and limits that apply to the agent for a whole turn, on whichever node the turn
    /// continues. `closing_section` ends the instructions. This function blocks.
    pub fn prepare_setup(
        &self,
        topology: MountTopology,
        closing_section: Option<&str>,
    ) -> Result<PreparedSetup, ExecutionError> {
        if let Some(setup) = self.setup.get() {
            return Ok(PreparedSetup { setup: setup.clone(), warnings: Vec::new() });
        }
        let definition = &self.agent.definition;
        let catalog = self
            .skills
            .as_ref()
            .map_err(configuration_error)?
            .build_catalog(&self.sandbox, true)
            .map_err(configuration_error)?;
        let context_window = self.agent.model.context_window();
        let MemoryPrompt { sections: memory, warnings } = memory::load(definition, &self.sandbox, context_window);
        let subagents = Vec::from_iter(self.agent.subagents().map(|subagent| &*subagent.definition));
        let has_execute = self.agent.has_execute();
        let mut sections = vec![build_system_prompt(definition, &subagents, has_execute, &catalog, &self.context)];
        sections.extend(self.mcp_servers.prompt_section(context_window));
        sections.extend(memory);
        sections.extend(closing_section.map(String::from));
        let max_steps = definition.max_steps;
        let budget = definition.budget;
        // Whether middleware has a `before_stop` cannot be told, so any middleware counts.
        let has_own_middleware = !definition.code.middleware.is_empty() && !definition.is_built_in_copy();
        let checks_answer = has_own_middleware || self.agent.hooks.has(HookPoint::BeforeStop);
        let setup = AgentSetup { instructions: sections.join("\n\n"), max_steps, topology, budget, checks_answer };
        let setup = self.setup.get_or_init(|| Arc::new(setup)).clone();
        Ok(PreparedSetup { setup, warnings: [&self.tool_warnings[..], &warnings].concat() })
    }

    pub fn system_prompt(&self, setup: &AgentSetup) -> String {
        let prompt = self.prompt_with_shell(setup);
        match &self.sign_in_section {
            Some(section) => format!("{prompt}\n\n{section}"),
            None => prompt,
        }
    }

    fn prompt_with_shell(&self, setup: &AgentSetup) -> String {
        if self.agent.has_execute()
            && let Some(shell) = self.sandbox.shell()
        {
            format!("{}\n\n{}", setup.instructions, shell.prompt(self.sandbox.mounts()))
        } else if self.agent.executor.is_some() {
            format!("{}\n\n{}", setup.instructions, RemoteShell::prompt(&self.agent.definition.sandbox))
        } else {
            setup.instructions.clone()
        }
    }
}
