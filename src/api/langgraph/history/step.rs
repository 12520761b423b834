//! One step in an agent's history, and the agent that it belongs to.

use std::sync::Arc;

use serde_json::Value;

use crate::core::protocol::{
    CheckpointKind, ExecutionError, ExecutionId, Interrupt, JournalPosition, Message, Timestamp, Todo,
};

/// A checkpoint at which an agent's state differs from its previous state.
#[derive(Debug)]
pub struct StateStep {
    pub position: JournalPosition,
    pub parent: Option<JournalPosition>,
    /// How many steps lead to this step.
    pub depth: usize,
    pub at: Timestamp,
    pub execution: Option<ExecutionId>,
    pub kind: CheckpointKind,
    /// The messages that the parent step lacks.
    pub new_messages: Vec<Arc<Message>>,
    pub todos: Arc<[Todo]>,
    pub next: NextAgentAction,
    pub interrupts: Vec<Interrupt>,
    pub error: Option<ExecutionError>,
    pub structured_output: Option<Value>,
    /// The position of the last entry that changed files.
    pub files_at: JournalPosition,
}

/// What an agent would do after a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextAgentAction {
    Nothing,
    CallModel,
    /// This many tool calls have no result yet.
    RunTools(usize),
}

/// Says which of a thread's agents is meant. The default value is the main agent.
#[derive(Debug, Default, PartialEq)]
pub struct AgentNamespace {
    /// The ids of the `task` calls that lead from the main agent to this agent.
    pub task_calls: Vec<String>,
    pub subagent_name: Option<String>,
}

impl AgentNamespace {
    pub fn is_main(&self) -> bool {
        self.task_calls.is_empty()
    }
}

impl StateStep {
    /// Returns a step that has no parent and no contents.
    pub(super) fn empty(position: JournalPosition, at: Timestamp, kind: CheckpointKind) -> Self {
        Self {
            position,
            parent: None,
            depth: 0,
            at,
            execution: None,
            kind,
            new_messages: Vec::new(),
            todos: Arc::default(),
            next: NextAgentAction::Nothing,
            interrupts: Vec::new(),
            error: None,
            structured_output: None,
            files_at: JournalPosition::default(),
        }
    }

    /// A rewind, or a start without input, only marks where the thread stands until another step follows. That step
    /// becomes a child of the placeholder's parent, so that all the answers to one question are siblings.
    pub(super) fn is_placeholder(&self) -> bool {
        matches!(self.kind, CheckpointKind::Rewind | CheckpointKind::Input) && self.new_messages.is_empty()
    }
}
