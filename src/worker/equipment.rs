//! What an execution works with: its sandbox and its system prompt. Everything here blocks.

use std::sync::Arc;

use super::{Agent, Vault, memory};
use crate::agent;
use crate::journal::{Request, Setup, Topology};
use crate::protocol::{ExecutionError, ExecutionErrorCode};
use crate::sandbox::{AgentPath, Sandbox, SandboxError};
use crate::snapshot::ChunkReader;

pub(super) struct Equipment {
    pub sandbox: Arc<Sandbox>,
    pub setup: Arc<Setup>,
    pub system: String,
}

pub(super) struct Begun {
    pub equipment: Equipment,
    /// The request's files, after links.
    pub written: Vec<AgentPath>,
    pub warnings: Vec<String>,
}

pub(super) fn misconfigured(why: impl ToString) -> ExecutionError {
    ExecutionError::lasting(ExecutionErrorCode::ConfigurationError, why.to_string())
}

impl Equipment {
    /// For a new turn: writes the request's files, and then reads the skills and the memory, which may be among them.
    pub fn begin(
        agent: &Agent,
        folder: &str,
        topology: Topology,
        request: &Request,
        vault: &Vault,
    ) -> Result<Begun, ExecutionError> {
        let skills = agent.view.host_skills(&topology).map_err(misconfigured)?;
        let mounts = agent.view.mounts(folder, &topology, &skills);
        let (definition, sandbox) = (&agent.definition, Arc::new(agent.sandbox(mounts.clone())));
        let written = write_files(&agent.owners_sandbox(mounts), &sandbox, request, vault).map_err(|error| {
            ExecutionError::lasting(
                ExecutionErrorCode::WorkspaceError,
                format!("cannot write the request's files: {error}"),
            )
        })?;
        let catalog = skills.complete(&sandbox, true).map_err(misconfigured)?;
        let (memory, warnings) = memory::section(&definition.memory, &sandbox);
        let sections = [agent::instructions(definition, agent.shell().is_some(), &catalog)].into_iter().chain(memory);
        let instructions = sections.collect::<Vec<_>>().join("\n\n");
        let setup = Arc::new(Setup { instructions, max_steps: definition.max_steps, topology });
        Ok(Begun { equipment: Self::new(sandbox, setup), written, warnings })
    }

    /// For a turn that has begun, which keeps its setup on whichever node it goes on.
    pub fn resume(agent: &Agent, folder: &str, topology: &Topology, setup: Arc<Setup>) -> Result<Self, ExecutionError> {
        let skills = agent.view.remaining_host_skills(topology).map_err(misconfigured)?;
        Ok(Self::new(Arc::new(agent.sandbox(agent.view.mounts(folder, topology, &skills))), setup))
    }

    fn new(sandbox: Arc<Sandbox>, setup: Arc<Setup>) -> Self {
        let system = match sandbox.shell() {
            Some(shell) => format!("{}\n\n{}", setup.instructions, shell.prompt(sandbox.mounts())),
            None => setup.instructions.clone(),
        };
        Self { sandbox, setup, system }
    }
}

fn write_files(
    owner: &Sandbox,
    agent: &Sandbox,
    request: &Request,
    vault: &Vault,
) -> Result<Vec<AgentPath>, SandboxError> {
    let chunks: Vec<_> = request.files.values().flat_map(|content| &content.chunks).copied().collect();
    let mut fetch = |ids: &[_]| vault.fetch(ids);
    let mut contents = ChunkReader::new(&chunks, &mut fetch);
    let write = |(path, content): (&String, &crate::journal::Content)| {
        let mut bytes = std::io::Read::take(&mut contents, content.size);
        Ok(owner.upload(&AgentPath::parse(path)?, &mut bytes, agent)?.path)
    };
    request.files.iter().map(write).collect()
}
