//! The places in a journal that a thread can go back to, and copies of what leads there.

mod folds;

use super::executions::execution_id;
use super::files::ids;
use super::sql::{Param, Row, params, sql};
use super::{Conn, DbError, ThreadKey, journal};
use crate::core::journal::{ChunkId, Fact};
use crate::core::protocol::{CheckpointKind, ExecutionId, Position, Timestamp};

const CHUNKS_AT_ONCE: usize = 4096;

/// A `files_changed` entry counts only as an upload: one of an execution is followed by the results that it belongs to.
const KINDS: [(&str, CheckpointKind); 10] = [
    ("started", CheckpointKind::Input),
    ("input_taken", CheckpointKind::Input),
    ("model_replied", CheckpointKind::Reply),
    ("model_stopped", CheckpointKind::Reply),
    ("call_finished", CheckpointKind::Result),
    ("paused", CheckpointKind::Pause),
    ("decided", CheckpointKind::Decision),
    ("ended", CheckpointKind::End),
    ("files_changed", CheckpointKind::Upload),
    ("rewound", CheckpointKind::Rewind),
];

/// An entry that is a checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct Landmark {
    pub position: Position,
    pub at: Timestamp,
    pub execution: Option<ExecutionId>,
    pub kind: CheckpointKind,
}

macro_rules! select_landmarks {
    () => {
        "SELECT position, at, execution, kind FROM holdfast_journal
         WHERE (kind <> 'files_changed' OR execution IS NULL) AND thread = $1 AND kind IN "
    };
}

fn kinds() -> Param<'static> {
    Param::list(KINDS.map(|(stored, _)| stored))
}

fn read(row: &Row) -> Result<Landmark, DbError> {
    let stored: &str = row.get(3)?;
    let kind = KINDS.into_iter().find(|(known, _)| *known == stored);
    let (_, kind) = kind.ok_or_else(|| DbError::Unreadable(format!("a checkpoint's kind is `{stored}`")))?;
    let execution = row.get::<Option<&[u8]>>(2)?.map(|_| execution_id(row, 2)).transpose()?;
    Ok(Landmark { position: Position(row.get(0)?), at: Timestamp(row.get(1)?), execution, kind })
}

impl Conn<'_> {
    /// After one position and up to another.
    pub async fn landmarks(
        &mut self,
        thread: ThreadKey,
        (after, until): (Position, Position),
        limit: i64,
    ) -> Result<Vec<Landmark>, DbError> {
        let select =
            sql!((select_landmarks!) (TEXTS "$2") " AND position > $3 AND position <= $4 ORDER BY position LIMIT $5");
        self.all(select, params![thread.0, kinds(), after.0, until.0, limit], read).await
    }

    /// The last checkpoint up to a position, which may be the empty thread.
    pub async fn last_landmark(&mut self, thread: ThreadKey, until: Position) -> Result<Position, DbError> {
        let select = sql!((select_landmarks!) (TEXTS "$2") " AND position <= $3 ORDER BY position DESC LIMIT 1");
        let last = self.one(select, params![thread.0, kinds(), until.0], read).await?;
        Ok(last.map(|last| last.position).unwrap_or_default())
    }

    /// The position of each rewind, with its target.
    pub async fn rewinds(&mut self, thread: ThreadKey) -> Result<Vec<(Position, Position)>, DbError> {
        let select = sql!(
            "SELECT position, format, body FROM holdfast_journal WHERE thread = $1 AND kind = 'rewound' ORDER BY position"
        );
        let read = |row: &Row| match (Position(row.get(0)?), journal::decode(row.get(1)?, row.get(2)?)?) {
            (at, Fact::Rewound { to, .. }) if to < at => Ok((at, to)),
            (at, _) => Err(DbError::Unreadable(format!("the entry at position {} is no rewind", at.0))),
        };
        self.all(select, params![thread.0], read).await
    }

    /// Gives a new thread the entries and files of a locked one up to a position, and a share in the `chunks` of those.
    pub async fn copy_history(
        &mut self,
        (from, until): (ThreadKey, Position),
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
        let folds = sql!(
            "INSERT INTO holdfast_folds (thread, kind, version, position, data)
             SELECT $3, kind, version, position, data FROM holdfast_folds WHERE thread = $1 AND position <= $2"
        );
        for copy in [entries, files, folds] {
            self.execute(copy, params![from.0, until.0, to.0]).await?;
        }
        let share = sql!(
            "INSERT INTO holdfast_chunk_users (thread, chunk)
             SELECT $2, chunk FROM holdfast_chunk_users WHERE thread = $1 AND chunk IN " (BLOBS "$3") " ORDER BY chunk"
        );
        for chunks in chunks.chunks(CHUNKS_AT_ONCE) {
            self.execute(share, params![from.0, to.0, ids(chunks)]).await?;
        }
        Ok(())
    }
}
