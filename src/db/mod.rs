//! SQLite and PostgreSQL behind one set of queries.
//!
//! [`Db::read`] and [`Db::begin`] give a [`Conn`], which has the queries. A commit that returns is durable. A
//! transaction that is dropped changes nothing. A writer of a thread's rows locks the thread's own row first.

#[cfg(test)]
#[macro_use]
mod tests;

mod access;
mod adoption;
mod backup;
mod batch;
mod checkpoints;
mod deliveries;
mod drafts;
mod executions;
mod failures;
mod files;
mod group;
mod journal;
mod leases;
mod migrations;
mod objects;
mod open;
mod pooler;
mod runs;
mod schedules;
mod shelf;
mod signals;
mod silence;
mod sql;
mod store;
mod terminals;
mod threads;
mod wakes;

use std::time::Duration;

use access::Pools;
pub use access::{Conn, Transaction};
pub use adoption::Adopted;
pub use checkpoints::Landmark;
pub use deliveries::{Address, Attempt, Hold, NewDelivery, Subject, Verdict};
pub use drafts::DraftKey;
pub use executions::{ExecutionFilter, ExecutionRow, NewExecution, Unfinished};
pub use files::{ChangeCursor, StoredChunk};
pub use journal::{Append, CommitId, CommitOutcome};
pub use leases::{Claim, NodeId, Renewed, Waiting};
pub use objects::Object;
pub use open::{Location, Pool};
pub use runs::{RunNote, RunRow};
pub use schedules::{Firing, SchedulePlan, ScheduleRow};
pub use signals::{MAX_SIGNAL_BYTES, Signals};
use sql::{params, sql};
use sqlx::error::DatabaseError;
use sqlx::postgres::PgDatabaseError;
pub use store::{Etag, Expect, Expiry, StorePlace, StoreRow, StoreText};
pub use terminals::TerminalRow;
pub use threads::search::{Standing, ThreadOrder, ThreadSieve};
pub use threads::{ThreadKey, ThreadRow};

use crate::core::protocol::{Error, ErrorCode};

/// How long a query waits for a connection, or for another process's write.
const PATIENCE: Duration = Duration::from_secs(5);
const PING_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(50);
/// A constraint can also fail through a race, such as with the deletion of a thread.
const REFUSALS_TRIED_AGAIN: u32 = 2;
const LONGEST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DbError {
    /// Trying again may help.
    #[error("the database is not available: {0}")]
    Away(String),
    /// Trying again will not help, as where a trigger or a constraint rejects the write.
    #[error("the database refused a statement: {0}")]
    Refused(String),
    #[error("the database holds what this version of Holdfast cannot read: {0}")]
    Unreadable(String),
    /// Trying again may help.
    #[error("the bucket is not available: {0}")]
    BucketAway(String),
    /// Contents are not where the database says.
    #[error("{0}")]
    Lost(String),
}

impl DbError {
    pub fn silent() -> Self {
        Self::Away("it does not answer".into())
    }
}

impl From<sqlx::Error> for DbError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) => Self::Unreadable(error.to_string()),
            sqlx::Error::Database(ref cause) if is_permanent(cause.as_ref()) => Self::Refused(error.to_string()),
            _ => Self::Away(error.to_string()),
        }
    }
}

/// Only errors that blame the statement or its data are permanent. An unknown one is waited out, which loses nothing.
fn is_permanent(error: &(dyn DatabaseError + 'static)) -> bool {
    // Data exceptions, constraints, triggers and routines, missing objects or rights, and program limits.
    const POSTGRES_CLASSES: [&str; 11] = ["09", "22", "23", "27", "2F", "38", "39", "42", "44", "54", "P0"];
    // A corrupt file, a value that is too big, a constraint or a trigger, and a mismatch of types.
    const SQLITE_CODES: [u32; 4] = [11, 18, 19, 20];
    let code = error.code().unwrap_or_default();
    if error.try_downcast_ref::<PgDatabaseError>().is_some() {
        return POSTGRES_CLASSES.iter().any(|class| code.starts_with(class));
    }
    // The low byte of SQLite's extended code is its primary one. A missing table or column has no code of its own.
    code.parse::<u32>().is_ok_and(|extended| SQLITE_CODES.contains(&(extended & 0xff)))
        || ["no such table", "no such column", "no such function"]
            .iter()
            .any(|words| error.message().starts_with(words))
}

impl From<serde_json::Error> for DbError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<DbError> for Error {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Away(_) | DbError::BucketAway(_) => {
                tracing::warn!(%error, "a request failed");
                Self::new(ErrorCode::Unavailable, format!("{error}; try again"))
            }
            DbError::Refused(_) | DbError::Unreadable(_) | DbError::Lost(_) => Self::internal(error),
        }
    }
}

pub struct Db(Pools);

impl Db {
    pub async fn ping(&self) -> Result<(), DbError> {
        let ping = async { self.read().await?.conn().rows(sql!("SELECT 1"), params![]).await.map(drop) };
        tokio::time::timeout(PING_PATIENCE, ping).await.unwrap_or_else(|_| Err(DbError::silent()))
    }
}

/// Tries until the database, and any bucket, is back.
pub async fn patiently<T, F: Future<Output = Result<T, DbError>>>(attempt: impl Fn() -> F) -> Result<T, DbError> {
    let mut pause = FIRST_RETRY;
    let mut refusals = 0;
    loop {
        match attempt().await {
            Err(error @ DbError::Away(_)) if pause == FIRST_RETRY => tracing::warn!(%error, "waiting for the database"),
            Err(error @ DbError::BucketAway(_)) if pause == FIRST_RETRY => {
                tracing::warn!(%error, "waiting for the bucket")
            }
            Err(DbError::Away(_) | DbError::BucketAway(_)) => {}
            Err(DbError::Refused(_)) if refusals < REFUSALS_TRIED_AGAIN => refusals += 1,
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_RETRY.min(pause * 2);
    }
}
