//! Starts the effects that the machine asks for, waits for them, and stops them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Notify;

use super::effect_output::EffectOutput;
use super::effects::EffectRunner;
use super::execution_agent::execution_error;
use super::forks::{OpenForks, fork_of_effect, record_as_fork};
use super::pending_commit::PendingCommit;
use super::state::{Driver, DriverError, OpenExecution};
use super::workspace::{DriverWorkspace, workspace_error};
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::{DriverEffect, ExecutionState, ForkId};
use crate::core::protocol::{ExecutionError, Timestamp, ToolErrorCode};
use crate::engine::ServedAgent;
use crate::engine::idle_processes::KeptWorkspace;
use crate::files::WorkspaceRequest;
use crate::files::backend::BlockingFileBackend;
use crate::files::workspace::Workspace;
use crate::sandbox::AgentPath;

const CHANGES_NOT_SAVED: &str = "What this call changed in the thread's files could not be saved.";

impl Driver {
    /// Brings the workspace up to date, and starts each of the machine's effects that is not already running.
    pub(super) async fn start_effects(&mut self) -> Result<(), ExecutionError> {
        let is_running = |id: &str| {
            self.running_effects
                .iter()
                .any(|effect| matches!(effect, DriverEffect::RunCall { call_id, .. } if call_id == id))
        };
        self.processes.live.connections.retain_calls(is_running);
        self.processes.live.forget_ended(self.state.processes());
        let Some(current_id) = self.state.current_execution().map(|current| current.id) else { return Ok(()) };
        if self.open_execution.as_ref().is_some_and(|open| open.runner.execution != current_id) {
            self.close_workspace().await;
        }
        self.end_seeding().await;
        self.look_up_agent().await;
        let mut worker_outcomes = self.take_worker_outcomes();
        let Some(current) = self.state.current_execution() else { return Ok(()) };
        let committed = self.committed_changes.take();
        if let Some(OpenExecution { runner, workspace, .. }) = &self.open_execution {
            runner.steered.store(current.has_steering_input(), Ordering::Relaxed);
            if current.is_closing() {
                runner.cancel.cancel();
            }
            workspace
                .advance(self.uploads_until, committed)
                .await
                .map_err(|error| workspace_error("update", &error))?;
        }

        let mut effects = self.state.effects();
        effects.extend(worker_outcomes.keys().cloned());
        // A call whose start is in the journal must run. Any other effect can wait for the next lease holder.
        effects.retain(|effect| !self.running_effects.contains(effect) && (is_call(effect) || !self.draining));
        if self.open_execution.is_none()
            && !effects.is_empty()
            && let Some(lookup) = self.current_lookup()
        {
            self.open_execution = Some(self.open_current_execution(lookup.served.clone()?, &current.clone()).await?);
        }
        if let Some(OpenExecution { forks, .. }) = &mut self.open_execution {
            forks.follow(&self.state).await.map_err(|error| workspace_error("fork", &error))?;
        }
        let Some(open) = &self.open_execution else { return Ok(()) };
        let runner = &open.runner;
        let workspace_of =
            |fork| open.workspace_of(fork).ok_or_else(|| workspace_error("fork", &io::ErrorKind::NotFound.into()));

        let using_files = effects.iter().filter(|effect| !matches!(effect, DriverEffect::AskModel { .. }));
        let forks_in_use = BTreeSet::from_iter(using_files.map(|effect| fork_of_effect(&self.state, effect)));
        for fork in forks_in_use {
            let workspace = workspace_of(fork)?;
            // A running call may have changed a file that the refresh would replace.
            let is_call_running = self.is_call_running_in(fork);
            if !is_call_running {
                workspace.refresh_stores().await.map_err(|error| workspace_error("fetch", &error))?;
            }
            workspace.refresh_backend(is_call_running).await.map_err(|error| workspace_error("fetch", &error))?;
        }
        self.thaw_processes().await;
        if self.has_unrecorded_loss() {
            // The outcomes are not read from their rows again, so they cannot be put off.
            effects.retain(|effect| worker_outcomes.contains_key(effect));
        }
        for effect in effects {
            let workspace = workspace_of(fork_of_effect(&self.state, &effect))?;
            let output = runner.perform(&effect, worker_outcomes.remove(&effect), &self.state, workspace);
            self.running_effects.insert(effect.clone());
            self.effect_tasks.spawn(async move { (effect, output.await) });
        }
        Ok(())
    }

