//! A journal folded into steps: for each agent, a tree of the states that a client can be shown or go back to.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::core::journal::{Fact, FrameId, Outcome, Pending, Recorded};
use crate::core::protocol::{
    Block, CheckpointKind, ExecutionError, ExecutionId, Interrupt, Message, Position, Role, Timestamp, Todo, Turn,
};

/// The entries that the fold reads.
pub(super) const KINDS: &[&str] = &[
    "started",
    "input_taken",
    "model_replied",
    "model_stopped",
    "call_finished",
    "delegated",
    "todos_updated",
    "files_changed",
    "paused",
    "decided",
    "ended",
    "rewound",
];

/// A checkpoint at which an agent's state differs from that before.
#[derive(Debug)]
pub struct Step {
    pub position: Position,
    pub parent: Option<Position>,
    /// How many steps lead to it.
    pub depth: usize,
    pub at: Timestamp,
    pub execution: Option<ExecutionId>,
    pub kind: CheckpointKind,
    /// The messages that its parent lacks.
    pub added: Vec<Arc<Message>>,
    pub todos: Arc<[Todo]>,
    pub next: Next,
    pub interrupts: Vec<Interrupt>,
    pub error: Option<ExecutionError>,
    pub structured_output: Option<Value>,
    /// The last entry that changed files.
    pub files_at: Position,
}

/// What an agent would do after a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Nothing,
    Model,
    /// So many have no result yet.
    Calls(usize),
}

