//! The database, for blocking code that reads and writes a thread's files.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Node;
use crate::db::{ChangeCursor, Db, DbError, ThreadKey, patiently};
use crate::journal::{Change, Chunk, ChunkId, Node as FileNode};
use crate::protocol::Position;
use crate::snapshot::{pack, unpack};

/// More new content than this is written ahead, in transactions of its own, so that no commit is large.
const MAX_PENDING_BYTES: usize = 2 << 20;

pub struct Vault {
    node: Arc<Node>,
    thread: ThreadKey,
    handle: Handle,
    /// With one, a database that is away is waited for until this is cancelled. Without, that is an error.
    stop: Option<CancellationToken>,
    /// The chunks that the thread is known to hold, or that are pending.
    held: HashSet<ChunkId>,
    pending: Vec<Chunk>,
    pending_bytes: usize,
}

impl Vault {
    pub fn new(node: &Arc<Node>, thread: ThreadKey, stop: Option<CancellationToken>) -> Self {
        let (node, handle) = (node.clone(), Handle::current());
        Self { node, thread, handle, stop, held: HashSet::new(), pending: Vec::new(), pending_bytes: 0 }
    }

    pub fn query<'a, T, F>(&'a self, query: impl Fn(&'a Db) -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, DbError>>,
    {
        let attempt = || query(&self.node.db);
        let outcome = match &self.stop {
            Some(stop) => self.handle.block_on(stop.run_until_cancelled(patiently(attempt))).ok_or_else(stopped)?,
            None => self.handle.block_on(attempt()),
        };
        outcome.map_err(io::Error::other)
    }

    /// Gives each change after one position and up to another, in order.
    pub fn changes(&mut self, after: Position, until: Position, mut take: impl FnMut(Change)) -> io::Result<()> {
        let (thread, mut next) = (self.thread, (until > after).then(|| ChangeCursor::after(after)));
        while let Some(cursor) = next {
            let changes;
            (changes, next) =
                self.query(|db| async move { db.read().await?.conn().changes(thread, cursor, until).await })?;
            for change in changes {
                if let Some(FileNode::File { content, .. }) = &change.node {
                    self.held.extend(&content.chunks);
                }
                take(change);
            }
        }
        Ok(())
    }

    pub fn fetch(&self, ids: &[ChunkId]) -> io::Result<Vec<Vec<u8>>> {
        self.query(|db| async move { db.read().await?.conn().chunks(ids).await })?.iter().map(unpack).collect()
    }

    /// It is durable once [`Self::take_pending`]'s chunks have been committed.
    pub fn put(&mut self, id: ChunkId, bytes: &[u8]) -> io::Result<()> {
        if self.stop.as_ref().is_some_and(CancellationToken::is_cancelled) {
            return Err(stopped());
        }
        if !self.held.insert(id) {
            return Ok(());
        }
        let chunk = pack(id, bytes)?;
        self.pending_bytes += chunk.packed.len();
        self.pending.push(chunk);
        if self.pending_bytes <= MAX_PENDING_BYTES {
            return Ok(());
        }
        let (chunks, thread) = (&self.take_pending(), self.thread);
        let written = self.query(|db| async move {
            let mut transaction = db.begin().await?;
            if !transaction.conn().lock_by_key(thread).await? {
                return Ok(false);
            }
            transaction.conn().insert_chunks(thread, chunks).await?;
            transaction.commit().await.map(|()| true)
        });
        written?.then_some(()).ok_or_else(|| io::Error::other("the thread was deleted"))
    }

    pub fn take_pending(&mut self) -> Vec<Chunk> {
        self.pending_bytes = 0;
        std::mem::take(&mut self.pending)
    }
}

fn stopped() -> io::Error {
    io::Error::other("the work was stopped")
}
