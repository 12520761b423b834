//! Turns the changes to a thread's conversations into steps. Each agent gets a tree of the states that a client can be
//! shown or go back to.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::step::{AgentNamespace, NextAgentAction, StateStep};
use crate::core::conversation::{ConversationChange, ConversationEntry};
use crate::core::protocol::{
    CheckpointKind, ConversationTurn, ExecutionId, FrameId, JournalPosition, Message, Role, Timestamp, Todo, TurnBlock,
};

/// One agent's steps, in the journal's order.
pub struct AgentHistory {
    pub agent: Arc<AgentNamespace>,
    steps: Vec<Arc<StateStep>>,
    /// The plan that the agent's next step will have.
    todos: Arc<[Todo]>,
}

impl AgentHistory {
    fn new(agent: AgentNamespace, first: StateStep) -> Self {
        Self { agent: Arc::new(agent), todos: first.todos.clone(), steps: vec![Arc::new(first)] }
    }

    /// Returns the step at which the agent stands now.
    pub fn head(&self) -> &Arc<StateStep> {
        &self.steps[self.steps.len() - 1]
    }

    /// Returns the step at which the agent stood at a position.
    pub fn step_at(&self, position: JournalPosition) -> &Arc<StateStep> {
        &self.steps[self.steps.partition_point(|step| step.position <= position).saturating_sub(1)]
    }

    /// Returns the steps of all branches, newest first. A placeholder is left out unless it is the head.
    pub fn newest_first(&self) -> impl Iterator<Item = &Arc<StateStep>> {
        let earlier = self.steps.iter().rev().skip(1).filter(|step| !step.is_placeholder());
        std::iter::once(self.head()).chain(earlier)
    }

    /// Returns a step and then its ancestors, back to the first step.
    fn ancestry<'a>(&'a self, step: &'a Arc<StateStep>) -> impl Iterator<Item = &'a Arc<StateStep>> {
        std::iter::successors(Some(step), |step| step.parent.map(|parent| self.step_at(parent)))
    }

    /// Returns the whole conversation at a step, oldest message first.
    pub fn messages_at(&self, step: &Arc<StateStep>) -> Vec<Arc<Message>> {
        let newest_first = self.ancestry(step).flat_map(|step| step.new_messages.iter().rev().cloned());
        let mut messages: Vec<_> = newest_first.collect();
        messages.reverse();
        messages
    }

    /// Returns where the agent stood before a run's first step, if the run has taken a step.
    pub fn position_before_run(&self, execution: ExecutionId, began_at: JournalPosition) -> Option<JournalPosition> {
        self.steps.iter().find(|step| step.position >= began_at && step.execution == Some(execution))?.parent
    }

    /// Adds the step that an entry makes. Returns `None` if the entry makes no step.
    fn add_step(&mut self, entry: ConversationEntry, files_at: JournalPosition) -> Option<()> {
        let ConversationEntry { position, at, execution, messages, change, .. } = entry;
        let mut previous = self.head().clone();
        let new_step = |kind, next| StateStep { next, ..StateStep::empty(position, at, kind) };
        let step = match change {
            ConversationChange::InputAdded => new_step(CheckpointKind::Input, NextAgentAction::CallModel),
            ConversationChange::Replied { .. } => match messages.first()?.tool_calls.len() {
                0 => new_step(CheckpointKind::Reply, NextAgentAction::Nothing),
                calls => new_step(CheckpointKind::Reply, NextAgentAction::RunTools(calls)),
            },
            ConversationChange::CallFinished => match previous.next {
                NextAgentAction::RunTools(open @ 2..) => {
                    new_step(CheckpointKind::Result, NextAgentAction::RunTools(open - 1))
                }
                _ => new_step(CheckpointKind::Result, NextAgentAction::CallModel),
            },
            ConversationChange::Paused { interrupts } => {
                // Changes are offered after the last reply. Clients see a pause only if a task is still to come.
                let has_task = previous.next != NextAgentAction::Nothing;
                let next = if has_task { previous.next } else { NextAgentAction::RunTools(0) };
                StateStep { interrupts, ..new_step(CheckpointKind::Pause, next) }
            }
            ConversationChange::Decided => new_step(CheckpointKind::Decision, previous.next),
            ConversationChange::FilesChanged if execution.is_none() => StateStep {
                interrupts: previous.interrupts.clone(),
                structured_output: previous.structured_output.clone(),
                ..new_step(CheckpointKind::Upload, previous.next)
            },
            ConversationChange::Ended { error, structured_output } => {
                // An execution that ends in the queue leaves the state of the active execution as it is.
                let last = self.ancestry(&previous).find(|step| step.kind != CheckpointKind::Upload);
                let took_last_step = last.is_some_and(|last| last.execution == execution);
                let has_outcome = error.is_some() || structured_output.is_some();
                if !has_outcome && (previous.next == NextAgentAction::Nothing || !took_last_step) {
                    return None;
                }
                StateStep { error, structured_output, ..new_step(CheckpointKind::End, NextAgentAction::Nothing) }
            }
            ConversationChange::Rewound { to } => {
                previous = self.step_at(to).clone();
                self.todos = previous.todos.clone();
                new_step(CheckpointKind::Rewind, NextAgentAction::Nothing)
            }
            ConversationChange::TodosUpdated(todos) => {
                self.todos = todos.into();
                return None;
            }
            ConversationChange::FilesChanged
            | ConversationChange::Delegated { .. }
            | ConversationChange::OutputCaptured { .. } => return None,
        };
        let replaces_previous = previous.is_placeholder();
        self.steps.push(Arc::new(StateStep {
            parent: if replaces_previous { previous.parent } else { Some(previous.position) },
            depth: if replaces_previous { previous.depth } else { previous.depth + 1 },
            new_messages: messages.into_iter().map(Arc::new).collect(),
            todos: self.todos.clone(),
            execution,
            files_at,
            ..step
        }));
        Some(())
    }
}

