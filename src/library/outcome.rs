//! What a run gives back, and shorthands for the values that a program hands in.

use serde::Serialize;
use serde_json::{Map, Value};

use super::Error;
use crate::core::protocol::{
    Content, Decision, EventBody, Execution, ExecutionStatus, Interrupt, Message, Role, ThreadState, Usage,
};

/// Where an execution came to rest. One that failed or was cancelled is an [`Error`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The agent has answered.
    Completed(Completion),
    /// It waits for a person.
    Paused(Pause),
}

/// An agent's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The id of the execution.
    pub execution_id: String,
    /// Name it in another run to go on with the conversation.
    pub thread_id: String,
    /// The final text.
    pub output: String,
    /// The same as JSON, for an agent with a `response_format`.
    pub structured_output: Option<Value>,
    /// Of the whole execution.
    pub usage: Usage,
    /// Only after [`with_state`](crate::Run::with_state).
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
    /// Every call that waits.
    pub interrupts: Vec<Interrupt>,
    /// So far.
    pub usage: Usage,
    /// Only after [`with_state`](crate::Run::with_state).
    pub state: Option<ThreadState>,
}

/// Something that happened in an execution. Its JSON is that of the HTTP API's event.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub body: EventBody,
    /// The id of the execution.
    pub execution_id: String,
    /// `None` for the main agent.
    pub subagent_name: Option<String>,
}

impl Outcome {
    /// `None` while it is moving.
    pub(super) fn of(execution: Execution) -> Option<Result<Self, Error>> {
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

    /// Run it with these arguments in place of the model's.
    pub fn edit(args: Map<String, Value>) -> Self {
        Self::Edit { args }
    }

    /// Do not run it. The model gets an error with the message.
    pub fn reject(message: impl Into<String>) -> Self {
        Self::Reject { message: Some(message.into()) }
    }

    /// Do not run it. The model gets the message as the call's result.
    pub fn respond(message: impl Into<String>) -> Self {
        Self::Respond { message: message.into() }
    }
}

impl Message {
    /// A message of the user's, for middleware to add to a request.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(crate::core::protocol::new_id(), Role::User, Content::Text(text.into()))
    }

    /// Its text, without any images or files. Blocks are a line apart.
    pub fn text(&self) -> String {
        self.content.text()
    }
}
