//! Why the two sides' changes to one path cannot both be kept.

use std::path::PathBuf;

/// The largest file whose lines are merged.
pub(super) const MAX_MERGED_BYTES: u64 = 16 << 20;

/// A path that the merge has left as the target has it.
#[derive(Clone, Debug, PartialEq)]
pub struct MergeConflict {
    /// The path in the stored tree, which begins with the name of its mount.
    pub path: PathBuf,
    pub cause: ConflictCause,
}

/// Each text completes "PATH: ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConflictCause {
    #[error("both sides changed the same lines, or neighbouring ones")]
    SameLines,
    #[error("both sides added it, with different contents")]
    BothAdded,
    #[error("one side changed it, and the other deleted it")]
    ChangedAndDeleted,
    #[error("the two sides made it, or a folder above it, into different kinds of file or into different links")]
    DifferentKinds,
    #[error("both sides changed it, and it is not text")]
    NotText,
    #[error("both sides changed it, and a file over {} MiB is not merged", MAX_MERGED_BYTES >> 20)]
    TooLarge,
}
