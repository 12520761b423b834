//! The latest folds of each thread.

use crate::core::journal::{Fold, FoldKind};
use crate::core::protocol::Position;
use crate::db::sql::{Row, params, sql};
use crate::db::{Conn, DbError, ThreadKey};

impl Conn<'_> {
    /// The thread's fold of that kind and version, unless it is of a later position.
    pub async fn fold(&mut self, thread: ThreadKey, kind: FoldKind, until: Position) -> Result<Option<Fold>, DbError> {
        let select = sql!(
            "SELECT position, data FROM holdfast_folds WHERE thread = $1 AND kind = $2 AND version = $3 AND position <= $4"
        );
        let read = |row: &Row| Ok(Fold { position: Position(row.get(0)?), packed: row.get(1)? });
        self.one(select, params![thread.0, kind.name, kind.version, until.0], read).await
    }

    /// It must be of committed entries. It replaces no later one, and a thread that has been deleted keeps none.
    pub async fn keep_fold(&mut self, thread: ThreadKey, kind: FoldKind, fold: &Fold) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_folds (thread, kind, version, position, data)
             SELECT key, $2, $3, $4, $5 FROM holdfast_threads WHERE key = $1
             ON CONFLICT (thread, kind) DO UPDATE
             SET version = excluded.version, position = excluded.position, data = excluded.data
             WHERE excluded.position >= holdfast_folds.position OR excluded.version <> holdfast_folds.version"
        );
        let values = params![thread.0, kind.name, kind.version, fold.position.0, &fold.packed[..]];
        self.execute(insert, values).await.map(drop)
    }
}
