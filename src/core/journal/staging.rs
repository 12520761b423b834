//! What the journal records about staged folders.
//!
//! These facts name stored trees by their roots. Such a tree has a top-level folder for each staged mount, as the
//! thread's own tree has, and the two share their pages and contents.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::ChunkId;
use crate::core::protocol::{ChangeConflict, ChangeSummary};

/// A step in keeping a thread's copies and their host folders in line.
///
/// The *base* is what the copies and the folders last had in common. Whatever differs from it in a copy is the thread's
/// change, and whatever differs from it in a folder is a person's edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StagingFact {
    /// The folders held `base`, and the person's edits were merged into the copies.
    TakenIn {
        base: ChunkId,
        /// What the main agent is told.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    },
    /// The agent's answer leaves nothing to ask about.
    NothingOffered {},
    /// Approved changes are about to be written to the folders.
    WriteBegun(Arc<PlannedWrite>),
    /// The changes were written. `base` is the base before, with those changes.
    Written {
        base: ChunkId,
        /// The agent paths of the first files.
        paths: Vec<String>,
        files: u64,
        /// What the main agent is told.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    },
    /// The changes were not written. If there are conflicts, the agent goes back to work.
    NotWritten {
        /// The digest of the offer.
        digest: String,
        message: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        conflicts: Vec<ChangeConflict>,
    },
}

/// The changes that a person is asked about. They are all the files and links in which two trees differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeOffer {
    pub base: ChunkId,
    /// The base with the changes.
    pub offered: ChunkId,
    /// Covers the paths, and the modes and contents on both sides.
    pub digest: String,
    /// Covers the times at which the files were changed.
    pub times_digest: String,
    /// The agent paths of the first files.
    pub paths: Vec<String>,
    pub summary: ChangeSummary,
}

/// A write to the host's folders, with all that is needed to make it again after a crash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedWrite {
    pub id: uuid::Uuid,
    /// Counts from 1. A write is planned again if a folder has changed since the plan.
    pub attempt: u32,
    /// The digest of the offer.
    pub digest: String,
    pub base: ChunkId,
    /// The base with the approved changes.
    pub approved: ChunkId,
    /// The base with what the folders held at the paths of those changes.
    pub found: ChunkId,
    /// What the write makes of `found`.
    pub merged: ChunkId,
    /// What the main agent is told after the write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}
