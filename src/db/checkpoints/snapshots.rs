//! The latest snapshot of each thread's state. A snapshot is only a cache of what the journal holds.

use crate::core::journal::{PackedSnapshot, SnapshotKind};
use crate::core::protocol::JournalPosition;
use crate::db::connection::DbConnection;
use crate::db::error::DbError;
use crate::db::rows::DbRow;
use crate::db::sql::{params, sql};
use crate::db::threads::ThreadKey;

impl DbConnection<'_> {
    /// Returns the thread's snapshot of that kind and version, unless the snapshot is of a position after `until`.
    pub async fn snapshot(
        &mut self,
        thread: ThreadKey,
        kind: SnapshotKind,
        until: JournalPosition,
    ) -> Result<Option<PackedSnapshot>, DbError> {
        let select = sql!(
            "SELECT position, data FROM holdfast_folds WHERE thread = $1 AND kind = $2 AND version = $3 AND position <= $4"
        );
        let read_row = |row: &DbRow| Ok(PackedSnapshot { position: JournalPosition(row.get(0)?), packed: row.get(1)? });
        self.fetch_optional(select, params![thread.0, kind.name, kind.version, until.0], read_row).await
    }

    /// Stores a snapshot, which must cover only committed entries. Does nothing if a later snapshot of the same version
    /// is stored, or if the thread has been deleted.
    pub async fn save_snapshot(
        &mut self,
        thread: ThreadKey,
        kind: SnapshotKind,
        snapshot: &PackedSnapshot,
    ) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_folds (thread, kind, version, position, data)
             SELECT key, $2, $3, $4, $5 FROM holdfast_threads WHERE key = $1
             ON CONFLICT (thread, kind) DO UPDATE
             SET version = excluded.version, position = excluded.position, data = excluded.data
             WHERE excluded.position >= holdfast_folds.position OR excluded.version <> holdfast_folds.version"
        );
        let values = params![thread.0, kind.name, kind.version, snapshot.position.0, &snapshot.packed[..]];
        self.execute(insert, values).await?;
        Ok(())
    }
}
