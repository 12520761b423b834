//! A thread's past, as clients see it.

use serde::Serialize;
use utoipa::ToSchema;

use super::{ExecutionId, FileKind, Thread, Timestamp};

/// A point that a thread's messages and files can be read at, or taken back to.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Checkpoint {
    /// Later ones sort later, as text.
    pub id: String,
    /// The one that it follows. For a rewind, that is its target.
    pub parent_id: Option<String>,
    /// In what a fork has inherited, this is an execution of the original thread.
    pub execution_id: Option<ExecutionId>,
    pub kind: CheckpointKind,
    /// For a `result`, the name of the tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// For a `result`, the id of the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// Whether this step wrote to the thread's own files, which a revert takes back.
    pub changed_files: bool,
    /// Whether a rewind has left it off the way to the present.
    pub abandoned: bool,
    pub created_at: Timestamp,
}

/// What had just happened. Later versions may add kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointKind {
    Empty,
    Input,
    Reply,
    Result,
    Pause,
    Decision,
    End,
    Upload,
    Rewind,
    Revert,
}

/// A thread after a fork or a rewind.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = Branched)]
pub struct BranchedThread {
    #[serde(flatten)]
    pub thread: Thread,
    /// Where it now stands.
    pub checkpoint_id: String,
    /// The host and store mounts, by agent path. Their files did not go back.
    pub unchanged_mounts: Vec<String>,
}

/// What a revert has taken back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct RevertOutcome {
    /// The new checkpoint. If nothing was left to take back, none is made, and this is the thread's latest.
    pub checkpoint_id: String,
    /// The first paths that it changed, in order. A folder's path ends in a slash.
    pub paths: Vec<String>,
    /// How many more paths it changed. Absent where `paths` has them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_paths: Option<usize>,
    /// The first of the step's ignored paths that stay as they are, because they have changed since. Absent if none do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub skipped_paths: Vec<String>,
    /// The host and store mounts that can be written to. Nothing in them was taken back. Absent if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub unchanged_mounts: Vec<String>,
}

/// One page of the paths that differ between two checkpoints.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = Diff)]
pub struct CheckpointDiff {
    pub items: Vec<FileDiff>,
    /// The `cursor` for the next part, or null at the end.
    pub next: Option<String>,
    /// With `ignored=false`, the first changed paths that this page leaves out. A folder's path ends in a slash.
    pub ignored_paths: Vec<String>,
    /// The mounts that can be written to but have no checkpoints, by agent path. No change in them is among the items.
    pub unrecorded_mounts: Vec<String>,
}

/// How one path differs between two checkpoints.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct FileDiff {
    pub path: String,
    pub change: FileChange,
    /// What it is, or was until it was removed.
    pub kind: FileKind,
    /// A unified diff. Null for what is not text, is over 1 MiB, or changed only in its mode.
    pub patch: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileChange {
    Added,
    Removed,
    Modified,
}
