//! What the journal records about a step whose changes to files were taken back.

use serde::{Deserialize, Serialize};

use crate::core::protocol::JournalPosition;

/// A step that the thread's owner took back, with as much about it as the model is told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevertedStep {
    /// The step's checkpoint.
    pub step: JournalPosition,
    /// The name of the tool, if the step is a call's result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The first of the agent paths that the revert changed. A folder's path ends in a slash.
    pub paths: Vec<String>,
    /// How many paths it changed in all.
    pub path_count: usize,
}