/// The steps of a thread's main agent and of all its subagents.
pub struct StateHistory {
    pub main: AgentHistory,
    subagents: BTreeMap<FrameId, AgentHistory>,
    /// The position of the last entry that changed files.
    files_at: JournalPosition,
}

impl StateHistory {
    pub fn new(thread_created_at: Timestamp) -> Self {
        let first = StateStep::empty(JournalPosition::default(), thread_created_at, CheckpointKind::Empty);
        let main = AgentHistory::new(AgentNamespace::default(), first);
        Self { main, subagents: BTreeMap::new(), files_at: JournalPosition::default() }
    }

    pub fn of_agent(&self, frame: FrameId) -> Option<&AgentHistory> {
        if frame == FrameId::MAIN { Some(&self.main) } else { self.subagents.get(&frame) }
    }

    /// Returns the frame of the subagent that a `task` call began, or the main agent's frame if no call is given.
    pub fn frame_of(&self, task_call: Option<&str>) -> Option<FrameId> {
        let Some(task_call) = task_call else { return Some(FrameId::MAIN) };
        let is_wanted = |history: &AgentHistory| history.agent.task_calls.last().is_some_and(|id| id == task_call);
        self.subagents.iter().rev().find(|(_, history)| is_wanted(history)).map(|(frame, _)| *frame)
    }

    /// Applies the next entry. If the entry makes a step, returns the frame of the agent that took the step.
    pub fn apply(&mut self, entry: ConversationEntry) -> Option<FrameId> {
        if let ConversationChange::Delegated { call_id, subagent_name } = &entry.change {
            return self.add_subagent(&entry, call_id, subagent_name.clone());
        }
        if matches!(entry.change, ConversationChange::FilesChanged | ConversationChange::Rewound { .. }) {
            self.files_at = entry.position;
        }
        let frame = entry.frame;
        let history = if frame == FrameId::MAIN { &mut self.main } else { self.subagents.get_mut(&frame)? };
        history.add_step(entry, self.files_at)?;
        Some(frame)
    }

    /// A subagent's first message is its task, which is among the arguments of the call.
    fn add_subagent(&mut self, entry: &ConversationEntry, call_id: &str, name: Option<String>) -> Option<FrameId> {
        let caller = self.of_agent(entry.frame)?;
        let reply = caller
            .ancestry(caller.head())
            .flat_map(|step| &step.new_messages)
            .find(|message| message.role == Role::Assistant)?;
        let call = reply.tool_calls.iter().find(|call| call.id == call_id);
        let task = call.and_then(|call| call.args.get("description")?.as_str()).unwrap_or_default();
        let task =
            Message::from_turn(&format!("task-{call_id}"), &ConversationTurn::User(vec![TurnBlock::Text(task.into())]));
        let first = StateStep {
            new_messages: vec![Arc::new(task)],
            next: NextAgentAction::CallModel,
            execution: entry.execution,
            files_at: self.files_at,
            ..StateStep::empty(entry.position, entry.at, CheckpointKind::Input)
        };
        let task_calls = caller.agent.task_calls.iter().cloned().chain([call_id.to_owned()]).collect();
        let frame = FrameId(entry.position.0);
        self.subagents.insert(frame, AgentHistory::new(AgentNamespace { task_calls, subagent_name: name }, first));
        Some(frame)
    }
}
