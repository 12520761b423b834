//! What is recorded of a step whose request to the model is made again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::core::protocol::Try;

/// A shorter wait costs less than letting go of the thread and loading it again.
const MIN_DURABLE_WAIT_MS: u64 = 1000;

/// How the model is asked next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Retry {
    pub at: Try,
    pub delay_ms: u64,
    /// Changes to the history that this request tries out. They are kept only if the model then replies, so a refusal
    /// that has another cause, such as a wrong setting, costs the history nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<Repair>,
    /// Whether a refusal in this step has been taken for an overflow because of the request's size.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub assumed_overflow: bool,
    /// Whether the model gave no usable summary, so that the step goes on with the whole history.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub summary_failed: bool,
}

impl Retry {
    /// The repairs that the request is made with. A plain record leaves nothing for another repair to find, so it is
    /// given up as soon as another is tried.
    pub fn repairs_in_force(&self) -> Vec<Repair> {
        let is_given_up =
            |(index, repair): &(usize, Repair)| *repair == Repair::PlainRecord && index + 1 < self.repairs.len();
        self.repairs.iter().copied().enumerate().filter(|it| !is_given_up(it)).map(|(_, repair)| repair).collect()
    }

    /// Whether the thread gives up its place on a node for the wait.
    pub fn waits_durably(&self) -> bool {
        self.delay_ms >= MIN_DURABLE_WAIT_MS
    }

    /// The wait that the node which holds the thread sleeps through.
    pub fn sleep(&self) -> Duration {
        if self.waits_durably() { Duration::ZERO } else { Duration::from_millis(self.delay_ms) }
    }
}

/// A change to what a model is sent of its conversation, after a provider refused it. The thread's messages stay whole.
///
/// "New" means after the last reply: the provider has accepted everything before that once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    /// Leave out earlier reasoning and its signatures.
    Reasoning,
    /// Shape roles and call ids for the strictest of chat templates.
    StrictShape,
    /// Put a note in place of each of these.
    NewPdfs,
    NewImages,
    AllPdfs,
    AllImages,
    NewResults,
    /// The users' messages that earlier executions got no reply to.
    UnansweredInput,
    /// Send the earlier turns as one plain-text record.
    PlainRecord,
    /// Put a note in place of the last reply and its results.
    LastStep,
    /// Put a note in place of everything but what the user has asked in this execution.
    AllButTask,
}
