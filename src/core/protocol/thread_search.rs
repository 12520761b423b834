//! The values by which a search filters and sorts threads.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

/// A thread's status, which for a thread with no unfinished execution also shows whether the last execution failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DetailedThreadStatus {
    Idle,
    Busy,
    Interrupted,
    Error,
}

/// What a search sorts threads by.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadSortKey {
    #[default]
    CreatedAt,
    #[serde(alias = "state_updated_at")]
    UpdatedAt,
    ThreadId,
    Status,
}