    /// Once the thread has been seeded, shares the seed and closes the workspace, which is then opened for the execution.
    async fn end_seeding(&mut self) {
        let is_done = |open: &&OpenExecution| open.is_seeded(&self.state);
        let Some(OpenExecution { runner, .. }) = self.open_execution.as_ref().filter(is_done) else { return };
        runner.share_seed(self.state.files_changed_at(), self.uploads_until).await;
        if self.committed_changes.take_if(|committed| committed.changes.is_seed()).is_some() {
            // Opening the workspace is the fastest way to put many files on the disk.
            self.open_execution = None;
        }
        self.close_workspace().await;
    }

    /// Creates the execution's effect runner, and restores the thread's files to this node's disk.
    async fn open_current_execution(
        &mut self,
        agent: Arc<ServedAgent>,
        current: &ExecutionState,
    ) -> Result<OpenExecution, ExecutionError> {
        let definition = agent.definition.clone();
        let scope = EffectRunner::main_scope(&self.claim, current);
        let backend = BlockingFileBackend::of(&definition, scope.clone(), self.stop.clone());
        let backend_to_resume = BlockingFileBackend::of(&definition, scope, self.stop.clone());
        let reaches_host = !agent.undoable;
        let cancel = self.stop.child_token();
        let last_setup = self.state.setup(&[]);
        let is_seeding = agent.seeding.is_some() && self.state.can_be_seeded();
        // What `setup` leaves at a cache path is stored, so that the path can go back to it.
        let cache_paths = if is_seeding { &[] } else { &definition.sandbox.cache[..] };
        let network_use = self.network_use.reporter.clone();
        let mut runner =
            EffectRunner::new(&self.context, &self.claim, agent.clone(), cancel, current, last_setup, network_use)?;
        let secrets = self.context.secrets.load_for_needs(&self.claim.owner, &agent.secret_needs).await;
        runner.set_user_secrets(secrets.map_err(execution_error)?);
        runner.is_seeding = is_seeding;
        runner.stop = self.stop.clone();
        runner.processes = self.processes.live.clone();
        let request = Arc::new(WorkspaceRequest {
            contents: self.context.contents.clone(),
            idle_workspaces: self.context.idle_workspaces.clone(),
            thread: self.claim.thread,
            thread_folder: self.context.layout.thread_folder(&self.claim.folder),
            topology: runner.topology.clone(),
            cache_paths: cache_paths.iter().filter_map(|path| AgentPath::parse(path).ok()).collect(),
            reaches_host,
            until: self.state.files_changed_at(),
            fork: None,
            claimed_at: self.claim.head,
            has_history: last_setup.is_some(),
            stop: self.stop.clone(),
        });
        let kept_forks = self.processes.workspace.as_mut().map(|kept| std::mem::take(&mut kept.forks));
        let resumed =
            self.resume_kept_workspace(&agent, runner.secrets_of_commands(), &request, backend_to_resume).await;
        let kept_forks = kept_forks.filter(|_| matches!(resumed, Ok(Some(_)))).unwrap_or_default();
        let forks = OpenForks::new(&request, &definition, &self.blocking_tasks, kept_forks);
        let is_writable = move |at: &AgentPath| definition.mounts.get(at.as_str()).is_some_and(|mount| mount.writable);
        let open = move || Workspace::open(&request, is_writable, backend);
        let workspace = match resumed.transpose() {
            Some(resumed) => resumed,
            None => DriverWorkspace::open(&self.blocking_tasks, open).await,
        };
        let workspace = workspace.map_err(|error| workspace_error("restore", &error))?;
        Ok(OpenExecution { runner: Arc::new(runner), workspace, forks })
    }

