//! Says which changes to the thread's own files belong to a checkpoint.
//!
//! The lease holder commits changes just before the result, or other checkpoint, that they come with. So a step has the
//! changes since the checkpoint before it, except for a seed and for what was taken in from a staged folder. An upload
//! and a revert have only their own.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::core::journal::{JournalFactKind, JournalRange};
use crate::core::protocol::{CheckpointKind, JournalPosition};
use crate::db::{CheckpointRow, DbConnection, DbError, FinishedCall, ThreadKey};
use crate::files::stored_mount_name;
use crate::sandbox::AgentPath;
use crate::sandbox::shell::HOME_FILE;

/// A checkpoint, with what happened on the way to it.
pub struct ThreadStep {
    pub checkpoint: CheckpointRow,
    /// Set for a result.
    pub call: Option<FinishedCall>,
    /// The first entry of the step that changed files. Saved results and the shell's own file do not count.
    pub first_change: Option<JournalPosition>,
}

/// Returns the stored path of the file that the shell makes by itself, which is no step's work.
pub(super) fn shell_home_file() -> PathBuf {
    stored_mount_name(&AgentPath::tmp()).join(HOME_FILE.0)
}

/// Describes consecutive checkpoints. `previous` is the checkpoint before the first of them.
pub async fn describe_steps(
    conn: &mut DbConnection<'_>,
    thread: ThreadKey,
    mut previous: JournalPosition,
    checkpoints: Vec<CheckpointRow>,
) -> Result<Vec<ThreadStep>, DbError> {
    let range = JournalRange { after: previous, until: checkpoints.last().map_or(previous, |last| last.position) };
    let home_file = shell_home_file();
    let results = stored_mount_name(&AgentPath::results());
    let changes = conn
        .positions_of_file_changes(thread, range, home_file.as_os_str().as_bytes(), results.as_os_str().as_bytes())
        .await?;
    let mut entries = conn.step_entries(thread, range).await?.into_iter().peekable();
    let mut steps = Vec::new();
    for mut checkpoint in checkpoints {
        let position = checkpoint.position;
        let mut after = match checkpoint.kind {
            CheckpointKind::Upload => position.previous(),
            CheckpointKind::Rewind => position,
            _ => previous,
        };
        let mut call = None;
        while let Some(entry) = entries.next_if(|entry| entry.position <= position) {
            if entry.kind == JournalFactKind::Reverted {
                checkpoint.kind = CheckpointKind::Revert;
            } else if entry.kind != JournalFactKind::CallFinished {
                // The changes up to here brought a seed, or a person's edits to a staged folder.
                after = after.max(entry.position);
            }
            call = entry.call;
        }
        let next_change = changes.get(changes.partition_point(|change| *change <= after));
        let first_change = next_change.copied().filter(|change| *change <= position);
        steps.push(ThreadStep { checkpoint, call, first_change });
        previous = position;
    }
    Ok(steps)
}
