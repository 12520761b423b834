//! The journal entries that a thread can go back to, and the copy of its history that a fork makes.

mod snapshots;

use super::columns::{chunk_id_list, decode_fact};
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use super::threads::ThreadKey;
use crate::core::journal::{ChunkId, JournalFact, JournalFactKind, JournalRange};
use crate::core::protocol::{CheckpointKind, ExecutionId, JournalPosition, Timestamp};

const CHUNKS_PER_STATEMENT: usize = 4096;

/// A journal entry that is a checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct CheckpointRow {
    pub position: JournalPosition,
    pub at: Timestamp,
    pub execution: Option<ExecutionId>,
    pub kind: CheckpointKind,
}

// A `files_changed` entry counts only as an upload. An execution's entry is followed by the results that it belongs to.
macro_rules! select_checkpoints {
    () => {
        "SELECT position, at, execution, kind FROM holdfast_journal
         WHERE (kind <> 'files_changed' OR execution IS NULL) AND thread = $1 AND kind IN "
    };
}

fn checkpoint_kinds() -> SqlParam<'static> {
    SqlParam::list(JournalFactKind::checkpoints().map(<&str>::from))
}

fn read_checkpoint(row: &DbRow) -> Result<CheckpointRow, DbError> {
    let stored: &str = row.get(3)?;
    let kind = stored.parse().ok().and_then(JournalFactKind::checkpoint_kind);
    let kind = kind.ok_or_else(|| DbError::Unreadable(format!("a checkpoint's kind is `{stored}`")))?;
    let execution = row.optional_execution_id(2)?;
    Ok(CheckpointRow { position: JournalPosition(row.get(0)?), at: Timestamp(row.get(1)?), execution, kind })
}

impl DbConnection<'_> {
    /// Returns the checkpoints within the range, oldest first.
    pub async fn checkpoints(
        &mut self,
        thread: ThreadKey,
        range: JournalRange,
        limit: i64,
    ) -> Result<Vec<CheckpointRow>, DbError> {
        let select =
            sql!((select_checkpoints!) (TEXTS "$2") " AND position > $3 AND position <= $4 ORDER BY position LIMIT $5");
        self.fetch_all(
            select,
            params![thread.0, checkpoint_kinds(), range.after.0, range.until.0, limit],
            read_checkpoint,
        )
        .await
    }

    /// Returns the position of the last checkpoint up to `until`, or the position of the empty thread if there is none.
    pub async fn last_checkpoint(
        &mut self,
        thread: ThreadKey,
        until: JournalPosition,
    ) -> Result<JournalPosition, DbError> {
        let select = sql!((select_checkpoints!) (TEXTS "$2") " AND position <= $3 ORDER BY position DESC LIMIT 1");
        let last = self.fetch_optional(select, params![thread.0, checkpoint_kinds(), until.0], read_checkpoint).await?;
        Ok(last.map(|last| last.position).unwrap_or_default())
    }

    /// Returns the position of each rewind, with the position that it went back to.
    pub async fn rewinds(&mut self, thread: ThreadKey) -> Result<Vec<(JournalPosition, JournalPosition)>, DbError> {
        let select = sql!(
            "SELECT position, format, body FROM holdfast_journal WHERE thread = $1 AND kind = 'rewound' ORDER BY position"
        );
        let read_row = |row: &DbRow| match (JournalPosition(row.get(0)?), decode_fact(row.get(1)?, row.get(2)?)?) {
            (at, JournalFact::Rewound { to, .. }) if to < at => Ok((at, to)),
            (at, _) => Err(DbError::Unreadable(format!("the entry at position {} is no rewind", at.0))),
        };
        self.fetch_all(select, params![thread.0], read_row).await
    }

    /// Copies the entries and files of the thread `from`, up to `until`, to the new thread `to`, and makes `to` a user
    /// of their sets and of the `chunks` that their change rows name. The caller must have locked `from`.
    pub async fn copy_history(
        &mut self,
        from: ThreadKey,
        until: JournalPosition,
        to: ThreadKey,
        chunks: &[ChunkId],
    ) -> Result<(), DbError> {
        let entries = sql!(
            "INSERT INTO holdfast_journal (thread, position, at, format, frame, execution, kind, body)
             SELECT $3, position, at, format, frame, execution, kind, body FROM holdfast_journal
             WHERE thread = $1 AND position <= $2"
        );
        let files = sql!(
            "INSERT INTO holdfast_files (thread, position, ordinal, path, kind, mode, modified, size, data)
             SELECT $3, position, ordinal, path, kind, mode, modified, size, data FROM holdfast_files
             WHERE thread = $1 AND position <= $2"
        );
        let snapshots = sql!(
            "INSERT INTO holdfast_folds (thread, kind, version, position, data)
             SELECT $3, kind, version, position, data FROM holdfast_folds WHERE thread = $1 AND position <= $2"
        );
        let roots = sql!(
            "INSERT INTO holdfast_file_roots (thread, position, base, page)
             SELECT $3, position, base, page FROM holdfast_file_roots WHERE thread = $1 AND position <= $2"
        );
        let sets = sql!(
            "INSERT INTO holdfast_chunk_sets (thread, key, position, bytes)
             SELECT $3, key, position, bytes FROM holdfast_chunk_sets WHERE thread = $1 AND position <= $2"
        );
        for copy in [entries, files, snapshots, roots, sets] {
            self.execute(copy, params![from.0, until.0, to.0]).await?;
        }
        let share_chunks = sql!(
            "INSERT INTO holdfast_chunk_users (thread, chunk)
             SELECT $2, chunk FROM holdfast_chunk_users WHERE thread = $1 AND chunk" (IS_AMONG_BLOBS "$3") " ORDER BY chunk"
        );
        for chunks in chunks.chunks(CHUNKS_PER_STATEMENT) {
            self.execute(share_chunks, params![from.0, to.0, chunk_id_list(chunks)]).await?;
        }
        Ok(())
    }
}
