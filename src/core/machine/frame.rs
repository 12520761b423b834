//! One agent's conversation, and where it stands in the loop of asking the model and running its calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::loops::RecentSteps;
use super::{Applied, Circumstances, History};
use crate::core::journal::{Answer, Fact, Outcome, Retry, Setup};
use crate::core::protocol::{
    Block, Decision, ExecutionError, ExecutionErrorCode, Position, Reply, Timestamp, Todo, Try, Turn, text_of,
};

/// How often the model may try again after an answer that breaks the agent's `response_format`.
const MAX_CORRECTIONS: u32 = 3;
/// The most uploads that wait to be told of. The model is given far fewer names.
const MAX_UPLOADS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// The names that lead from the main agent to this one. The main agent's is empty.
    pub agent: Vec<String>,
    pub setup: Arc<Setup>,
    pub history: History,
    /// The catalog's tools that are on offer.
    pub loaded: Vec<String>,
    /// The files that it has handed to a supervisor.
    pub handed: Vec<String>,
    /// The files that the thread's owner has written and the model has not been told of, each after its entry.
    pub uploads: Vec<(Position, String)>,
    pub recent_steps: RecentSteps,
    /// Replies in this execution.
    pub steps: u32,
    /// Whether an execution has failed, because a provider refused its request, since the last reply.
    pub was_refused: bool,
    /// When the requests for this step first failed. This and the next are in milliseconds since 1970.
    failing_since: Option<i64>,
    /// The end of a wait for which the thread needs no node.
    waits_until: Option<i64>,
    plan: Vec<Todo>,
    corrections: u32,
    phase: Phase,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Idle,
    Asking(Retry),
    /// The holder stopped while it may have been asking. Subscribers must be told to drop what they saw.
    Cut(Retry),
    Calling(Batch),
    Finished(Outcome),
}

impl Frame {
    pub(super) fn of(agent: Vec<String>) -> Self {
        Self { agent, ..Self::default() }
    }

    pub(super) fn batch(&self) -> Option<&Batch> {
        if let Phase::Calling(batch) = &self.phase { Some(batch) } else { None }
    }

    pub(super) fn batch_mut(&mut self) -> Option<&mut Batch> {
        if let Phase::Calling(batch) = &mut self.phase { Some(batch) } else { None }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        if let Phase::Finished(outcome) = &self.phase { Some(outcome) } else { None }
    }

    pub(super) fn asking(&self) -> Option<&Retry> {
        if let Phase::Asking(retry) = &self.phase { Some(retry) } else { None }
    }

