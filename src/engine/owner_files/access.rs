//! Opens a thread's files for its owner.

use std::io;
use std::sync::Arc;

use super::unavailable;
use super::view::OwnerFileView;
use crate::core::protocol::{JournalPosition, Owner, RequestError};
use crate::db::{ThreadKey, ThreadRow};
use crate::engine::{AgentDirectory, ServedAgent};
use crate::files::stored_tree::StoredTree;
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
        owner: &Owner,
        row: ThreadRow,
        work: impl FnOnce(&mut OwnerFileView) -> Result<T, RequestError> + Send + 'static,
    ) -> Result<T, RequestError> {
        let agent = self.agent_of(owner, &row).await?;
        let files = self.clone();
        run_blocking(move || work(&mut files.open(&row, agent.as_deref())?)).await
    }

    /// Returns the agent through which the thread's files are seen by its owner.
    pub async fn agent_of(&self, owner: &Owner, row: &ThreadRow) -> Result<Option<Arc<ServedAgent>>, RequestError> {
        Ok(self.agents.for_user(owner).of_thread(row.thread.agent.as_deref()).await?)
    }

    /// Opens the thread's files as they are at the row's `head`. This blocks.
    pub(super) fn open(&self, row: &ThreadRow, agent: Option<&ServedAgent>) -> Result<OwnerFileView, RequestError> {
        let view = OwnerFileView::open(&self.contents, &self.layout, row, agent)?;
        check_not_deleted(&view.file_store, row.key)?;
        Ok(view)
    }

    /// Runs blocking work on the thread's own files alone, as they were at a position.
    pub async fn with_tree<T: Send + 'static>(
        &self,
        thread: ThreadKey,
        at: JournalPosition,
        work: impl FnOnce(StoredTree) -> io::Result<T> + Send + 'static,
    ) -> Result<T, RequestError> {
        let store = FileStore::new(&self.contents, thread, None);
        run_blocking(move || {
            let tree = store.tree(at).map_err(unavailable)?;
            check_not_deleted(&store, thread)?;
            work(tree).map_err(unavailable)
        })
        .await
    }
}

/// A deleted thread's rows go in batches, so a tree that was read meanwhile may lack files. Call this after reading it.
fn check_not_deleted(store: &FileStore, thread: ThreadKey) -> Result<(), RequestError> {
    let heads = store.query(|db| async move { db.read().await?.conn().heads(&[thread]).await }).map_err(unavailable)?;
    if heads.is_empty() { Err(RequestError::not_found("the thread has been deleted")) } else { Ok(()) }
}
