//! The rules of an execution, as a fold over the journal. Pure: no I/O, clock or randomness.
//!
//! A driver repeats three steps:
//!
//! 1. [`State::apply`] each new entry: those that others wrote, then the outcomes of finished effects.
//! 2. Take and apply [`State::decide`]'s entries until there is none, and commit all that is new.
//! 3. Start each of [`State::effects`] that is not yet under way.
//!
//! Time comes in as the entries' own, and through [`State::set_clock`] for those that are about to be written.
//!
//! An effect thus starts only after the entry that announces it is durable. The effects are a function of the state,
//! so a new holder needs nothing but the journal and a `Recovered` entry.
//!
//! A state is serialised only as a cache, for the same code to read. Its layout is no format, and may change freely.

mod batch;
mod frame;
mod frames;
mod history;
mod loops;
mod meter;
mod repair;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use batch::{OpenCall, Undecided};
pub use frame::Frame;
use frames::Frames;
pub use history::History;
pub use loops::Loop;
use meter::Meter;
pub use repair::record_line;
use serde::{Deserialize, Serialize};

use crate::core::journal::{
    Client, Entry, Fact, FrameId, Input, Milliseconds, Outcome, Pending, Recorded, RemoteTask, Request, Retry, Setup,
};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode, ExecutionId, Position, Timestamp, ToolResult, Turn};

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
    /// Gives `ModelReplied`, `Compacted`, `ModelFailed`, `ModelStopped` or `LoopDetected`, after any `ModelCut`.
    AskModel { frame: FrameId, retry: Retry },
    /// Gives `CallFinished`, `Delegated`, `RemoteTaskOpened` or `PreviewOutdated`.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    head: Position,
    /// The time of the entries that are being applied.
    #[serde(with = "Milliseconds")]
    now: Timestamp,
    /// The unfinished executions. Only the first can have started.
    executions: VecDeque<Execution>,
    frames: Frames,
    files_changed_at: Position,
    seen: BTreeMap<String, String>,
    handed: Arc<BTreeSet<String>>,
    remote_tasks: Arc<Vec<RemoteTask>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    pub id: ExecutionId,
    pub request: Arc<Request>,
    pub requested_at: Position,
    pub client: Option<Arc<Client>>,
    stage: Stage,
    /// How it will end, once a cancel or a fault has settled that.
    closing: Option<Outcome>,
    recoveries: u32,
    /// Whether its own input has joined the conversation although it never started.
    joined_unstarted: bool,
    /// Input that steers it and has not joined the conversation yet, each with its position.
    inbox: VecDeque<(Position, Vec<Input>)>,
    meter: Meter,
    /// The calls that a person has been asked about, and that are still undecided.
    asked: Vec<Pending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Stage {
    Queued,
    Running,
    Paused,
}

impl Execution {
    pub fn has_started(&self) -> bool {
        self.stage != Stage::Queued
    }

