//! The input and the state of a remote task, in a form that does not depend on the server's protocol.

use uuid::Uuid;

/// The status of a remote task. The model is shown the name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum RemoteTaskStatus {
    Pending,
    Running,
    /// The task waits for a person on the other server.
    Waiting,
    Success,
    Error,
    Cancelled,
    /// The task never arrived, or has been deleted.
    Missing,
}

impl RemoteTaskStatus {
    pub fn is_in_progress(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

/// The status of a remote task, with the text that goes with the status.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteTaskState {
    pub status: RemoteTaskStatus,
    /// The task's answer, its error, or what it waits for, as the server put it.
    pub detail: String,
}

impl From<RemoteTaskStatus> for RemoteTaskState {
    fn from(status: RemoteTaskStatus) -> Self {
        Self { status, detail: String::new() }
    }
}

/// Input for a remote task.
#[derive(Clone, Copy)]
pub struct RemoteTaskMessage<'a> {
    pub task_id: Uuid,
    /// The same each time that this message is sent, and different for every other message.
    pub idempotency_key: Uuid,
    pub text: &'a str,
    /// Set on a task's first message, to the thread that starts the task.
    pub parent_thread_id: Option<&'a str>,
}
