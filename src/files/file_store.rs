//! Lets blocking code read and write a thread's files in the database and the bucket.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{ContentStore, PendingChunks};
use crate::config::Quota;
use crate::core::journal::{ChunkId, FileNode, FileTreeChange};
use crate::core::protocol::JournalPosition;
use crate::db::{Db, DbError, FileChangeCursor, ThreadKey, retry_until_available};
use crate::files::snapshot::{FileTree, pack, unpack};

/// Blocking access to the stored files of one thread.
pub struct FileStore {
    contents: Arc<ContentStore>,
    thread: ThreadKey,
    handle: Handle,
    /// With a token, an unavailable database or bucket is retried until the token is cancelled. Without a token,
    /// unavailability is an error. The wait for a bucket also ends if the execution is cancelled.
    stop: Option<CancellationToken>,
    /// The chunks that the thread is known to hold.
    stored_ids: HashSet<ChunkId>,
    /// The ids of the chunks in `pending_chunks`.
    pending_ids: HashSet<ChunkId>,
    pending_chunks: PendingChunks,
}

impl FileStore {
    pub fn new(contents: &Arc<ContentStore>, thread: ThreadKey, stop: Option<CancellationToken>) -> Self {
        let contents = contents.clone();
        let handle = Handle::current();
        Self {
            contents,
            thread,
            handle,
            stop,
            stored_ids: HashSet::new(),
            pending_ids: HashSet::new(),
            pending_chunks: PendingChunks::default(),
        }
    }

    pub fn set_stop(&mut self, stop: CancellationToken) {
        self.stop = Some(stop);
    }

    pub fn quota(&self) -> Quota {
        self.contents.options().quota
    }

    /// Runs a database operation, and blocks until it ends. The operation may be run more than once.
    pub fn query<'a, T, F>(&'a self, query: impl Fn(&'a Db) -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, DbError>>,
    {
        let attempt = || query(&self.contents.db);
        let outcome = match &self.stop {
            Some(stop) => {
                let waiting = retry_until_available(|| self.unless_cancelled(attempt()));
                self.handle.block_on(stop.run_until_cancelled(waiting)).ok_or_else(stopped)?
            }
            None => self.handle.block_on(attempt()),
        };
        outcome.map_err(io::Error::other)
    }

    /// Stops the retries if the execution is being cancelled. The driver waits for this work, so it would otherwise not
    /// notice a cancel for as long as the bucket is unavailable.
    async fn unless_cancelled<T>(&self, attempt: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
        let outcome = attempt.await;
        if let Err(error @ DbError::BucketUnavailable(_)) = &outcome
            && self.is_cancelling().await?
        {
            return Err(DbError::ContentsLost(error.to_string()));
        }
        outcome
    }

    async fn is_cancelling(&self) -> Result<bool, DbError> {
        let unfinished = self.contents.db.read().await?.conn().unfinished_executions(self.thread).await?;
        Ok(unfinished.first().is_some_and(|execution| execution.cancelling))
    }

    /// Calls `visit` with each change after `after` and up to `until`, in order.
    pub fn changes(
        &mut self,
        after: JournalPosition,
        until: JournalPosition,
        mut visit: impl FnMut(FileTreeChange),
    ) -> io::Result<()> {
        let thread = self.thread;
        let mut next = (until > after).then(|| FileChangeCursor::after(after));
        while let Some(cursor) = next {
            let (changes, next_cursor) =
                self.query(|db| async move { db.read().await?.conn().changes(thread, cursor, until).await })?;
            next = next_cursor;
            for change in changes {
                if let Some(FileNode::File { content, .. }) = &change.node {
                    self.stored_ids.extend(&content.chunks);
                }
                visit(change);
            }
        }
        Ok(())
    }

    /// Returns the thread's files as they were at a position.
    pub fn tree(&mut self, at: JournalPosition) -> io::Result<FileTree> {
        let mut tree = FileTree::default();
        self.changes(JournalPosition::default(), at, |change| tree.apply(change))?;
        Ok(tree)
    }

    /// Returns the uncompressed bytes of each chunk, in the order of `ids`.
    pub fn fetch(&self, ids: &[ChunkId]) -> io::Result<Vec<Vec<u8>>> {
        self.query(|_| self.contents.fetch(ids))?.iter().map(unpack).collect()
    }

    /// Adds a chunk. The chunk is durable once the result of [`Self::take_pending`] has been committed.
    pub fn put(&mut self, id: ChunkId, bytes: &[u8]) -> io::Result<()> {
        if self.stop.as_ref().is_some_and(CancellationToken::is_cancelled) {
            return Err(stopped());
        }
        if self.stored_ids.contains(&id) || !self.pending_ids.insert(id) {
            return Ok(());
        }
        match self.pending_chunks.push(&self.contents, pack(id, bytes)?) {
            Some(batch) => self.query(|_| batch.write(&self.contents)),
            None => Ok(()),
        }
    }

    /// Returns the chunks that were added since the last call. They count as stored from now on, so this store must not
    /// be used again unless they are committed.
    pub fn take_pending(&mut self) -> io::Result<PendingChunks> {
        if let Some(batch) = self.pending_chunks.seal(&self.contents) {
            self.query(|_| batch.write(&self.contents))?;
        }
        self.stored_ids.extend(std::mem::take(&mut self.pending_ids));
        Ok(std::mem::take(&mut self.pending_chunks))
    }

    pub fn discard_pending(&mut self) {
        self.pending_ids = HashSet::new();
        self.pending_chunks = PendingChunks::default();
    }
}

fn stopped() -> io::Error {
    io::Error::other("the work was stopped")
}
