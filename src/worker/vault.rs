//! The database and the bucket, for blocking code that reads and writes a thread's files.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Node, Quota, Stash};
use crate::core::journal::{Change, ChunkId, Node as FileNode};
use crate::core::protocol::Position;
use crate::db::{ChangeCursor, Db, DbError, ThreadKey, patiently};
use crate::files::snapshot::{Tree, pack, unpack};

pub struct Vault {
    node: Arc<Node>,
    thread: ThreadKey,
    handle: Handle,
    /// With one, a database or bucket that is away is waited for until this is cancelled. Without, that is an error.
    /// The wait for a bucket also ends with a cancel of the execution.
    stop: Option<CancellationToken>,
    /// The chunks that the thread is known to hold.
    held: HashSet<ChunkId>,
    /// Those in `stash`.
    pending: HashSet<ChunkId>,
    stash: Stash,
}

impl Vault {
    pub fn new(node: &Arc<Node>, thread: ThreadKey, stop: Option<CancellationToken>) -> Self {
        let node = node.clone();
        let handle = Handle::current();
        Self { node, thread, handle, stop, held: HashSet::new(), pending: HashSet::new(), stash: Stash::default() }
    }

    pub fn quota(&self) -> Quota {
        self.node.storage.options.quota
    }

    pub fn query<'a, T, F>(&'a self, query: impl Fn(&'a Db) -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, DbError>>,
    {
        let attempt = || query(&self.node.db);
        let outcome = match &self.stop {
            Some(stop) => {
                let waiting = patiently(|| self.unless_cancelled(attempt()));
                self.handle.block_on(stop.run_until_cancelled(waiting)).ok_or_else(stopped)?
            }
            None => self.handle.block_on(attempt()),
        };
        outcome.map_err(io::Error::other)
    }

    /// The driver waits for this work, so it would not hear of a cancel for as long as the bucket is away.
    async fn unless_cancelled<T>(&self, attempt: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
        let outcome = attempt.await;
        if let Err(error @ DbError::BucketAway(_)) = &outcome
            && self.node.db.read().await?.conn().unfinished(self.thread).await?.first().is_some_and(|it| it.cancelling)
        {
            return Err(DbError::Lost(error.to_string()));
        }
        outcome
    }

    /// Gives each change after one position and up to another, in order.
    pub fn changes(&mut self, after: Position, until: Position, mut take: impl FnMut(Change)) -> io::Result<()> {
        let thread = self.thread;
        let mut next = (until > after).then(|| ChangeCursor::after(after));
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

    /// The thread's files as they were at a position.
    pub fn tree(&mut self, at: Position) -> io::Result<Tree> {
        let mut tree = Tree::default();
        self.changes(Position::default(), at, |change| tree.apply(change)).map(|()| tree)
    }

    pub fn fetch(&self, ids: &[ChunkId]) -> io::Result<Vec<Vec<u8>>> {
        self.query(|db| self.node.storage.fetch(db, ids))?.iter().map(unpack).collect()
    }

    /// It is durable once [`Self::take_pending`]'s stash has been committed.
    pub fn put(&mut self, id: ChunkId, bytes: &[u8]) -> io::Result<()> {
        if self.stop.as_ref().is_some_and(CancellationToken::is_cancelled) {
            return Err(stopped());
        }
        if self.held.contains(&id) || !self.pending.insert(id) {
            return Ok(());
        }
        match self.stash.push(&self.node, pack(id, bytes)?) {
            Some(batch) => self.query(|_| batch.write(&self.node)),
            None => Ok(()),
        }
    }

    /// The vault must not be used again unless the stash is committed.
    pub fn take_pending(&mut self) -> io::Result<Stash> {
        if let Some(batch) = self.stash.seal(&self.node) {
            self.query(|_| batch.write(&self.node))?;
        }
        self.held.extend(std::mem::take(&mut self.pending));
        Ok(std::mem::take(&mut self.stash))
    }

    pub fn discard_pending(&mut self) {
        (self.pending, self.stash) = Default::default();
    }
}

fn stopped() -> io::Error {
    io::Error::other("the work was stopped")
}
