//! Short messages between the nodes of one PostgreSQL database, by `NOTIFY`. They come in order, or not at all.

use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{Executor, PgPool};
use tokio::time::timeout;

use super::{Db, DbError, PATIENCE, Pools};

/// PostgreSQL takes under 8,000.
pub const MAX_SIGNAL_BYTES: usize = 7_900;
/// After this, the connection is asked whether it is still there.
const SILENCE: Duration = Duration::from_secs(30);

/// Named after the table, since installations in other schemas of the database have threads with the same keys.
macro_rules! channel {
    () => {
        "'holdfast_' || 'holdfast_threads'::regclass::oid"
    };
}

pub struct Signals(PgPool);

pub struct Listener(PgListener);

impl Db {
    /// SQLite has none, and `LISTEN` needs a session of its own.
    pub fn signals(&self) -> Option<Signals> {
        match &self.0 {
            Pools::Postgres { shelf, shared_sessions: None, .. } => Some(Signals(shelf.pool.clone())),
            _ => None,
        }
    }
}

impl Signals {
    /// None may hold NUL.
    pub async fn send(&self, messages: &[String]) -> Result<(), DbError> {
        let notify = sqlx::query(concat!("SELECT pg_notify(", channel!(), ", message) FROM unnest($1) AS message"));
        promptly(notify.bind(messages).execute(&self.0)).await.map(drop)
    }

    /// On a connection of its own, since the pool may be the embedding program's.
    pub async fn listen(&self) -> Result<Listener, DbError> {
        let own = PgPoolOptions::new().max_connections(1).connect_lazy_with((*self.0.connect_options()).clone());
        promptly(async {
            let mut listener = PgListener::connect_with(&own).await?;
            listener.eager_reconnect(false);
            let channel: String = sqlx::query_scalar(concat!("SELECT ", channel!())).fetch_one(&mut listener).await?;
            listener.listen(&channel).await.map(|()| Listener(listener))
        })
        .await
    }
}

impl Listener {
    /// After an error, messages have been lost and the listener is of no more use.
    pub async fn next(&mut self) -> Result<String, DbError> {
        loop {
            match timeout(SILENCE, self.0.try_recv()).await {
                Ok(heard) => return heard?.map(|it| it.payload().to_owned()).ok_or_else(DbError::silent),
                Err(_) => promptly(self.0.execute("SELECT 1")).await.map(drop)?,
            }
        }
    }
}

async fn promptly<T>(query: impl Future<Output = sqlx::Result<T>>) -> Result<T, DbError> {
    Ok(timeout(PATIENCE, query).await.map_err(|_| DbError::silent())??)
}
