//! How each journal entry changes the state. An entry that the state does not allow is an error, never a panic.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::batch::CallBatch;
use super::budget_meter::{BudgetMeter, attribute_stop_to_budget};
use super::driver_interface::{InvalidTransition, TransitionResult};
use super::execution::{ExecutionStage, ExecutionState, SteeringInput};
use super::frame::AgentFrame;
use super::staging_state::ReviewStep;
use super::state::MachineState;
use crate::core::journal::{
    AgentSetup, ExecutionOutcome, InputTurn, JournalEntry, JournalFact, PendingInterrupt, ProcessEnd, ProcessLoss,
    RecordedEntry,
};
use crate::core::protocol::{ConversationTurn, Decision, ExecutionErrorCode, ExecutionId, FrameId, JournalPosition};

const EARLIER_EXECUTION_UNFINISHED: &str = "an earlier execution has not ended";

impl MachineState {
    /// Prepares an effect's outcome to be the next entry. This replaces call ids that the thread has already used, marks an
    /// execution's first request to each model, and rewords the result of a call that the budget stopped.
    pub fn prepare_entry(&self, entry: &mut JournalEntry) {
        if let JournalFact::ModelReplied { reply, .. } = &mut entry.fact {
            self.frames.make_call_ids_unique(reply, self.head.plus(1));
        }
        if let Some(call) = entry.fact.model_call_mut() {
            let current = self.current_execution();
            call.is_first_to_model = current.is_some_and(|current| !current.meter.has_called(&call.model));
        }
        if let JournalFact::CallFinished { result } = &mut entry.fact
            && let Some(outcome) = self.current_execution().and_then(|current| current.closing_outcome.as_ref())
        {
            attribute_stop_to_budget(result, outcome);
        }
    }

    /// Applies the next entry. After an error, the state must not be used.
    pub fn apply(&mut self, entry: &JournalEntry) -> Result<(), InvalidTransition> {
        self.head = self.head.plus(1);
        self.transition(entry).map_err(|why| InvalidTransition {
            position: self.head,
            kind: entry.fact.kind().into(),
            why,
        })
    }

    /// Applies an entry that was read from the journal, at the time that it was stored. A `Rewound` entry is applied to
    /// the state at its target, not to the state after the entry before it.
    pub fn replay(&mut self, recorded: &RecordedEntry) -> Result<(), InvalidTransition> {
        let RecordedEntry { position, at, entry } = recorded;
        self.set_clock(*at);
        if let JournalFact::Rewound { to, .. } = entry.fact {
            if to != self.head {
                let kind = entry.fact.kind().into();
                return Err(InvalidTransition { position: *position, kind, why: "it leads elsewhere" });
            }
            self.head = position.previous();
        }
        self.apply(entry)
    }

