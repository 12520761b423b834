//! Keeps uploads that race from each taking the same room in the quota, without reading a tree inside a transaction.

use super::CommandContext;
use crate::core::journal::FileTreeChange;
use crate::core::protocol::{JournalPosition, RequestError};
use crate::db::{DbConnection, DbError, FileChangeCursor, ThreadRow};
use crate::engine::owner_files::unavailable;
use crate::files::snapshot::TreeSize;
use crate::files::{FileStore, TreeUsage};
use crate::task::run_blocking;

/// The most rows that are read with the thread locked.
const MAX_OVERTAKING_ROWS: usize = 256;

/// The room that was left in the quota after some changes, as they were checked against the files at a position.
pub(super) struct UploadRoom {
    pub left: TreeSize,
    pub at: JournalPosition,
}

impl UploadRoom {
    /// Refuses the changes unless the thread has room for them at the row's `head`.
    pub async fn check(
        context: &CommandContext,
        thread: &ThreadRow,
        changes: Vec<FileTreeChange>,
    ) -> Result<Self, RequestError> {
        let store = FileStore::new(&context.contents, thread.key, None);
        let at = thread.head;
        let check = move || {
            let mut tree = store.tree(at).map_err(unavailable)?;
            for change in &changes {
                if let Some(content) = change.content() {
                    let usage = TreeUsage::of(&tree, [change.path.as_path()]).map_err(unavailable)?;
                    store.quota().check_room_for(&usage, &[(change.path.clone(), content.size)])?;
                }
                tree.apply(change).map_err(unavailable)?;
            }
            Ok(Self { left: store.quota().free_in_stored(&tree).map_err(unavailable)?, at })
        };
        run_blocking(check).await
    }

    /// Whether the room is enough for the most that the changes since the check can have added to the locked thread.
    pub async fn is_surely_enough(&self, conn: &mut DbConnection<'_>, thread: &ThreadRow) -> Result<bool, DbError> {
        if thread.head == self.at {
            return Ok(true);
        }
        let rows =
            conn.file_log(thread.key, FileChangeCursor::after(self.at), thread.head, MAX_OVERTAKING_ROWS).await?;
        let growth = rows.iter().try_fold(TreeSize::default(), |sum, row| {
            let change = row.change.as_ref()?;
            let files = if change.node.is_some() { change.path.iter().count() as u64 } else { 0 };
            Some(sum + TreeSize { bytes: change.content().map_or(0, |content| content.size), files })
        });
        Ok(rows.len() < MAX_OVERTAKING_ROWS && growth.is_some_and(|growth| growth.fits(self.left)))
    }
}
