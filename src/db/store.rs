//! The rows of the store.
//!
//! Items sort by namespace, segment by segment, and then by key, all by code point. An item that has expired by the
//! database's clock is absent to every query here, whether or not its row has been purged. Callers check the names and
//! the size of a value.

#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::sql::{Row, params, sql};
use super::{Conn, DbError};
use crate::core::protocol::{Metadata, StoreItem, Timestamp};

const ETAG_DIGITS: usize = 32;
/// A larger value is parsed off the async threads.
const SMALL_VALUE_BYTES: usize = 64 << 10;
const PURGE_ITEMS: i64 = 1000;
const PURGE_BYTES: i64 = 64 << 20;

const END_OF_SEGMENT: u8 = 0;
const ESCAPE: u8 = 1;
/// UTF-8 never has this byte, so it sorts after any text.
const BEYOND: u8 = 0xff;

/// A digest of a value's JSON text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Etag(pub String);

impl Etag {
    pub fn of(value: &Metadata) -> Self {
        StoreText::of(value).etag
    }
}

/// A value as it is stored.
pub struct StoreText {
    json: String,
    etag: Etag,
}

impl StoreText {
    pub fn of(value: &Metadata) -> Self {
        let json = serde_json::to_string(value).expect("a JSON object's keys are text, so it can be written");
        Self { etag: Etag(blake3::hash(json.as_bytes()).to_hex()[..ETAG_DIGITS].to_owned()), json }
    }

    pub fn bytes(&self) -> usize {
        self.json.len()
    }

    pub fn into_etag(self) -> Etag {
        self.etag
    }
}

/// What must be there for a change to go ahead.
#[derive(Clone, Copy, Debug)]
pub enum Expect<'a> {
    Anything,
    /// Or expired.
    Absent,
    Etag(&'a Etag),
}

#[derive(Clone, Copy, Debug)]
pub enum Expiry {
    Never,
    After(Duration),
    /// A live item's stays, and a new one has none.
    Keep,
}

impl Expiry {
    /// A century. It keeps the sum with the clock a valid date.
    pub const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);
}

/// A point in the order of items, after which a scan goes on. The default is before them all.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StorePlace {
    namespace: Vec<u8>,
    key: Vec<u8>,
}

impl StorePlace {
    /// After the items of this namespace, and before those of the namespaces under it.
    pub fn after_items(namespace: &[String]) -> Self {
        Self { namespace: encode(namespace), key: vec![BEYOND] }
    }

    /// After this namespace and all under it.
    pub fn after_all(prefix: &[String]) -> Self {
        Self { namespace: [encode(prefix), vec![BEYOND]].concat(), key: Vec::new() }
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, key) = text.split_once('.')?;
        let bytes = |text| BASE64_URL_SAFE_NO_PAD.decode(text).ok();
        Some(Self { namespace: bytes(namespace)?, key: bytes(key)? })
    }

    /// The bounds of a scan. They lie within the prefix, wherever this place is.
    fn rest_of(&self, prefix: &[String]) -> (Self, Vec<u8>) {
        let first = Self { namespace: encode(prefix), key: Vec::new() };
        (first.max(self.clone()), Self::after_all(prefix).namespace)
    }

    fn read(row: &Row) -> Result<Self, DbError> {
        Ok(Self { namespace: row.get(0)?, key: row.get(1)? })
    }
}

impl fmt::Display for StorePlace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [namespace, key] = [&self.namespace, &self.key].map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes));
        write!(formatter, "{namespace}.{key}")
    }
}

/// The bytes sort as the lists do, and begin with those of each prefix of whole segments and of no other.
fn encode(namespace: &[String]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for segment in namespace {
        for byte in segment.bytes() {
            match byte {
                END_OF_SEGMENT | ESCAPE => bytes.extend([ESCAPE, byte + 1]),
                _ => bytes.push(byte),
            }
        }
        bytes.push(END_OF_SEGMENT);
    }
    bytes
}

fn decode(bytes: &[u8]) -> Result<Vec<String>, DbError> {
    let mut namespace = Vec::new();
    let mut segment = Vec::new();
    let mut bytes = bytes.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            END_OF_SEGMENT => namespace.push(text(std::mem::take(&mut segment))?),
            ESCAPE => segment.extend(bytes.next().map(|byte| byte.wrapping_sub(1))),
            _ => segment.push(byte),
        }
    }
    Ok(namespace)
}

fn text(bytes: Vec<u8>) -> Result<String, DbError> {
    String::from_utf8(bytes).map_err(|error| DbError::Unreadable(format!("a name in the store: {error}")))
}

/// A row whose value has not been parsed.
pub struct StoreRow {
    pub place: StorePlace,
    created_at: Timestamp,
    updated_at: Timestamp,
    expires_at: Option<Timestamp>,
    /// `None` once it has expired.
    json: Option<String>,
}

