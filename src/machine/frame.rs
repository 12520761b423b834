//! One agent's conversation, and where it stands in the loop of asking the model and running its calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::batch::Batch;
use super::{Applied, Circumstances, Effect};
use crate::journal::{Fact, FrameId, Outcome, Retry};
use crate::protocol::{Decision, ExecutionError, ExecutionErrorCode, Position, Reply, Turn};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Frame {
    turns: Vec<Arc<Turn>>,
    /// Replies in this execution.
    steps: u32,
    max_steps: u32,
    phase: Phase,
}

#[derive(Clone, Debug, Default, PartialEq)]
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
    pub fn turns(&self) -> &[Arc<Turn>] {
        &self.turns
    }

    pub fn batch(&self) -> Option<&Batch> {
        match &self.phase {
            Phase::Calling(batch) => Some(batch),
            _ => None,
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match &self.phase {
            Phase::Finished(outcome) => Some(outcome.clone()),
            _ => None,
        }
    }

    pub fn begin(&mut self, input: impl Iterator<Item = Arc<Turn>>, max_steps: u32) {
        self.turns.extend(input);
        (self.steps, self.max_steps) = (0, max_steps);
        self.phase = self.next_step();
    }

    pub fn end(&mut self) -> Applied {
        match std::mem::take(&mut self.phase) {
            Phase::Calling(_) => Err("a call has no result"),
            _ => Ok(()),
        }
    }

    pub fn cut(&mut self) {
        match &mut self.phase {
            Phase::Asking(retry) => self.phase = Phase::Cut(*retry),
            Phase::Calling(batch) => batch.cut(),
            _ => {}
        }
    }

    pub fn forbid_undoing(&mut self) {
        if let Phase::Calling(batch) = &mut self.phase {
            batch.forbid_undoing();
        }
    }

    pub fn take_decisions(&mut self, decisions: &BTreeMap<String, Decision>) -> Applied {
        match &mut self.phase {
            Phase::Calling(batch) => batch.take_decisions(decisions),
            _ => Ok(()),
        }
    }

    pub fn apply(&mut self, fact: &Fact, position: Position) -> Applied {
        match (&mut self.phase, fact) {
            (Phase::Asking(_), Fact::ModelReplied { reply, plans, .. }) => {
                self.steps += 1;
                self.turns.push(Arc::new(Turn::Assistant(reply.clone())));
                self.phase = match reply.calls().next() {
                    Some(_) => Phase::Calling(Batch::new(position, reply, plans)?),
                    None => Phase::Finished(Outcome::Completed { output: reply.text() }),
                };
            }
            (Phase::Asking(_) | Phase::Cut(_), Fact::ModelFailed { message, retryable, retry, .. }) => {
                let code = ExecutionErrorCode::ModelError;
                let error = ExecutionError { code, message: message.clone(), retryable: *retryable };
                self.phase = retry.map_or(Phase::Finished(Outcome::Failed { error }), Phase::Asking);
            }
            (Phase::Asking(_), Fact::ModelStopped { text, .. }) => {
                if !text.is_empty() {
                    self.turns.push(Arc::new(Turn::Assistant(Reply::from_text(text))));
                }
                self.phase = Phase::Finished(Outcome::Cancelled {});
            }
            (Phase::Calling(batch), Fact::CallStarted { call_id, undoable, .. }) => batch.start(call_id, *undoable)?,
            (Phase::Calling(batch), Fact::CallFinished { result }) => {
                if let Some(results) = batch.finish(result)? {
                    self.turns.extend(results);
                    self.phase = self.next_step();
                }
            }
            _ => return Err("the agent is in another phase"),
        }
        Ok(())
    }

    pub fn decide(&self, circumstances: Circumstances) -> Option<Fact> {
        match &self.phase {
            Phase::Cut(retry) => Some(Fact::ModelFailed {
                call: None,
                message: "the server stopped before the reply was complete".into(),
                retryable: true,
                retry: Some(*retry),
            }),
            Phase::Calling(batch) => batch.decide(circumstances),
            _ => None,
        }
    }

    pub fn effects(&self, frame: FrameId) -> Vec<Effect> {
        match &self.phase {
            Phase::Asking(retry) => vec![Effect::AskModel { frame, retry: *retry }],
            Phase::Calling(batch) => batch.running().map(|id| Effect::RunCall { frame, call_id: id.into() }).collect(),
            _ => Vec::new(),
        }
    }

    fn next_step(&self) -> Phase {
        if self.steps < self.max_steps {
            return Phase::Asking(Retry::default());
        }
        let message = format!(
            "the agent made {} model calls without finishing; raise limits.max_steps, or send another message to go on",
            self.steps
        );
        Phase::Finished(Outcome::Failed { error: ExecutionError::lasting(ExecutionErrorCode::StepLimit, message) })
    }
}