    /// When the model may be asked again, if that is still to come.
    pub(super) fn waits_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.asking().and(self.waits_until).map(Timestamp).filter(|until| now < *until)
    }

    /// For how long the requests for this step have been failing.
    pub fn failing_for(&self, now: Timestamp) -> Duration {
        let milliseconds = self.failing_since.map_or(0, |since| now.0.saturating_sub(since));
        Duration::from_millis(milliseconds.try_into().unwrap_or_default())
    }

    /// An execution without input goes on from the one before, with the tools that it had loaded.
    pub(super) fn begin(&mut self, input: impl ExactSizeIterator<Item = Arc<Turn>>, setup: Arc<Setup>) {
        let has_input = input.len() > 0;
        if has_input {
            self.loaded.clear();
        }
        self.history.begin(has_input);
        self.history.hear(input);
        self.setup = setup;
        self.steps = 0;
        self.recent_steps.clear();
        self.corrections = 0;
        self.forget_failures();
        self.phase = self.next_step();
    }

    fn forget_failures(&mut self) {
        self.failing_since = None;
        self.waits_until = None;
    }

    pub(super) fn note_upload(&mut self, position: Position, path: &str) {
        self.uploads.retain(|(_, earlier)| earlier != path);
        if self.uploads.len() < MAX_UPLOADS {
            self.uploads.push((position, path.into()));
        }
    }

    /// An agent that had its answer ready goes on. One that has failed or is being cancelled only keeps the input.
    pub(super) fn listen(&mut self, input: impl Iterator<Item = Arc<Turn>>) -> Applied {
        match self.phase {
            Phase::Calling(_) => return Err("a call has no result"),
            Phase::Finished(Outcome::Completed { .. }) => self.phase = self.next_step(),
            _ => {}
        }
        self.history.hear(input);
        self.recent_steps.clear();
        Ok(())
    }

    pub(super) fn end(&mut self) -> Applied {
        match std::mem::take(&mut self.phase) {
            Phase::Calling(_) => Err("a call has no result"),
            _ => Ok(()),
        }
    }

    pub(super) fn keep_finished_results(&mut self) {
        if let Phase::Calling(batch) = std::mem::take(&mut self.phase) {
            self.history.turns.extend(batch.finished_results());
        }
    }

    pub(super) fn cut(&mut self) {
        match &mut self.phase {
            Phase::Asking(retry) => self.phase = Phase::Cut(retry.clone()),
            Phase::Calling(batch) => batch.cut(),
            _ => {}
        }
    }

    pub(super) fn take_decisions(&mut self, decisions: &BTreeMap<String, Decision>) -> Applied {
        self.batch_mut().map_or(Ok(()), |batch| batch.take_decisions(decisions))
    }

    pub(super) fn apply(&mut self, fact: &Fact, position: Position, now: Timestamp) -> Applied {
        match (&mut self.phase, fact) {
            (
                Phase::Asking(retry),
                Fact::ModelReplied { reply, call, plans, direct, answer, converted, reminder, .. },
            ) => {
                // The request was made with these repairs and this reminder, in this order.
                for repair in retry.repairs_in_force() {
                    self.history.repair(repair);
                }
                if let Some(reminder) = reminder {
                    self.history.remind(reminder);
                    self.uploads.retain(|(uploaded, _)| Some(*uploaded) > reminder.uploads_until);
                }
                self.history.reply(Turn::Assistant(reply.clone()), call.usage);
                self.steps += 1;
                self.was_refused = false;
                self.forget_failures();
                self.phase = match reply.calls().next() {
                    Some(_) => Phase::Calling(Batch::new(position, reply, plans, converted, *direct)?),
                    None => self.conclude(reply.text(), answer.as_ref()),
                };
            }
            (Phase::Asking(_) | Phase::Cut(_), Fact::ModelFailed { retry: Some(retry), window, .. }) => {
                window.iter().for_each(|window| self.history.overflow(*window));
                self.history.summary_failed |= retry.summary_failed;
                self.failing_since.get_or_insert(now.0);
                if retry.waits_durably() {
                    self.waits_until = Some(now.0.saturating_add_unsigned(retry.delay_ms));
                }
                self.phase = Phase::Asking(retry.clone());
            }
            (Phase::Asking(_) | Phase::Cut(_), Fact::ModelFailed { retry: None, message, retryable, refused, .. }) => {
                self.was_refused |= refused;
                let code = ExecutionErrorCode::ModelError;
                let error = ExecutionError { code, message: message.clone(), retryable: *retryable };
                self.phase = Phase::Finished(Outcome::Failed { error });
            }
            (Phase::Asking(_), Fact::ModelCut { .. }) => {}
            (Phase::Asking(_), Fact::LoopDetected { message }) => {
                self.phase = failed(ExecutionErrorCode::LoopDetected, message.clone());
            }
            (Phase::Asking(_), Fact::ModelStopped { text, .. }) => {
                if !text.is_empty() {
                    self.history.turns.push(Arc::new(Turn::Assistant(Reply::from_text(text))));
                }
                self.phase = Phase::Finished(Outcome::Cancelled {});
            }
            (Phase::Asking(retry), Fact::Compacted { dropped, summary, .. }) => {
                let at = Try { model: retry.at.model, outages: retry.at.outages, ..Try::default() };
                *retry = Retry { at, assumed_overflow: retry.assumed_overflow, ..Retry::default() };
                self.forget_failures();
                self.history.compact(*dropped, summary, &self.plan)?;
            }
            (_, Fact::TodosUpdated { todos }) => self.plan.clone_from(todos),
            (Phase::Calling(batch), Fact::CallStarted { call_id, undoable, .. }) => batch.start(call_id, *undoable)?,
            (Phase::Calling(batch), Fact::PreviewOutdated { call_id }) => batch.ask_again(call_id)?,
            (Phase::Calling(batch), Fact::PreviewsAdvanced { targets }) => {
                targets.iter().for_each(|(call_id, target)| batch.note_preview(call_id, Some(target)));
            }
            (Phase::Calling(_), Fact::ToolsLoaded { names }) => self.loaded.clone_from(names),
            (Phase::Calling(_), Fact::FilesHanded { paths }) => self.handed.extend(paths.iter().cloned()),
            (Phase::Calling(batch), Fact::CallFinished { result }) => {
                if let Some(results) = batch.finish(result)? {
                    self.phase = match batch.is_direct().then(|| direct_output(&results)).flatten() {
                        Some(output) => Phase::Finished(Outcome::Completed { output, structured: None }),
                        None => self.next_step(),
                    };
                    if let Some(Turn::Assistant(reply)) = self.history.turns.last().map(Arc::as_ref) {
                        self.recent_steps.record(reply, &results);
                    }
                    self.history.turns.extend(results);
                }
            }
            _ => return Err("the agent is in another phase"),
        }
        Ok(())
    }

    pub(super) fn decide(&self, circumstances: Circumstances) -> Option<Fact> {
        match &self.phase {
            Phase::Cut(retry) => Some(Fact::ModelFailed {
                call: None,
                message: "the server stopped before the reply was complete".into(),
                retryable: true,
                // The wait is over, or is still known from the entry that began it.
                retry: Some(Retry { delay_ms: 0, ..retry.clone() }),
                window: None,
                refused: false,
            }),
            Phase::Calling(batch) => batch.decide(circumstances),
            _ => None,
        }
    }

    /// What follows a reply without calls.
    fn conclude(&mut self, output: String, answer: Option<&Answer>) -> Phase {
        match answer {
            None => Phase::Finished(Outcome::Completed { output, structured: None }),
            Some(Answer::Valid(value)) => {
                Phase::Finished(Outcome::Completed { output, structured: Some(value.clone()) })
            }
            Some(Answer::Invalid(why)) if self.corrections == MAX_CORRECTIONS => {
                failed(ExecutionErrorCode::InvalidOutput, format!("the answer does not fit response_format: {why}"))
            }
            Some(Answer::Invalid(why)) => {
                self.corrections += 1;
                let correction =
                    format!("Your answer does not fit the schema: {why}\nAnswer again, with the JSON alone.");
                self.history.turns.push(Arc::new(Turn::User(vec![Block::Text(correction)])));
                self.next_step()
            }
        }
    }

    fn next_step(&self) -> Phase {
        match self.steps < self.setup.max_steps {
            true => Phase::Asking(Retry::default()),
            false => failed(
                ExecutionErrorCode::StepLimit,
                format!(
                    "the agent made {} model calls without finishing; raise limits.max_steps, or send another message to go on",
                    self.steps
                ),
            ),
        }
    }
}

fn failed(code: ExecutionErrorCode, message: String) -> Phase {
    Phase::Finished(Outcome::Failed { error: ExecutionError::lasting(code, message) })
}

/// The results as an answer, if they all succeeded.
fn direct_output(results: &[Arc<Turn>]) -> Option<String> {
    let text = |turn: &Arc<Turn>| match &**turn {
        Turn::Tool(result) if result.error.is_none() => Some(text_of(&result.content)),
        _ => None,
    };
    Some(results.iter().map(text).collect::<Option<Vec<_>>>()?.join("\n"))
}