    /// Whether input waits to join the conversation.
    pub fn is_steered(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// Whether its effects should be stopped.
    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// Whether the input of its request is in the conversation.
    fn has_joined_conversation(&self) -> bool {
        self.has_started() || self.joined_unstarted
    }

    /// `None` where its budget does not limit tokens.
    pub fn tokens_left(&self) -> Option<u64> {
        self.meter.tokens_left()
    }

    pub fn asked(&self) -> &[Pending] {
        &self.asked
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

    /// About how many entries could be folded in the time that it takes to store this state, or to read it back.
    pub fn weight(&self) -> usize {
        self.frames.weight()
            + self.executions.len()
            + self.remote_tasks.len()
            + (self.seen.len() + self.handed.len()) / 16
    }

    pub fn current(&self) -> Option<&Execution> {
        self.executions.front()
    }

    /// Oldest first.
    pub fn unfinished(&self) -> impl Iterator<Item = ExecutionId> {
        self.executions.iter().map(|execution| execution.id)
    }

    /// The one with which an agent last began, by the names that lead to it.
    pub fn setup(&self, agent: &[String]) -> Option<&Arc<Setup>> {
        self.frames.setups().get(agent)
    }

    pub fn setups(&self) -> impl Iterator<Item = (&Vec<String>, &Arc<Setup>)> {
        self.frames.setups().iter()
    }

    /// The files that subagents have handed to a supervisor.
    pub fn handed(&self) -> &Arc<BTreeSet<String>> {
        &self.handed
    }

    /// Oldest first. They outlast executions and summaries.
    pub fn remote_tasks(&self) -> &Arc<Vec<RemoteTask>> {
        &self.remote_tasks
    }

    /// The last entry that changed files.
    pub fn files_changed_at(&self) -> Position {
        self.files_changed_at
    }

    /// The version of a file in a store mount that the agent knows.
    pub fn seen(&self, path: &str) -> Option<&String> {
        self.seen.get(path)
    }

    pub fn frame(&self, id: FrameId) -> Option<&Frame> {
        self.frames.get(id)
    }

    pub fn open_call(&self, frame: FrameId, call_id: &str) -> Option<&OpenCall> {
        self.frames.get(frame)?.batch()?.open_call(call_id)
    }

    /// The approved calls of a frame that have a preview, and are still to run.
    pub fn previewed_calls(&self, frame: FrameId) -> Vec<OpenCall> {
        let batch = self.frames.get(frame).and_then(Frame::batch);
        batch.into_iter().flat_map(|batch| batch.previewed()).cloned().collect()
    }

    pub fn undecided(&self) -> impl Iterator<Item = (&Frame, Undecided)> {
        self.frames.undecided()
    }

    pub fn due(&self) -> Due {
        let can_close =
            |(place, execution): (usize, &Execution)| execution.is_closing() && (place == 0 || !execution.is_steered());
        if self.executions.iter().enumerate().any(can_close) {
            return Due::Anyone;
        }
        match self.current() {
            Some(current) if current.stage != Stage::Paused && !self.only_waits() => {
                Due::Agent(current.request.agent.clone())
            }
            _ => Due::Nobody,
        }
    }

    /// Whether the execution can do nothing until a model may be asked again.
    fn only_waits(&self) -> bool {
        let has_entry = || self.decide(Circumstances { idle: true, leaving: false, undoable: false }).is_some();
        self.frames.waits_until(self.now).is_some() && self.effects().is_empty() && !has_entry()
    }

    /// When there will be an entry to decide or an effect to start, although nothing else has happened.
    pub fn alarm(&self) -> Option<Timestamp> {
        let current = self.current().filter(|current| !current.is_closing())?;
        match current.stage {
            Stage::Queued => None,
            Stage::Running => current.meter.deadline().into_iter().chain(self.frames.waits_until(self.now)).min(),
            Stage::Paused => current.asked.iter().filter_map(|pending| pending.expires_at).min().map(Timestamp),
        }
    }

    /// Gives the time that the next entries will be stored with.
    pub fn set_clock(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// The entry with which a holder opens when the last one did not let go of the thread.
    pub fn recovery(&self, undoable: bool) -> Option<Entry> {
        let current = self.current().filter(|current| current.stage != Stage::Paused)?;
        Some(Entry::main(current.id, Fact::Recovered { undoable }))
    }

    /// The entries that fail an execution without results for its calls. Its acknowledged input joins the conversation.
    pub fn forced_end(&self, id: ExecutionId, error: ExecutionError) -> Vec<Entry> {
        let Some(execution) = self.executions.iter().find(|execution| execution.id == id) else { return Vec::new() };
        let mut facts = Vec::new();
        if execution.is_steered() {
            facts.push(Fact::Aborted { error: error.clone() });
            if !execution.has_joined_conversation() {
                facts.push(Fact::InputTaken { steered: execution.requested_at });
            }
            facts.extend(execution.inbox.iter().map(|(steered, _)| Fact::InputTaken { steered: *steered }));
        }
        facts.push(Fact::Ended(Outcome::Failed { error }));
        facts.into_iter().map(|fact| Entry::main(id, fact)).collect()
    }

    /// Readies an effect's outcome to be the next entry.
    pub fn admit(&self, entry: &mut Entry) {
        if let Fact::ModelReplied { reply, .. } = &mut entry.fact {
            self.frames.make_ids_unique(reply, self.head.plus(1));
        }
        if let Fact::CallFinished { result } = &mut entry.fact
            && let Some(outcome) = self.current().and_then(|current| current.closing.as_ref())
        {
            meter::name_cause(result, outcome);
        }
    }

    /// Moves on by one entry. After an error the state must not be used.
    pub fn apply(&mut self, entry: &Entry) -> Result<(), Mismatch> {
        self.head = self.head.plus(1);
        self.transition(entry).map_err(|why| Mismatch { position: self.head, kind: entry.fact.kind(), why })
    }

    /// As [`Self::apply`], for an entry that was read. A rewind follows its target, not the entry before it.
    pub fn follow(&mut self, Recorded { position, at, entry }: &Recorded) -> Result<(), Mismatch> {
        self.set_clock(*at);
        if let Fact::Rewound { to, .. } = entry.fact {
            if to != self.head {
                return Err(Mismatch { position: *position, kind: entry.fact.kind(), why: "it leads elsewhere" });
            }
            self.head = position.previous();
        }
        self.apply(entry)
    }

    /// The entry with which a thread goes on from this state. No call that is open runs, whatever was decided.
    pub fn rewind(&self) -> Entry {
        let batch = self.frames.get(FrameId::MAIN).and_then(Frame::batch);
        let results: Vec<ToolResult> = batch.into_iter().flat_map(|batch| batch.abandon()).collect();
        Entry::apart(Fact::Rewound { to: self.head, results })
    }

    fn transition(&mut self, entry: &Entry) -> Applied {
        if let Fact::Rewound { results, .. } = &entry.fact {
            self.files_changed_at = self.head;
            self.executions.clear();
            return self.frames.abandon(results, self.head, self.now);
        }
        if let Fact::FilesChanged {} = entry.fact {
            self.files_changed_at = self.head;
            // A snapshot is of the whole workspace, so it may hold part of the work of a call that is still running.
            self.frames.forbid_undoing();
            return Ok(());
        }
        if let Fact::Uploaded { path } = &entry.fact {
            self.frames.get_mut(FrameId::MAIN)?.note_upload(self.head, path);
            return Ok(());
        }
        let id = entry.execution.ok_or("it names no execution")?;
        if let Fact::Requested(request) = &entry.fact {
            self.executions.push_back(Execution {
                id,
                request: request.clone(),
                requested_at: self.head,
                client: None,
                stage: Stage::Queued,
                closing: None,
                recoveries: 0,
                joined_unstarted: false,
                inbox: VecDeque::new(),
                meter: Meter::default(),
                asked: Vec::new(),
            });
            return Ok(());
        }
        let place = self.executions.iter().position(|execution| execution.id == id);
        let place = place.ok_or("its execution is unknown or has ended")?;
        let execution = &mut self.executions[place];
        match &entry.fact {
            Fact::CancelRequested {} => execution.closing = Some(Outcome::Cancelled {}),
            Fact::ClientDeclared(client) => execution.client = Some(client.clone()),
            Fact::Steered { input } => execution.inbox.push_back((self.head, input.clone())),
            Fact::Ended(_) if execution.stage == Stage::Queued => drop(self.executions.remove(place)),
            _ if place > 0 => return Err("an earlier execution has not ended"),
            Fact::Ended(outcome) => {
                self.executions.pop_front();
                // Where the database refused the results, an execution is failed with its calls still open.
                if matches!(outcome, Outcome::Failed { error } if error.code == ExecutionErrorCode::InternalError) {
                    self.frames.abandon_open_calls();
                }
                self.frames.all_mut().try_for_each(Frame::end)?;
            }
            Fact::Started { setup, .. } => {
                execution.advance(Stage::Queued, Stage::Running)?;
                let setup = self.frames.settle(&[], setup.as_ref())?;
                execution.meter = Meter::start(setup.budget.within(execution.request.budget), self.now);
                let main = self.frames.get_mut(FrameId::MAIN)?;
                main.begin(turns(&execution.request.input), setup);
                execution.request.files.keys().for_each(|path| main.note_upload(self.head, path));
            }
            Fact::Paused { pending, .. } => {
                execution.advance(Stage::Running, Stage::Paused)?;
                execution.meter.pause(self.now);
                execution.asked.clone_from(pending);
                for batch in self.frames.all_mut().filter_map(Frame::batch_mut) {
                    pending.iter().for_each(|call| batch.note_preview(&call.call_id, call.target.as_ref()));
                }
            }
            Fact::Decided { decisions, expired, .. } => {
                execution.advance(Stage::Paused, Stage::Running)?;
                execution.meter.resume(self.now);
                execution.asked.retain(|pending| !decisions.contains_key(&pending.call_id));
                match expired {
                    true => self.frames.all_mut().filter_map(Frame::batch_mut).for_each(|it| it.expire(decisions)),
                    false => self.frames.all_mut().try_for_each(|frame| frame.take_decisions(decisions))?,
                }
            }
            Fact::Aborted { error } => execution.close(Outcome::Failed { error: error.clone() }),
            Fact::Recovered { undoable } => {
                execution.recoveries += 1;
                if execution.recoveries >= MAX_RECOVERIES {
                    execution.close(crash_loop());
                }
                if !undoable {
                    self.frames.forbid_undoing();
                }
                self.frames.all_mut().for_each(Frame::cut);
            }
            Fact::RemoteTaskOpened(task) => Arc::make_mut(&mut self.remote_tasks).push(task.clone()),
            Fact::StoreSeen { versions } => self.seen.extend(versions.clone()),
            Fact::InputTaken { steered } if *steered == execution.requested_at => {
                execution.joined_unstarted = true;
                self.frames.get_mut(FrameId::MAIN)?.listen(turns(&execution.request.input))?;
            }
            Fact::InputTaken { .. } => {
                // Only a forced end takes input while calls are open.
                if execution.is_closing() && self.frames.get(FrameId::MAIN).and_then(Frame::batch).is_some() {
                    self.frames.abandon_open_calls();
                }
                let (_, input) = execution.inbox.pop_front().ok_or("no input waits")?;
                self.frames.get_mut(FrameId::MAIN)?.listen(turns(&input))?;
            }
            Fact::Warned { .. } | Fact::OutputCaptured { .. } => {}
            fact => {
                match fact {
                    Fact::ModelReplied { .. } | Fact::CallFinished { .. } => execution.recoveries = 0,
                    Fact::FilesHanded { paths } => Arc::make_mut(&mut self.handed).extend(paths.iter().cloned()),
                    _ => {}
                }
                if entry.frame == FrameId::MAIN && matches!(fact, Fact::ModelReplied { .. }) {
                    execution.meter.count_reply();
                }
                fact.model_call().into_iter().for_each(|call| execution.meter.charge(call));
                self.frames.apply(entry.frame, fact, self.head, self.now)?;
            }
        }
        Ok(())
    }

    /// The next entry that follows from the state alone.
    pub fn decide(&self, circumstances: Circumstances) -> Option<Entry> {
        let ended = |execution: &Execution, outcome| Entry::main(execution.id, Fact::Ended(outcome));
        // One that has been steered keeps its place, so that its input joins the conversation in turn.
        let can_end = |waiting: &&Execution| waiting.is_closing() && !waiting.is_steered();
        if let Some(waiting) = self.executions.iter().skip(1).find(can_end) {
            return Some(ended(waiting, waiting.closing.clone()?));
        }
        let current = self.current()?;
        let main = self.frames.get(FrameId::MAIN)?;
        // Children first, so that none has an open call when its `task` call is closed.
        let from_frames = |next: &dyn Fn(&Frame) -> Option<Fact>| {
            let entry = |(frame, it)| Some(Entry { execution: Some(current.id), frame, fact: next(it)? });
            self.frames.iter().rev().find_map(entry)
        };
        // Input that was acknowledged joins the conversation however the execution ends.
        let take_input = || {
            let (steered, _) = current.inbox.front()?;
            // A steer would make no sense without the message that it follows.
            let steered = if current.has_joined_conversation() { *steered } else { current.requested_at };
            Some(Entry::main(current.id, Fact::InputTaken { steered }))
        };
        // An answer that has come is not thrown away, whatever it cost.
        let overdrawn = || {
            let spent = current.meter.exhausted(self.now).filter(|_| main.outcome().is_none() || current.is_steered());
            let error = spent.or_else(|| main.asking().and_then(|_| current.meter.out_of_replies()))?;
            Some(Entry::main(current.id, Fact::Aborted { error }))
        };
        match (&current.closing, current.stage) {
            // Effects under way report first: what a command did before it was stopped belongs in its result.
            (Some(_), _) if !circumstances.idle => None,
            (Some(outcome), _) => from_frames(&|frame| frame.batch()?.close(outcome))
                .or_else(take_input)
                .or_else(|| Some(ended(current, outcome.clone()))),
            (None, Stage::Running) => overdrawn()
                .or_else(|| from_frames(&|frame| frame.decide(circumstances)))
                .or_else(|| take_input().filter(|_| circumstances.idle && main.batch().is_none()))
                .or_else(|| Some(ended(current, main.outcome()?.clone()))),
            (None, Stage::Paused) if self.executions.iter().skip(1).any(|waiting| waiting.request.drops_pauses) => {
                Some(Entry::main(current.id, Fact::CancelRequested {}))
            }
            (None, Stage::Paused) => Fact::expiry(&current.asked, self.now).map(|fact| Entry::main(current.id, fact)),
            (None, Stage::Queued) => None,
        }
    }

    /// All that should be under way, given that [`Self::decide`] has nothing to add.
    pub fn effects(&self) -> Vec<Effect> {
        let Some(current) = self.current().filter(|current| !current.is_closing()) else { return Vec::new() };
        match current.stage {
            Stage::Queued => vec![Effect::Prepare],
            Stage::Paused => Vec::new(),
            Stage::Running => {
                let effects = self.frames.effects(self.now);
                let is_stuck = effects.is_empty() && self.frames.waits_until(self.now).is_none();
                // A person is asked once nothing else can go on, so that one resume answers everything.
                if is_stuck && self.undecided().next().is_some() { vec![Effect::Pause] } else { effects }
            }
        }
    }
}

fn turns(input: &[Input]) -> impl ExactSizeIterator<Item = Arc<Turn>> {
    input.iter().map(|input| input.turn.clone())
}

fn crash_loop() -> Outcome {
    let message = format!("the server stopped {MAX_RECOVERIES} times during one step of this execution");
    Outcome::Failed { error: ExecutionError::lasting(ExecutionErrorCode::CrashLoop, message) }
}
