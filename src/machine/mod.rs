//! The rules of an execution, as a fold over the journal. Pure: no I/O, clock or randomness.
//!
//! A driver repeats three steps:
//!
//! 1. [`State::apply`] each new entry: those that others wrote, then the outcomes of finished effects.
//! 2. Take and apply [`State::decide`]'s entries until there is none, and commit all that is new.
//! 3. Start each of [`State::effects`] that is not yet under way.
//!
//! An effect thus starts only after the entry that announces it is durable. The effects are a function of the state,
//! so a new holder needs nothing but the journal and a `Recovered` entry.

mod batch;
mod frame;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub use batch::{OpenCall, Undecided};
use frame::Frame;

use crate::journal::{Entry, Fact, FrameId, Outcome, Request, Retry, Setup};
use crate::protocol::{ExecutionError, ExecutionErrorCode, ExecutionId, Position, Turn};

/// An execution fails when this many holders in a row have stopped without recording a reply or a result.
pub const MAX_RECOVERIES: u32 = 5;

/// An entry that the state before it does not allow.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the journal's `{kind}` entry at position {} cannot follow those before it: {why}", position.0)]
pub struct Mismatch {
    position: Position,
    kind: &'static str,
    why: &'static str,
}

type Applied = Result<(), &'static str>;

/// An order to the driver, for the current execution.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Write the request's files and settle the setup. Gives `Started`.
    Prepare,
    /// Gives `ModelReplied`, `ModelFailed` or `ModelStopped`.
    AskModel { frame: FrameId, retry: Retry },
    /// Gives `CallFinished`.
    RunCall { frame: FrameId, call_id: String },
    /// Put the undecided calls to a person. Gives `Paused`.
    Pause,
}

/// What the driver knows and the journal does not.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    /// No effect is under way.
    pub idle: bool,
    /// The driver is about to leave, and wants nothing new begun.
    pub leaving: bool,
    /// Restoring the thread's files would undo all that a call can do.
    pub undoable: bool,
}

