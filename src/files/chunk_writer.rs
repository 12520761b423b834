//! Compresses new chunks on the threads that bring them, and writes them ahead while more are being compressed.

use std::collections::HashSet;
use std::io;

use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::pending_chunks::{ChunkBatch, ChunkPurpose};
use super::snapshot::{chunk_id_of, compress_chunk, compress_tree_chunk};
use super::{FileStore, PendingChunks};
use crate::core::journal::ChunkId;
use crate::db::DbError;

/// Collects the new chunks of one commit. It holds at most two batches in memory: one that fills, and one that is being
/// written. Every function here blocks.
pub struct ChunkWriter {
    pub(super) store: FileStore,
    state: Mutex<UncommittedChunks>,
}

#[derive(Default)]
struct UncommittedChunks {
    ids: HashSet<ChunkId>,
    pending: PendingChunks,
    running_write: Option<JoinHandle<Result<(), DbError>>>,
    /// A batch holds the chunks of many files, so after it has failed, nothing can be committed.
    failure: Option<DbError>,
}

impl ChunkWriter {
    pub fn new(store: &FileStore) -> Self {
        Self { store: store.clone(), state: Mutex::default() }
    }

    /// Adds a chunk, which is durable once the result of [`Self::finish`] has been committed.
    pub fn put(&self, id: ChunkId, bytes: &[u8], purpose: ChunkPurpose) -> io::Result<()> {
        self.store.check_not_stopped()?;
        if self.state.lock().ids.contains(&id) {
            return Ok(());
        }
        let chunk = match purpose {
            ChunkPurpose::Content => compress_chunk(id, bytes)?,
            ChunkPurpose::Tree => compress_tree_chunk(id, bytes)?,
        };
        let mut state = self.state.lock();
        if state.ids.insert(id)
            && let Some(batch) = state.pending.push(&self.store.contents, &self.store.handle, chunk, purpose)
        {
            state.start_write(&self.store, batch);
        }
        state.check()
    }

    /// Adds a part of a tree, and returns its id.
    pub fn put_tree_chunk(&self, bytes: &[u8]) -> io::Result<ChunkId> {
        let id = chunk_id_of(bytes);
        self.put(id, bytes, ChunkPurpose::Tree).map(|()| id)
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().failure.is_some()
    }

    /// Waits for all that must be written ahead, and returns the rest.
    pub fn finish(self) -> io::Result<PendingChunks> {
        let mut state = self.state.into_inner();
        if let Some(batch) = state.pending.seal(&self.store.contents, &self.store.handle) {
            state.start_write(&self.store, batch);
        }
        state.wait_for_write(&self.store);
        state.check().map(|()| state.pending)
    }
}

impl UncommittedChunks {
    fn check(&self) -> io::Result<()> {
        self.failure.clone().map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }

    fn start_write(&mut self, store: &FileStore, batch: ChunkBatch) {
        self.wait_for_write(store);
        if self.failure.is_none() {
            let task_store = store.clone();
            let write = async move { task_store.with_retries(|| batch.write(&task_store.contents)).await };
            self.running_write = Some(store.handle.spawn(write));
        }
    }

    fn wait_for_write(&mut self, store: &FileStore) {
        if let Some(write) = self.running_write.take() {
            let outcome = store.handle.block_on(write);
            self.failure = outcome.unwrap_or_else(|error| Err(DbError::ContentsLost(error.to_string()))).err();
        }
    }
}
