//! Runs statements on SQLite, which has several connections that read and one that writes.

use std::sync::Arc;

use futures_util::TryStreamExt;
use sqlx::{Executor, Sqlite};

use super::connection_cache::{CachedConnection, ConnectionCache};
use super::error::DbError;
use super::group_commit::GroupCommitQueue;
use super::rows::{DbRow, StatementOutput};
use super::sql::{OwnedSqlParam, SqlParam, build_query};
use super::sqlite_transaction::WriterTurn;
use super::sqlite_writer::SqliteWriteConnection;

/// The connections to a SQLite database.
pub(super) struct SqliteDb {
    pub readers: Arc<ConnectionCache<Sqlite>>,
    pub writer: GroupCommitQueue,
}

/// A SQLite connection that is in use.
pub(super) enum SqliteHandle {
    Reader(CachedConnection<Sqlite>),
    /// The transaction runs in a task, which sends each statement to the writing thread.
    InTask(WriterTurn),
    /// The transaction runs on the writing thread.
    OnWriterThread(SqliteWriteConnection),
}

impl SqliteDb {
    pub async fn read(&self) -> Result<SqliteHandle, DbError> {
        Ok(SqliteHandle::Reader(self.readers.acquire().await?))
    }

    pub async fn begin(&self) -> Result<SqliteHandle, DbError> {
        Ok(SqliteHandle::InTask(WriterTurn::begin(&self.writer).await?))
    }
}

impl SqliteHandle {
    pub async fn run(&mut self, text: &'static str, params: &[SqlParam<'_>]) -> Result<StatementOutput, DbError> {
        match self {
            Self::Reader(cached) => {
                cached.statement_pending = true;
                let rows =
                    cached.conn().fetch(build_query(text, params)).map_ok(DbRow::SqliteReader).try_collect().await?;
                cached.statement_pending = false;
                Ok(StatementOutput { rows, rows_affected: 0 })
            }
            Self::InTask(turn) => {
                let params = copy_params(params);
                turn.run(move |conn| conn.run(text, &borrow_params(&params))).await
            }
            Self::OnWriterThread(conn) => conn.run(text, params),
        }
    }

    /// Inserts rows that have `width` parameters each. SQLite does that fastest one row at a time.
    pub async fn insert(
        &mut self,
        into: &'static str,
        params: &[SqlParam<'_>],
        width: usize,
        on_conflict: &'static str,
    ) -> Result<(), DbError> {
        let names: Vec<_> = (1..=width).map(|number| format!("${number}")).collect();
        let text = format!("INSERT INTO {into} VALUES ({}) {on_conflict}", names.join(", "));
        match self {
            Self::Reader(_) => Err(DbError::Refused("a reader cannot insert rows".into())),
            Self::InTask(turn) => {
                let params = copy_params(params);
                turn.run(move |conn| conn.run_for_each(&text, borrow_params(&params).chunks(width))).await
            }
            Self::OnWriterThread(conn) => conn.run_for_each(&text, params.chunks(width)),
        }
    }

    pub async fn commit(self) -> Result<(), DbError> {
        match self {
            Self::InTask(turn) => turn.commit().await,
            Self::Reader(_) | Self::OnWriterThread(_) => unreachable!("only `begin` makes a transaction to commit"),
        }
    }
}

fn copy_params(params: &[SqlParam<'_>]) -> Vec<OwnedSqlParam> {
    params.iter().map(OwnedSqlParam::from).collect()
}

fn borrow_params(params: &[OwnedSqlParam]) -> Vec<SqlParam<'_>> {
    params.iter().map(SqlParam::from).collect()
}