    /// Closes the open execution, and keeps its workspace warm for the thread's next turn, or open if background processes
    /// are using it. Must be called only when the whole state is committed.
    pub(super) async fn close_workspace(&mut self) {
        let committed = self.committed_changes.take();
        let Some(OpenExecution { runner, workspace, mut forks }) = self.open_execution.take() else { return };
        let Some(head) = self.last_entry.filter(|last| last.position == self.state.head()) else { return };
        // After an error, the next turn merely opens the workspace afresh.
        if self.running_effects.is_empty()
            && !self.has_lost_entries
            && workspace.advance(self.uploads_until, committed).await.is_ok()
            && let Some(workspace) = workspace.into_inner()
        {
            let forks = forks.take_workspaces();
            if self.has_running_processes() {
                let confinement = runner.confinement_digest();
                let secrets = runner.secrets_of_commands();
                self.processes.workspace = Some(KeptWorkspace {
                    workspace,
                    forks,
                    head,
                    confinement,
                    secrets,
                    topology: runner.topology.clone(),
                });
            } else {
                // This writes two small files at most for each workspace, so it does without a blocking thread.
                forks.into_values().for_each(|fork| fork.close(head, &self.context.idle_workspaces));
                workspace.close(head, &self.context.idle_workspaces);
            }
        }
    }

    /// Waits until an effect ends, another writer appends to the journal, the machine's alarm is due, a call is about to
    /// use the network, or a background process or a worker's call ends. Returns the outcomes of all effects that have
    /// ended.
    pub(super) async fn wait_for_outcomes(&mut self) -> Result<PendingCommit, DriverError> {
        let has_unrecorded_loss = self.has_unrecorded_loss();
        let must_withdraw_calls = self.must_withdraw_calls();
        let mut has_new_entries = false;
        let mut first_ended = None;
        tokio::select! {
            biased;
            () = self.publisher.feed.wait_for_entry_after(self.state.head()) => has_new_entries = true,
            Some(ended) = self.effect_tasks.join_next() => first_ended = Some(ended),
            () = self.network_use.wait() => {}
            () = self.worker_waits.wait() => {}
            () = std::future::ready(()), if has_unrecorded_loss || must_withdraw_calls => {}
            () = self.processes.live.wait_for_an_end() => {}
            () = sleep_until_alarm(self.state.next_wake_time()) => {}
        }
        if has_new_entries {
            let old_head = self.state.head();
            self.read_new_entries().await?;
            if self.state.head() == old_head {
                return Err(DriverError::LeaseLost);
            }
        }
        let mut outputs: BTreeMap<Option<ForkId>, EffectOutput> = BTreeMap::new();
        // Effects catch their own panics and nothing aborts them, so a task fails only as the process exits.
        while let Some(Ok((effect, mut output))) = first_ended.take().or_else(|| self.effect_tasks.try_join_next()) {
            match self.returned_forks.hold(&self.state, &effect, &mut output) {
                Some(fork) => self.processes.live.stop_in_fork(fork).await,
                None => _ = self.running_effects.remove(&effect),
            }
            outputs.entry(fork_of_effect(&self.state, &effect)).or_default().merge(output);
        }
        self.processes.live.freeze().await;
        let mut pending = self.capture_in(None, outputs.remove(&None).unwrap_or_default()).await;
        for fork in Vec::from_iter(self.state.forks().map(|fork| fork.id)) {
            let in_fork = self.capture_in(Some(fork), outputs.remove(&Some(fork)).unwrap_or_default()).await;
            if in_fork.has_undone_files {
                self.processes.live.lose_with_files(self.state.processes(), |other| other == Some(fork)).await;
            }
            pending.add_fork(in_fork);
        }
        pending.entries.splice(..0, self.network_use.entries(&self.state));
        Ok(pending)
    }

    /// Returns whether a call or a check is running in a fork, or in the thread's own files.
    pub(super) fn is_call_running_in(&self, fork: Option<ForkId>) -> bool {
        self.running_effects.iter().any(|effect| {
            may_change_files(effect) && fork_of_effect(&self.state, effect) == fork && !self.returned_forks.has(effect)
        })
    }

