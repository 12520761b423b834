//! The state that all effects of one execution share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;

use super::environment::{AgentEnvironment, configuration_error};
use super::mcp_host::ExecutionMcpHost;
use crate::agent::SecretPurpose;
use crate::core::journal::{AgentSetup, JournalEntry, JournalFact, MountTopology};
use crate::core::machine::{ExecutionState, ForkId};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode, ExecutionId, FrameId, JournalPosition};
use crate::db::{SeedKey, ThreadClaim};
use crate::engine::ServedAgent;
use crate::engine::driver::DriverContext;
use crate::engine::driver::effect_output::EffectOutput;
use crate::engine::driver::network_use::NetworkUseReporter;
use crate::engine::events::feed::{LiveTextKind, LiveTextSource, LiveTextWriter, ThreadFeed};
use crate::engine::workers::WorkerHookCaller;
use crate::extension::Scope;
use crate::files::{CacheResetNotice, FileStore, fork_folder_name};
use crate::hooks::HookContext;
use crate::model::RequestBodyCache;
use crate::sandbox::Sandbox;
use crate::sandbox::shell::ThreadProcesses;
use crate::secret_values::UserSecrets;

type EnvironmentCell = Arc<OnceCell<Arc<AgentEnvironment>>>;

/// An agent has an environment for each folder that it works in.
#[derive(PartialEq, Eq, Hash)]
struct EnvironmentKey {
    /// The names of the subagents that lead to the agent from the main agent.
    agent_path: Vec<String>,
    fork_folder: Option<usize>,
}

impl EnvironmentKey {
    fn new(agent_path: &[String], fork: Option<ForkId>) -> Self {
        Self { agent_path: agent_path.to_vec(), fork_folder: fork.map(|fork| fork.folder) }
    }
}

/// Performs the effects of one execution, for as long as this node holds the thread's lease.
pub struct EffectRunner {
    pub execution: ExecutionId,
    pub cancel: CancellationToken,
    /// Is cancelled only when the driver stops. It is for work that a cancel of the execution must not cut short.
    pub stop: CancellationToken,
    pub topology: MountTopology,
    /// Whether steering input waits for the main agent. Its model must not be asked until the input is in the history.
    pub steered: AtomicBool,
    /// Whether this runner only gives the thread its first files. Another runner then starts the execution.
    pub is_seeding: bool,
    pub(super) unshared_seed: Mutex<Option<UnsharedSeed>>,
    /// The secret files that the first copy of a staged workspace lacks, until git has been told of them.
    pub(super) unmarked_secret_files: Mutex<Vec<PathBuf>>,
    /// The ids of the writes to staged folders whose outcomes are on their way to a commit.
    pub(super) ended_writes: Mutex<Vec<String>>,
    pub processes: Arc<ThreadProcesses>,
    pub(super) network_use: NetworkUseReporter,
    /// Held by a file tool that writes, because an edit reads the file first and subagents run concurrently.
    pub(super) file_write_lock: tokio::sync::Mutex<()>,
    pub(super) mcp_host: Arc<ExecutionMcpHost>,
    main_scope: Scope,
    pub(super) driver_context: Arc<DriverContext>,
    pub(super) main_agent: Arc<ServedAgent>,
    pub(super) claim: ThreadClaim,
    feed: Arc<ThreadFeed>,
    environments: Mutex<HashMap<EnvironmentKey, EnvironmentCell>>,
    pub(super) request_caches: Mutex<HashMap<FrameId, Arc<RequestBodyCache>>>,
}

/// A seed that has been made, and that later threads can have once it is committed.
pub(super) struct UnsharedSeed {
    pub key: SeedKey,
    /// The position of the thread's files that the seed was made from.
    pub base: JournalPosition,
    pub has_users_files: bool,
    /// Other threads that need this seed wait until this is dropped.
    pub _key_lock: OwnedMutexGuard<()>,
}

/// The main agent or subagent for which an effect runs.
pub(super) struct ActingAgent {
    pub frame: FrameId,
    /// The names of the subagents that lead to this agent. It is empty for the main agent.
    pub path: Vec<String>,
    /// The fork that the agent works on, unless it works on the thread's own files.
    pub fork: Option<ForkId>,
    /// Present for the main agent and for an isolated subagent, which are told when their cache paths have been reset.
    pub cache_notice: Option<Arc<CacheResetNotice>>,
    /// The journal's head when the effect began.
    pub head: JournalPosition,
}

impl EffectRunner {
    /// `last_setup` belongs to the execution that started last, which may be this execution.
    pub(in crate::engine::driver) fn new(
        driver_context: &Arc<DriverContext>,
        claim: &ThreadClaim,
        main_agent: Arc<ServedAgent>,
        cancel: CancellationToken,
        execution: &ExecutionState,
        last_setup: Option<&Arc<AgentSetup>>,
        network_use: NetworkUseReporter,
    ) -> Result<Self, ExecutionError> {
        let last_topology = last_setup.map(|setup| &setup.topology);
        let topology =
            main_agent.file_view.topology(&execution.request.context, last_topology).map_err(configuration_error)?;
        if execution.has_started()
            && let Some(mount) = last_topology.and_then(|last| last.first_changed_mount(&topology))
        {
            let message = format!("{mount} points to another place than when the execution started");
            return Err(incompatible_topology(message));
        }
        Ok(Self {
            execution: execution.id,
            stop: cancel.clone(),
            cancel,
            topology,
            steered: AtomicBool::new(false),
            is_seeding: false,
            unshared_seed: Mutex::default(),
            unmarked_secret_files: Mutex::default(),
            ended_writes: Mutex::default(),
            processes: Arc::default(),
            network_use,
            file_write_lock: tokio::sync::Mutex::default(),
            mcp_host: Arc::new(ExecutionMcpHost {
                sign_ins: driver_context.sign_ins.of(&claim.owner),
                held_calls: driver_context.held_calls.clone(),
                thread: claim.thread,
                execution: execution.id,
            }),
            main_scope: Self::main_scope(claim, execution),
            driver_context: driver_context.clone(),
            main_agent,
            claim: claim.clone(),
            feed: driver_context.events.feed(claim.thread),
            environments: Mutex::default(),
            request_caches: Mutex::default(),
        })
    }

