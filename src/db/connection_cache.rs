//! Keeps the same few connections of a sqlx pool in use, and never hands out a connection that is still inside a
//! transaction or a statement.
//!
//! sqlx's pool is not enough by itself:
//!
//! - It pings every connection that comes back, which costs a round trip each time. The ping has no timeout, so a
//!   connection whose server has gone silent would keep its place in the pool for ever.
//! - It hands out its connections in turn. One task's queries would move over all of them and be prepared on each, and
//!   none of them would stay idle for long enough to be closed.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{Connection, Database, Executor, PgConnection, Pool, Postgres, Sqlite, SqliteConnection};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::error::{DB_TIMEOUT, DbError};

/// The cache closes old and idle connections itself, because the pool would wait for ever on a silent connection.
const MAX_LIFETIME: Duration = Duration::from_secs(1800);
const LONG_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// The oldest connections to a server, up to this number, may be idle for [`LONG_IDLE_TIMEOUT`]. The others are closed
/// after [`SHORT_IDLE_TIMEOUT`], which makes room for other nodes at a pooler.
const LONG_IDLE_CONNECTIONS: usize = 3;
const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A new connection that takes longer than this may be waiting for room at a pooler.
const USUAL_CONNECT_TIME: Duration = Duration::from_millis(500);
/// A connection that has been idle for longer than this is pinged before use, since its server may have gone.
const PING_AFTER_IDLE: Duration = Duration::from_millis(200);

/// What the [`ConnectionCache`] needs to know about a database.
pub(super) trait CacheableDatabase: Database {
    const HAS_SERVER: bool;

    fn roll_back(conn: &mut Self::Connection) -> impl Future<Output = sqlx::Result<()>> + Send;
}

impl CacheableDatabase for Sqlite {
    const HAS_SERVER: bool = false;

    async fn roll_back(conn: &mut SqliteConnection) -> sqlx::Result<()> {
        conn.execute("ROLLBACK").await?;
        Ok(())
    }
}

impl CacheableDatabase for Postgres {
    const HAS_SERVER: bool = true;

    async fn roll_back(conn: &mut PgConnection) -> sqlx::Result<()> {
        conn.execute("ROLLBACK").await?;
        Ok(())
    }
}

/// The idle connections that were taken from a pool and not given back.
pub(super) struct ConnectionCache<DB: CacheableDatabase> {
    pub pool: Pool<DB>,
    /// Has a permit for each connection that may be in use. This is `None` if the pool is shared with the embedding
    /// program, and then no connection is cached.
    permits: Option<Arc<Semaphore>>,
    idle: Mutex<Vec<IdleConnection<DB>>>,
    became_idle: Notify,
}

struct IdleConnection<DB: CacheableDatabase> {
    conn: PoolConnection<DB>,
    left_pool_at: Instant,
    idle_since: Instant,
}

/// A connection that is in use. Dropping it puts it back in the cache, after a rollback or a ping if the flags ask for
/// that.
pub(super) struct CachedConnection<DB: CacheableDatabase> {
    conn: Option<PoolConnection<DB>>,
    left_pool_at: Instant,
    /// Whether a statement was sent that is not known to have succeeded.
    pub statement_pending: bool,
    /// Whether a transaction may be open.
    pub in_transaction: bool,
    cache: Arc<ConnectionCache<DB>>,
    permit: Option<OwnedSemaphorePermit>,
}

