//! The two ways to run a transaction on SQLite's writing thread: a task sends its statements there one by one, or it
//! sends the whole transaction.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use tokio::sync::oneshot;

use super::error::DbError;
use super::group_commit::{GroupCommitQueue, OnGroupCommit};
use super::sqlite_writer::SqliteWriteConnection;

/// How the work of [`Db::transact`](super::Db::transact) wants its transaction to end, with the work's result.
pub enum TransactionEnd<T> {
    Commit(T),
    RollBack(T),
}

/// A task's turn on the writing thread. Dropping it rolls back what the task has done.
pub(super) struct WriterTurn(mpsc::Sender<WriterRequest>);

enum WriterRequest {
    Run(Box<dyn FnOnce(&SqliteWriteConnection) + Send>),
    Commit(OnGroupCommit),
}

impl WriterTurn {
    /// Waits for the turn.
    pub async fn begin(queue: &GroupCommitQueue) -> Result<Self, DbError> {
        let (begun, has_begun) = oneshot::channel();
        let (sender, requests) = mpsc::channel();
        let serve = move |conn: Result<&SqliteWriteConnection, DbError>| {
            begun.send(conn.clone().map(drop)).ok()?;
            let conn = conn.ok()?;
            loop {
                match requests.recv().ok()? {
                    WriterRequest::Run(work) => work(conn),
                    WriterRequest::Commit(on_commit) => return Some(on_commit),
                }
            }
        };
        queue.push(Box::new(serve)).await?;
        has_begun.await.map_err(|_| DbError::closed())??;
        Ok(Self(sender))
    }

    pub async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&SqliteWriteConnection) -> Result<T, DbError> + Send + 'static,
    ) -> Result<T, DbError> {
        let (reply, answer) = oneshot::channel();
        self.ask(WriterRequest::Run(Box::new(move |conn| drop(reply.send(work(conn))))), answer).await
    }

    /// Ends the turn, and waits until the whole group has been committed.
    pub async fn commit(mut self) -> Result<(), DbError> {
        let (reply, answer) = oneshot::channel();
        self.ask(WriterRequest::Commit(Box::new(move |outcome| drop(reply.send(outcome)))), answer).await
    }

    async fn ask<T>(
        &mut self,
        request: WriterRequest,
        answer: oneshot::Receiver<Result<T, DbError>>,
    ) -> Result<T, DbError> {
        self.0.send(request).map_err(|_| DbError::closed())?;
        answer.await.map_err(|_| DbError::closed())?
    }
}

/// Runs `work` on the writing thread, and ends its transaction as it asks. `work` has been dropped when this returns.
pub(super) async fn run_whole_transaction<T: Send + 'static>(
    queue: &GroupCommitQueue,
    work: impl FnOnce(&SqliteWriteConnection) -> Result<TransactionEnd<T>, DbError> + Send + 'static,
) -> Result<T, DbError> {
    let (reply, answer) = oneshot::channel();
    let member = move |conn: Result<&SqliteWriteConnection, DbError>| -> Option<OnGroupCommit> {
        if reply.is_closed() {
            return None;
        }
        // A panic belongs to the caller, and must not end the thread that all writers need.
        let result = match catch_unwind(AssertUnwindSafe(move || work(conn?))) {
            Ok(Ok(TransactionEnd::Commit(value))) => {
                return Some(Box::new(move |outcome| drop(reply.send(Ok(outcome.map(|()| value))))));
            }
            Ok(Ok(TransactionEnd::RollBack(value))) => Ok(Ok(value)),
            Ok(Err(error)) => Ok(Err(error)),
            Err(panic) => Err(panic),
        };
        let _ = reply.send(result);
        None
    };
    queue.push(Box::new(member)).await?;
    answer.await.map_err(|_| DbError::closed())?.unwrap_or_else(|panic| resume_unwind(panic))
}
