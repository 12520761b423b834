//! The lease holder's copy of a thread's stored files, and its way to store changes to them. Every function here
//! blocks.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::snapshot::{ChunkLookup, ContentSink, ContentSource, EachChunk, FileTree};
use super::{ContentStore, FileHistoryCompactor, FileStore, PendingChunks};
use crate::core::journal::{ChunkId, FileNode, FileTreeChange};
use crate::core::protocol::JournalPosition;
use crate::db::{DbConnection, DbError, ThreadKey};

/// Changes to a thread's own files that are ready for their commit.
#[derive(Default)]
pub struct StagedChanges {
    changes: Vec<FileTreeChange>,
    chunks: PendingChunks,
}

impl StagedChanges {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Returns the changes as belonging to the journal entry at `position`, unless anything was written ahead for them.
    pub fn as_small(&self, position: JournalPosition) -> Option<crate::db::SmallFileChanges<'_>> {
        Some(crate::db::SmallFileChanges { position, changes: &self.changes, chunks: self.chunks.small()? })
    }

    /// Writes the changes as belonging to the journal entry at `position`.
    pub async fn record(
        &self,
        conn: &mut DbConnection<'_>,
        thread: ThreadKey,
        position: JournalPosition,
    ) -> Result<(), DbError> {
        self.chunks.commit(conn, thread).await?;
        conn.insert_changes(thread, position, &self.changes).await
    }
}

/// Changes to the thread's own files that the lease holder has captured and committed.
pub struct CommittedChanges {
    /// The journal entry that the changes belong to.
    pub position: JournalPosition,
    pub changes: StagedChanges,
}

/// All of a thread's own files as of one position of its journal.
pub struct ThreadTree {
    store: Mutex<FileStore>,
    compactor: FileHistoryCompactor,
    tree: FileTree,
    position: JournalPosition,
}

impl ThreadTree {
    /// Begins before the first entry, with an empty folder for each of the `mounts`. An unavailable database is waited
    /// for until `stop` is cancelled.
    pub fn new(contents: &Arc<ContentStore>, thread: ThreadKey, mounts: &[PathBuf], stop: CancellationToken) -> Self {
        let mut tree = FileTree::default();
        for path in mounts {
            tree.apply(FileTreeChange { path: path.clone(), node: Some(FileNode::Folder { mode: 0o700 }) });
        }
        Self {
            store: Mutex::new(FileStore::new(contents, thread, Some(stop))),
            compactor: FileHistoryCompactor::new(contents, thread),
            tree,
            position: JournalPosition::default(),
        }
    }

    /// Hands the tree to another driver, whose token is `stop`.
    pub fn set_stop(&mut self, stop: CancellationToken) {
        self.store.get_mut().set_stop(stop);
    }

    pub fn tree(&self) -> &FileTree {
        &self.tree
    }

    /// Returns the position up to which the journal's file changes have been applied.
    pub fn position(&self) -> JournalPosition {
        self.position
    }

    /// Applies what others changed up to `until`, and the lease holder's own `committed` changes, which came later.
    /// Returns the paths at and below which the changes of others took effect, oldest first. Does no I/O if the tree has
    /// reached `until`.
    pub fn advance(&mut self, until: JournalPosition, committed: Option<CommittedChanges>) -> io::Result<Vec<PathBuf>> {
        let mut changed_paths = Vec::new();
        self.store.get_mut().changes(self.position, until, |change| {
            changed_paths.push(change.path.clone());
            self.compactor.apply(&mut self.tree, change);
        })?;
        self.position = self.position.max(until);
        if let Some(CommittedChanges { position, changes }) = committed {
            changes.changes.into_iter().for_each(|change| self.compactor.apply(&mut self.tree, change));
            self.position = position;
        }
        self.compactor.compact_if_due(&self.tree);
        Ok(changed_paths)
    }

    /// Returns the source of the contents that the tree refers to.
    pub fn source(&self) -> impl ContentSource {
        ChunkLookup(|id| Ok(self.store.lock().fetch(&[id])?.concat()))
    }

    /// Returns the sink for new contents, which belong to the next call of [`Self::stage`].
    pub fn sink(&self) -> impl ContentSink {
        EachChunk(|id: ChunkId, bytes: &[u8]| self.store.lock().put(id, bytes))
    }

    /// Forgets the contents that the sink has taken since the last call of [`Self::stage`].
    pub fn discard_new_contents(&mut self) {
        self.store.get_mut().discard_pending();
    }

    /// Prepares changes to the tree for their commit, and writes ahead whatever would make that commit large. The tree
    /// itself changes only when [`Self::advance`] is given the result.
    pub fn stage(&mut self, changes: Vec<FileTreeChange>) -> io::Result<StagedChanges> {
        Ok(StagedChanges { changes, chunks: self.store.get_mut().take_pending()? })
    }
}
