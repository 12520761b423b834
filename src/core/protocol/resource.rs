//! Threads, executions and files, as clients see them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

use super::{ExecutionId, Interrupt, Message, ThreadId, Timestamp, Todo, Usage};

/// The caller's own labels. Holdfast keeps them and does not read them.
pub type Metadata = Map<String, Value>;

/// One part of a list.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` for the next part, or null at the end.
    pub next: Option<String>,
}

/// A conversation and its workspace.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Thread {
    pub id: ThreadId,
    /// The agent that an execution gets when it names none.
    pub agent: Option<String>,
    pub status: ThreadStatus,
    #[schema(value_type = Object)]
    pub metadata: Metadata,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ThreadStatus {
    Idle,
    Busy,
    Interrupted,
}

/// The agent's work on one input, through any pauses, to its answer.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Execution {
    pub id: ExecutionId,
    pub thread_id: ThreadId,
    pub agent: String,
    /// The version that it runs with from start to end. Null unless the agent was made over the API.
    pub agent_version: Option<i64>,
    pub status: ExecutionStatus,
    /// The final text.
    pub output: Option<String>,
    /// The final text as JSON, for an agent with a `response_format`.
    pub structured_output: Option<Value>,
    /// What a resume must answer.
    pub interrupts: Vec<Interrupt>,
    pub error: Option<ExecutionError>,
    pub usage: Usage,
    /// The thread's checkpoint at the last change of status.
    pub checkpoint_id: Option<String>,
    #[schema(value_type = Object)]
    pub metadata: Metadata,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// Only with `?include=state`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<ThreadState>,
    /// Whose it is. Only in an admin's view of all users' executions, which has no content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Present, and true, if an admin cancelled it in place of its owner.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancelled_by_admin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ExecutionStatus {
    Queued,
    Running,
    Interrupted,
    Completed,
    Failed,
    Cancelled,
}

impl ExecutionStatus {
    /// Returns the status as it is spelled in JSON and in the database.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }

    /// Returns whether the execution will go on without help from a person.
    pub fn is_queued_or_running(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

/// Why an execution failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ExecutionError {
    /// The kind of failure.
    pub code: ExecutionErrorCode,
    /// The cause, for a person.
    pub message: String,
    /// Whether the same input may succeed later.
    pub retryable: bool,
}

impl ExecutionError {
    /// Returns an error that sending the same input again would not cure.
    pub(crate) fn permanent(code: ExecutionErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), retryable: false }
    }
}

/// The kinds of failure of an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[strum(serialize_all = "snake_case")]
pub enum ExecutionErrorCode {
    /// The model gave no usable reply.
    ModelError,
    /// It reached `limits.max_steps`.
    StepLimit,
    /// The answer does not fit `response_format`.
    InvalidOutput,
    /// The agent is not set up to work.
    ConfigurationError,
    /// The agent's tools or mounts changed under it.
    IncompatibleTopology,
    /// The thread's files could not be kept or restored.
    WorkspaceError,
    /// It was cut off too many times in a row.
    CrashLoop,
    /// A fault in Holdfast; the log has the cause.
    InternalError,
    /// It reached `limits.max_tokens`.
    TokenLimit,
    /// It reached `limits.max_seconds`.
    TimeLimit,
    /// It reached `limits.max_cost`, or its user reached `user_monthly_cost`.
    CostLimit,
    /// The model kept making the same failing calls, although it was told so.
    LoopDetected,
    /// A `before_stop` hook kept refusing the answer.
    CheckFailed,
    /// Its user's storage reached `user_quota_bytes`.
    StorageLimit,
}

/// A thread as an execution left it, or as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct ThreadState {
    /// Oldest first.
    pub messages: Vec<Message>,
    /// The agent's plan.
    pub todos: Vec<Todo>,
    /// The thread's files.
    pub files: Vec<FileInfo>,
    /// Whether the thread has more files than are listed. The files API lists them all.
    pub files_truncated: bool,
    /// The last result of each subagent that has `capture_output`, by its name.
    #[schema(value_type = Object)]
    pub outputs: Map<String, Value>,
}

/// A file or a folder of a thread.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct FileInfo {
    /// As the agent sees it.
    pub path: String,
    /// What it is.
    pub kind: FileKind,
    /// In bytes.
    pub size: u64,
}

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// Such as a socket.
    Other,
}
