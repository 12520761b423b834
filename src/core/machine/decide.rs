//! What follows from a state: the next entry, the effects to run, and when the thread needs a node. Nothing here changes
//! the state.

use super::batch::CallBatch;
use super::driver_interface::{DriverEffect, DriverStatus, DueWork};
use super::execution::{ExecutionStage, ExecutionState};
use super::frame::AgentFrame;
use super::staging_state::ReviewStep;
use super::state::MachineState;
use crate::core::journal::{ExecutionOutcome, GrantedApproval, JournalEntry, JournalFact, ProcessEnd, ProcessLoss};
use crate::core::protocol::{ExecutionError, ExecutionId, FrameId, Timestamp, TurnBlock};

impl MachineState {
    /// Returns the next entry that follows from the state alone, without any effect.
    pub fn decide(&self, driver: DriverStatus) -> Option<JournalEntry> {
        if let Some(queued) = self.closable_queued_execution() {
            return Some(end_entry(queued, queued.closing_outcome.as_ref()?));
        }
        let current = self.current_execution()?;
        if let Some(outcome) = &current.closing_outcome {
            // Running effects report first, because what a command did before it was stopped belongs in its result.
            // The driver also closes the calls that are before workers, since only their rows tell whether they began.
            // A driver that is leaving hands an unfinished write on to the next lease holder.
            return (driver.idle && !self.awaits_workers() && !self.has_unfinished_write())
                .then(|| self.next_closing_entry(current, outcome));
        }
        match current.stage {
            ExecutionStage::Queued => None,
            ExecutionStage::Running => self.next_running_entry(current, driver),
            ExecutionStage::Paused => self.next_paused_entry(current),
        }
    }

    /// Returns all the effects that should be running, provided that [`Self::decide`] has no entry to add.
    pub fn effects(&self) -> Vec<DriverEffect> {
        if self.has_unfinished_write() {
            return vec![DriverEffect::ReviewChanges];
        }
        let Some(current) = self.current_execution().filter(|current| !current.is_closing()) else { return Vec::new() };
        match current.stage {
            ExecutionStage::Queued => vec![DriverEffect::Prepare],
            ExecutionStage::Paused => Vec::new(),
            ExecutionStage::Running if self.review_step().is_some() => vec![DriverEffect::ReviewChanges],
            ExecutionStage::Running => {
                let effects = self.frames.effects(self.now);
                let is_blocked = effects.is_empty() && !self.awaits_retry_or_workers();
                // A person is asked only when nothing else can go on, so that one resume answers everything.
                if is_blocked && self.undecided_calls().next().is_some() { vec![DriverEffect::Pause] } else { effects }
            }
        }
    }

    /// Returns whether the current execution would take further steps. That is not so once it is paused or closing, or has
    /// its answer.
    pub fn has_work_left(&self) -> bool {
        let Some(current) = self.current_execution().filter(|current| !current.is_closing()) else { return false };
        let has_answer = |main: &AgentFrame| main.outcome().is_some() || main.unchecked_answer().is_some();
        match current.stage {
            ExecutionStage::Queued => true,
            ExecutionStage::Running => {
                current.has_steering_input() || !self.frames.get(FrameId::MAIN).is_some_and(has_answer)
            }
            ExecutionStage::Paused => false,
        }
    }

    /// Returns whether the thread has work to do now, and which nodes can do that work.
    pub fn due_work(&self) -> DueWork {
        self.due_work_given(self.only_waits())
    }

    /// Returns which nodes can go on with the thread once a worker's call has ended.
    pub fn due_work_after_wait(&self) -> DueWork {
        self.due_work_given(false)
    }

    fn due_work_given(&self, only_waits: bool) -> DueWork {
        let Some(current) = self.current_execution() else { return DueWork::Nothing };
        // Only a node that has the agent knows the folders of an unfinished write.
        let only_needs_closing = current.is_closing() && !self.has_unfinished_write();
        if only_needs_closing || self.closable_queued_execution().is_some() {
            DueWork::ForAnyNode
        } else if current.stage == ExecutionStage::Paused || only_waits {
            DueWork::Nothing
        } else {
            DueWork::ForAgent(current.request.configured_agent().to_owned())
        }
    }

