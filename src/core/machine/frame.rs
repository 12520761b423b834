//! One agent's conversation, and the agent's place in the loop of asking the model and running its calls.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::batch::{CallBatch, OpenToolCall};
use super::driver_interface::{DriverStatus, TransitionResult};
use super::forks::{FileFork, ForkId};
use super::history::ModelHistory;
use super::loop_detection::RecentAgentSteps;
use super::processes::LostProcess;
use crate::core::journal::{
    AgentSetup, ExecutionOutcome, JournalFact, ModelReminder, ModelRetry, RevertedStep, StructuredAnswer,
};
use crate::core::protocol::{
    AssistantReply, ConversationTurn, ExecutionError, ExecutionErrorCode, JournalPosition, RetryProgress, Timestamp,
    Todo, ToolResult, TurnBlock, join_text_blocks,
};

/// How many times the model may try again after an answer that does not fit the agent's `response_format`.
const MAX_CORRECTIONS: u32 = 3;
/// How many times in a row the model is sent back to work after its answer has failed a check.
const MAX_CHECK_ROUNDS: u32 = 5;
/// The most uploads that are remembered for the next reminder. The reminder names far fewer.
const MAX_UPLOADS: usize = 1000;
const NOT_ISOLATED: &str = "the agent is not isolated";
const WRONG_PHASE: &str = "the agent is in another phase";

/// The state of the main agent or of one running subagent, like a frame of a call stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentFrame {
    /// The names that lead from the main agent to this agent. The list is empty for the main agent.
    pub agent: Vec<String>,
    /// The fork that the agent works on: its own, or that of an agent above it. Without one, it works on the thread's files.
    pub fork: Option<ForkId>,
    /// Present if the agent is isolated.
    pub own_fork: Option<FileFork>,
    /// Say where the changes of this agent, and of those below it, were saved as the execution was ending.
    pub(super) set_aside_notes: Vec<String>,
    pub setup: Arc<AgentSetup>,
    pub history: ModelHistory,
    /// The names of the catalog's tools that the agent has loaded, and that the model is offered.
    pub loaded_tools: Vec<String>,
    /// The paths of the files that the agent has handed to a supervisor.
    pub handed_files: Vec<String>,
    /// The files that the thread's owner has written and the model has not been told about. Each has the position of
    /// its entry and its agent path.
    pub uploads: Vec<(JournalPosition, String)>,
    /// The steps that the thread's owner has taken back since the model was last told, each with its entry's position.
    pub reverts: Vec<(JournalPosition, RevertedStep)>,
    /// The background processes that have been lost since the model was last told.
    pub lost_processes: Vec<LostProcess>,
    pub recent_steps: RecentAgentSteps,
    /// The number of replies in this execution.
    pub steps: u32,
    /// Whether, since the last reply, an execution has failed because a provider refused its request.
    pub was_refused: bool,
    /// Stands for the sign-in that the agent waits for before its model is asked. The model has made no such call.
    pub(super) sign_in: Option<OpenToolCall>,
    /// When a request for this step first failed, in milliseconds since 1970.
    failing_since_ms: Option<i64>,
    /// The end of a wait during which the thread needs no node, in milliseconds since 1970.
    retry_at_ms: Option<i64>,
    todos: Vec<Todo>,
    /// How many answers in this execution did not fit `response_format`.
    corrections: u32,
    /// How many times the model has been sent back to work since an answer last passed the checks.
    check_rounds: u32,
    phase: FramePhase,
}

/// What an agent is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum FramePhase {
    #[default]
    Idle,
    /// The agent is asking its model, or is about to.
    Asking(ModelRetry),
    /// The lease holder stopped while it may have been asking the model. Subscribers must be told to drop the text that
    /// they saw.
    AskingInterruptedByCrash(ModelRetry),
    /// The calls of the agent's last reply do not all have results yet.
    Calling(CallBatch),
    /// The agent has an answer, which its `before_stop` hooks have yet to pass.
    Checking {
        output: String,
        structured: Option<Value>,
    },
    Finished(ExecutionOutcome),
}

impl AgentFrame {
    pub(super) fn new(agent: Vec<String>) -> Self {
        Self { agent, ..Self::default() }
    }

