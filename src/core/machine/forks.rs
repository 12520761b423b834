//! What the machine knows about the files of isolated subagents. The files themselves are in the database.

use serde::{Deserialize, Serialize};

use crate::core::journal::ForkRoot;
use crate::core::protocol::FrameId;

/// Names the fork of one isolated subagent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ForkId {
    /// The frame of the isolated subagent.
    pub owner: FrameId,
    /// The number of the fork's folder on disk. It is the lowest that no other fork had when this one began, so a
    /// finished fork's folder is used again, and a fork has the same folder under every lease.
    pub folder: usize,
}

/// An isolated subagent's copy of its caller's files, from its `task` call until that call's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileFork {
    pub id: ForkId,
    /// The id of the `task` call.
    pub call_id: String,
    /// The caller's files when the subagent began.
    pub base: ForkRoot,
    /// The subagent's files now.
    pub root: ForkRoot,
    /// Whether the changes have been saved for the caller, because the execution is ending.
    pub is_set_aside: bool,
}

impl FileFork {
    pub(super) fn new(id: ForkId, call_id: &str, base: ForkRoot) -> Self {
        Self { id, call_id: call_id.into(), base, root: base, is_set_aside: false }
    }
}
