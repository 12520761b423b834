//! Runs statements on PostgreSQL.
//!
//! Transactions are a plain `BEGIN` and `COMMIT`. sqlx's own transaction would own its connection, and so would return
//! the connection to the pool rather than to the [`ConnectionCache`].

use std::sync::Arc;

use futures_util::TryStreamExt;
use sqlx::{Either, Executor, PgConnection, Postgres, SqlStr};

use super::connection_cache::{CachedConnection, ConnectionCache};
use super::error::DbError;
use super::rows::{DbRow, StatementOutput};
use super::sql::{BoundQuery, SqlParam, build_insert};
use super::watchdog::ConnectionWatchdog;

/// Each number of rows makes another `INSERT` to prepare, and a connection keeps only so many statements prepared. So a
/// long list is inserted in batches of these sizes. A list that is shorter than all of them takes one statement.
const INSERT_BATCH_SIZES: [usize; 3] = [128, 32, 8];

/// The connections to a PostgreSQL database, and how to use them.
pub(super) struct PostgresDb {
    pub cache: Arc<ConnectionCache<Postgres>>,
    pub watchdog: ConnectionWatchdog,
    /// The text that begins a transaction, with any settings that the session does not have.
    pub begin_statement: SqlStr,
    /// Whether a [pooler](super::pooler) may give each transaction another session.
    pub shares_sessions: bool,
}

/// A PostgreSQL connection that is in use.
pub(super) struct PostgresHandle {
    cached: CachedConnection<Postgres>,
    db: Arc<PostgresDb>,
}

impl PostgresDb {
    pub async fn acquire(self: &Arc<Self>) -> Result<PostgresHandle, DbError> {
        Ok(PostgresHandle { cached: self.cache.acquire().await?, db: self.clone() })
    }

    pub async fn begin(self: &Arc<Self>) -> Result<PostgresHandle, DbError> {
        let mut handle = self.acquire().await?;
        handle.begin().await?;
        Ok(handle)
    }
}

impl PostgresHandle {
    async fn begin(&mut self) -> Result<(), DbError> {
        // The flag is set first, so that the transaction is rolled back even if this future is dropped.
        self.cached.in_transaction = true;
        self.db.watchdog.watch(self.cached.conn().execute(self.db.begin_statement.clone())).await?;
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<(), DbError> {
        self.db.watchdog.watch(self.cached.conn().execute("COMMIT")).await?;
        self.cached.in_transaction = false;
        Ok(())
    }

    pub async fn run(&mut self, query: BoundQuery<'_, Postgres>) -> Result<StatementOutput, DbError> {
        // Only a transaction keeps the parts of a statement on one shared session. A reader commits after each
        // statement, which gives the session back to the pooler.
        let needs_own_transaction = self.db.shares_sessions && !self.cached.in_transaction;
        if needs_own_transaction {
            self.begin().await?;
        }
        let query = query.persistent(!self.db.shares_sessions);
        self.cached.statement_pending = true;
        let output = self.db.watchdog.watch(collect_output(self.cached.conn(), query)).await?;
        self.cached.statement_pending = false;
        if needs_own_transaction {
            self.commit().await?;
        }
        Ok(output)
    }

    /// Inserts rows that have `width` parameters each, in few statements.
    pub async fn insert(
        &mut self,
        into: &'static str,
        mut params: &[SqlParam<'_>],
        width: usize,
        on_conflict: &'static str,
    ) -> Result<(), DbError> {
        while !params.is_empty() {
            let remaining = params.len() / width;
            let size = INSERT_BATCH_SIZES.into_iter().find(|&size| size <= remaining).unwrap_or(remaining);
            let (batch, rest) = params.split_at(size * width);
            self.run(build_insert(into, batch.chunks(width), on_conflict).build()).await?;
            params = rest;
        }
        Ok(())
    }
}

async fn collect_output(conn: &mut PgConnection, query: BoundQuery<'_, Postgres>) -> sqlx::Result<StatementOutput> {
    let mut output = StatementOutput::default();
    let mut results = conn.fetch_many(query);
    while let Some(result) = results.try_next().await? {
        match result {
            Either::Left(summary) => output.rows_affected += summary.rows_affected(),
            Either::Right(row) => output.rows.push(DbRow::Postgres(row)),
        }
    }
    Ok(output)
}
