//! Short messages between the nodes of one PostgreSQL database, sent by `NOTIFY`. Messages arrive in order, or not at
//! all.

use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{Executor, PgPool};
use tokio::time::timeout;

use super::connection::{Db, DbBackend};
use super::error::{DB_TIMEOUT, DbError};

/// The size of the largest message. PostgreSQL takes fewer than 8,000 bytes.
pub const MAX_NOTIFICATION_BYTES: usize = 7_900;
/// After this long without a message, the listener checks that its connection is still alive.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);

/// The channel is named after the table, because installations in other schemas of the database have threads with the
/// same keys.
macro_rules! channel_name {
    () => {
        "'holdfast_' || 'holdfast_threads'::regclass::oid"
    };
}

/// The `NOTIFY` channel that all nodes of a database share.
pub struct NotificationChannel(PgPool);

/// Receives the messages of a [`NotificationChannel`].
pub struct NotificationListener(PgListener);

impl Db {
    /// Returns the channel between nodes. There is none on SQLite, and none behind a pooler that shares sessions,
    /// because `LISTEN` needs a session of its own.
    pub fn notification_channel(&self) -> Option<NotificationChannel> {
        match &self.0 {
            DbBackend::Postgres(db) if !db.shares_sessions => Some(NotificationChannel(db.cache.pool.clone())),
            _ => None,
        }
    }
}

impl NotificationChannel {
    /// Sends the messages to every node. No message may contain NUL.
    pub async fn send(&self, messages: &[String]) -> Result<(), DbError> {
        let notify = concat!("SELECT pg_notify(", channel_name!(), ", message) FROM unnest($1) AS message");
        with_timeout(sqlx::query(notify).bind(messages).execute(&self.0)).await?;
        Ok(())
    }

    /// Starts to listen. The listener has a connection of its own, because the pool may be the embedding program's.
    pub async fn listen(&self) -> Result<NotificationListener, DbError> {
        let own_pool = PgPoolOptions::new().max_connections(1).connect_lazy_with((*self.0.connect_options()).clone());
        with_timeout(async {
            let mut listener = PgListener::connect_with(&own_pool).await?;
            listener.eager_reconnect(false);
            let select = sqlx::query_scalar(concat!("SELECT ", channel_name!()));
            let channel: String = select.fetch_one(&mut listener).await?;
            listener.listen(&channel).await?;
            Ok(NotificationListener(listener))
        })
        .await
    }
}

impl NotificationListener {
    /// Waits for the next message. After an error, messages have been lost and the listener must be replaced.
    pub async fn next(&mut self) -> Result<String, DbError> {
        loop {
            if let Ok(received) = timeout(KEEPALIVE_INTERVAL, self.0.try_recv()).await {
                let notification = received?.ok_or_else(DbError::no_answer)?;
                return Ok(notification.payload().to_owned());
            }
            with_timeout(self.0.execute("SELECT 1")).await?;
        }
    }
}

async fn with_timeout<T>(query: impl Future<Output = sqlx::Result<T>>) -> Result<T, DbError> {
    Ok(timeout(DB_TIMEOUT, query).await.map_err(|_| DbError::no_answer())??)
}