    /// Returns the scope that extensions are given when they are called for the main agent.
    pub fn main_scope(claim: &ThreadClaim, execution: &ExecutionState) -> Scope {
        Scope {
            user: Some(claim.owner.clone()).filter(|owner| !owner.is_empty()),
            thread_id: claim.thread_id.to_string(),
            execution_id: execution.id.to_string(),
            subagent_name: None,
            context: Arc::new(execution.request.context.clone()),
            call_id: None,
            step_of: None,
            user_secrets: UserSecrets::default(),
        }
    }

    /// Gives the execution its user's secrets. The scopes of file backends never get them.
    pub fn set_user_secrets(&mut self, secrets: UserSecrets) {
        self.main_scope.user_secrets = secrets;
    }

    pub(super) fn user_secrets(&self) -> &UserSecrets {
        &self.main_scope.user_secrets
    }

    /// Returns the user's secrets that the commands of the agent or of a subagent can use.
    pub fn secrets_of_commands(&self) -> UserSecrets {
        let needs = &self.main_agent.secret_needs;
        self.user_secrets()
            .only(|name| needs.iter().any(|need| need.name == name && need.purpose != SecretPurpose::Header))
    }

    pub(super) fn file_store(&self) -> FileStore {
        FileStore::new(&self.driver_context.contents, self.claim.thread, Some(self.cancel.clone()))
    }

    pub fn agent_name(&self) -> &str {
        &self.main_agent.definition.name
    }

    pub fn confinement_digest(&self) -> blake3::Hash {
        self.main_agent.confinement_digest()
    }

    pub(super) fn scope(&self, agent_path: &[String]) -> Scope {
        Scope { subagent_name: agent_path.last().cloned(), ..self.main_scope.clone() }
    }

    /// Returns the output of an effect that records these facts and touches no file.
    pub(super) fn output_of(&self, frame: FrameId, facts: impl IntoIterator<Item = JournalFact>) -> EffectOutput {
        let entries = facts.into_iter().map(|fact| JournalEntry { execution: Some(self.execution), frame, fact });
        EffectOutput { entries: entries.collect(), ..EffectOutput::default() }
    }

    /// Returns a writer that streams text to subscribers before the text is committed.
    pub(super) fn live_writer(&self, acting: &ActingAgent, kind: LiveTextKind, id: &str) -> LiveTextWriter {
        let subagent = acting.path.last().cloned();
        let source = LiveTextSource { execution: self.execution, frame: acting.frame, subagent, kind, id: id.into() };
        self.feed.begin_live_text(source, acting.head)
    }

    /// Returns a function that makes the context of an agent's hooks, once that agent has its sandbox.
    fn hook_context(&self) -> impl FnOnce(Arc<Sandbox>) -> HookContext + Send + 'static {
        let agent = self.agent_name().to_owned();
        let workers_of = |name: &str| {
            Box::new(WorkerHookCaller {
                dispatcher: self.driver_context.workers.clone(),
                thread: self.claim.thread,
                execution: self.execution,
                agent: name.to_owned(),
            })
        };
        let workers = workers_of(self.main_agent.configured_name());
        let stored_agents_workers = workers_of(&agent);
        let scratch_folder = self.driver_context.layout.thread_folder(&self.claim.folder).path().to_owned();
        let cancel = self.cancel.clone();
        move |sandbox| HookContext { agent, sandbox, scratch_folder, workers, stored_agents_workers, cancel }
    }

    /// Returns the environment of an agent, if an effect has already opened it.
    pub(super) fn opened_environment(
        &self,
        agent_path: &[String],
        fork: Option<ForkId>,
    ) -> Option<Arc<AgentEnvironment>> {
        self.environments.lock().get(&EnvironmentKey::new(agent_path, fork))?.get().cloned()
    }

    /// Returns the environment of an agent, and opens that environment on first use.
    pub(super) async fn environment(
        &self,
        agent_path: &[String],
        fork: Option<ForkId>,
    ) -> Result<Arc<AgentEnvironment>, ExecutionError> {
        let cell = self.environments.lock().entry(EnvironmentKey::new(agent_path, fork)).or_default().clone();
        if let Some(environment) = cell.get() {
            return Ok(environment.clone());
        }
        let removed = || incompatible_topology(format!("the subagent `{}` has been removed", agent_path.join("/")));
        let open = async || {
            let agent = self.main_agent.find(agent_path).ok_or_else(removed)?;
            let fork_folder = fork.map(|fork| fork_folder_name(&self.claim.folder, fork.folder));
            AgentEnvironment::open(
                agent,
                fork_folder.as_deref().unwrap_or(&self.claim.folder),
                &self.topology,
                self.scope(agent_path),
                Arc::new(self.mcp_host.sign_ins.clone()),
                self.hook_context(),
            )
            .await
        };
        // An MCP server that hangs as it starts must not hold up a cancel.
        let cancelled = || ExecutionError::permanent(ExecutionErrorCode::InternalError, "it was stopped");
        self.cancel.run_until_cancelled(cell.get_or_try_init(open)).await.ok_or_else(cancelled)?.cloned()
    }
}

fn incompatible_topology(message: String) -> ExecutionError {
    ExecutionError::permanent(ExecutionErrorCode::IncompatibleTopology, message)
}
