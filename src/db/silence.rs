//! Tells a PostgreSQL that has gone silent from one that is slow.
//!
//! A host that vanishes closes no connection, and the system waits for it for a quarter of an hour or for ever. A fixed
//! time-out would also end a large fork, or a wait for a lock. So a late answer is asked after on a new connection.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row};
use tokio::time::{sleep, timeout};

use super::{DbError, PATIENCE};

#[derive(Clone)]
pub(super) struct Watchdog {
    pub options: Arc<PgConnectOptions>,
    /// How long an answer may take before it is asked after.
    pub period: Duration,
}

impl Watchdog {
    /// Ends once the server is working on no statement of this role that is old enough to be the one just sent. Behind
    /// a pooler, a connection has no process of its own to ask after.
    pub async fn give_up(&self) -> DbError {
        loop {
            sleep(self.period).await;
            match timeout(PATIENCE, Box::pin(self.has_old_statement())).await {
                // A refusal, as of too many connections, still shows that it is there.
                Ok(Ok(true) | Err(sqlx::Error::Database(_))) => {}
                // The answer may be on its way.
                Ok(Ok(false)) => break sleep(self.period.min(PATIENCE)).await,
                _ => break,
            }
        }
        DbError::silent()
    }

    async fn has_old_statement(&self) -> sqlx::Result<bool> {
        let mut conn = self.options.connect().await?;
        // Where the server keeps no track of activity, a statement has no start.
        let seconds = self.period.as_secs_f64() / 2.0;
        let select = format!(
            "SELECT EXISTS (SELECT FROM pg_stat_activity
                            WHERE datname = current_database() AND usename = session_user AND state NOT LIKE 'idle%'
                                AND (query_start IS NULL OR query_start < now() - make_interval(secs => {seconds})))"
        );
        // As plain text it is one message, which any pooler passes to one session.
        let found = sqlx::raw_sql(AssertSqlSafe(select)).fetch_one(&mut conn).await?.try_get(0)?;
        conn.close().await.map(|()| found)
    }
}