    /// Prepares the commit of what effects and frozen processes have done in a fork, or in the thread's own files.
    async fn capture_in(&mut self, fork: Option<ForkId>, mut output: EffectOutput) -> PendingCommit {
        self.checkpoint_processes(&mut output, fork, self.is_call_running_in(fork)).await;
        let worker_calls = std::mem::take(&mut output.worker_calls);
        PendingCommit { worker_calls, ..self.prepare_commit(output, fork).await }
    }

    /// Captures what the effects changed in the workspace. Aborts the execution if the changes cannot be saved.
    async fn prepare_commit(&mut self, output: EffectOutput, fork: Option<ForkId>) -> PendingCommit {
        let Some(workspace) = self.open_execution.as_ref().and_then(|open| open.workspace_of(fork)) else {
            // These effects were still running when the execution was aborted.
            let mut pending = PendingCommit { writing_calls: output.writing_calls, ..output.entries.into() };
            pending.captured.side_chunks = output.side_chunks;
            pending.forget_seeding();
            if !pending.writing_calls.is_empty() {
                pending.report_file_errors(ToolErrorCode::IoError, vec![CHANGES_NOT_SAVED.into()]);
            }
            return pending;
        };
        let mut pending = PendingCommit::default();
        let is_idle = !self.is_call_running_in(fork) && !self.has_running_processes();
        let long_read = Arc::new(Notify::new());
        let show_cancel = async {
            long_read.notified().await;
            self.show_cancel_early().await;
            std::future::pending().await
        };
        let captured = tokio::select! {
            biased;
            captured = workspace.capture_into(output, &self.state, is_idle, long_read.clone(), &mut pending) => captured,
            never = show_cancel => never,
        };
        let captured = match (captured, fork) {
            (Ok(()), Some(fork)) => record_as_fork(&mut pending, fork, workspace, &self.state).await,
            (captured, _) => captured,
        };
        let Err(error) = captured else { return pending };
        pending.forget_seeding();
        pending.report_file_errors(ToolErrorCode::IoError, vec![CHANGES_NOT_SAVED.into()]);
        self.abort_execution(workspace_error("save", &error), pending)
    }

    /// Adds the entry that aborts the current execution, and cancels the execution's effects. The workspace can no
    /// longer be trusted, so it is dropped, and the next execution restores it.
    pub(super) fn abort_execution(&mut self, error: ExecutionError, mut pending: PendingCommit) -> PendingCommit {
        if let Some(OpenExecution { runner, .. }) = self.open_execution.take() {
            runner.cancel.cancel();
        }
        if let Some(current) = self.state.current_execution() {
            pending.entries.push(JournalEntry::for_main_agent(current.id, JournalFact::Aborted { error }));
        }
        pending
    }

    /// Cancels the effects and waits for them. Aborting their tasks would leave their blocking work running in the
    /// workspace.
    pub(super) async fn stop_effects(&mut self) {
        self.stop.cancel();
        while let Some(ended) = self.effect_tasks.join_next().await {
            for mut entry in ended.into_iter().flat_map(|(_, output)| output.entries) {
                self.state.prepare_entry(&mut entry);
                self.uncommitted_entries.push(entry);
            }
        }
        self.blocking_tasks.close();
        self.blocking_tasks.wait().await;
    }
}

fn is_call(effect: &DriverEffect) -> bool {
    matches!(effect, DriverEffect::RunCall { .. })
}

/// A check may run a command, so the workspace is as busy during a check as it is during a call.
fn may_change_files(effect: &DriverEffect) -> bool {
    matches!(effect, DriverEffect::RunCall { .. } | DriverEffect::CheckAnswer { .. })
}

/// Never returns if there is no alarm.
async fn sleep_until_alarm(alarm: Option<Timestamp>) {
    let Some(alarm) = alarm else { return std::future::pending().await };
    let remaining_ms = u64::try_from(alarm.0.saturating_sub(Timestamp::now().0)).unwrap_or_default();
    tokio::time::sleep(Duration::from_millis(remaining_ms)).await;
}