    fn transition(&mut self, entry: &JournalEntry) -> TransitionResult {
        let executions = &mut self.executions;
        match &entry.fact {
            // These entries are about the thread, and need no execution.
            JournalFact::Rewound { results, approvals, .. } => {
                self.approvals.retain(|approval| approvals.contains(&approval.id));
                self.files_changed_at = self.head;
                executions.clear();
                self.frames.rewind(results)?;
                for id in Vec::from_iter(self.processes.running_ids()) {
                    self.end_process(id, &ProcessEnd::Lost { cause: ProcessLoss::Rewound })?;
                }
            }
            JournalFact::FilesChanged {} => {
                self.files_changed_at = self.head;
                // A snapshot covers the whole workspace, so it may hold part of the work of a call that is still running.
                self.frames.forbid_undoing_in(None);
                if entry.execution.is_some() && self.writing_calls().nth(1).is_some() {
                    self.frames.batches_mut().for_each(CallBatch::note_overlap);
                }
            }
            JournalFact::Reverted(step) => {
                self.frames.get_mut(FrameId::MAIN)?.reverts.push((self.head, step.clone()));
                for id in Vec::from_iter(self.processes.running_ids()) {
                    self.end_process(id, &ProcessEnd::Lost { cause: ProcessLoss::Reverted })?;
                }
            }
            JournalFact::ApprovalEnded { id } => self.end_approval(id),
            JournalFact::Uploaded { path } => self.frames.get_mut(FrameId::MAIN)?.note_upload(self.head, path),
            JournalFact::ProcessStarted { id, command } => Arc::make_mut(&mut self.processes).start(*id, command)?,
            JournalFact::ProcessEnded { id, end } => self.end_process(*id, end)?,

            // These entries may be about an execution that is still queued behind another.
            JournalFact::Requested(request) => {
                executions.push_back(ExecutionState::queued(execution_id(entry)?, request.clone(), self.head));
            }
            JournalFact::CancelRequested {} => {
                any_execution(executions, entry)?.closing_outcome = Some(ExecutionOutcome::Cancelled {})
            }
            JournalFact::ClientDeclared(client) => any_execution(executions, entry)?.client = Some(client.clone()),
            JournalFact::Steered { input } => {
                let steering = SteeringInput { position: self.head, messages: input.clone() };
                any_execution(executions, entry)?.steering_queue.push_back(steering);
            }
            JournalFact::Ended(outcome) => self.apply_end(entry, outcome)?,

            // These entries are about the current execution.
            JournalFact::Seeded { with_request_files } => {
                current_execution(executions, entry)?.has_written_files = *with_request_files;
                self.is_seeded = true;
            }
            JournalFact::Staging(fact) => {
                current_execution(executions, entry)?;
                self.apply_staging(fact)?;
            }
            JournalFact::ChangesReturned { text, .. } => {
                current_execution(executions, entry)?;
                self.return_changes(text)?;
            }
            JournalFact::Started { setup, .. } => self.apply_start(entry, setup.as_ref())?,
            JournalFact::Paused { pending, .. } => self.apply_pause(entry, pending)?,
            JournalFact::Decided { decisions, expired, .. } => self.apply_decisions(entry, decisions, *expired)?,
            JournalFact::InputTaken { steered } => self.apply_input(entry, *steered)?,
            JournalFact::Aborted { error } => {
                let execution = current_execution(executions, entry)?;
                execution.close(ExecutionOutcome::Failed { error: error.clone() });
                execution.review.step = ReviewStep::Settled;
            }
            JournalFact::Recovered { undoable } => {
                current_execution(executions, entry)?.count_recovery();
                if !undoable {
                    self.frames.forbid_undoing();
                }
                self.frames.all_mut().for_each(AgentFrame::note_crash);
            }
            JournalFact::RemoteTaskOpened(task) => {
                current_execution(executions, entry)?;
                Arc::make_mut(&mut self.remote_tasks).push(task.clone());
            }
            JournalFact::StoreSeen { versions } => {
                current_execution(executions, entry)?;
                self.store_versions.extend(versions.clone());
            }
            JournalFact::Warned { .. } | JournalFact::OutputCaptured { .. } => {
                current_execution(executions, entry)?;
            }

            // These entries are about one agent of the current execution.
            JournalFact::FilesHanded { paths } => {
                self.apply_to_frame(entry)?;
                Arc::make_mut(&mut self.handed_files).extend(paths.iter().cloned());
            }
            JournalFact::ModelReplied { .. }
            | JournalFact::ModelCut { .. }
            | JournalFact::ModelFailed { .. }
            | JournalFact::ModelStopped { .. }
            | JournalFact::LoopDetected { .. }
            | JournalFact::CheckPassed {}
            | JournalFact::CheckFailed { .. }
            | JournalFact::Compacted { .. }
            | JournalFact::CallStarted { .. }
            | JournalFact::CallFinished { .. }
            | JournalFact::NetworkUsed { .. }
            | JournalFact::WorkerCallQueued { .. }
            | JournalFact::PreviewOutdated { .. }
            | JournalFact::CallStopped { .. }
            | JournalFact::UserAsked { .. }
            | JournalFact::PreviewsAdvanced { .. }
            | JournalFact::Delegated { .. }
            | JournalFact::ForkChanged { .. }
            | JournalFact::ForkSetAside { .. }
            | JournalFact::ToolsLoaded { .. }
            | JournalFact::TodosUpdated { .. } => self.apply_to_frame(entry)?,
        }
        Ok(())
    }

    /// Any agent that is at work may be relying on the process, so each is told of a loss.
    fn end_process(&mut self, id: u32, end: &ProcessEnd) -> TransitionResult {
        if let Some(lost) = Arc::make_mut(&mut self.processes).end(id, end, self.head)? {
            self.frames.all_mut().for_each(|frame| frame.lost_processes.push(lost.clone()));
        }
        Ok(())
    }

    fn apply_start(&mut self, entry: &JournalEntry, new_setup: Option<&Arc<AgentSetup>>) -> TransitionResult {
        let execution = current_execution(&mut self.executions, entry)?;
        execution.change_stage(ExecutionStage::Queued, ExecutionStage::Running)?;
        let setup = self.frames.resolve_setup(&[], new_setup)?;
        execution.meter = BudgetMeter::start(setup.budget.tightened_by(execution.request.budget), self.now);
        let main = self.frames.get_mut(FrameId::MAIN)?;
        main.begin(turns_of(&execution.request.input), setup);
        for path in execution.request.files.keys() {
            main.note_upload(self.head, path);
        }
        Ok(())
    }

    fn apply_pause(&mut self, entry: &JournalEntry, interrupts: &[PendingInterrupt]) -> TransitionResult {
        let execution = current_execution(&mut self.executions, entry)?;
        execution.change_stage(ExecutionStage::Running, ExecutionStage::Paused)?;
        execution.meter.pause(self.now);
        execution.pending_interrupts = interrupts.to_vec();
        for batch in self.frames.batches_mut() {
            for interrupt in interrupts {
                batch.note_preview(&interrupt.call_id, interrupt.target.as_ref());
                batch.note_hosts(&interrupt.call_id, &interrupt.hosts);
            }
        }
        Ok(())
    }

