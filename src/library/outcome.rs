//! What a run returns, and constructors for the values that a program passes in.

use serde::Serialize;
use serde_json::{Map, Value};

use super::Error;
use crate::core::protocol::{
    ApprovalScope, Content, Decision, EventBody, Execution, ExecutionStatus, Interrupt, Message, Role, ThreadState,
    Usage,
};

/// How an execution stopped: with an answer, or at a pause. An execution that failed or was cancelled is an [`Error`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The agent has answered.
    Completed(Completion),
    /// The execution waits for a decision.
    Paused(Pause),
}

/// An agent's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The id of the execution.
    pub execution_id: String,
    /// The id of the thread. Name it in another run to continue the conversation.
    pub thread_id: String,
    /// The final text.
    pub output: String,
    /// The answer as JSON, if the agent has a `response_format`.
    pub structured_output: Option<Value>,
    /// The usage of the whole execution.
    pub usage: Usage,
    /// The thread's state, if the run asked for it with [`with_state`](crate::Run::with_state).
    pub state: Option<ThreadState>,
}

/// An execution that waits until it is [resumed](crate::Holdfast::resume) or cancelled, also across restarts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pause {
    /// The id of the execution.
    pub execution_id: String,
    /// The id of its thread.
    pub thread_id: String,
    /// Every call that waits for a decision.
    pub interrupts: Vec<Interrupt>,
    /// The usage of the execution so far.
    pub usage: Usage,
    /// The thread's state, if the run asked for it with [`with_state`](crate::Run::with_state).
    pub state: Option<ThreadState>,
}

/// Something that happened in an execution. It serializes to the same JSON as the HTTP API's event.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub body: EventBody,
    /// The id of the execution.
    pub execution_id: String,
    /// The name of the subagent that the event came from, or `None` for the main agent.
    pub subagent_name: Option<String>,
}

impl Outcome {
    /// Returns `None` while the execution is queued or running.
    pub(super) fn from_execution(execution: Execution) -> Option<Result<Self, Error>> {
        let Execution { id, thread_id, status, output, structured_output, interrupts, error, usage, state, .. } =
            execution;
        let execution_id = id.to_string();
        let thread_id = thread_id.to_string();
        let output = output.unwrap_or_default();
        Some(match status {
            ExecutionStatus::Queued | ExecutionStatus::Running => return None,
            ExecutionStatus::Completed => {
                Ok(Self::Completed(Completion { execution_id, thread_id, output, structured_output, usage, state }))
            }
            ExecutionStatus::Interrupted => {
                Ok(Self::Paused(Pause { execution_id, thread_id, interrupts, usage, state }))
            }
            ExecutionStatus::Failed | ExecutionStatus::Cancelled => {
                Err(error.map_or_else(Error::cancelled, Error::failed))
            }
        })
    }
}

impl Decision {
    /// Run the call as it is.
    pub fn approve() -> Self {
        Self::Approve {}
    }

    /// Run the call as it is, and do not ask about calls like it for the rest of the thread.
    pub fn approve_always(scope: ApprovalScope) -> Self {
        Self::ApproveAlways { scope }
    }

    /// Run the call with these arguments in place of the model's.
    pub fn edit(args: Map<String, Value>) -> Self {
        Self::Edit { args }
    }

    /// Do not run the call. The model gets an error with the message.
    pub fn reject(message: impl Into<String>) -> Self {
        Self::Reject { message: Some(message.into()) }
    }

    /// Do not run the call. The model gets the message as the call's result.
    pub fn respond(message: impl Into<String>) -> Self {
        Self::Respond { message: message.into() }
    }
}

impl Message {
    /// Creates a user message, for middleware to add to a request.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(crate::core::protocol::new_id(), Role::User, Content::Text(text.into()))
    }

    /// Returns the message's text, without any images or files. Line breaks separate its blocks.
    pub fn text(&self) -> String {
        self.content.text()
    }
}