    /// Returns the next time at which there will be an entry to decide or an effect to start, if nothing else happens.
    pub fn next_wake_time(&self) -> Option<Timestamp> {
        let current = self.current_execution().filter(|current| !current.is_closing())?;
        match current.stage {
            ExecutionStage::Queued => None,
            ExecutionStage::Running if self.review_step().is_some() => None,
            ExecutionStage::Running => {
                current.meter.deadline().into_iter().chain(self.frames.next_retry_at(self.now)).min()
            }
            ExecutionStage::Paused => {
                current.pending_interrupts.iter().filter_map(|interrupt| interrupt.expires_at).min().map(Timestamp)
            }
        }
    }

    /// Returns the entry that a new lease holder writes first, if the last lease holder did not release the thread.
    pub fn recovery_entry(&self, undoable: bool) -> Option<JournalEntry> {
        let current = self.current_execution().filter(|current| current.stage != ExecutionStage::Paused)?;
        Some(JournalEntry::for_main_agent(current.id, JournalFact::Recovered { undoable }))
    }

    /// Returns the entries that fail an execution without results for its calls. Input that was acknowledged still joins
    /// the conversation.
    pub fn forced_end_entries(&self, id: ExecutionId, error: ExecutionError) -> Vec<JournalEntry> {
        let Some(execution) = self.executions.iter().find(|execution| execution.id == id) else { return Vec::new() };
        let mut facts = Vec::new();
        if execution.has_steering_input() {
            facts.push(JournalFact::Aborted { error: error.clone() });
            if !execution.has_joined_conversation() {
                facts.push(JournalFact::InputTaken { steered: execution.requested_at });
            }
            facts.extend(
                execution.steering_queue.iter().map(|input| JournalFact::InputTaken { steered: input.position }),
            );
        }
        facts.push(JournalFact::Ended(ExecutionOutcome::Failed { error }));
        facts.into_iter().map(|fact| JournalEntry::for_main_agent(id, fact)).collect()
    }

    /// Returns the entry that rewinds a thread to this state. No open call will run, whatever was decided about it.
    /// A standing approval stays only if it is also among those that are `in_force` as the thread is rewound.
    pub fn rewind_entry(&self, in_force: &[GrantedApproval]) -> JournalEntry {
        let staying = self.approvals.iter().filter(|then| in_force.iter().any(|now| now.id == then.id));
        let approvals = staying.map(|approval| approval.id.clone()).collect();
        let results = self.batch(FrameId::MAIN).into_iter().flat_map(CallBatch::rewind_results).collect();
        JournalEntry::without_execution(JournalFact::Rewound { to: self.head, results, approvals })
    }

    /// Returns an execution behind the current one that can end at once. An execution with steering input keeps its place
    /// in the queue, so that its input joins the conversation in order.
    fn closable_queued_execution(&self) -> Option<&ExecutionState> {
        self.executions.iter().skip(1).find(|queued| queued.is_closing() && !queued.has_steering_input())
    }

    fn awaits_retry_or_workers(&self) -> bool {
        self.frames.next_retry_at(self.now).is_some() || self.awaits_workers()
    }

    /// Returns whether the execution can do nothing until a model may be asked again, or a worker's call has ended.
    fn only_waits(&self) -> bool {
        let idle_driver = DriverStatus { idle: true, leaving: false, undoable: false };
        self.awaits_retry_or_workers() && self.effects().is_empty() && self.decide(idle_driver).is_none()
    }

    /// Closes the open calls, then takes any input, and then ends the execution. Input that was acknowledged joins the
    /// conversation however the execution ends. A cancel also ends the background processes.
    fn next_closing_entry(&self, current: &ExecutionState, outcome: &ExecutionOutcome) -> JournalEntry {
        if current.is_cancelled()
            && let Some(id) = self.processes.running_ids().next()
        {
            let end = ProcessEnd::Lost { cause: ProcessLoss::Cancelled };
            return JournalEntry::for_main_agent(current.id, JournalFact::ProcessEnded { id, end });
        }
        self.next_frame_entry(current, |frame| frame.batch()?.close_next_call(outcome))
            .map(|entry| self.with_set_aside_notes(entry))
            .or_else(|| next_input_entry(current))
            .unwrap_or_else(|| end_entry(current, outcome))
    }

