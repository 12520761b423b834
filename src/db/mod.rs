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
mod files;
mod group;
mod journal;
mod leases;
mod objects;
mod open;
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
pub use journal::Append;
pub use leases::{Claim, NodeId, Renewed, Waiting};
pub use objects::Object;
pub use open::{Location, Pool};
pub use runs::{RunNote, RunRow};
pub use schedules::{Firing, SchedulePlan, ScheduleRow};
pub use signals::{MAX_SIGNAL_BYTES, Signals};
use sql::{params, sql};
pub use store::{Etag, Expect, Expiry, StorePlace, StoreRow, StoreText};
pub use terminals::TerminalRow;
pub use threads::search::{Standing, ThreadOrder, ThreadSieve};
pub use threads::{ThreadKey, ThreadRow};

use crate::protocol::{Error, ErrorCode};

/// How long a query waits for a connection, or for another process's write.
const PATIENCE: Duration = Duration::from_secs(5);
const PING_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DbError {
    /// Trying again may help.
    #[error("the database is not available: {0}")]
    Away(String),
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
            _ => Self::Away(error.to_string()),
        }
    }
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
            DbError::Unreadable(_) | DbError::Lost(_) => Self::internal(error),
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
    loop {
        match attempt().await {
            Err(error @ DbError::Away(_)) if pause == FIRST_RETRY => tracing::warn!(%error, "waiting for the database"),
            Err(error @ DbError::BucketAway(_)) if pause == FIRST_RETRY => {
                tracing::warn!(%error, "waiting for the bucket")
            }
            Err(DbError::Away(_) | DbError::BucketAway(_)) => {}
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_RETRY.min(pause * 2);
    }
}