    pub(super) fn batch(&self) -> Option<&CallBatch> {
        if let FramePhase::Calling(batch) = &self.phase { Some(batch) } else { None }
    }

    pub(super) fn batch_mut(&mut self) -> Option<&mut CallBatch> {
        if let FramePhase::Calling(batch) = &mut self.phase { Some(batch) } else { None }
    }

    /// Returns how the agent's work ended, if it has ended.
    pub fn outcome(&self) -> Option<&ExecutionOutcome> {
        if let FramePhase::Finished(outcome) = &self.phase { Some(outcome) } else { None }
    }

    /// Returns the agent's answer, if checking that answer is the agent's next step.
    pub fn unchecked_answer(&self) -> Option<&str> {
        if let FramePhase::Checking { output, .. } = &self.phase { Some(output) } else { None }
    }

    /// Returns how the model is to be asked, if asking the model is the agent's next step.
    pub(super) fn next_request(&self) -> Option<&ModelRetry> {
        if let FramePhase::Asking(retry) = &self.phase { Some(retry) } else { None }
    }

    /// Returns when the model may be asked again, if that time is still to come.
    pub(super) fn retry_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.next_request().and(self.retry_at_ms).map(Timestamp).filter(|until| now < *until)
    }

    /// Returns for how long the requests for this step have been failing.
    pub fn failing_for(&self, now: Timestamp) -> Duration {
        let milliseconds = self.failing_since_ms.map_or(0, |since| now.0.saturating_sub(since));
        Duration::from_millis(milliseconds.try_into().unwrap_or_default())
    }

    /// Begins an execution or a subagent's task. An execution without input continues the previous execution, and keeps
    /// the tools that were loaded.
    pub(super) fn begin(
        &mut self,
        input: impl ExactSizeIterator<Item = Arc<ConversationTurn>>,
        setup: Arc<AgentSetup>,
    ) {
        let has_input = input.len() > 0;
        if has_input {
            self.loaded_tools.clear();
        }
        self.history.begin(has_input);
        self.history.add_input(input);
        self.setup = setup;
        self.steps = 0;
        self.recent_steps.clear();
        self.corrections = 0;
        self.check_rounds = 0;
        self.forget_failures();
        self.phase = self.next_step();
    }

    fn forget_failures(&mut self) {
        self.failing_since_ms = None;
        self.retry_at_ms = None;
    }

    pub(super) fn note_upload(&mut self, position: JournalPosition, path: &str) {
        self.uploads.retain(|(_, earlier)| earlier != path);
        if self.uploads.len() < MAX_UPLOADS {
            self.uploads.push((position, path.into()));
        }
    }

    /// Adds input to the conversation. An agent that had its answer ready takes another step. An agent that has failed
    /// or is being cancelled only keeps the input.
    pub(super) fn add_input(&mut self, input: impl Iterator<Item = Arc<ConversationTurn>>) -> TransitionResult {
        match self.phase {
            FramePhase::Calling(_) => return Err("a call has no result"),
            FramePhase::Checking { .. } | FramePhase::Finished(ExecutionOutcome::Completed { .. }) => {
                self.phase = self.next_step()
            }
            _ => {}
        }
        self.history.add_input(input);
        self.recent_steps.clear();
        Ok(())
    }

    /// Makes the agent idle. Every call must have its result by now.
    pub(super) fn end(&mut self) -> TransitionResult {
        self.sign_in = None;
        match std::mem::take(&mut self.phase) {
            FramePhase::Calling(_) => Err("a call has no result"),
            _ => Ok(()),
        }
    }

    /// Makes the agent idle although calls are open, and adds the results that exist to the history.
    pub(super) fn keep_finished_results(&mut self) {
        if let FramePhase::Calling(batch) = std::mem::take(&mut self.phase) {
            self.history.turns.extend(batch.finished_results());
        }
    }

    /// Notes that the lease holder stopped during whatever the agent was doing.
    pub(super) fn note_crash(&mut self) {
        match &mut self.phase {
            FramePhase::Asking(retry) => self.phase = FramePhase::AskingInterruptedByCrash(retry.clone()),
            FramePhase::Calling(batch) => batch.note_crash(),
            _ => {}
        }
    }

    /// Applies an entry about this agent.
    pub(super) fn apply(&mut self, fact: &JournalFact, position: JournalPosition, now: Timestamp) -> TransitionResult {
        match fact {
            JournalFact::ModelReplied { reply, call, plans, direct, answer, converted, reminder, .. } => {
                self.replay_request_changes(reminder.as_ref())?;
                self.history.add_reply(ConversationTurn::Assistant(reply.clone()), call.usage);
                self.steps += 1;
                self.was_refused = false;
                self.forget_failures();
                self.phase = if reply.calls().next().is_some() {
                    FramePhase::Calling(CallBatch::new(position, reply, plans, converted, *direct)?)
                } else {
                    self.phase_after_answer(reply.text(), answer.as_ref())
                };
            }
            JournalFact::ModelFailed { .. }
                if !matches!(self.phase, FramePhase::Asking(_) | FramePhase::AskingInterruptedByCrash(_)) =>
            {
                return Err(WRONG_PHASE);
            }
            JournalFact::ModelFailed { retry: Some(retry), window, .. } => self.schedule_retry(retry, *window, now),
            JournalFact::ModelFailed { retry: None, message, retryable, refused, .. } => {
                self.was_refused |= refused;
                let code = ExecutionErrorCode::ModelError;
                let error = ExecutionError { code, message: message.clone(), retryable: *retryable };
                self.phase = FramePhase::Finished(ExecutionOutcome::Failed { error });
            }
            JournalFact::ModelCut { .. } => {
                self.require_request()?;
            }
            JournalFact::LoopDetected { message } => {
                self.require_request()?;
                self.phase = failed_phase(ExecutionErrorCode::LoopDetected, message.clone());
            }
            JournalFact::CheckPassed {} => {
                let FramePhase::Checking { output, structured } = std::mem::take(&mut self.phase) else {
                    return Err(WRONG_PHASE);
                };
                self.check_rounds = 0;
                self.phase = FramePhase::Finished(ExecutionOutcome::Completed { output, structured });
            }
            JournalFact::CheckFailed { text, .. } => self.apply_failed_check(text)?,
            JournalFact::ModelStopped { text, .. } => {
                self.require_request()?;
                if !text.is_empty() {
                    self.history.turns.push(Arc::new(ConversationTurn::Assistant(AssistantReply::from_text(text))));
                }
                self.phase = FramePhase::Finished(ExecutionOutcome::Cancelled {});
            }
            JournalFact::Compacted { dropped, summary, .. } => self.apply_summary(*dropped, summary)?,
            JournalFact::TodosUpdated { todos } => self.todos.clone_from(todos),
            JournalFact::CallStarted { call_id, undoable, .. } => self.require_batch()?.start(call_id, *undoable)?,
            JournalFact::NetworkUsed { call_id } => self.require_batch()?.note_network_use(call_id)?,
            JournalFact::WorkerCallQueued { call_id } => self.require_batch()?.await_worker(call_id)?,
            JournalFact::PreviewOutdated { call_id } => self.require_batch()?.ask_again(call_id)?,
            JournalFact::CallStopped { call_id, cause, hosts } => self.require_batch()?.stop(call_id, cause, hosts)?,
            JournalFact::UserAsked { call_id: Some(id), request } => self.require_batch()?.ask_user(id, request)?,
            JournalFact::UserAsked { call_id: None, request } => {
                self.require_request()?;
                self.sign_in = Some(OpenToolCall {
                    id: format!("holdfast_sign_in_{}", position.0),
                    name: request.server().into(),
                    user_request: Some(request.clone()),
                    ..OpenToolCall::default()
                });
            }
            JournalFact::PreviewsAdvanced { targets } => {
                let batch = self.require_batch()?;
                for (call_id, target) in targets {
                    batch.note_preview(call_id, Some(target));
                }
            }
            JournalFact::ToolsLoaded { names } => {
                self.require_batch()?;
                self.loaded_tools.clone_from(names);
            }
            JournalFact::FilesHanded { paths } => {
                self.require_batch()?;
                self.handed_files.extend(paths.iter().cloned());
            }
            JournalFact::ForkChanged { root } => self.own_fork.as_mut().ok_or(NOT_ISOLATED)?.root = *root,
            JournalFact::ForkSetAside { note } => {
                self.own_fork.as_mut().ok_or(NOT_ISOLATED)?.is_set_aside = true;
                self.set_aside_notes.extend(note.clone());
            }
            JournalFact::CallFinished { result } => self.finish_call(result)?,
            // The state or the frame tree handles these entries, and does not pass them on.
            JournalFact::Requested(_)
            | JournalFact::ClientDeclared(_)
            | JournalFact::Started { .. }
            | JournalFact::Steered { .. }
            | JournalFact::InputTaken { .. }
            | JournalFact::Delegated { .. }
            | JournalFact::RemoteTaskOpened(_)
            | JournalFact::ProcessStarted { .. }
            | JournalFact::ProcessEnded { .. }
            | JournalFact::OutputCaptured { .. }
            | JournalFact::FilesChanged {}
            | JournalFact::Uploaded { .. }
            | JournalFact::Reverted(_)
            | JournalFact::ApprovalEnded { .. }
            | JournalFact::StoreSeen { .. }
            | JournalFact::Seeded { .. }
            | JournalFact::Staging(_)
            | JournalFact::ChangesReturned { .. }
            | JournalFact::Warned { .. }
            | JournalFact::Paused { .. }
            | JournalFact::Decided { .. }
            | JournalFact::CancelRequested {}
            | JournalFact::Aborted { .. }
            | JournalFact::Recovered { .. }
            | JournalFact::Ended(_)
            | JournalFact::Rewound { .. } => return Err(WRONG_PHASE),
        }
        Ok(())
    }

    /// Records a call's result. After the last result of a reply, the agent goes on to its next step.
    pub(super) fn finish_call(&mut self, result: &ToolResult) -> TransitionResult {
        let batch = self.require_batch()?;
        let Some(results) = batch.finish(result)? else { return Ok(()) };
        self.phase = if batch.is_direct()
            && let Some(output) = direct_output(&results)
        {
            self.phase_with_answer(output, None)
        } else {
            self.next_step()
        };
        if let Some(ConversationTurn::Assistant(reply)) = self.history.turns.last().map(Arc::as_ref) {
            self.recent_steps.record(reply, &results);
        }
        self.history.turns.extend(results);
        Ok(())
    }

    /// Returns the calls of the last reply, or an error if the agent is not running calls.
    pub(super) fn require_batch(&mut self) -> TransitionResult<&mut CallBatch> {
        self.batch_mut().ok_or(WRONG_PHASE)
    }

    /// Returns how the model is being asked, or an error if the agent is not asking the model.
    fn require_request(&self) -> TransitionResult<&ModelRetry> {
        self.next_request().ok_or(WRONG_PHASE)
    }

    /// Makes the same changes to the history, in the same order, as the driver made for the request that succeeded.
    fn replay_request_changes(&mut self, reminder: Option<&ModelReminder>) -> TransitionResult {
        for repair in self.require_request()?.repairs_in_force() {
            self.history.repair(repair);
        }
        if let Some(reminder) = reminder {
            self.history.add_reminder(reminder);
            self.uploads.retain(|(uploaded_at, _)| Some(*uploaded_at) > reminder.uploads_until);
            self.reverts.retain(|(reverted_at, _)| Some(*reverted_at) > reminder.reverts_until);
            self.lost_processes.retain(|lost| Some(lost.lost_at) > reminder.losses_until);
        }
        Ok(())
    }

    /// `overflowed_window` is the context window to summarise for, if the failed request was too long.
    fn schedule_retry(&mut self, retry: &ModelRetry, overflowed_window: Option<u64>, now: Timestamp) {
        if let Some(window) = overflowed_window {
            self.history.note_overflow(window);
        }
        self.history.summary_failed |= retry.summary_failed;
        self.failing_since_ms.get_or_insert(now.0);
        if retry.waits_durably() {
            self.retry_at_ms = Some(now.0.saturating_add_unsigned(retry.delay_ms));
        }
        self.phase = FramePhase::Asking(retry.clone());
    }

    /// Replaces the first turns with a summary. The step then starts its retries afresh, but stays with the same model.
    fn apply_summary(&mut self, dropped: usize, summary: &str) -> TransitionResult {
        let retry = self.require_request()?;
        let at = RetryProgress { model: retry.at.model, outages: retry.at.outages, ..RetryProgress::default() };
        self.phase =
            FramePhase::Asking(ModelRetry { at, assumed_overflow: retry.assumed_overflow, ..ModelRetry::default() });
        self.forget_failures();
        self.history.compact(dropped, summary, &self.todos)
    }

    /// Returns the next fact about this agent that needs no effect. `can_widen` says whether the execution has room
    /// for one more call beside those that are running.
    pub(super) fn decide(&self, driver: DriverStatus, can_widen: bool) -> Option<JournalFact> {
        match &self.phase {
            FramePhase::AskingInterruptedByCrash(retry) => Some(JournalFact::ModelFailed {
                call: None,
                message: "the server stopped before the reply was complete".into(),
                retryable: true,
                // The wait is either over, or still known from the entry that began it.
                retry: Some(ModelRetry { delay_ms: 0, ..retry.clone() }),
                window: None,
                refused: false,
            }),
            FramePhase::Calling(batch) => batch.decide(driver, can_widen),
            _ => None,
        }
    }

    /// Returns the phase that follows a reply without calls. After an invalid answer, this asks the model to correct
    /// it.
    fn phase_after_answer(&mut self, output: String, answer: Option<&StructuredAnswer>) -> FramePhase {
        match answer {
            None => self.phase_with_answer(output, None),
            Some(StructuredAnswer::Valid(value)) => self.phase_with_answer(output, Some(value.clone())),
            Some(StructuredAnswer::Invalid(why)) if self.corrections == MAX_CORRECTIONS => failed_phase(
                ExecutionErrorCode::InvalidOutput,
                format!("the answer does not fit response_format: {why}"),
            ),
            Some(StructuredAnswer::Invalid(why)) => {
                self.corrections += 1;
                let correction =
                    format!("Your answer does not fit the schema: {why}\nAnswer again, with the JSON alone.");
                self.history.turns.push(Arc::new(ConversationTurn::User(vec![TurnBlock::Text(correction)])));
                self.next_step()
            }
        }
    }

    /// Returns the phase of an agent that has an answer of the right form.
    fn phase_with_answer(&self, output: String, structured: Option<Value>) -> FramePhase {
        if self.setup.checks_answer {
            return FramePhase::Checking { output, structured };
        }
        FramePhase::Finished(ExecutionOutcome::Completed { output, structured })
    }

    /// Sends the model back to work, unless its rounds are used up. The check's text joins the history either way, so
    /// that the thread's next execution knows what is wrong.
    fn apply_failed_check(&mut self, text: &str) -> TransitionResult {
        self.unchecked_answer().ok_or(WRONG_PHASE)?;
        self.history.turns.push(Arc::new(ConversationTurn::User(vec![TurnBlock::Text(text.into())])));
        self.phase = if self.check_rounds == MAX_CHECK_ROUNDS {
            let message = format!("the agent was sent back to work {MAX_CHECK_ROUNDS} times, in vain. {text}");
            failed_phase(ExecutionErrorCode::CheckFailed, message)
        } else {
            self.check_rounds += 1;
            self.next_step()
        };
        Ok(())
    }

    /// Returns the phase in which the model is asked again, or a failure if the agent has no steps left.
    fn next_step(&self) -> FramePhase {
        if self.steps < self.setup.max_steps {
            return FramePhase::Asking(ModelRetry::default());
        }
        let message = format!(
            "the agent made {} model calls without finishing; raise limits.max_steps, or send another message to go on",
            self.steps
        );
        failed_phase(ExecutionErrorCode::StepLimit, message)
    }
}

fn failed_phase(code: ExecutionErrorCode, message: String) -> FramePhase {
    FramePhase::Finished(ExecutionOutcome::Failed { error: ExecutionError::permanent(code, message) })
}

/// Returns the results joined into an answer, if all the calls succeeded.
fn direct_output(results: &[Arc<ConversationTurn>]) -> Option<String> {
    let text = |turn: &Arc<ConversationTurn>| match &**turn {
        ConversationTurn::Tool(result) if result.error.is_none() => Some(join_text_blocks(&result.content)),
        _ => None,
    };
    Some(results.iter().map(text).collect::<Option<Vec<_>>>()?.join("\n"))
}