/// A connection that was dropped inside a transaction or a statement. It is closed unless it is recovered.
struct AbandonedConnection<DB: CacheableDatabase> {
    conn: Option<PoolConnection<DB>>,
    left_pool_at: Instant,
    in_transaction: bool,
    cache: Arc<ConnectionCache<DB>>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl<DB: CacheableDatabase> ConnectionCache<DB> {
    /// Makes a cache for a pool that reserves `size` connections for it.
    pub fn for_own_pool(pool: Pool<DB>, size: u32) -> Arc<Self> {
        let permits = Some(Arc::new(Semaphore::new(size as usize)));
        Arc::new(Self { pool, permits, idle: Mutex::default(), became_idle: Notify::new() })
    }

    /// Makes a cache that returns each connection to the embedding program's pool after use.
    pub fn for_shared_pool(pool: Pool<DB>) -> Arc<Self> {
        Arc::new(Self { pool, permits: None, idle: Mutex::default(), became_idle: Notify::new() })
    }

    pub async fn acquire(self: &Arc<Self>) -> Result<CachedConnection<DB>, DbError> {
        let Some(permits) = &self.permits else { return self.acquire_from_pool(None).await };
        let Ok(Ok(permit)) = timeout(DB_TIMEOUT, permits.clone().acquire_owned()).await else {
            return Err(DbError::Unavailable("all connections to it are busy".into()));
        };
        let Some(idle) = self.take_oldest_idle() else { return self.acquire_from_pool(Some(permit)).await };
        let needs_ping = DB::HAS_SERVER && idle.idle_since.elapsed() > PING_AFTER_IDLE;
        let mut cached = self.hand_out(idle.conn, idle.left_pool_at, Some(permit));
        if needs_ping {
            cached.statement_pending = true;
            if !matches!(timeout(DB_TIMEOUT, cached.conn().ping()).await, Ok(Ok(()))) {
                // The other idle connections lead to the same server.
                if let Some(conn) = cached.conn.take() {
                    discard(conn);
                }
                self.discard_idle();
                return self.acquire_from_pool(cached.permit.take()).await;
            }
            cached.statement_pending = false;
        }
        Ok(cached)
    }

    /// Closes the idle connections that have expired, and takes the oldest of the rest.
    fn take_oldest_idle(&self) -> Option<IdleConnection<DB>> {
        let mut all_idle = self.idle.lock();
        all_idle.sort_unstable_by_key(|idle| idle.left_pool_at);
        let long_idle_count = if DB::HAS_SERVER { LONG_IDLE_CONNECTIONS } else { all_idle.len() };
        let mut long_timeouts = iter::repeat_n(LONG_IDLE_TIMEOUT, long_idle_count);
        let has_expired = |idle: &mut IdleConnection<DB>| {
            let idle_timeout = long_timeouts.next().unwrap_or(SHORT_IDLE_TIMEOUT);
            idle.idle_since.elapsed() > idle_timeout || idle.left_pool_at.elapsed() > MAX_LIFETIME
        };
        for expired in all_idle.extract_if(.., has_expired) {
            tokio::spawn(timeout(DB_TIMEOUT, expired.conn.detach().close()));
        }
        if all_idle.is_empty() { None } else { Some(all_idle.remove(0)) }
    }

    /// Asks the pool for a connection. If the pool is slow, this takes the next connection that becomes idle instead.
    async fn acquire_from_pool(
        self: &Arc<Self>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<CachedConnection<DB>, DbError> {
        let next_idle = async {
            sleep(USUAL_CONNECT_TIME).await;
            loop {
                match self.take_oldest_idle() {
                    Some(idle) => return idle,
                    None => self.became_idle.notified().await,
                }
            }
        };
        tokio::select! {
            biased;
            conn = Box::pin(self.pool.acquire()) => Ok(self.hand_out(conn?, Instant::now(), permit)),
            idle = Box::pin(next_idle) => Ok(self.hand_out(idle.conn, idle.left_pool_at, permit)),
        }
    }

    fn hand_out(
        self: &Arc<Self>,
        conn: PoolConnection<DB>,
        left_pool_at: Instant,
        permit: Option<OwnedSemaphorePermit>,
    ) -> CachedConnection<DB> {
        let cache = self.clone();
        CachedConnection {
            conn: Some(conn),
            left_pool_at,
            statement_pending: false,
            in_transaction: false,
            cache,
            permit,
        }
    }

    /// Takes back a clean connection. A connection of a shared pool is dropped, which returns it to that pool.
    fn put_back(&self, conn: PoolConnection<DB>, left_pool_at: Instant) {
        if self.permits.is_some() {
            self.idle.lock().push(IdleConnection { conn, left_pool_at, idle_since: Instant::now() });
            self.became_idle.notify_one();
        }
    }

    fn discard_idle(&self) {
        for idle in self.idle.lock().drain(..) {
            discard(idle.conn);
        }
    }
}

impl<DB: CacheableDatabase> Drop for ConnectionCache<DB> {
    fn drop(&mut self) {
        // Returning the connections to the pool would need a runtime, which may be gone.
        self.discard_idle();
    }
}

impl<DB: CacheableDatabase> CachedConnection<DB> {
    pub fn conn(&mut self) -> &mut DB::Connection {
        self.conn.as_mut().expect("the connection is only taken just before a drop")
    }
}

impl<DB: CacheableDatabase> Drop for CachedConnection<DB> {
    fn drop(&mut self) {
        let Some(conn) = self.conn.take() else { return };
        if !self.statement_pending && !self.in_transaction {
            self.cache.put_back(conn, self.left_pool_at);
            return;
        }
        let abandoned = AbandonedConnection {
            conn: Some(conn),
            left_pool_at: self.left_pool_at,
            in_transaction: self.in_transaction,
            cache: self.cache.clone(),
            _permit: self.permit.take(),
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(abandoned.recover());
        }
    }
}

impl<DB: CacheableDatabase> AbandonedConnection<DB> {
    /// Ends the transaction or waits for the statement, and puts the connection back if it answers in time.
    async fn recover(mut self) {
        let in_transaction = self.in_transaction;
        let Some(conn) = &mut self.conn else { return };
        let clean_up = async { if in_transaction { DB::roll_back(conn).await } else { conn.ping().await } };
        let is_clean = matches!(timeout(DB_TIMEOUT, clean_up).await, Ok(Ok(())));
        if is_clean && let Some(conn) = self.conn.take() {
            self.cache.put_back(conn, self.left_pool_at);
        }
    }
}

impl<DB: CacheableDatabase> Drop for AbandonedConnection<DB> {
    fn drop(&mut self) {
        if let Some(conn) = self.conn.take() {
            discard(conn);
        }
    }
}

/// Closes a connection without waiting for its server, and frees its place in the pool.
fn discard<DB: Database>(conn: PoolConnection<DB>) {
    drop(conn.detach());
}
