//! Readers and transactions. This layer only picks the database that a statement goes to.
//!
//! Futures are boxed here, which keeps sqlx's large futures out of the futures of all callers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::error::DbError;
use super::postgres::{PostgresDb, PostgresHandle};
use super::rows::{DbRow, StatementOutput};
use super::sql::{DialectSql, SqlParam, build_query, params, sql};
use super::sqlite::{SqliteDb, SqliteHandle};
use super::sqlite_transaction::{TransactionEnd, run_whole_transaction};

const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// An open database.
pub struct Db(pub(super) DbBackend);

pub(super) enum DbBackend {
    Sqlite(SqliteDb),
    Postgres(Arc<PostgresDb>),
}

/// A connection outside any transaction. Each of its queries sees what has been committed by then.
pub struct DbReader(DbHandle);

/// An open transaction, which is rolled back when it is dropped.
///
/// Hold a transaction only across its own queries. On SQLite, all other writers wait for it.
pub struct Transaction(DbHandle);

/// The connection of a [`DbReader`] or a [`Transaction`]. The modules beside this one add the queries as methods.
pub struct DbConnection<'c>(&'c mut DbHandle);

enum DbHandle {
    Sqlite(SqliteHandle),
    Postgres(PostgresHandle),
}

impl Db {
    /// Takes a connection for reading.
    pub async fn read(&self) -> Result<DbReader, DbError> {
        Ok(DbReader(match &self.0 {
            DbBackend::Sqlite(db) => DbHandle::Sqlite(db.read().boxed().await?),
            DbBackend::Postgres(db) => DbHandle::Postgres(db.acquire().boxed().await?),
        }))
    }

    /// Begins a transaction.
    pub async fn begin(&self) -> Result<Transaction, DbError> {
        Ok(Transaction(match &self.0 {
            DbBackend::Sqlite(db) => DbHandle::Sqlite(db.begin().boxed().await?),
            DbBackend::Postgres(db) => DbHandle::Postgres(db.begin().boxed().await?),
        }))
    }

    /// Runs `work` in a transaction, which is rolled back if `work` fails. `work` must wait only for its own queries.
    ///
    /// On SQLite this is quicker than [`Self::begin`], because all of `work` runs on the writing thread.
    pub async fn transact<T, F>(&self, work: F) -> Result<T, DbError>
    where
        T: Send + 'static,
        F: FnOnce(DbConnection<'_>) -> BoxFuture<'_, Result<TransactionEnd<T>, DbError>> + Send + 'static,
    {
        if let DbBackend::Sqlite(db) = &self.0 {
            let runtime = tokio::runtime::Handle::current();
            let on_writer_thread = run_whole_transaction(&db.writer, move |conn| {
                runtime.block_on(work(DbConnection(&mut DbHandle::Sqlite(SqliteHandle::OnWriterThread(conn.clone())))))
            });
            return on_writer_thread.await;
        }
        let mut transaction = self.begin().await?;
        match work(transaction.conn()).await? {
            TransactionEnd::Commit(value) => transaction.commit().await.map(|()| value),
            TransactionEnd::RollBack(value) => Ok(value),
        }
    }

    /// Checks that the database answers promptly.
    pub async fn ping(&self) -> Result<(), DbError> {
        let ping = async { self.read().await?.conn().execute(sql!("SELECT 1"), params![]).await };
        tokio::time::timeout(PING_TIMEOUT, ping).await.map_err(|_| DbError::no_answer())??;
        Ok(())
    }
}

impl DbReader {
    pub fn conn(&mut self) -> DbConnection<'_> {
        DbConnection(&mut self.0)
    }
}

impl Transaction {
    pub fn conn(&mut self) -> DbConnection<'_> {
        DbConnection(&mut self.0)
    }

    /// Returns once the transaction is durable. After an error, the transaction may or may not have been committed.
    pub fn commit(self) -> BoxFuture<'static, Result<(), DbError>> {
        match self.0 {
            DbHandle::Sqlite(handle) => handle.commit().boxed(),
            DbHandle::Postgres(mut handle) => async move { handle.commit().await }.boxed(),
        }
    }
}

impl DbConnection<'_> {
    fn run_statement<'a>(
        &'a mut self,
        sql: DialectSql,
        params: &'a [SqlParam<'a>],
    ) -> BoxFuture<'a, Result<StatementOutput, DbError>> {
        match self.0 {
            DbHandle::Sqlite(handle) => handle.run(sql.sqlite, params).boxed(),
            DbHandle::Postgres(handle) => handle.run(build_query(sql.postgres, params)).boxed(),
        }
    }

    /// Runs a statement, and returns the number of rows that it changed.
    pub(super) async fn execute(&mut self, sql: DialectSql, params: &[SqlParam<'_>]) -> Result<u64, DbError> {
        Ok(self.run_statement(sql, params).await?.rows_affected)
    }

    /// Runs a query, and returns whether it found a row.
    pub(super) async fn exists(&mut self, sql: DialectSql, params: &[SqlParam<'_>]) -> Result<bool, DbError> {
        Ok(!self.run_statement(sql, params).await?.rows.is_empty())
    }

    /// Runs a query, and decodes each row with `read_row`.
    pub(super) async fn fetch_all<T>(
        &mut self,
        sql: DialectSql,
        params: &[SqlParam<'_>],
        read_row: impl Fn(&DbRow) -> Result<T, DbError>,
    ) -> Result<Vec<T>, DbError> {
        self.run_statement(sql, params).await?.rows.iter().map(read_row).collect()
    }

    /// Runs a query that finds at most one row, and decodes that row with `read_row`.
    pub(super) async fn fetch_optional<T>(
        &mut self,
        sql: DialectSql,
        params: &[SqlParam<'_>],
        read_row: impl Fn(&DbRow) -> Result<T, DbError>,
    ) -> Result<Option<T>, DbError> {
        self.run_statement(sql, params).await?.rows.first().map(read_row).transpose()
    }

    /// Inserts the rows in their order. `into` names the table and its columns.
    pub(super) async fn insert_rows<const COLUMNS: usize>(
        &mut self,
        into: &'static str,
        rows: &[[SqlParam<'_>; COLUMNS]],
        on_conflict: &'static str,
    ) -> Result<(), DbError> {
        let params = rows.as_flattened();
        match self.0 {
            _ if rows.is_empty() => Ok(()),
            DbHandle::Sqlite(handle) => handle.insert(into, params, COLUMNS, on_conflict).boxed().await,
            DbHandle::Postgres(handle) => handle.insert(into, params, COLUMNS, on_conflict).boxed().await,
        }
    }
}
