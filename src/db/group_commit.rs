//! Group commit for SQLite.
//!
//! One thread owns the writing connection, and runs each transaction in turn. Transactions that wait at the same time
//! form a group, whose members share one real transaction and so one `fsync`. Each member after the first runs behind a
//! savepoint, so that its rollback spares the others. No member's commit returns before the group is durable.

use std::{io, thread};

use tokio::sync::mpsc;

use super::error::{DbError, is_sqlite_busy};
use super::sqlite_writer::SqliteWriteConnection;

/// Members that roll back count too. Otherwise a stream of them would keep the others from ever committing.
const MAX_GROUP_SIZE: usize = 64;
const MAX_QUEUE_LENGTH: usize = 1024;

/// A transaction. It is given the connection when its turn comes, or else the reason why it gets no turn. It returns
/// `None` to be rolled back.
pub(super) type GroupMember = Box<dyn FnOnce(Result<&SqliteWriteConnection, DbError>) -> Option<OnGroupCommit> + Send>;

/// Tells a member whether its group was committed.
pub(super) type OnGroupCommit = Box<dyn FnOnce(Result<(), DbError>) + Send>;

/// The queue of the thread that owns SQLite's writing connection.
pub(super) struct GroupCommitQueue(mpsc::Sender<GroupMember>);

impl GroupCommitQueue {
    /// Starts the thread, which closes the connection after the queue is dropped.
    pub fn start(conn: SqliteWriteConnection) -> io::Result<Self> {
        let (sender, mut queue) = mpsc::channel(MAX_QUEUE_LENGTH);
        thread::Builder::new().name("sqlite-writer".into()).spawn(move || {
            while let Some(first) = queue.blocking_recv() {
                run_group(&conn, first, &mut queue);
            }
        })?;
        Ok(Self(sender))
    }

    pub async fn push(&self, member: GroupMember) -> Result<(), DbError> {
        self.0.send(member).await.map_err(|_| DbError::closed())
    }
}

/// Runs one group, and leaves the connection outside any transaction.
fn run_group(conn: &SqliteWriteConnection, first: GroupMember, queue: &mut mpsc::Receiver<GroupMember>) {
    let mut first = Some(first);
    let mut committers = Vec::new();
    let mut outcome = Ok(());
    for index in 0..MAX_GROUP_SIZE {
        let Some(member) = first.take().or_else(|| queue.try_recv().ok()) else { break };
        let opening: &[&str] = match index {
            0 => &["BEGIN IMMEDIATE"],
            1 => &["SAVEPOINT member"],
            _ => &["RELEASE member", "SAVEPOINT member"],
        };
        outcome = opening.iter().try_for_each(|statement| control(conn, statement, queue));
        match member(outcome.clone().map(|()| conn)) {
            Some(on_commit) => committers.push(on_commit),
            // The first member has no savepoint, so its rollback ends the group.
            None if index == 0 || outcome.is_err() => break,
            // This fails if SQLite has rolled back the whole group by itself, as it may on a full disk.
            None => outcome = control(conn, "ROLLBACK TO member", queue),
        }
        if outcome.is_err() {
            break;
        }
    }
    if outcome.is_ok() && !committers.is_empty() {
        outcome = control(conn, "COMMIT", queue);
    }
    if outcome.is_err() || committers.is_empty() {
        let _ = conn.control("ROLLBACK");
    }
    for on_commit in committers {
        on_commit(outcome.clone());
    }
}

/// Runs a statement that controls the group's transaction.
///
/// If another process has kept the file locked for the whole busy timeout, every transaction in the queue fails too.
/// If each waited for the lock in its turn, the last could wait for hours.
fn control(
    conn: &SqliteWriteConnection,
    statement: &str,
    queue: &mut mpsc::Receiver<GroupMember>,
) -> Result<(), DbError> {
    let Err(error) = conn.control(statement) else { return Ok(()) };
    let rejected = if is_sqlite_busy(&error) { queue.len() } else { 0 };
    let error = DbError::from(error);
    for _ in 0..rejected {
        let Ok(member) = queue.try_recv() else { break };
        member(Err(error.clone()));
    }
    Err(error)
}
