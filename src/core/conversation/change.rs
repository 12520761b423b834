//! What an entry of the journal changes in a conversation.

use serde_json::Value;

use crate::core::protocol::{
    ExecutionError, ExecutionId, FrameId, Interrupt, JournalPosition, Message, Timestamp, Todo,
};

/// One change to one agent's conversation, with its place in the journal.
#[derive(Clone, Debug, PartialEq)]
pub struct ConversationEntry {
    pub position: JournalPosition,
    pub at: Timestamp,
    /// An upload and a rewind belong to no execution.
    pub execution: Option<ExecutionId>,
    pub frame: FrameId,
    /// The messages that join the conversation here.
    pub messages: Vec<Message>,
    pub change: ConversationChange,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConversationChange {
    /// A caller's messages, or the output of a failed check, joined the conversation. There are no messages if the agent
    /// goes on without new input.
    InputAdded,
    /// The model replied. A reply that was cancelled before its first word has an id and no message.
    Replied {
        message_id: String,
    },
    /// A tool call got its result.
    CallFinished,
    /// A `task` call began a subagent, whose frame is this entry's position.
    Delegated {
        call_id: String,
        subagent_name: Option<String>,
    },
    TodosUpdated(Vec<Todo>),
    /// A subagent's result became part of the thread's state.
    OutputCaptured {
        name: String,
        value: Value,
    },
    FilesChanged,
    Paused {
        interrupts: Vec<Interrupt>,
    },
    /// The interrupts of a pause were answered, or expired.
    Decided,
    /// The execution ended. It was cancelled or gave a plain answer if neither field is set.
    Ended {
        error: Option<ExecutionError>,
        structured_output: Option<Value>,
    },
    /// The thread went back to an earlier entry. The messages are the results of the calls that were open there.
    Rewound {
        to: JournalPosition,
    },
}