impl Step {
    /// A rewind, or a start without input, only marks where the thread stands until something follows it. Its children
    /// are its parent's, so that all the answers to one question are siblings.
    fn is_passing(&self) -> bool {
        matches!(self.kind, CheckpointKind::Rewind | CheckpointKind::Input) && self.added.is_empty()
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Speaker {
    /// The `task` calls that lead to it from the main agent, which has none.
    pub calls: Vec<String>,
    pub subagent_name: Option<String>,
}

/// One agent's steps, in the journal's order. The last is where it stands.
pub(super) struct Trail {
    pub speaker: Arc<Speaker>,
    steps: Vec<Arc<Step>>,
    /// The plan that its next step has.
    todos: Arc<[Todo]>,
}

impl Trail {
    fn new(speaker: Speaker, first: Step) -> Self {
        Self { speaker: Arc::new(speaker), todos: first.todos.clone(), steps: vec![Arc::new(first)] }
    }

    pub fn head(&self) -> &Arc<Step> {
        &self.steps[self.steps.len() - 1]
    }

    /// Where it stood at a position.
    pub fn at(&self, position: Position) -> &Arc<Step> {
        &self.steps[self.steps.partition_point(|step| step.position <= position).saturating_sub(1)]
    }

    /// Newest first, on all branches.
    pub fn history(&self) -> impl Iterator<Item = &Arc<Step>> {
        let steps = self.steps.iter().rev().enumerate();
        steps.filter(|(age, step)| *age == 0 || !step.is_passing()).map(|(_, step)| step)
    }

    /// From a step back to the first.
    pub fn ancestry<'a>(&'a self, step: &'a Arc<Step>) -> impl Iterator<Item = &'a Arc<Step>> {
        std::iter::successors(Some(step), |step| step.parent.map(|parent| self.at(parent)))
    }

    pub fn messages(&self, step: &Arc<Step>) -> Vec<Arc<Message>> {
        let mut messages: Vec<_> = self.ancestry(step).flat_map(|step| step.added.iter().rev().cloned()).collect();
        messages.reverse();
        messages
    }

    /// Where it stood before an execution's first step from a position on, if it has taken one.
    pub fn before(&self, execution: ExecutionId, from: Position) -> Option<Position> {
        self.steps.iter().find(|step| step.position >= from && step.execution == Some(execution))?.parent
    }
}

pub(super) struct Chronicle {
    pub main: Trail,
    subagents: BTreeMap<FrameId, Trail>,
    files_at: Position,
}

fn plain(position: Position, at: Timestamp, kind: CheckpointKind) -> Step {
    let (parent, depth, execution, added, todos, interrupts, error, structured_output, files_at) = Default::default();
    let next = Next::Nothing;
    Step {
        position,
        parent,
        depth,
        at,
        execution,
        kind,
        added,
        todos,
        next,
        interrupts,
        error,
        structured_output,
        files_at,
    }
}

impl Chronicle {
    pub fn new(created_at: Timestamp) -> Self {
        let main = Trail::new(Speaker::default(), plain(Position::default(), created_at, CheckpointKind::Empty));
        Self { main, subagents: BTreeMap::new(), files_at: Position::default() }
    }

    pub fn trail(&self, frame: FrameId) -> Option<&Trail> {
        if frame == FrameId::MAIN { Some(&self.main) } else { self.subagents.get(&frame) }
    }

    /// That of the subagent which a `task` call began, or else the main agent's.
    pub fn frame_of(&self, call: Option<&str>) -> Option<FrameId> {
        let Some(call) = call else { return Some(FrameId::MAIN) };
        let began = |trail: &Trail| trail.speaker.calls.last().is_some_and(|last| last == call);
        self.subagents.iter().rev().find(|(_, trail)| began(trail)).map(|(frame, _)| *frame)
    }

    /// Takes an entry with the messages that it brings. Gives whose step it is, if it is one.
    pub fn apply(&mut self, recorded: &Recorded, messages: Vec<Message>) -> Option<FrameId> {
        let Recorded { position, at, entry } = recorded;
        if matches!(entry.fact, Fact::FilesChanged {} | Fact::Rewound { .. }) {
            self.files_at = *position;
        }
        if let Fact::Delegated { call_id, agent, .. } = &entry.fact {
            return self.delegate(recorded, call_id, agent.last());
        }
        let trail = if entry.frame == FrameId::MAIN { &mut self.main } else { self.subagents.get_mut(&entry.frame)? };
        let mut from = trail.head().clone();
        let step = |kind, next| Step { next, ..plain(*position, *at, kind) };
        let step = match &entry.fact {
            Fact::Started { .. } | Fact::InputTaken { .. } => step(CheckpointKind::Input, Next::Model),
            Fact::ModelReplied { .. } | Fact::ModelStopped { .. } => match messages.first()?.tool_calls.len() {
                0 => step(CheckpointKind::Reply, Next::Nothing),
                calls => step(CheckpointKind::Reply, Next::Calls(calls)),
            },
            Fact::CallFinished { .. } => match from.next {
                Next::Calls(open @ 2..) => step(CheckpointKind::Result, Next::Calls(open - 1)),
                _ => step(CheckpointKind::Result, Next::Model),
            },
            Fact::Paused { pending, .. } => Step {
                interrupts: pending.iter().map(Pending::to_interrupt).collect(),
                ..step(CheckpointKind::Pause, from.next)
            },
            Fact::Decided { .. } => step(CheckpointKind::Decision, from.next),
            Fact::FilesChanged {} if entry.execution.is_none() => Step {
                interrupts: from.interrupts.clone(),
                structured_output: from.structured_output.clone(),
                ..step(CheckpointKind::Upload, from.next)
            },
            Fact::Ended(outcome) => {
                let (error, structured_output) = match outcome {
                    Outcome::Completed { structured, .. } => (None, structured.clone()),
                    Outcome::Failed { error } => (Some(error.clone()), None),
                    Outcome::Cancelled {} => (None, None),
                };
                // One that ends in the queue leaves the one under way as it is.
                let last = trail.ancestry(&from).find(|step| step.kind != CheckpointKind::Upload);
                let is_own = last.is_some_and(|last| last.execution == entry.execution);
                let is_news = error.is_some() || structured_output.is_some();
                if !is_news && (from.next == Next::Nothing || !is_own) {
                    return None;
                }
                Step { error, structured_output, ..step(CheckpointKind::End, Next::Nothing) }
            }
            Fact::Rewound { to, .. } => {
                from = trail.at(*to).clone();
                trail.todos = from.todos.clone();
                step(CheckpointKind::Rewind, Next::Nothing)
            }
            Fact::TodosUpdated { todos } => {
                trail.todos = todos[..].into();
                return None;
            }
            _ => return None,
        };
        let (parent, depth) =
            if from.is_passing() { (from.parent, from.depth) } else { (Some(from.position), from.depth + 1) };
        let added = messages.into_iter().map(Arc::new).collect();
        let todos = trail.todos.clone();
        let execution = entry.execution;
        let files_at = self.files_at;
        trail.steps.push(Arc::new(Step { parent, depth, added, todos, execution, files_at, ..step }));
        Some(entry.frame)
    }

    /// A subagent's first message is the task, which is among the arguments of the call.
    fn delegate(&mut self, recorded: &Recorded, call: &str, name: Option<&String>) -> Option<FrameId> {
        let caller = self.trail(recorded.entry.frame)?;
        let reply =
            caller.ancestry(caller.head()).flat_map(|step| &step.added).find(|it| it.role == Role::Assistant)?;
        let asked = reply.tool_calls.iter().find(|it| it.id == call);
        let task = asked.and_then(|call| call.args.get("description")?.as_str()).unwrap_or_default();
        let task = Message::of_turn(&format!("task-{call}"), &Turn::User(vec![Block::Text(task.into())]));
        let first = Step {
            added: vec![Arc::new(task)],
            next: Next::Model,
            execution: recorded.entry.execution,
            files_at: self.files_at,
            ..plain(recorded.position, recorded.at, CheckpointKind::Input)
        };
        let calls = caller.speaker.calls.iter().cloned().chain([call.to_owned()]).collect();
        let frame = FrameId(recorded.position.0);
        self.subagents.insert(frame, Trail::new(Speaker { calls, subagent_name: name.cloned() }, first));
        Some(frame)
    }
}
