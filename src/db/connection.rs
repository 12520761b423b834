//! Readers and transactions. This layer only picks the database that a statement goes to.
//!
//! Futures are boxed here, which keeps sqlx's large futures out of the futures of all callers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::error::DbError;
use super::postgres::{PostgresDb, PostgresHandle};
use super::sql::{DbRow, DialectSql, SqlParam, StatementOutput, build_insert, build_query, params, sql};
use super::sqlite::{SqliteDb, SqliteHandle};

const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// Each number of rows makes another `INSERT` to prepare, and a connection keeps only so many statements prepared. So a
/// long list is inserted in batches of these sizes. A list that is shorter than all of them takes one statement.
const INSERT_BATCH_SIZES: [usize; 3] = [128, 32, 8];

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
            DbHandle::Sqlite(handle) => handle.run(build_query(sql.sqlite, params)).boxed(),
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

    /// Inserts the rows in their order, in few statements. `into` names the table and its columns.
    pub(super) async fn insert_rows<const COLUMNS: usize>(
        &mut self,
        into: &'static str,
        rows: &[[SqlParam<'_>; COLUMNS]],
        on_conflict: &'static str,
    ) -> Result<(), DbError> {
        let mut remaining = rows;
        while !remaining.is_empty() {
            let size = INSERT_BATCH_SIZES.into_iter().find(|&size| size <= remaining.len()).unwrap_or(remaining.len());
            let (batch, rest) = remaining.split_at(size);
            match self.0 {
                DbHandle::Sqlite(handle) => handle.run(build_insert(into, batch, on_conflict).build()).boxed().await?,
                DbHandle::Postgres(handle) => {
                    handle.run(build_insert(into, batch, on_conflict).build()).boxed().await?
                }
            };
            remaining = rest;
        }
        Ok(())
    }
}
