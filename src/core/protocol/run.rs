//! Runs, which divide an execution at its pauses. They serve the APIs in which a resume begins something new.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};
use uuid::Uuid;

use super::{ExecutionError, ExecutionId, JournalPosition, Metadata, ThreadId, Timestamp};

/// The part of an execution from its request or a resume until the next pause or the end.
#[derive(Clone, Debug, PartialEq)]
pub struct ExecutionRun {
    pub id: Uuid,
    pub execution: ExecutionId,
    pub thread_id: ThreadId,
    pub agent: String,
    pub status: RunStatus,
    pub error: Option<ExecutionError>,
    /// What the API that began the run stores with it.
    pub labels: Metadata,
    /// The metadata of the run's execution.
    pub metadata: Metadata,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl ExecutionRun {
    /// Returns the id of a run other than the execution's first. The run begins with the entry at `position`.
    pub fn resumed_run_id(execution: ExecutionId, position: JournalPosition) -> Uuid {
        Uuid::new_v5(&execution.0, &position.0.to_be_bytes())
    }
}

/// The status of a run, in LangGraph's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunStatus {
    Pending,
    Running,
    /// The run ended with an answer or a pause.
    Success,
    Error,
    /// The run failed because its time ran out.
    Timeout,
    /// The run was cancelled.
    Interrupted,
}

impl RunStatus {
    /// Returns the status as it is spelled in JSON and in the database.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}
