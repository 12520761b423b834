//! What the machine knows about a thread's staged folders, and about the review of one execution's changes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::core::journal::{ChangeOffer, ChunkId, PlannedWrite};
use crate::core::protocol::{ChangeConflict, JournalPosition};

/// The state of a thread's staged folders. A rewind takes it back together with the thread's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StagingState {
    /// What the copies and the folders last had in common. It is absent before the first copy.
    pub base: Option<ChunkId>,
    /// The entry that recorded the base. Any later one in the journal is on a branch that a rewind has left.
    pub recorded_at: JournalPosition,
    /// The offer that a person last rejected, unless something has been written since.
    pub rejected: Option<Arc<ChangeOffer>>,
}

/// How far one execution has come with its staged folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeReview {
    pub has_taken_in: bool,
    pub step: ReviewStep,
    /// The digest of the last offer that was rejected, expired or met a conflict. The execution does not repeat it.
    pub refused_digest: Option<String>,
}

/// What is left to do about the changes, once the main agent has its answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReviewStep {
    /// The changes must be found and offered.
    #[default]
    Offering,
    /// They must be merged with the person's edits. With `paths`, only the files at or below those are written.
    Approved {
        offer: Arc<ChangeOffer>,
        paths: Option<Vec<String>>,
    },
    /// The agent must be sent back to work with this text.
    Rejected {
        text: String,
    },
    Writing(Arc<PlannedWrite>),
    /// The person's edits must be taken in, and the agent sent back to work.
    Conflicted(Vec<ChangeConflict>),
    Settled,
}
