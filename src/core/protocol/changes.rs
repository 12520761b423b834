//! The changes to staged folders that a `changes` interrupt offers, as clients see them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The `name` of a `changes` interrupt, and its key in `interrupt_on`.
pub const WRITE_CHANGES: &str = "write_changes";

/// The size of the changes that a `changes` interrupt offers, and what it leaves out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ChangeSummary {
    /// How many files are offered. `paths` may list fewer.
    pub files: u64,
    /// The lines that are added, in all text files.
    pub additions: u64,
    /// The lines that are removed, in all text files.
    pub deletions: u64,
    /// The first changed paths that stay in the thread because they are ignored. A folder's path ends in a slash.
    pub ignored_paths: Vec<String>,
    /// The first changed paths that stay in the thread because the host folder protects them, or has something there
    /// that was not copied.
    pub protected_paths: Vec<String>,
}

/// A file that kept approved changes from being written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ChangeConflict {
    /// Its agent path.
    pub path: String,
    /// What is wrong with it, in words.
    pub cause: String,
}
