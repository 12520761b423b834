//! What subscribers are told.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use super::{
    Args, DecisionKind, ExecutionError, ExecutionId, Interrupt, Message, Position, ResultStatus, Timestamp, Todo,
    ToolError,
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
    pub position: Option<Position>,
}

/// In a delta, `offset` counts the UTF-8 bytes of the text that came before it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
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
        args: Args,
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
    /// Whether the execution ends with it.
    pub(crate) fn is_last(&self) -> bool {
        matches!(self, Self::ExecutionCompleted { .. } | Self::ExecutionFailed { .. } | Self::ExecutionCancelled)
    }

    /// The same as the JSON's `type`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ExecutionStarted => "execution_started",
            Self::ExecutionResumed { .. } => "execution_resumed",
            Self::ExecutionCancelled => "execution_cancelled",
            Self::ExecutionInterrupted { .. } => "execution_interrupted",
            Self::ExecutionCompleted { .. } => "execution_completed",
            Self::ExecutionFailed { .. } => "execution_failed",
            Self::MessageCompleted { .. } => "message_completed",
            Self::ToolCallStarted { .. } => "tool_call_started",
            Self::ToolCallCompleted { .. } => "tool_call_completed",
            Self::TodosUpdated { .. } => "todos_updated",
            Self::ModelRetry { .. } => "model_retry",
            Self::ContextCompacted { .. } => "context_compacted",
            Self::Warning { .. } => "warning",
            Self::MessageDelta { .. } => "message_delta",
            Self::ReasoningDelta { .. } => "reasoning_delta",
            Self::ToolOutputDelta { .. } => "tool_output_delta",
        }
    }
}
