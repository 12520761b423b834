//! Detects a pooler that gives each transaction another PostgreSQL session, as PgBouncer does in transaction mode.
//!
//! Behind such a pooler, a named statement that one client prepared would be run for another client, and a setting or a
//! lock would outlast its owner. So statements then have no names, and each statement is sent inside a transaction,
//! which keeps its parts on one session.

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};

/// Other clients of a busy pooler can hide the sharing from a single probe.
const PROBES: usize = 3;

/// Returns whether connections with these options share their sessions.
///
/// A direct connection keeps its server process, and no other connection ever has that process. A pooler either gives
/// the first client's session to the second client, or gives the first client another session while the second client
/// is inside a transaction.
pub(super) async fn shares_sessions(options: &PgConnectOptions) -> sqlx::Result<bool> {
    let (mut first, mut second) = tokio::try_join!(options.connect(), options.connect())?;
    let first_pid = backend_pid(&mut first, "SELECT pg_backend_pid()").await?;
    let mut is_shared = false;
    for _ in 0..PROBES {
        let second_pid = backend_pid(&mut second, "BEGIN; SELECT pg_backend_pid()").await?;
        // If the two are the same, asking the first client again could wait for ever on a pool of one session.
        is_shared = second_pid == first_pid || backend_pid(&mut first, "SELECT pg_backend_pid()").await? != first_pid;
        second.execute("COMMIT").await?;
        if is_shared {
            break;
        }
    }
    tokio::try_join!(first.close(), second.close())?;
    Ok(is_shared)
}

/// A query without parameters is sent as one message, so it is safe with any pooler.
async fn backend_pid(conn: &mut PgConnection, query: &'static str) -> sqlx::Result<i32> {
    let rows = conn.fetch_all(query).await?;
    rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}
