//! Pairs the entry that ends a piece of work with the one that began it, whichever node wrote that.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Telemetry;
use crate::core::journal::{Fact, FrameId, Milliseconds, Outcome, Recorded, pairs};
use crate::core::protocol::{ExecutionId, ModelCall, Position, ThreadId, Timestamp, ToolErrorCode, ToolResult, word};

/// Of one execution. Later ones are left out of its trace.
const MAX_MARKS: usize = 128;
pub(super) const CANCELLED: &str = "cancelled";

/// A piece of work that has ended.
pub(super) struct Finished<'a> {
    pub execution: ExecutionId,
    /// Names it within the execution. An agent's is its frame.
    pub place: i64,
    /// The place of the work that it is part of. An execution has none.
    pub within: Option<i64>,
    pub began: Timestamp,
    pub ended: Timestamp,
    /// A code, never a message.
    pub error: Option<String>,
    pub work: Work<'a>,
}

pub(super) enum Work<'a> {
    Agent(Agent),
    Model(&'a ModelCall),
    Tool { name: &'a str, call_id: &'a str, ran: bool },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Agent {
    pub name: String,
    /// The last that it asked.
    pub model: Option<String>,
    /// Its pauses, resumes and takeovers.
    pub marks: Vec<Mark>,
    #[serde(with = "Milliseconds")]
    began: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub name: String,
    #[serde(with = "Milliseconds")]
    pub at: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Call {
    place: i64,
    #[serde(with = "Milliseconds")]
    began: Timestamp,
    child: Option<FrameId>,
}

/// The work that has begun and not ended.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenWork {
    #[serde(with = "pairs")]
    agents: HashMap<(ExecutionId, FrameId), Agent>,
    calls: HashMap<String, Call>,
}

/// Follows one thread's journal for its holder, and keeps only what is still open.
pub struct Trail {
    telemetry: Arc<Telemetry>,
    thread: ThreadId,
    head: Position,
    open: OpenWork,
}

impl Trail {
    pub fn new(telemetry: Arc<Telemetry>, thread: ThreadId) -> Self {
        Self { telemetry, thread, head: Position::default(), open: OpenWork::default() }
    }

    pub fn open_work(&self) -> &OpenWork {
        &self.open
    }

    /// Goes on from what was open at a position, unless it has followed the journal that far.
    pub fn skip_to(&mut self, position: Position, open: OpenWork) {
        if position > self.head {
            (self.head, self.open) = (position, open);
        }
    }

    /// For an entry that was read. Whoever committed it has reported it.
    pub fn recall(&mut self, recorded: &Recorded) {
        self.follow(recorded);
    }

    /// For an entry that this node has just committed.
    pub fn report(&mut self, recorded: &Recorded) {
        if let Fact::Recovered { .. } = recorded.entry.fact {
            self.telemetry.metrics.count_takeover();
        }
        for finished in self.follow(recorded) {
            self.telemetry.metrics.count(&finished);
            self.telemetry.traces.iter().for_each(|traces| traces.send(&self.thread, &finished));
        }
    }

    fn follow<'a>(&mut self, Recorded { position, at, entry }: &'a Recorded) -> Vec<Finished<'a>> {
        // A holder that was overtaken reads the journal again.
        let Some(execution) = entry.execution.filter(|_| *position > self.head) else { return Vec::new() };
        self.head = *position;
        let place = position.0;
        let at = *at;
        let frame = entry.frame;
        let finished =
            |place, within, began, error, work| Finished { execution, place, within, began, ended: at, error, work };
        let agent = |name: &str| Agent { name: name.into(), model: None, marks: Vec::new(), began: at };
        let mut ended = Vec::new();
        match &entry.fact {
            Fact::Requested(request) => drop(self.open.agents.insert((execution, frame), agent(&request.agent))),
            Fact::Paused { .. } => self.mark(execution, "holdfast.interrupted", at),
            Fact::Decided { .. } => self.mark(execution, "holdfast.resumed", at),
            Fact::Recovered { .. } => self.mark(execution, "holdfast.taken_over", at),
            Fact::CallStarted { call_id, .. } => {
                self.open.calls.insert(call_id.clone(), Call { place, began: at, child: None });
            }
            Fact::Delegated { call_id, agent: names, .. } => {
                self.open.calls.entry(call_id.clone()).and_modify(|call| call.child = Some(FrameId(place)));
                self.open.agents.insert((execution, FrameId(place)), agent(names.last().map_or("", String::as_str)));
            }
            Fact::CallFinished { result } => {
                let started = self.open.calls.remove(&result.call_id);
                let error = result.error.map(|it| word(it.code));
                let work = Work::Tool { name: tool_name(result), call_id: &result.call_id, ran: started.is_some() };
                let call = started.unwrap_or(Call { place, began: at, child: None });
                if let Some(child) = call.child
                    && let Some(agent) = self.open.agents.remove(&(execution, child))
                {
                    ended.push(finished(child.0, Some(call.place), agent.began, error.clone(), Work::Agent(agent)));
                }
                ended.push(finished(call.place, Some(frame.0), call.began, error, work));
            }
            Fact::Ended(outcome) => {
                let error = match outcome {
                    Outcome::Completed { .. } => None,
                    Outcome::Failed { error } => Some(word(error.code)),
                    Outcome::Cancelled {} => Some(CANCELLED.into()),
                };
                let agent = self.open.agents.remove(&(execution, frame));
                ended.extend(agent.map(|agent| finished(frame.0, None, agent.began, error, Work::Agent(agent))));
            }
            fact => {
                let Some(call) = fact.model_call() else { return ended };
                self.open.agents.entry((execution, frame)).and_modify(|agent| agent.model = Some(call.model.clone()));
                let error = match fact {
                    Fact::ModelFailed { .. } => Some("model_error".into()),
                    Fact::ModelStopped { .. } => Some(CANCELLED.into()),
                    _ => None,
                };
                let began = Timestamp(at.0.saturating_sub_unsigned(call.duration_ms));
                ended.push(finished(place, Some(frame.0), began, error, Work::Model(call)));
            }
        }
        ended
    }

    fn mark(&mut self, execution: ExecutionId, what: &'static str, at: Timestamp) {
        if let Some(agent) =
            self.open.agents.get_mut(&(execution, FrameId::MAIN)).filter(|it| it.marks.len() < MAX_MARKS)
        {
            agent.marks.push(Mark { name: what.into(), at });
        }
    }
}

/// The tool door looks for the tool before all else, so any other result proves that the model did not make the name up.
fn tool_name(result: &ToolResult) -> &str {
    if result.error.is_some_and(|error| error.code == ToolErrorCode::UnknownTool) { "(unknown)" } else { &result.name }
}
