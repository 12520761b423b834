//! Distinguishes a PostgreSQL server that has gone silent from a server that is slow.
//!
//! A host that vanishes closes no connection, and the operating system waits for it for a quarter of an hour or for
//! ever. A fixed timeout would also end a large fork, or a wait for a lock. So if a statement is slow, the watchdog
//! checks `pg_stat_activity` on a new connection.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};
use tokio::time::{sleep, timeout};

use super::error::{DB_TIMEOUT, DbError};

/// Fails a statement whose server is no longer working on it.
pub(super) struct ConnectionWatchdog {
    pub options: Arc<PgConnectOptions>,
    /// How long a statement may take before the first check, and between checks.
    pub check_interval: Duration,
}

impl ConnectionWatchdog {
    /// Waits for a statement's answer, unless the server goes silent.
    pub async fn watch<T>(&self, statement: impl Future<Output = sqlx::Result<T>>) -> Result<T, DbError> {
        tokio::select! {
            biased;
            answer = statement => Ok(answer?),
            () = self.wait_for_silence() => Err(DbError::no_answer()),
        }
    }

    async fn wait_for_silence(&self) {
        loop {
            sleep(self.check_interval).await;
            match timeout(DB_TIMEOUT, Box::pin(self.has_old_statement())).await {
                // A refusal, such as for too many connections, still shows that the server is there.
                Ok(Ok(true) | Err(sqlx::Error::Database(_))) => {}
                Ok(Ok(false)) => {
                    // The statement has ended, and its answer may be on the way.
                    sleep(self.check_interval.min(DB_TIMEOUT)).await;
                    return;
                }
                _ => return,
            }
        }
    }

    /// Returns whether the server is running any statement of this role that is old enough to be the watched statement.
    /// The check cannot name a process, because a connection through a pooler has no process of its own.
    async fn has_old_statement(&self) -> sqlx::Result<bool> {
        let mut conn = self.options.connect().await?;
        let seconds = self.check_interval.as_secs_f64() / 2.0;
        // `query_start` is NULL if the server does not track activity.
        let select = format!(
            "SELECT EXISTS (SELECT FROM pg_stat_activity
                            WHERE datname = current_database() AND usename = session_user AND state NOT LIKE 'idle%'
                                AND (query_start IS NULL OR query_start < now() - make_interval(secs => {seconds})))"
        );
        // A query without parameters is one message, which any pooler passes to one session.
        let found = sqlx::raw_sql(AssertSqlSafe(select)).fetch_one(&mut conn).await?.try_get(0)?;
        conn.close().await?;
        Ok(found)
    }
}
