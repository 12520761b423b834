//! The fields of a driver, and how it brings its copy of the thread's state up to date with the journal.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::DriverContext;
use super::effect_output::EffectOutput;
use super::effects::EffectRunner;
use super::execution_agent::ExecutionAgent;
use super::forks::{OpenForks, ReturnedForks};
use super::network_use::NetworkUseRequests;
use super::worker_waits::WorkerWaits;
use super::workspace::DriverWorkspace;
use crate::core::journal::{JournalEntry, RecordedEntry};
use crate::core::machine::{DriverEffect, ForkId, InvalidTransition, MachineState};
use crate::core::protocol::JournalPosition;
use crate::db::{DbError, ThreadClaim, retry_until_available};
use crate::engine::ServedAgent;
use crate::engine::events::FeedPublisher;
use crate::engine::idle_processes::KeptProcesses;
use crate::engine::replay::{LoadedSnapshot, StateSnapshot, load_snapshot};
use crate::engine::scheduler::{SchedulerTurn, ThreadAssignment};
use crate::files::{CommittedChanges, JournalMark};
use crate::telemetry::TelemetryReporter;

/// How many journal entries are read at once.
pub(super) const PAGE_SIZE: i64 = 256;

/// Why a driver stops before its work is done.
#[derive(Debug, thiserror::Error)]
pub(super) enum DriverError {
    #[error("another holder has the thread, or it was deleted")]
    LeaseLost,
    #[error(transparent)]
    Database(#[from] DbError),
    #[error(transparent)]
    Mismatch(#[from] InvalidTransition),
}

/// What the driver needs in order to run the effects of the current execution.
pub(super) struct OpenExecution {
    pub runner: Arc<EffectRunner>,
    pub workspace: DriverWorkspace,
    pub forks: OpenForks,
}

impl OpenExecution {
    /// Returns the workspace of a fork if it is open, or else that of the thread's own files if no fork is named.
    pub fn workspace_of(&self, fork: Option<ForkId>) -> Option<&DriverWorkspace> {
        fork.map_or(Some(&self.workspace), |fork| self.forks.get(fork))
    }
}

impl OpenExecution {
    /// Returns whether the runner was opened only to seed the thread, and has done so.
    pub fn is_seeded(&self, state: &MachineState) -> bool {
        self.runner.is_seeding && !state.can_be_seeded()
    }
}

/// Runs one thread for as long as this node holds the thread's lease.
pub struct Driver {
    pub(super) context: Arc<DriverContext>,
    pub(super) claim: ThreadClaim,
    /// The whole journal, if it came with the claim and so need not be read.
    pub(super) initial_journal: Option<Vec<RecordedEntry>>,
    pub(super) publisher: FeedPublisher,
    pub(super) stop: CancellationToken,
    /// Held during the commit that releases the lease.
    pub(super) release_lock: Arc<Mutex<()>>,
    /// Whether that commit has succeeded.
    pub(super) has_released: bool,
    pub(super) state: MachineState,
    pub(super) trail: TelemetryReporter,
    /// The position of the last snapshot that was loaded or saved.
    snapshot_position: JournalPosition,
    /// `None` until the current execution has an effect to run, and after the execution is aborted.
    pub(super) open_execution: Option<OpenExecution>,
    pub(super) agent: Option<ExecutionAgent>,
    pub(super) processes: KeptProcesses,
    pub(super) returned_forks: ReturnedForks,
    /// Whether the execution is being failed after a permanent error, with as few writes as can be.
    pub(super) is_giving_up: bool,
    pub(super) network_use: NetworkUseRequests,
    pub(super) worker_waits: WorkerWaits,
    /// The last entry that changed files and that this driver read rather than wrote.
    pub(super) uploads_until: JournalPosition,
    /// File changes that this driver has committed, but has not yet applied to the workspace's tree.
    pub(super) committed_changes: Option<CommittedChanges>,
    /// The last entry that this driver has read or committed.
    pub(super) last_entry: Option<JournalMark>,
    /// Whether the database has lost entries that this driver has seen, so that the workspace may be ahead of it.
    pub(super) has_lost_entries: bool,
    /// The outcomes that could not be committed, because the lease was lost or the driver was stopped.
    pub(super) uncommitted_entries: Vec<JournalEntry>,
    pub(super) turn: SchedulerTurn,
    /// Whether this thread's turn on the node was over at the last commit.
    pub(super) draining: bool,
    pub(super) running_effects: HashSet<DriverEffect>,
    pub(super) effect_tasks: JoinSet<(DriverEffect, EffectOutput)>,
    /// Tracks blocking work in the workspace, which goes on even if its future is dropped.
    pub(super) blocking_tasks: TaskTracker,
}

impl Driver {
    pub fn new(context: Arc<DriverContext>, assignment: ThreadAssignment) -> Self {
        let ThreadAssignment { claim, journal, stop, turn } = assignment;
        Self {
            publisher: context.events.begin_publishing(claim.thread),
            trail: TelemetryReporter::new(context.telemetry.clone(), claim.thread_id.clone()),
            context,
            claim,
            initial_journal: journal,
            stop,
            turn,
            release_lock: Arc::default(),
            has_released: false,
            state: MachineState::default(),
            snapshot_position: JournalPosition::default(),
            open_execution: None,
            agent: None,
            processes: KeptProcesses::default(),
            returned_forks: ReturnedForks::default(),
            is_giving_up: false,
            network_use: NetworkUseRequests::default(),
            worker_waits: WorkerWaits::default(),
            uploads_until: JournalPosition::default(),
            committed_changes: None,
            last_entry: None,
            has_lost_entries: false,
            uncommitted_entries: Vec::new(),
            draining: false,
            running_effects: HashSet::new(),
            effect_tasks: JoinSet::new(),
            blocking_tasks: TaskTracker::new(),
        }
    }

    /// Whether the current execution is this node's to run, or to fail if its stored agent cannot be built.
    pub(super) fn serves_current_execution(&self) -> bool {
        self.state.current_execution().is_some_and(|current| {
            self.current_lookup().is_some()
                || self.context.agents.configured(current.request.configured_agent()).is_some()
        })
    }

    /// Returns the agent of the current execution, if it has been looked up and can run.
    pub(super) fn current_agent(&self) -> Option<&Arc<ServedAgent>> {
        self.current_lookup()?.served.as_ref().ok()
    }

    pub(super) fn current_lookup(&self) -> Option<&ExecutionAgent> {
        let current = self.state.current_execution()?;
        self.agent.as_ref().filter(|agent| agent.execution == current.id)
    }

    /// Looks up the agent of the current execution, unless that has been done.
    pub(super) async fn look_up_agent(&mut self) {
        if let Some(current) = self.state.current_execution().filter(|_| self.current_lookup().is_none()) {
            self.agent = Some(ExecutionAgent::look_up(&self.context.agents, current).await);
        }
    }

    /// Rebuilds the state from the database. No rewind can come later, because the thread has an unfinished execution.
    pub(super) async fn reload_state(&mut self) -> Result<(), DriverError> {
        let db = &self.context.db;
        let thread = self.claim.thread;
        let head = self.claim.head.max(self.snapshot_position);
        let LoadedSnapshot { snapshot, saved_at } = retry_until_available(|| load_snapshot(db, thread, head)).await?;
        self.trail.skip_to(snapshot.state.head(), snapshot.open_work);
        self.state = snapshot.state;
        self.snapshot_position = saved_at.max(self.snapshot_position);
        let seen = self.last_entry;
        self.read_new_entries().await?;
        self.has_lost_entries |= seen.is_some_and(|seen| seen.position > self.state.head());
        Ok(())
    }

    /// Applies the journal's entries that come after the state's head.
    pub(super) async fn read_new_entries(&mut self) -> Result<(), DriverError> {
        loop {
            let db = &self.context.db;
            let claim = &self.claim;
            let after = self.state.head();
            let read_page = retry_until_available(|| async move {
                let mut reader = db.read().await?;
                let page = reader.conn().entries(claim.thread, after, PAGE_SIZE).await?;
                // Checking the lease after the read proves that no later lease holder started a call in this page.
                Ok(reader.conn().holds_lease(claim).await?.then_some(page))
            });
            let page = read_page.await?.ok_or(DriverError::LeaseLost)?;
            self.apply_stored_entries(&page)?;
            if page.len() < PAGE_SIZE as usize {
                return Ok(());
            }
        }
    }

    /// Applies entries that were read from the journal, as opposed to those that this driver is committing.
    pub(super) fn apply_stored_entries(&mut self, entries: &[RecordedEntry]) -> Result<(), InvalidTransition> {
        entries.iter().try_for_each(|recorded| self.state.replay(recorded))?;
        entries.iter().for_each(|recorded| self.trail.replay(recorded));
        self.uploads_until = self.state.files_changed_at();
        self.note_committed(entries);
        Ok(())
    }

    pub(super) fn note_committed(&mut self, entries: &[RecordedEntry]) {
        self.last_entry = entries.last().map(JournalMark::of).or(self.last_entry);
    }

    /// Must be called only when the whole state is committed. A failure is harmless: without the snapshot, the next
    /// lease holder merely reads more of the journal.
    pub(super) async fn save_snapshot_if_due(&mut self) {
        if !StateSnapshot::is_due(&self.state, self.snapshot_position) {
            return;
        }
        self.snapshot_position = self.state.head();
        let snapshot = StateSnapshot { state: self.state.clone(), open_work: self.trail.open_work().clone() };
        if let Err(error) = snapshot.save(&self.context.db, self.claim.thread).await {
            warn!(%error, "cannot keep a fold of the journal");
        }
    }
}
