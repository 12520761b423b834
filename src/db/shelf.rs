//! Keeps the same few connections of a pool in use.
//!
//! A sqlx pool hands out its connections in turn, and asks each whether it is alive as it comes back. So one task's
//! queries would wander over all of them, preparing their statements on each, and pay a round trip more each time.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{Connection, Database, Executor, PgConnection, Pool, Postgres, Sqlite, SqliteConnection};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::{DbError, PATIENCE};

/// A connection is closed after either of these. The pool would wait without end for one that has gone silent.
const LONGEST_REST: Duration = Duration::from_secs(600);
const LONGEST_STAY: Duration = Duration::from_secs(1800);
/// The oldest connections to a server, up to this number, may lie idle for [`LONGEST_REST`]. The others are closed
/// after [`SHORT_REST`], which makes room for other nodes at a pooler.
const RESTING_CONNECTIONS: usize = 3;
const SHORT_REST: Duration = Duration::from_secs(2);
/// A new connection that takes longer than this may be waiting for room at a pooler.
const USUAL_CONNECT_TIME: Duration = Duration::from_millis(500);
/// A busy connection skips the check. One that has lain idle may have outlived its server.
const TRUSTED_FOR: Duration = Duration::from_millis(200);

pub(super) trait Shelved: Database {
    const HAS_SERVER: bool;

    fn roll_back(conn: &mut Self::Connection) -> impl Future<Output = sqlx::Result<()>> + Send;
}

impl Shelved for Sqlite {
    const HAS_SERVER: bool = false;

    async fn roll_back(conn: &mut SqliteConnection) -> sqlx::Result<()> {
        conn.execute("ROLLBACK").await.map(drop)
    }
}

impl Shelved for Postgres {
    const HAS_SERVER: bool = true;

    async fn roll_back(conn: &mut PgConnection) -> sqlx::Result<()> {
        conn.execute("ROLLBACK").await.map(drop)
    }
}

pub(super) struct Shelf<DB: Shelved> {
    pub pool: Pool<DB>,
    /// A permit for each connection that may be out of the pool. Without, the pool is shared, and nothing is kept.
    room: Option<Arc<Semaphore>>,
    kept: Mutex<Vec<Kept<DB>>>,
    /// Fires when a connection joins those that are kept.
    returned: Notify,
}

struct Kept<DB: Shelved> {
    conn: PoolConnection<DB>,
    left_pool: Instant,
    used: Instant,
}

