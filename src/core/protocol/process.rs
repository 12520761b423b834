//! A thread's background processes, as clients see them.

use serde::Serialize;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

/// A command that the agent has started in the background.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct ThreadProcess {
    /// The number by which the agent knows the process. A thread never uses a number twice.
    pub id: u32,
    /// The start of the command.
    pub command: String,
    pub status: ProcessStatus,
    /// Null unless the status is `exited`. After a signal, it is 128 plus the signal's number.
    pub exit_code: Option<i32>,
}

/// Whether a background process still exists.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProcessStatus {
    /// It runs, or is frozen while its thread is paused or idle.
    Running,
    /// It ended by itself, the agent stopped it, or it passed a limit.
    Exited,
    /// Something else ended it, such as a restart, a rewind or a cancel.
    Lost,
}
