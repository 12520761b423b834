//! The items of `GET /executions/{id}/changes`.

use serde::Serialize;
use utoipa::ToSchema;

use super::{FileChange, FileKind};

/// One file that a `changes` interrupt offers.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct OfferedFile {
    /// Its agent path.
    pub path: String,
    pub change: FileChange,
    /// What it is, or was until it was removed.
    pub kind: FileKind,
    /// The lines that are added. 0 for what is not text.
    pub additions: u64,
    /// The lines that are removed. 0 for what is not text.
    pub deletions: u64,
    /// In git's form: `100` and the permission bits, as in `100644`, or `120000` for a link. Null for an added file.
    pub old_mode: Option<String>,
    /// As `old_mode`. Null for a removed file.
    pub new_mode: Option<String>,
    /// Its part of the unified diff, with its header. If it is cut, its last line says so.
    pub patch: String,
}
