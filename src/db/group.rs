//! Group commit for SQLite.
//!
//! One task owns the writing connection and lends it to each transaction in turn. Those that are waiting share one
//! real transaction, and so one `fsync`, each behind a savepoint so that its rollback spares the rest.

use sqlx::{Connection, Executor, SqliteConnection};
use tokio::sync::{mpsc, oneshot};

use super::DbError;

const MAX_GROUP: usize = 64;
const MAX_WAITING: usize = 1024;

type Borrower = oneshot::Sender<Result<Loan, DbError>>;
type Committer = oneshot::Sender<Result<(), DbError>>;

pub(super) struct Writer(mpsc::Sender<Borrower>);

/// The connection, inside a transaction. Dropping the loan undoes what was done with it.
pub(super) struct Loan(Option<Lent>);

struct Lent {
    conn: SqliteConnection,
    back: oneshot::Sender<(SqliteConnection, Option<Committer>)>,
}

impl Writer {
    pub fn start(conn: SqliteConnection) -> Self {
        let (sender, borrowers) = mpsc::channel(MAX_WAITING);
        tokio::spawn(serve(conn, borrowers));
        Self(sender)
    }

    pub async fn begin(&self) -> Result<Loan, DbError> {
        let (borrower, loan) = oneshot::channel();
        self.0.send(borrower).await.map_err(|_| closed())?;
        loan.await.map_err(|_| closed())?
    }
}

impl Loan {
    pub fn conn(&mut self) -> &mut SqliteConnection {
        &mut self.0.as_mut().expect("only commit and drop take the connection, and both end the loan").conn
    }

    pub async fn commit(mut self) -> Result<(), DbError> {
        let (committer, committed) = oneshot::channel();
        self.give_back(Some(committer));
        committed.await.map_err(|_| closed())?
    }

    fn give_back(&mut self, committer: Option<Committer>) {
        if let Some(Lent { conn, back }) = self.0.take() {
            let _ = back.send((conn, committer));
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

async fn serve(mut conn: SqliteConnection, mut borrowers: mpsc::Receiver<Borrower>) {
    while let Some(first) = borrowers.recv().await {
        if let Err(error) = run(&mut conn, "BEGIN IMMEDIATE").await {
            let _ = first.send(Err(error));
            continue;
        }
        let (mut next, mut loans, mut committers, mut outcome) = (Some(first), 0, Vec::new(), Ok(()));
        while let Some(borrower) = next.take() {
            let (back, returned) = oneshot::channel();
            // If the borrower has left, the loan is dropped here and comes straight back.
            drop(borrower.send(Ok(Loan(Some(Lent { conn, back })))));
            let Ok((returned, committer)) = returned.await else { return };
            conn = returned;
            // Those that roll back count too, or a stream of them would keep the others from ever committing.
            loans += 1;
            match committer {
                Some(committer) => committers.push(committer),
                None if committers.is_empty() => break,
                None => outcome = run(&mut conn, "ROLLBACK TO member").await,
            }
            if outcome.is_ok() && loans < MAX_GROUP && !borrowers.is_empty() {
                outcome = run(&mut conn, "SAVEPOINT member").await;
                next = outcome.is_ok().then(|| borrowers.try_recv().ok()).flatten();
            }
        }
        if outcome.is_ok() && !committers.is_empty() {
            outcome = run(&mut conn, "COMMIT").await;
        }
        if outcome.is_err() || committers.is_empty() {
            // This fails where SQLite has rolled back by itself, as it may on a full disk.
            let _ = run(&mut conn, "ROLLBACK").await;
        }
        for committer in committers {
            let _ = committer.send(outcome.clone());
        }
    }
    let _ = conn.close().await;
}

async fn run(conn: &mut SqliteConnection, statement: &'static str) -> Result<(), DbError> {
    conn.execute(sqlx::query(statement)).await?;
    Ok(())
}
