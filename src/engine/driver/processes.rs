//! The driver's side of the thread's background processes.
//!
//! They run only while the driver waits for a model or a call. They are frozen before each commit is prepared, so a
//! checkpoint holds their files as of one moment, and any commit may release the lease. They stay frozen until an effect
//! starts again, under this lease or a later one.

use std::io;
use std::sync::Arc;

use super::effect_output::EffectOutput;
use super::pending_commit::PendingCommit;
use super::state::Driver;
use super::workspace::{DriverWorkspace, run_tracked};
use crate::core::journal::{JournalEntry, JournalFact, ProcessEnd, ProcessLoss};
use crate::core::machine::{DriverEffect, ForkId};
use crate::core::protocol::FrameId;
use crate::engine::ServedAgent;
use crate::engine::idle_processes::KeptWorkspace;
use crate::files::WorkspaceRequest;
use crate::files::backend::BlockingFileBackend;
use crate::secret_values::UserSecrets;
use crate::tools::TouchedFiles;

impl Driver {
    /// Takes over the processes that this node has kept for the thread, as far as the journal still has them.
    pub(super) async fn take_processes(&mut self) {
        self.processes = self.context.idle_processes.take(self.claim.thread);
        if !self.processes.live.keep_recorded(self.state.processes()).await {
            self.context.idle_processes.close_workspace(&mut self.processes);
        }
    }

    /// Gives the processes back to the node, or ends them if the driver has stopped with work that is not committed.
    pub(super) async fn leave_processes(&mut self) {
        let kept = std::mem::take(&mut self.processes);
        kept.live.connections.retain_calls(|_| false);
        kept.live.forget_ended(self.state.processes());
        let has_files = kept.workspace.is_some() || kept.live.running_ids().is_empty();
        if self.has_released && has_files {
            self.context.idle_processes.keep(self.claim.thread, kept).await;
        } else {
            self.context.idle_processes.end(self.claim.thread, kept).await;
        }
    }

    pub(super) fn has_running_processes(&self) -> bool {
        !self.processes.live.running_ids().is_empty()
    }

    /// Returns the workspace that was kept open for the processes, if it suits the agent. Otherwise it ends the processes,
    /// because opening the workspace afresh replaces files and folders that they have open.
    pub(super) async fn resume_kept_workspace(
        &mut self,
        agent: &ServedAgent,
        secrets: UserSecrets,
        request: &Arc<WorkspaceRequest>,
        backend: Option<BlockingFileBackend>,
    ) -> io::Result<Option<DriverWorkspace>> {
        let fits = |kept: &mut KeptWorkspace| {
            kept.confinement == agent.confinement_digest()
                && kept.secrets == secrets
                && kept.topology == request.topology
        };
        if let Some(KeptWorkspace { mut workspace, head, .. }) = self.processes.workspace.take_if(fits) {
            let request = request.clone();
            let resume =
                move || workspace.resume(head, &request, backend).map(|is_resumed| is_resumed.then_some(workspace));
            if let Some(workspace) = run_tracked(&self.blocking_tasks, resume).await? {
                return Ok(Some(DriverWorkspace::new(&self.blocking_tasks, workspace)));
            }
        }
        let cause =
            if self.processes.workspace.is_some() { ProcessLoss::SetupChanged } else { ProcessLoss::FilesUndone };
        self.processes.live.lose_all(cause).await;
        self.context.idle_processes.close_workspace(&mut self.processes);
        Ok(None)
    }

    /// Lets the processes run, if a model is being asked, or a call or a check is running.
    pub(super) async fn thaw_processes(&self) {
        let is_work = |effect: &DriverEffect| {
            matches!(
                effect,
                DriverEffect::AskModel { .. } | DriverEffect::RunCall { .. } | DriverEffect::CheckAnswer { .. }
            )
        };
        if !self.processes.live.is_empty() && self.state.effects().iter().any(is_work) {
            self.processes.live.thaw().await;
        }
    }

    /// Whether a process is lost and the journal does not say so yet. No effect may start then, because the model must
    /// be told before its next step.
    pub(super) fn has_unrecorded_loss(&self) -> bool {
        let is_loss =
            |fact: &JournalFact| matches!(fact, JournalFact::ProcessEnded { end: ProcessEnd::Lost { .. }, .. });
        self.processes.live.unrecorded_facts(self.state.processes()).iter().any(is_loss)
    }

    /// Makes the capture of `output` cover all that the frozen processes have written in the thread's files, or in a fork.
    ///
    /// While another call is running, their files wait for its end, unless files are captured anyway. A capture would
    /// hold part of that call's work, which could then no longer be undone.
    pub(super) async fn checkpoint_processes(
        &self,
        output: &mut EffectOutput,
        fork: Option<ForkId>,
        is_call_running: bool,
    ) {
        let live = &self.processes.live;
        let Some(workspace) = self.open_execution.as_ref().and_then(|open| open.workspace_of(fork)) else { return };
        if is_call_running && output.touched.iter().all(|touched| *touched == TouchedFiles::Nothing) {
            return;
        }
        if let Some(mapped_files) = live.begin_checkpoint(fork).await {
            workspace.note_mapped_files(&mapped_files);
            output.touched.push(TouchedFiles::Anything);
        }
    }

    /// Puts the starts and ends that the journal lacks before the pending outcomes. Processes whose files have been
    /// undone, or are no longer kept, are ended first.
    pub(super) async fn record_processes(&self, pending: &mut PendingCommit) {
        let live = &self.processes.live;
        let recorded = self.state.processes();
        let has_no_files = self.open_execution.is_none() && self.processes.workspace.is_none();
        if pending.has_undone_files || has_no_files {
            live.lose_with_files(recorded, |fork| has_no_files || fork.is_none()).await;
        }
        let execution = self.state.current_execution().map(|current| current.id);
        let facts = live.unrecorded_facts(recorded).into_iter();
        pending.entries.splice(..0, facts.map(|fact| JournalEntry { execution, frame: FrameId::MAIN, fact }));
    }
}
