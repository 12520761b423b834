//! What one agent works with during an execution: its sandbox, its tools and its system prompt.

use std::io::Read;
use std::sync::{Arc, OnceLock};

use super::memory::{self, Memory};
use crate::agent::BadSetting;
use crate::core::journal::{Content, Request, Setup, Topology};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode};
use crate::extension::Scope;
use crate::files::snapshot::ChunkReader;
use crate::prompt::instructions;
use crate::sandbox::shell::RemoteShell;
use crate::sandbox::{AgentPath, Sandbox, SandboxError};
use crate::skills::HostSkills;
use crate::tools::Kit;
use crate::worker::{Agent, Vault, blocking};

/// A setup, with what to warn of.
type Briefing = (Arc<Setup>, Vec<String>);

pub(super) struct Equipment {
    pub agent: Arc<Agent>,
    pub sandbox: Arc<Sandbox>,
    pub kit: Kit,
    /// An error where a listed source has gone. Only a turn that has begun does without.
    skills: Result<HostSkills, BadSetting>,
    tool_warnings: Vec<String>,
    /// Skills and memory are read once in a turn, however often a subagent is called.
    setup: OnceLock<Arc<Setup>>,
}

pub(super) fn misconfigured(why: impl ToString) -> ExecutionError {
    ExecutionError::lasting(ExecutionErrorCode::ConfigurationError, why.to_string())
}

impl Equipment {
    pub async fn open(
        agent: &Arc<Agent>,
        folder: &str,
        topology: &Topology,
        scope: Scope,
    ) -> Result<Arc<Self>, ExecutionError> {
        let (kit, tool_warnings) = agent.toolbox.open().await;
        let agent = agent.clone();
        let folder = folder.to_owned();
        let topology = topology.clone();
        blocking(move || {
            let skills = agent.view.host_skills(&topology);
            let mounts = match &skills {
                Ok(skills) => agent.view.mounts(&folder, &topology, skills),
                Err(_) => agent.view.mounts(
                    &folder,
                    &topology,
                    &agent.view.remaining_host_skills(&topology).map_err(misconfigured)?,
                ),
            };
            let remote = |executor| Arc::new(RemoteShell::new(executor, scope, &agent.definition.skills));
            let remote = agent.executor.clone().map(remote);
            let sandbox = Arc::new(agent.sandbox(mounts).with_remote_shell(remote));
            Ok(Arc::new(Self { agent, sandbox, kit, skills, tool_warnings, setup: OnceLock::new() }))
        })
        .await
    }

    /// Blocking. Gives the paths after links.
    pub fn write_files(&self, request: &Request, vault: &Vault) -> Result<Vec<AgentPath>, ExecutionError> {
        self.skills.as_ref().map_err(misconfigured)?;
        let owner = self.agent.owners_sandbox(self.sandbox.mounts().iter().cloned().collect());
        let chunks: Vec<_> = request.files.values().flat_map(|content| &content.chunks).copied().collect();
        let mut fetch = |ids: &[_]| vault.fetch(ids);
        let mut contents = ChunkReader::new(&chunks, &mut fetch);
        let write = |(path, content): (&String, &Content)| {
            Ok(owner.upload(&AgentPath::parse(path)?, &mut contents.by_ref().take(content.size), &self.sandbox)?.path)
        };
        request.files.iter().map(write).collect::<Result<_, SandboxError>>().map_err(|error| {
            ExecutionError::lasting(
                ExecutionErrorCode::WorkspaceError,
                format!("cannot write the request's files: {error}"),
            )
        })
    }

    /// Blocking. What holds for the agent through a turn, on whichever node that goes on.
    pub fn brief(&self, topology: Topology, closing: Option<&str>) -> Result<Briefing, ExecutionError> {
        if let Some(setup) = self.setup.get() {
            return Ok((setup.clone(), Vec::new()));
        }
        let definition = &self.agent.definition;
        let catalog =
            self.skills.as_ref().map_err(misconfigured)?.complete(&self.sandbox, true).map_err(misconfigured)?;
        let context_window = self.agent.model.context_window();
        let Memory { sections: memory, warnings } = memory::load(definition, &self.sandbox, context_window);
        let opening = instructions(definition, self.agent.has_execute(), &catalog);
        let mut sections = vec![opening];
        sections.extend(self.agent.toolbox.mcp_instructions(context_window));
        sections.extend(memory);
        sections.extend(closing.map(String::from));
        let max_steps = definition.max_steps;
        let budget = definition.budget;
        let setup = Setup { instructions: sections.join("\n\n"), max_steps, topology, budget };
        Ok((self.setup.get_or_init(|| Arc::new(setup)).clone(), [&self.tool_warnings[..], &warnings].concat()))
    }

    pub fn system_prompt(&self, setup: &Setup) -> String {
        match self.sandbox.shell().filter(|_| self.agent.has_execute()) {
            Some(shell) => format!("{}\n\n{}", setup.instructions, shell.prompt(self.sandbox.mounts())),
            None if self.agent.executor.is_some() => {
                format!("{}\n\n{}", setup.instructions, RemoteShell::prompt(&self.agent.definition.sandbox))
            }
            None => setup.instructions.clone(),
        }
    }
}
