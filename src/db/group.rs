//! Group commit for SQLite.
//!
//! One task owns the writing connection and lends it to each transaction in turn. Those that are waiting share one
//! real transaction, and so one `fsync`, each behind a savepoint so that its rollback spares the rest.

use sqlx::{Connection, SqliteConnection};
use tokio::sync::{mpsc, oneshot};

use super::DbError;
use super::batch::Batch;

const MAX_GROUP: usize = 64;
const MAX_WAITING: usize = 1024;
const BEGIN: &str = "BEGIN IMMEDIATE";
/// SQLite's words for `SQLITE_BUSY`.
const LOCKED: &str = "database is locked";
const SAVEPOINT: &str = "SAVEPOINT member";

enum Member {
    Borrower(oneshot::Sender<Result<Loan, DbError>>),
    /// A transaction that is whole already, and needs no loan.
    Whole(Ending),
}

/// A transaction's last writes, and who waits for its commit.
type Ending = (Batch, Committer);
type Committer = oneshot::Sender<Result<(), DbError>>;

#[derive(Clone)]
pub(super) struct Writer(mpsc::Sender<Member>);

/// The connection, inside a transaction. Dropping the loan undoes what was done with it.
pub(super) struct Loan(Option<Lent>);

struct Lent {
    conn: SqliteConnection,
    back: oneshot::Sender<(SqliteConnection, Option<Ending>)>,
}

impl Writer {
    pub fn start(conn: SqliteConnection) -> Self {
        let (sender, members) = mpsc::channel(MAX_WAITING);
        tokio::spawn(serve(conn, members));
        Self(sender)
    }

    pub async fn begin(&self) -> Result<Loan, DbError> {
        let (borrower, loan) = oneshot::channel();
        self.0.send(Member::Borrower(borrower)).await.map_err(|_| closed())?;
        loan.await.map_err(|_| closed())?
    }

    /// Makes a transaction of the writes.
    pub async fn commit(&self, writes: Batch) -> Result<(), DbError> {
        if writes.is_empty() {
            return Ok(());
        }
        let (committer, committed) = oneshot::channel();
        self.0.send(Member::Whole((writes, committer))).await.map_err(|_| closed())?;
        committed.await.map_err(|_| closed())?
    }
}

impl Loan {
    pub fn conn(&mut self) -> &mut SqliteConnection {
        &mut self.0.as_mut().expect("only commit and drop take the connection, and both end the loan").conn
    }

    pub async fn commit(mut self, last_writes: Batch) -> Result<(), DbError> {
        let (committer, committed) = oneshot::channel();
        self.give_back(Some((last_writes, committer)));
        committed.await.map_err(|_| closed())?
    }

    fn give_back(&mut self, ending: Option<Ending>) {
        if let Some(Lent { conn, back }) = self.0.take() {
            let _ = back.send((conn, ending));
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.give_back(None);
    }
}

fn closed() -> DbError {
    DbError::Away("the database is closed".into())
}

async fn serve(mut conn: SqliteConnection, mut members: mpsc::Receiver<Member>) {
    while let Some(first) = members.recv().await {
        let Some(back) = serve_group(conn, first, &mut members).await else { return };
        conn = back;
    }
    let _ = conn.close().await;
}

/// Gives the connection back, outside any transaction, unless a borrower has lost it.
async fn serve_group(
    mut conn: SqliteConnection,
    first: Member,
    members: &mut mpsc::Receiver<Member>,
) -> Option<SqliteConnection> {
    let mut next = Some(first);
    let mut committers = Vec::<Committer>::new();
    let mut outcome = Ok(());
    // Those that roll back count too, or a stream of them would keep the others from ever committing.
    for _ in 0..MAX_GROUP {
        let Some(member) = next.take().or_else(|| members.try_recv().ok()) else { break };
        let mut opening = if committers.is_empty() { BEGIN } else { SAVEPOINT };
        let ending = match member {
            Member::Whole(ending) => Some(ending),
            Member::Borrower(borrower) => {
                if let Err(error) = run(&mut conn, std::mem::take(&mut opening)).await {
                    let _ = borrower.send(Err(error.clone()));
                    turn_away_if_locked(&error, members);
                    outcome = Err(error);
                    break;
                }
                let (back, returned) = oneshot::channel();
                // If the borrower has left, the loan is dropped here and comes straight back.
                drop(borrower.send(Ok(Loan(Some(Lent { conn, back })))));
                let ending;
                (conn, ending) = returned.await.ok()?;
                ending
            }
        };
        if let Some((writes, committer)) = ending {
            let is_alone = committers.is_empty() && members.is_empty();
            // A savepoint is released once its member is done, so that no later one rolls back to it.
            let closing = match committers.is_empty() {
                true if is_alone => "COMMIT",
                true => "",
                false => "RELEASE member",
            };
            match writes.run_on_sqlite(&mut conn, opening, closing).await {
                Ok(()) if is_alone => {
                    let _ = committer.send(Ok(()));
                    return Some(conn);
                }
                Ok(()) => {
                    committers.push(committer);
                    continue;
                }
                Err(error) => {
                    turn_away_if_locked(&error, members);
                    let _ = committer.send(Err(error));
                }
            }
        }
        if committers.is_empty() {
            break;
        }
        // This fails where SQLite has rolled back the whole group by itself, as it may on a full disk.
        outcome = run(&mut conn, "ROLLBACK TO member; RELEASE member").await;
        if outcome.is_err() {
            break;
        }
    }
    if outcome.is_ok() && !committers.is_empty() {
        outcome = run(&mut conn, "COMMIT").await;
    }
    if outcome.is_err() || committers.is_empty() {
        let _ = run(&mut conn, "ROLLBACK").await;
    }
    for committer in committers {
        let _ = committer.send(outcome.clone());
    }
    Some(conn)
}

/// Another process has held the file for all our patience. If each member waited anew, the last would wait for hours.
fn turn_away_if_locked(error: &DbError, members: &mut mpsc::Receiver<Member>) {
    if !matches!(error, DbError::Away(cause) if cause.contains(LOCKED)) {
        return;
    }
    for _ in 0..members.len() {
        match members.try_recv() {
            Ok(Member::Borrower(borrower)) => drop(borrower.send(Err(error.clone()))),
            Ok(Member::Whole((_, committer))) => drop(committer.send(Err(error.clone()))),
            Err(_) => break,
        }
    }
}

async fn run(conn: &mut SqliteConnection, statement: &str) -> Result<(), DbError> {
    Batch::default().run_on_sqlite(conn, statement, "").await
}