/// A connection that is in use. However it is dropped, nobody else gets it within a transaction or a statement.
pub(super) struct Taken<DB: Shelved> {
    conn: Option<PoolConnection<DB>>,
    left_pool: Instant,
    /// Whether a statement was begun that is not known to have succeeded.
    pub unsettled: bool,
    pub in_transaction: bool,
    shelf: Arc<Shelf<DB>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl<DB: Shelved> Shelf<DB> {
    /// For a pool that has `size` connections for this shelf alone.
    pub fn own(pool: Pool<DB>, size: u32) -> Arc<Self> {
        Arc::new(Self {
            pool,
            room: Some(Arc::new(Semaphore::new(size as usize))),
            kept: Mutex::default(),
            returned: Notify::new(),
        })
    }

    pub fn shared(pool: Pool<DB>) -> Arc<Self> {
        Arc::new(Self { pool, room: None, kept: Mutex::default(), returned: Notify::new() })
    }

    pub async fn take(self: &Arc<Self>) -> Result<Taken<DB>, DbError> {
        let Some(room) = &self.room else { return self.take_from_pool(None).await };
        let permit = timeout(PATIENCE, room.clone().acquire_owned()).await.ok().and_then(Result::ok);
        let permit = Some(permit.ok_or_else(|| DbError::Away("all connections to it are busy".into()))?);
        let Some(Kept { conn, left_pool, used }) = self.senior() else { return self.take_from_pool(permit).await };
        let mut taken = self.taken(conn, left_pool, permit);
        if DB::HAS_SERVER && used.elapsed() > TRUSTED_FOR {
            taken.unsettled = true;
            if !matches!(timeout(PATIENCE, taken.conn().ping()).await, Ok(Ok(()))) {
                drop(taken.conn.take().map(PoolConnection::detach));
                self.kept.lock().drain(..).for_each(|kept| drop(kept.conn.detach()));
                return self.take_from_pool(taken.permit.take()).await;
            }
            taken.unsettled = false;
        }
        Ok(taken)
    }

    fn senior(&self) -> Option<Kept<DB>> {
        let mut kept = self.kept.lock();
        kept.sort_unstable_by_key(|it| it.left_pool);
        let mut rests = iter::repeat_n(LONGEST_REST, if DB::HAS_SERVER { RESTING_CONNECTIONS } else { kept.len() });
        let is_spent = |it: &mut Kept<DB>| {
            it.used.elapsed() > rests.next().unwrap_or(SHORT_REST) || it.left_pool.elapsed() > LONGEST_STAY
        };
        for spent in kept.extract_if(.., is_spent) {
            tokio::spawn(timeout(PATIENCE, spent.conn.detach().close()));
        }
        (!kept.is_empty()).then(|| kept.remove(0))
    }

    /// Where a new connection is slow to come, it takes one that another task has finished with.
    async fn take_from_pool(self: &Arc<Self>, permit: Option<OwnedSemaphorePermit>) -> Result<Taken<DB>, DbError> {
        let returned = async {
            sleep(USUAL_CONNECT_TIME).await;
            loop {
                match self.senior() {
                    Some(kept) => return kept,
                    None => self.returned.notified().await,
                }
            }
        };
        tokio::select! {
            biased;
            conn = Box::pin(self.pool.acquire()) => Ok(self.taken(conn?, Instant::now(), permit)),
            kept = Box::pin(returned) => Ok(self.taken(kept.conn, kept.left_pool, permit)),
        }
    }

    fn taken(
        self: &Arc<Self>,
        conn: PoolConnection<DB>,
        left_pool: Instant,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Taken<DB> {
        Taken { conn: Some(conn), left_pool, unsettled: false, in_transaction: false, shelf: self.clone(), permit }
    }
}

impl<DB: Shelved> Drop for Shelf<DB> {
    fn drop(&mut self) {
        // Going back to the pool would take a runtime, which may be gone.
        self.kept.get_mut().drain(..).for_each(|kept| drop(kept.conn.detach()));
    }
}

impl<DB: Shelved> Taken<DB> {
    pub fn conn(&mut self) -> &mut DB::Connection {
        self.conn.as_mut().expect("it is taken only on the way to a drop")
    }
}

impl<DB: Shelved> Drop for Taken<DB> {
    fn drop(&mut self) {
        let Some(conn) = self.conn.take() else { return };
        if self.unsettled || self.in_transaction {
            let doubtful = Doubtful(
                Some(conn),
                Taken { conn: None, shelf: self.shelf.clone(), permit: self.permit.take(), ..*self },
            );
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(doubtful.settle());
            }
        } else if self.permit.is_some() {
            self.shelf.kept.lock().push(Kept { conn, left_pool: self.left_pool, used: Instant::now() });
            self.shelf.returned.notify_one();
        }
    }
}

/// A connection, and the place that it came from. Dropping it closes the connection.
struct Doubtful<DB: Shelved>(Option<PoolConnection<DB>>, Taken<DB>);

impl<DB: Shelved> Doubtful<DB> {
    /// Gives the connection back if it answers.
    async fn settle(mut self) {
        let Self(Some(conn), taken) = &mut self else { return };
        let settling = async { if taken.in_transaction { DB::roll_back(conn).await } else { conn.ping().await } };
        if let Ok(Ok(())) = timeout(PATIENCE, settling).await {
            (taken.unsettled, taken.in_transaction) = (false, false);
            self.1.conn = self.0.take();
        }
    }
}

impl<DB: Shelved> Drop for Doubtful<DB> {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}