impl StoreRow {
    fn read(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            place: StorePlace::read(row)?,
            created_at: Timestamp(row.get(2)?),
            updated_at: Timestamp(row.get(3)?),
            expires_at: row.get::<Option<i64>>(4)?.map(Timestamp),
            json: row.get(5)?,
        })
    }

    /// The size of the value that was read.
    pub fn bytes(&self) -> usize {
        self.json.as_ref().map_or(0, String::len)
    }

    /// Blocking, for a large value. `None` if it has expired.
    pub fn item(&self) -> Result<Option<StoreItem>, DbError> {
        let Some(json) = &self.json else { return Ok(None) };
        Ok(Some(StoreItem {
            namespace: decode(&self.place.namespace)?,
            key: text(self.place.key.clone())?,
            value: serde_json::from_str(json)?,
            created_at: self.created_at,
            updated_at: self.updated_at,
            expires_at: self.expires_at,
        }))
    }
}

impl Conn<'_> {
    /// The keys of exactly this namespace, in order. No value is read.
    pub async fn store_etags(&mut self, namespace: &[String], limit: i64) -> Result<Vec<(String, Etag)>, DbError> {
        let select = sql!(
            "SELECT key, etag FROM holdfast_store WHERE namespace = $1 AND coalesce(expires_at > " NOW ", TRUE)
             ORDER BY key LIMIT $2"
        );
        let read = |row: &Row| Ok((text(row.get(0)?)?, Etag(row.get(1)?)));
        self.all(select, params![&*encode(namespace), limit.max(0)], read).await
    }

    /// Keeps other writers off a live item until the transaction ends.
    pub async fn lock_store_item(&mut self, namespace: &[String], key: &str) -> Result<Option<Etag>, DbError> {
        let select = sql!(
            "SELECT etag FROM holdfast_store
             WHERE namespace = $1 AND key = $2 AND coalesce(expires_at > " NOW ", TRUE)" LOCK
        );
        self.one(select, params![&*encode(namespace), key.as_bytes()], |row| row.get(0).map(Etag)).await
    }

    pub async fn store_item(&mut self, namespace: &[String], key: &str) -> Result<Option<(StoreItem, Etag)>, DbError> {
        let select = sql!(
            "SELECT namespace, key, created_at, updated_at, expires_at, value, etag FROM holdfast_store
             WHERE namespace = $1 AND key = $2 AND coalesce(expires_at > " NOW ", TRUE)"
        );
        let read = |row: &Row| Ok((StoreRow::read(row)?, Etag(row.get(6)?)));
        let Some((row, etag)) = self.one(select, params![&*encode(namespace), key.as_bytes()], read).await? else {
            return Ok(None);
        };
        let item = if row.bytes() <= SMALL_VALUE_BYTES {
            row.item()
        } else {
            tokio::task::spawn_blocking(move || row.item()).await.map_err(|error| DbError::Away(error.to_string()))?
        };
        Ok(item?.map(|item| (item, etag)))
    }

    /// The next rows under a prefix, expired ones too: at most `limit`, and none beyond the one that reaches `bytes`.
    pub async fn store_rows(
        &mut self,
        prefix: &[String],
        after: &StorePlace,
        limit: i64,
        bytes: i64,
    ) -> Result<Vec<StoreRow>, DbError> {
        // The rows are chosen by their sizes, so that no value is read in vain.
        let select = sql!(
            "SELECT namespace, key, created_at, updated_at, expires_at,
                (SELECT value FROM holdfast_store
                 WHERE namespace = sized.namespace AND key = sized.key AND coalesce(expires_at > " NOW ", TRUE))
             FROM (SELECT *, sum(bytes) OVER (ORDER BY namespace, key) - bytes AS earlier
                   FROM (SELECT namespace, key, created_at, updated_at, expires_at, bytes FROM holdfast_store
                         WHERE (namespace, key) > ($1, $2) AND namespace < $3
                         ORDER BY namespace, key LIMIT $4) AS batch) AS sized
             WHERE earlier < $5 ORDER BY namespace, key"
        );
        let (after, end) = after.rest_of(prefix);
        self.all(select, params![&*after.namespace, &*after.key, &*end, limit, bytes], StoreRow::read).await
    }

    /// The places of the next rows under a prefix, each with its namespace unless it has expired.
    pub async fn store_places(
        &mut self,
        prefix: &[String],
        after: &StorePlace,
        limit: i64,
    ) -> Result<Vec<(StorePlace, Option<Vec<String>>)>, DbError> {
        let select = sql!(
            "SELECT namespace, key, coalesce(expires_at > " NOW ", TRUE) FROM holdfast_store
             WHERE (namespace, key) > ($1, $2) AND namespace < $3 ORDER BY namespace, key LIMIT $4"
        );
        let (after, end) = after.rest_of(prefix);
        self.all(select, params![&*after.namespace, &*after.key, &*end, limit], |row| {
            let place = StorePlace::read(row)?;
            let namespace = row.get::<bool>(2)?.then(|| decode(&place.namespace)).transpose()?;
            Ok((place, namespace))
        })
        .await
    }

    /// Gives false, and writes nothing, where the expectation fails.
    pub async fn put_store_item(
        &mut self,
        namespace: &[String],
        key: &str,
        value: &Metadata,
        expiry: Expiry,
        expect: Expect<'_>,
    ) -> Result<bool, DbError> {
        self.put_store_text(namespace, key, &StoreText::of(value), expiry, expect).await
    }

    /// [`Self::put_store_item`], for a value that was made into text ahead of the transaction.
    pub async fn put_store_text(
        &mut self,
        namespace: &[String],
        key: &str,
        value: &StoreText,
        expiry: Expiry,
        expect: Expect<'_>,
    ) -> Result<bool, DbError> {
        // Each is one statement: PostgreSQL tests its condition again on a row that another writer has just changed.
        // `$6` is the lifetime or -1, and `$7` is 1 to keep the expiry.
        let update = sql!(
            "UPDATE holdfast_store SET etag = $3, bytes = $4, value = $5, updated_at = clock.now,
                expires_at = CASE WHEN $7 = 1 THEN expires_at WHEN $6 >= 0 THEN clock.now + $6 END
             FROM (SELECT " NOW " AS now) AS clock
             WHERE namespace = $1 AND key = $2 AND etag = $8 AND coalesce(expires_at > clock.now, TRUE)"
        );
        let upsert = sql!(
            "INSERT INTO holdfast_store AS item (namespace, key, etag, bytes, value, created_at, updated_at, expires_at)
             SELECT $1, $2, $3, $4, $5, now, now, CASE WHEN $6 >= 0 THEN now + $6 END
             FROM (SELECT " NOW " AS now) AS clock WHERE TRUE
             ON CONFLICT (namespace, key) DO UPDATE SET
                etag = excluded.etag, bytes = excluded.bytes, value = excluded.value, updated_at = excluded.updated_at,
                created_at = CASE WHEN item.expires_at <= excluded.updated_at
                    THEN excluded.created_at ELSE item.created_at END,
                expires_at = CASE WHEN $7 = 1 AND item.expires_at > excluded.updated_at
                    THEN item.expires_at ELSE excluded.expires_at END
             WHERE $8 = 'anything' OR item.expires_at <= excluded.updated_at"
        );
        let (statement, expected) = match expect {
            Expect::Anything => (upsert, "anything"),
            Expect::Absent => (upsert, "absent"),
            Expect::Etag(etag) => (update, &*etag.0),
        };
        let (lifetime, keep): (i64, i64) = match expiry {
            Expiry::Never => (-1, 0),
            Expiry::After(lifetime) => (lifetime.min(Expiry::LONGEST).as_millis() as i64, 0),
            Expiry::Keep => (-1, 1),
        };
        let namespace = encode(namespace);
        let bytes = value.bytes() as i64;
        let values =
            params![&*namespace, key.as_bytes(), &*value.etag.0, bytes, &*value.json, lifetime, keep, expected];
        Ok(self.execute(statement, values).await? == 1)
    }

    /// Gives false, and deletes nothing, where the expectation fails. An absent item fails only [`Expect::Etag`].
    pub async fn delete_store_item(
        &mut self,
        namespace: &[String],
        key: &str,
        expect: Expect<'_>,
    ) -> Result<bool, DbError> {
        match expect {
            Expect::Anything => {
                let delete = sql!("DELETE FROM holdfast_store WHERE namespace = $1 AND key = $2");
                self.execute(delete, params![&*encode(namespace), key.as_bytes()]).await.map(|_| true)
            }
            Expect::Absent => Ok(self.lock_store_item(namespace, key).await?.is_none()),
            Expect::Etag(etag) => {
                let delete = sql!(
                    "DELETE FROM holdfast_store
                     WHERE namespace = $1 AND key = $2 AND etag = $3 AND coalesce(expires_at > " NOW ", TRUE)"
                );
                Ok(self.execute(delete, params![&*encode(namespace), key.as_bytes(), &*etag.0]).await? == 1)
            }
        }
    }

    /// Removes a batch of expired rows, and gives their number. More may remain unless that is 0.
    pub async fn purge_expired(&mut self) -> Result<u64, DbError> {
        // PostgreSQL uses the index only if the clock is read once, as it is in a subquery.
        let delete = sql!(
            "DELETE FROM holdfast_store WHERE (namespace, key) IN (
                SELECT namespace, key
                FROM (SELECT namespace, key, sum(bytes) OVER (ORDER BY namespace, key) - bytes AS earlier
                      FROM (SELECT namespace, key, bytes FROM holdfast_store WHERE expires_at <= (SELECT " NOW ")
                            ORDER BY expires_at LIMIT $1" LOCK_OR_SKIP ") AS batch) AS sized
                WHERE earlier < $2)"
        );
        self.execute(delete, params![PURGE_ITEMS, PURGE_BYTES]).await
    }
}
