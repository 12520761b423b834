//! One agent's conversation, and where it stands in the loop of asking the model and running its calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::{Applied, Circumstances, History};
use crate::journal::{Answer, Fact, Outcome, Retry, Setup};
use crate::protocol::{Block, Decision, ExecutionError, ExecutionErrorCode, Position, Reply, Turn, text_of};

/// How often the model may try again after an answer that breaks the agent's `response_format`.
const MAX_CORRECTIONS: u32 = 3;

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
    /// Replies in this execution.
    steps: u32,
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

    pub(super) fn asking(&self) -> Option<Retry> {
        if let Phase::Asking(retry) = self.phase { Some(retry) } else { None }
    }

    pub(super) fn begin(&mut self, input: impl Iterator<Item = Arc<Turn>>, setup: Arc<Setup>) {
        self.history.begin();
        self.history.hear(input);
        (self.setup, self.loaded, self.steps, self.corrections) = (setup, Vec::new(), 0, 0);
        self.phase = self.next_step();
    }

    /// An agent that had its answer ready goes on. One that has failed or is being cancelled only keeps the input.
    pub(super) fn listen(&mut self, input: impl Iterator<Item = Arc<Turn>>) -> Applied {
        match self.phase {
            Phase::Calling(_) => return Err("a call has no result"),
            Phase::Asking(ref mut retry) => retry.delay_ms = 0,
            Phase::Finished(Outcome::Completed { .. }) => self.phase = self.next_step(),
            _ => {}
        }
        self.history.hear(input);
        Ok(())
    }

    pub(super) fn end(&mut self) -> Applied {
        match std::mem::take(&mut self.phase) {
            Phase::Calling(_) => Err("a call has no result"),
            _ => Ok(()),
        }
    }

    pub(super) fn cut(&mut self) {
        match &mut self.phase {
            Phase::Asking(retry) => self.phase = Phase::Cut(*retry),
            Phase::Calling(batch) => batch.cut(),
            _ => {}
        }
    }

    pub(super) fn take_decisions(&mut self, decisions: &BTreeMap<String, Decision>) -> Applied {
        self.batch_mut().map_or(Ok(()), |batch| batch.take_decisions(decisions))
    }

    pub(super) fn apply(&mut self, fact: &Fact, position: Position) -> Applied {
        match (&mut self.phase, fact) {
            (Phase::Asking(_), Fact::ModelReplied { reply, call, plans, direct, answer, .. }) => {
                self.steps += 1;
                self.history.reply(Turn::Assistant(reply.clone()), call.usage);
                self.phase = match reply.calls().next() {
                    Some(_) => Phase::Calling(Batch::new(position, reply, plans, *direct)?),
                    None => self.conclude(reply.text(), answer.as_ref()),
                };
            }
            (Phase::Asking(_) | Phase::Cut(_), Fact::ModelFailed { message, retryable, retry, window, .. }) => {
                window.iter().for_each(|window| self.history.overflow(*window));
                let code = ExecutionErrorCode::ModelError;
                let error = ExecutionError { code, message: message.clone(), retryable: *retryable };
                self.phase = retry.map_or(Phase::Finished(Outcome::Failed { error }), Phase::Asking);
            }
            (Phase::Asking(_), Fact::ModelStopped { text, .. }) => {
                if !text.is_empty() {
                    self.history.turns.push(Arc::new(Turn::Assistant(Reply::from_text(text))));
                }
                self.phase = Phase::Finished(Outcome::Cancelled {});
            }
            (Phase::Asking(retry), Fact::Compacted { dropped, summary, .. }) => {
                retry.delay_ms = 0;
                self.history.compact(*dropped, summary)?;
            }
            (Phase::Calling(batch), Fact::CallStarted { call_id, undoable, .. }) => batch.start(call_id, *undoable)?,
            (Phase::Calling(_), Fact::ToolsLoaded { names }) => self.loaded.clone_from(names),
            (Phase::Calling(_), Fact::FilesHanded { paths }) => self.handed.extend(paths.iter().cloned()),
            (Phase::Calling(batch), Fact::CallFinished { result }) => {
                if let Some(results) = batch.finish(result)? {
                    self.phase = match batch.is_direct().then(|| direct_output(&results)).flatten() {
                        Some(output) => Phase::Finished(Outcome::Completed { output, structured: None }),
                        None => self.next_step(),
                    };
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
                retry: Some(*retry),
                window: None,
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