/// Who could move a thread on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Due {
    Nobody,
    /// Any node, whatever it serves: all that is left is to close an execution.
    Anyone,
    Agent(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    head: Position,
    /// The unfinished executions. Only the first can have started.
    executions: VecDeque<Execution>,
    frames: BTreeMap<FrameId, Frame>,
    setup: Option<Arc<Setup>>,
    files_changed_at: Position,
    seen: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Execution {
    pub id: ExecutionId,
    pub request: Arc<Request>,
    pub requested_at: Position,
    stage: Stage,
    /// How it will end, once a cancel or a fault has settled that.
    closing: Option<Outcome>,
    recoveries: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Queued,
    Running,
    Paused,
}

impl Execution {
    pub fn has_started(&self) -> bool {
        self.stage != Stage::Queued
    }

    /// Whether its effects should be stopped.
    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    fn close(&mut self, outcome: Outcome) {
        self.closing.get_or_insert(outcome);
    }

    fn advance(&mut self, from: Stage, to: Stage) -> Applied {
        if self.stage != from {
            return Err("the execution is at another stage");
        }
        self.stage = to;
        Ok(())
    }
}

impl State {
    pub fn head(&self) -> Position {
        self.head
    }

    pub fn current(&self) -> Option<&Execution> {
        self.executions.front()
    }

    /// That of the last execution to start.
    pub fn setup(&self) -> Option<&Arc<Setup>> {
        self.setup.as_ref()
    }

    /// The last entry that changed files.
    pub fn files_changed_at(&self) -> Position {
        self.files_changed_at
    }

    /// The version of a file in a store mount that the agent knows.
    pub fn seen(&self, path: &str) -> Option<&String> {
        self.seen.get(path)
    }

    pub fn turns(&self, frame: FrameId) -> &[Arc<Turn>] {
        self.frames.get(&frame).map_or(&[], Frame::turns)
    }

    pub fn open_call(&self, frame: FrameId, call_id: &str) -> Option<OpenCall> {
        self.frames.get(&frame)?.batch()?.open_call(call_id)
    }

    pub fn undecided(&self) -> Vec<Undecided> {
        self.frames.values().filter_map(Frame::batch).flat_map(|batch| batch.undecided()).collect()
    }

    pub fn due(&self) -> Due {
        if self.executions.iter().any(Execution::is_closing) {
            return Due::Anyone;
        }
        match self.current() {
            Some(current) if current.stage != Stage::Paused => Due::Agent(current.request.agent.clone()),
            _ => Due::Nobody,
        }
    }

    /// The entry with which a holder opens when the last one did not let go of the thread.
    pub fn recovery(&self, undoable: bool) -> Option<Entry> {
        let current = self.current().filter(|current| current.stage != Stage::Paused)?;
        Some(Entry::main(current.id, Fact::Recovered { undoable }))
    }

    /// Moves on by one entry. After an error the state must not be used.
    pub fn apply(&mut self, entry: &Entry) -> Result<(), Mismatch> {
        self.head = self.head.plus(1);
        self.transition(entry).map_err(|why| Mismatch { position: self.head, kind: entry.fact.kind(), why })
    }

    fn transition(&mut self, entry: &Entry) -> Applied {
        if let Fact::FilesChanged {} = entry.fact {
            self.files_changed_at = self.head;
            // A snapshot is of the whole workspace, so it may hold part of the work of a call that is still running.
            self.frames.values_mut().for_each(Frame::forbid_undoing);
            return Ok(());
        }
        let id = entry.execution.ok_or("it names no execution")?;
        if let Fact::Requested(request) = &entry.fact {
            self.executions.push_back(Execution {
                id,
                request: request.clone(),
                requested_at: self.head,
                stage: Stage::Queued,
                closing: None,
                recoveries: 0,
            });
            return Ok(());
        }
        let place = self.executions.iter().position(|execution| execution.id == id);
        let place = place.ok_or("its execution is unknown or has ended")?;
        let execution = &mut self.executions[place];
        match &entry.fact {
            Fact::CancelRequested {} => execution.closing = Some(Outcome::Cancelled {}),
            Fact::Ended(_) if execution.stage == Stage::Queued => drop(self.executions.remove(place)),
            _ if place > 0 => return Err("an earlier execution has not ended"),
            Fact::Ended(_) => {
                self.executions.pop_front();
                self.frames.values_mut().try_for_each(Frame::end)?;
            }
            Fact::Started { setup, .. } => {
                execution.advance(Stage::Queued, Stage::Running)?;
                self.setup = setup.clone().or(self.setup.take());
                let max_steps = self.setup.as_ref().ok_or("the thread has no setup")?.max_steps;
                let input = execution.request.input.iter().map(|input| input.turn.clone());
                self.frames.entry(FrameId::MAIN).or_default().begin(input, max_steps);
            }
            Fact::Paused { .. } => execution.advance(Stage::Running, Stage::Paused)?,
            Fact::Decided { decisions } => {
                execution.advance(Stage::Paused, Stage::Running)?;
                self.frames.values_mut().try_for_each(|frame| frame.take_decisions(decisions))?;
            }
            Fact::Aborted { error } => execution.close(Outcome::Failed { error: error.clone() }),
            Fact::Recovered { undoable } => {
                execution.recoveries += 1;
                if execution.recoveries >= MAX_RECOVERIES {
                    execution.close(crash_loop());
                }
                if !undoable {
                    self.frames.values_mut().for_each(Frame::forbid_undoing);
                }
                self.frames.values_mut().for_each(Frame::cut);
            }
            Fact::StoreSeen { versions } => self.seen.extend(versions.clone()),
            Fact::Warned { .. } | Fact::TodosUpdated { .. } => {}
            fact => {
                if matches!(fact, Fact::ModelReplied { .. } | Fact::CallFinished { .. }) {
                    execution.recoveries = 0;
                }
                self.frames.get_mut(&entry.frame).ok_or("its frame is unknown")?.apply(fact, self.head)?;
            }
        }
        Ok(())
    }

    /// The next entry that follows from the state alone.
    pub fn decide(&self, circumstances: Circumstances) -> Option<Entry> {
        let ended = |execution: &Execution, outcome| Entry::main(execution.id, Fact::Ended(outcome));
        if let Some(waiting) = self.executions.iter().skip(1).find(|waiting| waiting.is_closing()) {
            return Some(ended(waiting, waiting.closing.clone()?));
        }
        let current = self.current()?;
        let from_frames = |next: &dyn Fn(&Frame) -> Option<Fact>| {
            self.frames
                .iter()
                .find_map(|(&frame, it)| Some(Entry { execution: Some(current.id), frame, fact: next(it)? }))
        };
        match (&current.closing, current.stage) {
            // Effects under way report first: what a command did before it was stopped belongs in its result.
            (Some(_), _) if !circumstances.idle => None,
            (Some(outcome), _) => {
                from_frames(&|frame| frame.batch()?.close(outcome)).or_else(|| Some(ended(current, outcome.clone())))
            }
            (None, Stage::Running) => from_frames(&|frame| frame.decide(circumstances))
                .or_else(|| Some(ended(current, self.frames.get(&FrameId::MAIN)?.outcome()?))),
            (None, Stage::Queued | Stage::Paused) => None,
        }
    }

    /// All that should be under way, given that [`Self::decide`] has nothing to add.
    pub fn effects(&self) -> Vec<Effect> {
        let Some(current) = self.current().filter(|current| !current.is_closing()) else { return Vec::new() };
        match current.stage {
            Stage::Queued => vec![Effect::Prepare],
            Stage::Paused => Vec::new(),
            Stage::Running => {
                let effects: Vec<_> = self.frames.iter().flat_map(|(&id, frame)| frame.effects(id)).collect();
                // A person is asked once nothing else can go on, so that one resume answers everything.
                if effects.is_empty() && !self.undecided().is_empty() { vec![Effect::Pause] } else { effects }
            }
        }
    }
}

fn crash_loop() -> Outcome {
    let message = format!("the server stopped {MAX_RECOVERIES} times during one step of this execution");
    Outcome::Failed { error: ExecutionError::lasting(ExecutionErrorCode::CrashLoop, message) }
}
