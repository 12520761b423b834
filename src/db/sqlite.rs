//! Runs statements on SQLite, which has several connections that read and one that writes.

use std::sync::Arc;

use futures_util::TryStreamExt;
use sqlx::{Either, Executor, Sqlite, SqliteConnection};

use super::connection_cache::{CachedConnection, ConnectionCache};
use super::eager_poll::poll_eagerly;
use super::error::DbError;
use super::group_commit::{GroupCommitWriter, WriteConnectionLoan};
use super::sql::{BoundQuery, DbRow, StatementOutput};

/// The connections to a SQLite database.
pub(super) struct SqliteDb {
    pub readers: Arc<ConnectionCache<Sqlite>>,
    pub writer: GroupCommitWriter,
}

/// A SQLite connection that is in use.
pub(super) enum SqliteHandle {
    Reader(CachedConnection<Sqlite>),
    Writer(WriteConnectionLoan),
}

impl SqliteDb {
    pub async fn read(&self) -> Result<SqliteHandle, DbError> {
        Ok(SqliteHandle::Reader(self.readers.acquire().await?))
    }

    pub async fn begin(&self) -> Result<SqliteHandle, DbError> {
        Ok(SqliteHandle::Writer(self.writer.begin().await?))
    }
}

impl SqliteHandle {
    pub async fn run(&mut self, query: BoundQuery<'_, Sqlite>) -> Result<StatementOutput, DbError> {
        match self {
            Self::Reader(cached) => {
                cached.statement_pending = true;
                let output = collect_output(cached.conn(), query).await?;
                cached.statement_pending = false;
                Ok(output)
            }
            Self::Writer(loan) => Ok(poll_eagerly(collect_output(loan.conn(), query)).await?),
        }
    }

    pub async fn commit(self) -> Result<(), DbError> {
        match self {
            Self::Reader(_) => Ok(()),
            Self::Writer(loan) => loan.commit().await,
        }
    }
}

async fn collect_output(conn: &mut SqliteConnection, query: BoundQuery<'_, Sqlite>) -> sqlx::Result<StatementOutput> {
    let mut output = StatementOutput::default();
    let mut results = conn.fetch_many(query);
    while let Some(result) = results.try_next().await? {
        match result {
            Either::Left(summary) => output.rows_affected += summary.rows_affected(),
            Either::Right(row) => output.rows.push(DbRow::Sqlite(row)),
        }
    }
    Ok(output)
}
