//! PostgreSQL behind a pooler that gives each transaction another session, as PgBouncer does in transaction mode.
//!
//! There, a named statement that one client prepared would be run for another, and a setting or a lock would outlast
//! its owner. So statements have no names, and each is sent inside a transaction, which keeps its parts on one session.

use std::sync::Arc;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};

/// Other clients of a busy pooler can hide the sharing from one round.
const ROUNDS: usize = 3;

/// What is needed where sessions are shared.
#[derive(Clone)]
pub(super) struct SharedSessions {
    /// Begins a transaction, with the settings that a session of one's own would keep.
    pub begin: Arc<str>,
}

/// Whether connections with these options share their sessions.
///
/// A session of one's own keeps its process, and no other connection ever has that. A pooler gives a session that one
/// client has just used to the next, or gives the first client another one while the next holds it.
pub(super) async fn shares_sessions(options: &PgConnectOptions) -> sqlx::Result<bool> {
    let (mut first, mut second) = tokio::try_join!(options.connect(), options.connect())?;
    let own = backend_pid(&mut first, "SELECT pg_backend_pid()").await?;
    let mut is_shared = false;
    for _ in 0..ROUNDS {
        let held = backend_pid(&mut second, "BEGIN; SELECT pg_backend_pid()").await?;
        // If the two are the same, asking the first again could wait for ever on a pool of one.
        is_shared = held == own || backend_pid(&mut first, "SELECT pg_backend_pid()").await? != own;
        second.execute("COMMIT").await?;
        if is_shared {
            break;
        }
    }
    tokio::try_join!(first.close(), second.close())?;
    Ok(is_shared)
}

/// Plain text is sent as one message, so it is safe with any pooler.
async fn backend_pid(conn: &mut PgConnection, text: &'static str) -> sqlx::Result<i32> {
    let rows = conn.fetch_all(text).await?;
    rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}
