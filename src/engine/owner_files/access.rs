//! Opens a thread's files for its owner.

use std::sync::Arc;

use super::unavailable;
use super::view::OwnerFileView;
use crate::core::journal::JournalRange;
use crate::core::protocol::RequestError;
use crate::db::{DbConnection, DbError, FileChangeCursor, ThreadKey, ThreadRow};
use crate::engine::AgentDirectory;
use crate::files::snapshot::FileTree;
use crate::files::{ContentStore, DiskLayout, FileStore};
use crate::task::run_blocking;

/// Opens any thread's files. The caller must have checked that the thread belongs to its user.
#[derive(Clone)]
pub struct OwnerFiles {
    pub contents: Arc<ContentStore>,
    pub layout: Arc<DiskLayout>,
    pub agents: Arc<AgentDirectory>,
}

impl OwnerFiles {
    /// Runs blocking work on the thread's files as they are at the row's `head`.
    pub async fn with_files<T: Send + 'static>(
        &self,
        row: ThreadRow,
        work: impl FnOnce(&mut OwnerFileView) -> Result<T, RequestError> + Send + 'static,
    ) -> Result<T, RequestError> {
        // A thread that has no agent yet is seen through the agent that an execution would get.
        let agent = self.agents.choose(row.thread.agent.as_deref()).ok().cloned();
        let contents = self.contents.clone();
        let layout = self.layout.clone();
        run_blocking(move || work(&mut OwnerFileView::open(&contents, &layout, &row, agent.as_deref())?)).await
    }

    /// Returns the thread's own files as they are at the row's `head`.
    pub async fn tree(&self, row: &ThreadRow) -> Result<FileTree, RequestError> {
        let mut store = FileStore::new(&self.contents, row.key, None);
        let head = row.head;
        run_blocking(move || store.tree(head)).await.map_err(unavailable)
    }
}

/// Applies the changes to files within a range of the journal to a tree.
pub async fn apply_changes(
    conn: &mut DbConnection<'_>,
    thread: ThreadKey,
    range: JournalRange,
    tree: &mut FileTree,
) -> Result<(), DbError> {
    let mut next = (!range.is_empty()).then(|| FileChangeCursor::after(range.after));
    while let Some(cursor) = next {
        let changes;
        (changes, next) = conn.changes(thread, cursor, range.until).await?;
        changes.into_iter().for_each(|change| tree.apply(change));
    }
    Ok(())
}
