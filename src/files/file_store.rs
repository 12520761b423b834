//! Lets blocking code reach a thread's files in the database and the bucket.

use std::io;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::ContentStore;
use super::snapshot::decompress_chunk;
use super::stored_tree::TreeChunkReader;
use crate::config::Quota;
use crate::core::journal::ChunkId;
use crate::db::{Db, DbError, ThreadKey, retry_until_available};

/// Blocking access to the stored files of one thread.
#[derive(Clone)]
pub struct FileStore {
    pub(super) contents: Arc<ContentStore>,
    pub(super) thread: ThreadKey,
    pub(super) handle: Handle,
    /// With a token, an unavailable database or bucket is retried until the token is cancelled. Without a token,
    /// unavailability is an error. The wait for a bucket also ends if the execution is cancelled.
    stop: Option<CancellationToken>,
}

impl FileStore {
    pub fn new(contents: &Arc<ContentStore>, thread: ThreadKey, stop: Option<CancellationToken>) -> Self {
        Self { contents: contents.clone(), thread, handle: Handle::current(), stop }
    }

    pub fn set_stop(&mut self, stop: CancellationToken) {
        self.stop = Some(stop);
    }

    /// Returns a store for which an unavailable database or bucket is an error.
    pub(super) fn without_retries(&self) -> Self {
        Self { stop: None, ..self.clone() }
    }

    pub fn quota(&self) -> Quota {
        self.contents.options().quota
    }

    /// Runs a database operation, and blocks until it ends. The operation may be run more than once.
    pub fn query<'a, T, F>(&'a self, query: impl Fn(&'a Db) -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, DbError>>,
    {
        self.handle.block_on(self.with_retries(|| query(&self.contents.db))).map_err(io::Error::other)
    }

    pub(super) async fn with_retries<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, DbError>
    where
        F: Future<Output = Result<T, DbError>>,
    {
        let Some(stop) = &self.stop else { return attempt().await };
        let waiting = retry_until_available(|| self.unless_cancelled(attempt()));
        stop.run_until_cancelled(waiting).await.ok_or_else(stopped)?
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

    /// Fails once the token has been cancelled.
    pub(super) fn check_not_stopped(&self) -> io::Result<()> {
        if self.stop.as_ref().is_some_and(CancellationToken::is_cancelled) {
            Err(io::Error::other(stopped()))
        } else {
            Ok(())
        }
    }

    pub(super) fn tree_reader(&self) -> TreeChunkReader {
        let store = self.clone();
        let fetch =
            move |ids: &[ChunkId]| store.query(|_| store.contents.fetch(ids))?.iter().map(decompress_chunk).collect();
        TreeChunkReader { fetch: Arc::new(fetch), cache: self.contents.pages.clone() }
    }
}

fn stopped() -> DbError {
    DbError::ContentsLost("the work was stopped".into())
}