    fn apply_decisions(
        &mut self,
        entry: &JournalEntry,
        decisions: &BTreeMap<String, Decision>,
        expired: bool,
    ) -> TransitionResult {
        self.apply_decision_on_changes(decisions, expired);
        self.grant_approvals(decisions);
        let execution = current_execution(&mut self.executions, entry)?;
        execution.change_stage(ExecutionStage::Paused, ExecutionStage::Running)?;
        execution.meter.resume(self.now);
        execution.count_sign_ins(decisions);
        execution.pending_interrupts.retain(|interrupt| !decisions.contains_key(&interrupt.call_id));
        for frame in self.frames.all_mut() {
            frame.sign_in.take_if(|sign_in| decisions.contains_key(&sign_in.id));
        }
        for batch in self.frames.batches_mut() {
            batch.answer_user_requests(decisions);
            if expired {
                batch.expire(decisions);
            } else {
                batch.apply_decisions(decisions)?;
            }
        }
        Ok(())
    }

    /// Adds to the conversation the input of the `Requested` or `Steered` entry at `queued_at`.
    fn apply_input(&mut self, entry: &JournalEntry, queued_at: JournalPosition) -> TransitionResult {
        let has_open_calls = self.batch(FrameId::MAIN).is_some();
        let execution = current_execution(&mut self.executions, entry)?;
        execution.review.step = ReviewStep::Offering;
        if queued_at == execution.requested_at {
            execution.joined_without_starting = true;
            return self.frames.get_mut(FrameId::MAIN)?.add_input(turns_of(&execution.request.input));
        }
        // Only a forced end takes input while calls are open.
        if execution.is_closing() && has_open_calls {
            self.frames.abandon_open_calls();
        }
        let steering = execution.steering_queue.pop_front().ok_or("no input waits")?;
        self.frames.get_mut(FrameId::MAIN)?.add_input(turns_of(&steering.messages))
    }

    fn apply_end(&mut self, entry: &JournalEntry, outcome: &ExecutionOutcome) -> TransitionResult {
        let index = execution_index(&self.executions, entry)?;
        if !self.executions[index].has_started() {
            self.executions.remove(index);
            return Ok(());
        }
        if index > 0 {
            return Err(EARLIER_EXECUTION_UNFINISHED);
        }
        self.executions.pop_front();
        // If the database refused the results, the execution is forced to end with its calls still open.
        if matches!(outcome, ExecutionOutcome::Failed { error } if error.code == ExecutionErrorCode::InternalError) {
            self.frames.abandon_open_calls();
        }
        self.frames.all_mut().try_for_each(AgentFrame::end)
    }

    fn apply_to_frame(&mut self, entry: &JournalEntry) -> TransitionResult {
        let execution = current_execution(&mut self.executions, entry)?;
        let is_reply = matches!(entry.fact, JournalFact::ModelReplied { .. });
        if is_reply || matches!(entry.fact, JournalFact::CallFinished { .. }) {
            execution.recoveries = 0;
        }
        if is_reply && entry.frame == FrameId::MAIN {
            execution.meter.count_reply();
        }
        if let Some(call) = entry.fact.model_call() {
            execution.meter.charge(call);
        }
        self.frames.apply(entry.frame, &entry.fact, self.head, self.now)?;
        if is_reply {
            self.approve_covered_calls(entry.frame);
        }
        Ok(())
    }
}

fn execution_id(entry: &JournalEntry) -> TransitionResult<ExecutionId> {
    entry.execution.ok_or("it names no execution")
}

fn execution_index(executions: &VecDeque<ExecutionState>, entry: &JournalEntry) -> TransitionResult<usize> {
    let id = execution_id(entry)?;
    executions.iter().position(|execution| execution.id == id).ok_or("its execution is unknown or has ended")
}

/// Returns the entry's execution, wherever it is in the queue.
fn any_execution<'a>(
    executions: &'a mut VecDeque<ExecutionState>,
    entry: &JournalEntry,
) -> TransitionResult<&'a mut ExecutionState> {
    let index = execution_index(executions, entry)?;
    Ok(&mut executions[index])
}

/// Returns the entry's execution, which must be the first in the queue.
fn current_execution<'a>(
    executions: &'a mut VecDeque<ExecutionState>,
    entry: &JournalEntry,
) -> TransitionResult<&'a mut ExecutionState> {
    if execution_index(executions, entry)? > 0 {
        return Err(EARLIER_EXECUTION_UNFINISHED);
    }
    Ok(&mut executions[0])
}

fn turns_of(messages: &[InputTurn]) -> impl ExactSizeIterator<Item = Arc<ConversationTurn>> {
    messages.iter().map(|message| message.turn.clone())
}
