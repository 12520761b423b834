//! An execution in stretches, for clients to which a resume is something new.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{ExecutionError, ExecutionId, Metadata, Position, ThreadId, Timestamp};

/// From an execution's request, or from a resume, to the next pause or the end.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: Uuid,
    pub execution: ExecutionId,
    pub thread_id: ThreadId,
    pub agent: String,
    pub status: RunStatus,
    pub error: Option<ExecutionError>,
    /// What the face that began it keeps with it.
    pub labels: Metadata,
    /// That of its execution.
    pub metadata: Metadata,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Run {
    /// Of the run that begins with the entry at `position`, where that is not the execution's first.
    pub fn later_id(execution: ExecutionId, position: Position) -> Uuid {
        Uuid::new_v5(&execution.0, &position.0.to_be_bytes())
    }
}

/// In LangGraph's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Pending,
    Running,
    /// It ended in an answer, or in a pause.
    Success,
    Error,
    /// It failed for want of time.
    Timeout,
    /// It was cancelled.
    Interrupted,
}

impl RunStatus {
    pub const ALL: [Self; 6] =
        [Self::Pending, Self::Running, Self::Success, Self::Error, Self::Timeout, Self::Interrupted];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Success => "success",
            Self::Error => "error",
            Self::Timeout => "timeout",
            Self::Interrupted => "interrupted",
        }
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}
