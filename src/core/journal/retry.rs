//! What the journal records when a step's request to the model is made again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::core::protocol::RetryProgress;

/// Sleeping through a shorter wait costs less than releasing the thread and loading it again.
const MIN_DURABLE_WAIT_MS: u64 = 1000;

/// How the model is asked next. The default is a step's first request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModelRetry {
    /// Which model is asked, and what has failed so far.
    pub at: RetryProgress,
    pub delay_ms: u64,
    /// The changes to the history that this request tries out. They are kept only if the model then replies. So a
    /// refusal with another cause, such as a wrong setting, leaves the history unchanged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<HistoryRepair>,
    /// Whether a refusal in this step was assumed to be a context overflow, because the request was large.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub assumed_overflow: bool,
    /// Whether the model gave no usable summary, so that the step goes on with the whole history.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub summary_failed: bool,
}

impl ModelRetry {
    /// Returns the repairs that the request is made with. A plain record leaves nothing for another repair to change,
    /// so `PlainRecord` is dropped as soon as another repair is tried.
    pub fn repairs_in_force(&self) -> Vec<HistoryRepair> {
        let Some((last, earlier)) = self.repairs.split_last() else { return Vec::new() };
        earlier.iter().filter(|repair| **repair != HistoryRepair::PlainRecord).chain([last]).copied().collect()
    }

    /// Returns whether the wait is so long that the node releases the thread until the wait is over.
    pub fn waits_durably(&self) -> bool {
        self.delay_ms >= MIN_DURABLE_WAIT_MS
    }

    /// Returns how long the lease holder sleeps before the request. This is zero for a durable wait.
    pub fn sleep_duration(&self) -> Duration {
        if self.waits_durably() { Duration::ZERO } else { Duration::from_millis(self.delay_ms) }
    }
}

/// A change to the history that a model is sent, after a provider refused it. The thread's messages do not change.
///
/// "New" means after the last reply. The provider has already accepted everything before that reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryRepair {
    /// Leave out earlier reasoning and its signatures.
    Reasoning,
    /// Shape roles and call ids for the strictest of chat templates.
    StrictShape,
    /// Replace each new PDF with a note.
    NewPdfs,
    /// Replace each new image with a note.
    NewImages,
    /// Replace every PDF with a note.
    AllPdfs,
    /// Replace every image with a note.
    AllImages,
    /// Replace each new tool result with a note.
    NewResults,
    /// Replace with a note each user's message that an earlier execution got no reply to.
    UnansweredInput,
    /// Send the earlier turns as one plain-text record.
    PlainRecord,
    /// Replace the last reply and its results with a note.
    LastStep,
    /// Replace everything with a note, except what the user has asked in this execution.
    AllButTask,
}
