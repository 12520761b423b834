//! What subscribers are told.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Args, ExecutionError, ExecutionId, Interrupt, Message, Position, ResultStatus, Todo, ToolError};

/// The `data:` of one server-sent event. Its `event:` is the `type`.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Event {
    #[serde(flatten)]
    pub body: EventBody,
    pub execution_id: ExecutionId,
    /// Null for the main agent.
    pub subagent_name: Option<String>,
    /// Where the event is stored. A live one is not.
    #[serde(skip)]
    pub position: Option<Position>,
}

/// In a delta, `offset` counts the UTF-8 bytes of the text that came before it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventBody {
    ExecutionStarted,
    ExecutionResumed,
    ExecutionCancelled,
    ExecutionInterrupted {
        interrupts: Vec<Interrupt>,
    },
    ExecutionCompleted {
        output: String,
        structured_output: Option<serde_json::Value>,
    },
    ExecutionFailed {
        error: ExecutionError,
    },
    MessageCompleted {
        message: Message,
    },
    ToolCallStarted {
        tool_call_id: String,
        name: String,
        #[schema(value_type = Object)]
        args: Args,
    },
    ToolCallCompleted {
        tool_call_id: String,
        name: String,
        status: ResultStatus,
        content: String,
        error: Option<ToolError>,
    },
    TodosUpdated {
        todos: Vec<Todo>,
    },
    /// The model is asked again. Drop that agent's deltas since its last stored event.
    ModelRetry {
        reason: String,
        delay_ms: u64,
    },
    /// The model is sent this in place of the earlier messages, which stay in the thread.
    ContextCompacted {
        summary: String,
    },
    Warning {
        message: String,
    },
    MessageDelta {
        message_id: String,
        text: String,
        offset: usize,
    },
    ReasoningDelta {
        message_id: String,
        text: String,
        offset: usize,
    },
    ToolOutputDelta {
        tool_call_id: String,
        text: String,
        offset: usize,
    },
}

impl EventBody {
    /// The same as the JSON's `type`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ExecutionStarted => "execution_started",
            Self::ExecutionResumed => "execution_resumed",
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
