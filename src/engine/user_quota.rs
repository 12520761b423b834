//! Holds each user's storage to `user_quota_bytes`.
//!
//! A write reserves its bytes in this node's memory until it has been committed. The database is asked what a user has
//! stored only when the last answer is old, or when this node has used half the room that the answer left. So a step far
//! from the quota costs no query, and nothing is refused on an old answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

use crate::core::protocol::{ErrorCode, RequestError, UserStorage};
use crate::db::{Db, DbError};
use crate::task::{PeriodicTask, Shutdown};

const COUNT_PERIOD: Duration = Duration::from_secs(2);
/// An answer is trusted for as long as other nodes would need at this rate to fill the room, within the bounds below.
const ASSUMED_BYTES_PER_SECOND: u64 = 256 << 20;
const MIN_TRUSTED_SECONDS: u64 = 1;
const MAX_TRUSTED_SECONDS: u64 = 60;
/// With more users than this, those with no write under way are forgotten.
const MAX_REMEMBERED_USERS: usize = 50_000;

pub(super) struct UserQuota {
    db: Arc<Db>,
    limit: Option<u64>,
    users: Mutex<HashMap<String, Arc<Mutex<KnownStorage>>>>,
}

/// What this node knows of one user's storage.
#[derive(Default)]
struct KnownStorage {
    /// The bytes of the writes that are under way.
    reserved: u64,
    /// The bytes of all writes that have ended.
    written: u64,
    allowance: Option<Allowance>,
}

/// How far this node may go before it asks the database again.
struct Allowance {
    /// A bound on `written` and `reserved` together.
    up_to: u64,
    expires_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum WriteKind {
    /// It stores nothing if it is refused. Other writes that are under way count against it.
    Request,
    /// It is stored in any case. A refusal ends its execution, and so rests only on what has been committed.
    Step,
}

/// Bytes that are on their way to the database. Keep the value until the write has been committed, or has failed.
#[must_use]
pub(super) struct StorageReservation {
    user: Option<Arc<Mutex<KnownStorage>>>,
    bytes: u64,
    /// If the bytes do not fit in the quota, a message for the user that says so.
    pub refusal: Option<String>,
}

impl UserQuota {
    /// Begins to keep the users' totals up to date, which is needed whether or not there is a limit.
    pub fn start(db: Arc<Db>, limit: Option<u64>, shutdown: &Shutdown) -> Arc<Self> {
        let quota = Arc::new(Self { db, limit, users: Mutex::default() });
        PeriodicTask::new("add up users' storage", COUNT_PERIOD).spawn(shutdown, &quota, Self::count_stored_bytes);
        quota
    }

    pub fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    pub async fn storage_of(&self, owner: &str) -> Result<UserStorage, DbError> {
        let used_bytes = self.db.read().await?.conn().user_stored_bytes(owner).await?;
        Ok(UserStorage { used_bytes, quota_bytes: self.limit })
    }

    /// Refuses a request for which the user has no room. Never call this inside a transaction.
    pub async fn admit(&self, owner: &str, bytes: u64) -> Result<StorageReservation, RequestError> {
        let mut reservation = self.reserve(owner, bytes, WriteKind::Request).await?;
        match reservation.refusal.take() {
            Some(refusal) => Err(RequestError::new(ErrorCode::QuotaExceeded, refusal)),
            None => Ok(reservation),
        }
    }

    /// Refuses a request that stores little, or an amount that is not yet known, if the user has no room at all.
    pub async fn check(&self, owner: &str) -> Result<(), RequestError> {
        self.admit(owner, 0).await.map(drop)
    }

    /// Reserves the bytes of a step whether or not they fit.
    pub async fn reserve_step(&self, owner: &str, bytes: u64) -> Result<StorageReservation, DbError> {
        self.reserve(owner, bytes, WriteKind::Step).await
    }

    async fn reserve(&self, owner: &str, bytes: u64, kind: WriteKind) -> Result<StorageReservation, DbError> {
        let Some(limit) = self.limit else { return Ok(StorageReservation { user: None, bytes, refusal: None }) };
        let user = self.known_storage(owner);
        let written_before = {
            let mut known = user.lock();
            if known.allows(bytes) {
                known.reserved += bytes;
                return Ok(StorageReservation { user: Some(user.clone()), bytes, refusal: None });
            }
            known.written
        };
        let stored = self.storage_of(owner).await?.used_bytes;

        let mut known = user.lock();
        // The answer may lack the writes that ended while it was on its way.
        let used = stored + (known.written - written_before) + known.reserved;
        let room = limit.saturating_sub(used);
        let seconds = (room / ASSUMED_BYTES_PER_SECOND).clamp(MIN_TRUSTED_SECONDS, MAX_TRUSTED_SECONDS);
        let up_to = (known.written + known.reserved).saturating_add(room / 2);
        known.allowance = Some(Allowance { up_to, expires_at: Instant::now() + Duration::from_secs(seconds) });
        let judged = if kind == WriteKind::Step { stored } else { used };
        let refusal = (judged + bytes >= limit).then(|| explain_refusal(judged, bytes, limit));
        let bytes = if refusal.is_some() && kind == WriteKind::Request { 0 } else { bytes };
        known.reserved += bytes;
        Ok(StorageReservation { user: Some(user.clone()), bytes, refusal })
    }

    fn known_storage(&self, owner: &str) -> Arc<Mutex<KnownStorage>> {
        let mut users = self.users.lock();
        if let Some(user) = users.get(owner) {
            return user.clone();
        }
        if users.len() >= MAX_REMEMBERED_USERS {
            users.retain(|_, user| Arc::strong_count(user) > 1);
        }
        users.entry(owner.into()).or_default().clone()
    }

    async fn count_stored_bytes(self: Arc<Self>) -> Result<(), DbError> {
        let mut has_more = self.db.read().await?.conn().has_uncounted_bytes().await?;
        while has_more {
            let mut transaction = self.db.begin().await?;
            has_more = transaction.conn().count_stored_bytes().await?;
            transaction.commit().await?;
        }
        Ok(())
    }
}

impl KnownStorage {
    fn allows(&self, bytes: u64) -> bool {
        self.allowance.as_ref().is_some_and(|allowance| {
            self.written + self.reserved + bytes < allowance.up_to && Instant::now() < allowance.expires_at
        })
    }
}

impl Drop for StorageReservation {
    fn drop(&mut self) {
        if let Some(user) = &self.user {
            let mut known = user.lock();
            known.reserved -= self.bytes;
            known.written += self.bytes;
        }
    }
}

fn explain_refusal(used: u64, more: u64, limit: u64) -> String {
    let excess = if used < limit { format!(", and this needs {more} more") } else { String::new() };
    format!(
        "the user has stored {used} of the {limit} bytes that `user_quota_bytes` allows{excess}; delete threads or store \
         items to make room, since a deleted file stays in its thread's history"
    )
}

/// Returns the length of a value as JSON, without keeping the text.
pub(super) fn json_bytes(value: &impl Serialize) -> u64 {
    let mut counter = ByteCounter(0);
    // A value that cannot be written fails its commit, which reports the cause.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

struct ByteCounter(u64);

impl std::io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
