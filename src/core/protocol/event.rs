//! The events that subscribers to an execution receive.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Serialize, Serializer};
use strum::IntoStaticStr;
use utoipa::ToSchema;

use super::{
    ChangeConflict, DecisionKind, ExecutionError, ExecutionId, Interrupt, JournalPosition, Message, ResultStatus,
    Timestamp, Todo, ToolArgs, ToolError,
};

/// The `data:` of one server-sent event. Its `event:` is the `type`.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Event {
    #[serde(flatten)]
    pub body: EventBody,
    pub execution_id: ExecutionId,
    /// Null for the main agent.
    pub subagent_name: Option<String>,
    /// The `task` call that began the subagent. Null for the main agent.
    pub parent_tool_call_id: Option<String>,
    /// Where the event is stored. A live one is not.
    #[serde(skip)]
    pub position: Option<JournalPosition>,
}

/// In a delta, `offset` counts the UTF-8 bytes of the text that came before it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema, IntoStaticStr)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[strum(serialize_all = "snake_case")]
pub enum EventBody {
    /// The agent has begun.
    ExecutionStarted,
    /// A pause has been answered.
    #[non_exhaustive]
    ExecutionResumed {
        /// The user who answered. Null on a server without keys.
        decided_by: Option<String>,
        /// What was decided, by the id of the call.
        decisions: BTreeMap<String, DecisionKind>,
        /// Whether these calls were rejected because nobody answered in time. Absent where they were not.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        #[schema(required = false)]
        expired: bool,
    },
    /// It has ended by a cancel.
    ExecutionCancelled,
    /// It waits for a person.
    #[non_exhaustive]
    ExecutionInterrupted {
        /// Every call that waits.
        interrupts: Vec<Interrupt>,
    },
    /// It has ended with an answer.
    #[non_exhaustive]
    ExecutionCompleted {
        /// The final text.
        output: String,
        /// The same as JSON, for an agent with a `response_format`.
        structured_output: Option<serde_json::Value>,
    },
    /// It has ended with no answer.
    #[non_exhaustive]
    ExecutionFailed {
        /// Why it failed.
        error: ExecutionError,
    },
    /// A model's reply has been stored.
    #[non_exhaustive]
    MessageCompleted {
        /// The message.
        message: Message,
    },
    /// A call has begun.
    #[non_exhaustive]
    ToolCallStarted {
        /// The id of the call.
        tool_call_id: String,
        /// The name of the tool.
        name: String,
        /// Those that it runs with.
        #[schema(value_type = Object)]
        args: ToolArgs,
        /// The standing approval that it runs under. Absent where it needs none, or a person decided on this call.
        #[serde(skip_serializing_if = "Option::is_none")]
        approval_id: Option<String>,
    },
    /// A call has its result.
    #[non_exhaustive]
    ToolCallCompleted {
        /// The id of the call.
        tool_call_id: String,
        /// The name of the tool.
        name: String,
        /// Whether it succeeded.
        status: ResultStatus,
        /// The text of the result.
        content: String,
        /// Why it failed.
        error: Option<ToolError>,
    },
    /// The plan has changed.
    #[non_exhaustive]
    TodosUpdated {
        /// The whole plan.
        todos: Vec<Todo>,
    },
    /// The model is asked again. Drop that agent's deltas since its last stored event.
    #[non_exhaustive]
    ModelRetry {
        /// Why the last attempt failed.
        reason: String,
        /// The wait before the next attempt.
        delay_ms: u64,
        /// When that wait is over.
        #[serde(serialize_with = "as_timestamp")]
        #[schema(value_type = Timestamp)]
        retry_at: SystemTime,
    },
    /// The model is sent this in place of the earlier messages, which stay in the thread.
    #[non_exhaustive]
    ContextCompacted {
        /// The summary.
        summary: String,
    },
    /// Approved changes have been written to the host's folders.
    #[non_exhaustive]
    ChangesWritten {
        /// The agent paths of the first files, in order.
        paths: Vec<String>,
        /// How many files there were.
        files: u64,
    },
    /// Changes could not be written. The host's folders are as they were, and the changes stay in the thread.
    #[non_exhaustive]
    ChangesNotWritten {
        /// Why not.
        message: String,
        /// The first files that were in the way. Empty if the cause is not a file.
        conflicts: Vec<ChangeConflict>,
    },
    /// Something is amiss, and the execution goes on.
    #[non_exhaustive]
    Warning {
        /// The message.
        message: String,
    },
    /// A piece of a reply's text.
    #[non_exhaustive]
    MessageDelta {
        /// The id of the reply.
        message_id: String,
        /// The piece.
        text: String,
        /// The UTF-8 bytes that came before it.
        offset: usize,
    },
    /// A piece of a model's reasoning.
    #[non_exhaustive]
    ReasoningDelta {
        /// The id of the reply.
        message_id: String,
        /// The piece.
        text: String,
        /// The UTF-8 bytes that came before it.
        offset: usize,
    },
    /// A piece of a command's output.
    #[non_exhaustive]
    ToolOutputDelta {
        /// The id of the call.
        tool_call_id: String,
        /// The piece.
        text: String,
        /// The UTF-8 bytes that came before it.
        offset: usize,
    },
}

fn as_timestamp<S: Serializer>(instant: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    Timestamp::from(*instant).serialize(serializer)
}

impl EventBody {
    /// Returns whether this event ends the execution.
    pub(crate) fn ends_execution(&self) -> bool {
        matches!(self, Self::ExecutionCompleted { .. } | Self::ExecutionFailed { .. } | Self::ExecutionCancelled)
    }

    /// Returns the event's name, which is the `type` in its JSON.
    pub fn name(&self) -> &'static str {
        self.into()
    }
}
