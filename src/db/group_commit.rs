//! Group commit for SQLite.
//!
//! One task owns the writing connection, and lends it to each transaction in turn. Transactions that wait at the same
//! time form a group, whose members share one real transaction and so one `fsync`. Each member after the first runs
//! behind a savepoint, so that its rollback spares the others. No member's commit returns before the group is durable.

use sqlx::{Connection, SqliteConnection};
use tokio::sync::{mpsc, oneshot};

use super::eager_poll::poll_eagerly;
use super::error::{DbError, is_sqlite_busy};

/// Members that roll back count too. Otherwise a stream of them would keep the others from ever committing.
const MAX_GROUP_SIZE: usize = 64;
const MAX_QUEUE_LENGTH: usize = 1024;

/// Answers a transaction that waits for its turn.
type WriterLoanSender = oneshot::Sender<Result<WriteConnectionLoan, DbError>>;
/// Answers a transaction that waits for its group to commit.
type CommitSender = oneshot::Sender<Result<(), DbError>>;

/// The queue of the task that owns SQLite's writing connection.
pub(super) struct GroupCommitWriter(mpsc::Sender<WriterLoanSender>);

/// The writing connection, inside a transaction. Dropping the loan rolls back what was done with the connection.
pub(super) struct WriteConnectionLoan(Option<LentConnection>);

struct LentConnection {
    conn: SqliteConnection,
    return_to: oneshot::Sender<ReturnedConnection>,
}

struct ReturnedConnection {
    conn: SqliteConnection,
    /// This is `None` if the member is to be rolled back.
    committer: Option<CommitSender>,
}

impl GroupCommitWriter {
    /// Spawns the task, which closes the connection after the writer is dropped.
    pub fn start(conn: SqliteConnection) -> Self {
        let (sender, queue) = mpsc::channel(MAX_QUEUE_LENGTH);
        tokio::spawn(run_groups(conn, queue));
        Self(sender)
    }

    /// Waits for this transaction's turn.
    pub async fn begin(&self) -> Result<WriteConnectionLoan, DbError> {
        let (borrower, loan) = oneshot::channel();
        self.0.send(borrower).await.map_err(|_| closed_error())?;
        loan.await.map_err(|_| closed_error())?
    }
}

impl WriteConnectionLoan {
    pub fn conn(&mut self) -> &mut SqliteConnection {
        &mut self.0.as_mut().expect("only commit and drop take the connection, and both end the loan").conn
    }

    /// Returns the connection, and waits until the whole group has been committed.
    pub async fn commit(mut self) -> Result<(), DbError> {
        let (committer, committed) = oneshot::channel();
        self.give_back(Some(committer));
        committed.await.map_err(|_| closed_error())?
    }

    fn give_back(&mut self, committer: Option<CommitSender>) {
        if let Some(LentConnection { conn, return_to }) = self.0.take() {
            let _ = return_to.send(ReturnedConnection { conn, committer });
        }
    }
}

impl Drop for WriteConnectionLoan {
    fn drop(&mut self) {
        self.give_back(None);
    }
}

fn closed_error() -> DbError {
    DbError::Unavailable("the database is closed".into())
}

async fn run_groups(mut conn: SqliteConnection, mut queue: mpsc::Receiver<WriterLoanSender>) {
    while let Some(first) = queue.recv().await {
        let Some(returned) = run_group(conn, first, &mut queue).await else { return };
        conn = returned;
    }
    let _ = conn.close().await;
}

/// Runs one group, and returns the connection outside any transaction. Returns `None` if a member lost the connection.
async fn run_group(
    mut conn: SqliteConnection,
    first: WriterLoanSender,
    queue: &mut mpsc::Receiver<WriterLoanSender>,
) -> Option<SqliteConnection> {
    let mut first = Some(first);
    let mut committers = Vec::new();
    let mut outcome = Ok(());
    for index in 0..MAX_GROUP_SIZE {
        let Some(borrower) = first.take().or_else(|| queue.try_recv().ok()) else { break };
        let opening = match index {
            0 => "BEGIN IMMEDIATE",
            1 => "SAVEPOINT member",
            _ => "RELEASE member; SAVEPOINT member",
        };
        outcome = poll_eagerly(execute(&mut conn, opening, queue)).await;
        if let Err(error) = &outcome {
            let _ = borrower.send(Err(error.clone()));
            break;
        }
        let returned = lend(conn, borrower).await?;
        conn = returned.conn;
        match returned.committer {
            Some(committer) => committers.push(committer),
            // The first member has no savepoint, so its rollback ends the group.
            None if index == 0 => break,
            // This fails if SQLite has rolled back the whole group by itself, as it may on a full disk.
            None => outcome = execute(&mut conn, "ROLLBACK TO member", queue).await,
        }
        if outcome.is_err() {
            break;
        }
    }
    if outcome.is_ok() && !committers.is_empty() {
        outcome = execute(&mut conn, "COMMIT", queue).await;
    }
    if outcome.is_err() || committers.is_empty() {
        let _ = execute(&mut conn, "ROLLBACK", queue).await;
    }
    for committer in committers {
        let _ = committer.send(outcome.clone());
    }
    Some(conn)
}

/// Lends the connection to one member, and waits until the member commits or is dropped.
async fn lend(conn: SqliteConnection, borrower: WriterLoanSender) -> Option<ReturnedConnection> {
    let (return_to, returned) = oneshot::channel();
    // If the borrower has stopped waiting, the loan is dropped here and the connection comes straight back.
    drop(borrower.send(Ok(WriteConnectionLoan(Some(LentConnection { conn, return_to })))));
    returned.await.ok()
}

/// Runs a statement that controls the group's transaction.
///
/// If another process has kept the file locked for the whole busy timeout, every transaction in the queue fails too.
/// If each waited for the lock in its turn, the last could wait for hours.
async fn execute(
    conn: &mut SqliteConnection,
    statement: &'static str,
    queue: &mut mpsc::Receiver<WriterLoanSender>,
) -> Result<(), DbError> {
    let Err(error) = sqlx::query(statement).execute(conn).await else { return Ok(()) };
    let rejected = if is_sqlite_busy(&error) { queue.len() } else { 0 };
    let error = DbError::from(error);
    for _ in 0..rejected {
        let Ok(borrower) = queue.try_recv() else { break };
        let _ = borrower.send(Err(error.clone()));
    }
    Err(error)
}
