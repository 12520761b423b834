//! Stores the trees that describe staged folders. Every function here blocks.
//!
//! A merge must read what was just found in a host folder. So these chunks are given to the thread at once, ahead of the
//! journal entry that names their tree. If that entry is never committed, they stay unused until the thread is deleted.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use super::stored_tree::StoredTree;
use super::{ChunkWriter, FileStore};
use crate::core::journal::ChunkId;
use crate::core::protocol::JournalPosition;
use crate::db::DbError;

/// Reads and stores one thread's trees by their roots.
pub struct StagedTrees {
    pub store: FileStore,
    /// Every fork from this position on shares the new chunks.
    pub position: JournalPosition,
    stored_bytes: AtomicU64,
}

impl StagedTrees {
    /// `position` is the journal's head.
    pub fn new(store: FileStore, position: JournalPosition) -> Self {
        Self { store, position, stored_bytes: AtomicU64::new(0) }
    }

    pub fn open(&self, root: ChunkId) -> StoredTree {
        StoredTree::new(self.store.tree_reader(), Some(root))
    }

    pub fn empty(&self) -> StoredTree {
        StoredTree::new(self.store.tree_reader(), None)
    }

    /// Stores the new pages of a tree that has at least one mount, and returns its root.
    pub fn save(&self, tree: StoredTree) -> io::Result<ChunkId> {
        let writer = ChunkWriter::new(&self.store);
        let root = tree.save(&mut |bytes| writer.put_tree_chunk(bytes))?;
        self.keep(writer)?;
        root.ok_or_else(|| io::Error::other("a tree of staged folders has no folder"))
    }

    /// Gives the writer's chunks to the thread, so that they can be read.
    pub fn keep(&self, writer: ChunkWriter) -> io::Result<()> {
        let chunks = &writer.finish()?;
        if chunks.stored_bytes() == 0 {
            return Ok(());
        }
        self.stored_bytes.fetch_add(chunks.stored_bytes(), Ordering::Relaxed);
        self.store.query(|db| async move {
            let mut transaction = db.begin().await?;
            let mut conn = transaction.conn();
            if !conn.lock_thread_by_key(self.store.thread).await? {
                return Err(DbError::ContentsLost("the thread has been deleted".into()));
            }
            chunks.commit_as_set(&mut conn, self.store.thread, self.position).await?;
            transaction.commit().await
        })
    }

    /// Returns what has been added to the storage of the thread's owner.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes.load(Ordering::Relaxed)
    }
}