    /// Adds to the result of a `task` call where the changes of its isolated subagents are.
    fn with_set_aside_notes(&self, mut entry: JournalEntry) -> JournalEntry {
        if let JournalFact::CallFinished { result } = &mut entry.fact
            && let Some(child) = self.open_call(entry.frame, &result.call_id).and_then(|call| self.frame(call.child?))
        {
            result.content.extend(child.set_aside_notes.iter().cloned().map(TurnBlock::Text));
        }
        entry
    }

    fn next_running_entry(&self, current: &ExecutionState, driver: DriverStatus) -> Option<JournalEntry> {
        let main = self.frames.get(FrameId::MAIN)?;
        // Steering input goes before an offer, but not before a decision that has been made. No budget ends a review.
        let takes_input = driver.idle && current.has_steering_input();
        if let Some(step) = self.review_step().filter(|step| !takes_input || **step != ReviewStep::Offering) {
            return self.next_review_fact(step).map(|fact| JournalEntry::for_main_agent(current.id, fact));
        }
        if let Some(error) = self.budget_error(current, main) {
            return Some(JournalEntry::for_main_agent(current.id, JournalFact::Aborted { error }));
        }
        let can_widen = self.frames.can_widen();
        if let Some(entry) = self.next_frame_entry(current, |frame| frame.decide(driver, can_widen)) {
            return Some(entry);
        }
        if driver.idle
            && main.batch().is_none()
            && let Some(entry) = next_input_entry(current)
        {
            return Some(entry);
        }
        main.outcome().map(|outcome| end_entry(current, outcome))
    }

    fn next_paused_entry(&self, current: &ExecutionState) -> Option<JournalEntry> {
        let fact = if self.executions.iter().skip(1).any(|queued| queued.request.drops_pauses) {
            JournalFact::CancelRequested {}
        } else {
            JournalFact::reject_expired(&current.pending_interrupts, self.now)?
        };
        Some(JournalEntry::for_main_agent(current.id, fact))
    }

    /// Returns the error that ends the execution, if it has spent its budget.
    fn budget_error(&self, current: &ExecutionState, main: &AgentFrame) -> Option<ExecutionError> {
        // A check takes time, but no tokens.
        if main.unchecked_answer().is_some() {
            return current.meter.time_limit_error(self.now);
        }
        // An answer that has arrived is not thrown away, whatever it cost.
        let has_work_left = main.outcome().is_none() || current.has_steering_input();
        if has_work_left && let Some(error) = current.meter.spent_budget_error(self.now) {
            return Some(error);
        }
        if main.next_request().is_some() { current.meter.reply_limit_error() } else { None }
    }

    /// Returns an entry for the first frame for which `next_fact` has a fact. Children are asked before their parents, so
    /// that no subagent has an open call when its `task` call is closed.
    fn next_frame_entry(
        &self,
        current: &ExecutionState,
        next_fact: impl Fn(&AgentFrame) -> Option<JournalFact>,
    ) -> Option<JournalEntry> {
        self.frames.iter().rev().find_map(|(id, frame)| {
            let fact = next_fact(frame)?;
            Some(JournalEntry { execution: Some(current.id), frame: id, fact })
        })
    }
}

/// Returns the entry that adds the next waiting input to the conversation, if the execution has steering input.
fn next_input_entry(execution: &ExecutionState) -> Option<JournalEntry> {
    let steering = execution.steering_queue.front()?;
    // Steering input would make no sense without the request that it follows.
    let steered = if execution.has_joined_conversation() { steering.position } else { execution.requested_at };
    Some(JournalEntry::for_main_agent(execution.id, JournalFact::InputTaken { steered }))
}

fn end_entry(execution: &ExecutionState, outcome: &ExecutionOutcome) -> JournalEntry {
    JournalEntry::for_main_agent(execution.id, JournalFact::Ended(outcome.clone()))
}
