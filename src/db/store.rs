//! The rows of the key-value store.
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

use super::columns::milliseconds;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use crate::core::protocol::{Metadata, Owner, StoreEtag, StoreItem, Timestamp, UserRole};

/// A larger value is parsed off the async threads.
const SMALL_VALUE_BYTES: usize = 64 << 10;
const MAX_PURGE_ITEMS: i64 = 1000;
const MAX_PURGE_BYTES: i64 = 64 << 20;

const END_OF_SEGMENT: u8 = 0;
const ESCAPE: u8 = 1;
/// UTF-8 never has this byte, so it sorts after any text.
const AFTER_ALL_TEXT: u8 = 0xff;

/// Returns the user whose storage an item counts as: the user whose part of the store it is in, or else its writer.
pub fn store_item_owner<'a>(namespace: &'a [String], writer: &'a str) -> &'a str {
    match namespace {
        [first, user, ..] if first == "users" && Owner::named(user, UserRole::User).is_ok() => user,
        _ => writer,
    }
}

/// A value as the store keeps it, with its etag.
pub struct SerializedStoreValue {
    json: String,
    etag: StoreEtag,
}

impl SerializedStoreValue {
    pub fn of(value: &Metadata) -> Self {
        let json = serde_json::to_string(value).expect("a JSON object's keys are text, so it can be written");
        let etag = StoreEtag::of_json(&json);
        Self { json, etag }
    }

    pub fn bytes(&self) -> usize {
        self.json.len()
    }

    pub fn into_etag(self) -> StoreEtag {
        self.etag
    }
}

/// What the store must hold under a key for a change to go ahead.
#[derive(Clone, Copy, Debug)]
pub enum ExpectedStoreItem<'a> {
    Anything,
    /// There is no item, or the item has expired.
    Absent,
    Etag(&'a StoreEtag),
}

/// When an item that is written expires.
#[derive(Clone, Copy, Debug)]
pub enum StoreExpiry {
    Never,
    After(Duration),
    /// A live item keeps its expiry, and a new item has none.
    Keep,
}

impl StoreExpiry {
    /// The longest lifetime, a century. The limit keeps the sum of a lifetime and the clock a valid date.
    pub const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);
}

/// A point in the order of items, after which a scan goes on. The default is before all items.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoreCursor {
    namespace: Vec<u8>,
    key: Vec<u8>,
}

impl StoreCursor {
    /// Returns the cursor after the items of this namespace, and before the items of the namespaces under it.
    pub fn after_items(namespace: &[String]) -> Self {
        Self { namespace: encode_namespace(namespace), key: vec![AFTER_ALL_TEXT] }
    }

    /// Returns the cursor after this namespace and all namespaces under it.
    pub fn after_all(prefix: &[String]) -> Self {
        Self { namespace: [encode_namespace(prefix), vec![AFTER_ALL_TEXT]].concat(), key: Vec::new() }
    }

    /// Parses the text that `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, key) = text.split_once('.')?;
        let bytes = |text| BASE64_URL_SAFE_NO_PAD.decode(text).ok();
        Some(Self { namespace: bytes(namespace)?, key: bytes(key)? })
    }

    /// Returns the start and the end of the rest of a scan. Both lie within the prefix, wherever this cursor is.
    fn scan_bounds(&self, prefix: &[String]) -> (Self, Vec<u8>) {
        let first = Self { namespace: encode_namespace(prefix), key: Vec::new() };
        (first.max(self.clone()), Self::after_all(prefix).namespace)
    }

    fn read(row: &DbRow) -> Result<Self, DbError> {
        Ok(Self { namespace: row.get(0)?, key: row.get(1)? })
    }
}

impl fmt::Display for StoreCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = BASE64_URL_SAFE_NO_PAD.encode(&self.namespace);
        let key = BASE64_URL_SAFE_NO_PAD.encode(&self.key);
        write!(formatter, "{namespace}.{key}")
    }
}

/// Encodes a namespace so that the bytes sort as the lists of segments do. One encoding begins with another only if the
/// other namespace is a prefix of whole segments.
fn encode_namespace(namespace: &[String]) -> Vec<u8> {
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

fn decode_namespace(bytes: &[u8]) -> Result<Vec<String>, DbError> {
    let mut namespace = Vec::new();
    let mut segment = Vec::new();
    let mut bytes = bytes.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            END_OF_SEGMENT => namespace.push(decode_name(std::mem::take(&mut segment))?),
            ESCAPE => segment.extend(bytes.next().map(|byte| byte.wrapping_sub(1))),
            _ => segment.push(byte),
        }
    }
    Ok(namespace)
}

fn decode_name(bytes: Vec<u8>) -> Result<String, DbError> {
    String::from_utf8(bytes).map_err(|error| DbError::Unreadable(format!("a name in the store: {error}")))
}

/// A row of the store whose value has not been parsed.
pub struct StoreRow {
    pub cursor: StoreCursor,
    created_at: Timestamp,
    updated_at: Timestamp,
    expires_at: Option<Timestamp>,
    /// This is `None` once the item has expired.
    json: Option<String>,
}

impl StoreRow {
    fn read(row: &DbRow) -> Result<Self, DbError> {
        Ok(Self {
            cursor: StoreCursor::read(row)?,
            created_at: Timestamp(row.get(2)?),
            updated_at: Timestamp(row.get(3)?),
            expires_at: row.optional_timestamp(4)?,
            json: row.get(5)?,
        })
    }

    /// Returns the size of the value that was read.
    pub fn bytes(&self) -> usize {
        self.json.as_ref().map_or(0, String::len)
    }

    /// Parses the item, or returns `None` if it has expired. For a large value, this blocks the thread.
    pub fn item(&self) -> Result<Option<StoreItem>, DbError> {
        let Some(json) = &self.json else { return Ok(None) };
        Ok(Some(StoreItem {
            namespace: decode_namespace(&self.cursor.namespace)?,
            key: decode_name(self.cursor.key.clone())?,
            value: serde_json::from_str(json)?,
            created_at: self.created_at,
            updated_at: self.updated_at,
            expires_at: self.expires_at,
        }))
    }
}

impl DbConnection<'_> {
    /// Returns the keys and etags of exactly this namespace, in order. No value is read.
    pub async fn store_etags(&mut self, namespace: &[String], limit: i64) -> Result<Vec<(String, StoreEtag)>, DbError> {
        let select = sql!(
            "SELECT key, etag FROM holdfast_store WHERE namespace = $1 AND coalesce(expires_at > " NOW ", TRUE)
             ORDER BY key LIMIT $2"
        );
        let read_row = |row: &DbRow| Ok((decode_name(row.get(0)?)?, StoreEtag(row.get(1)?)));
        self.fetch_all(select, params![&*encode_namespace(namespace), limit.max(0)], read_row).await
    }

    /// Returns a live item's etag, and keeps other writers off the item until the transaction ends.
    pub async fn lock_store_item(&mut self, namespace: &[String], key: &str) -> Result<Option<StoreEtag>, DbError> {
        let select = sql!(
            "SELECT etag FROM holdfast_store
             WHERE namespace = $1 AND key = $2 AND coalesce(expires_at > " NOW ", TRUE)" LOCK
        );
        self.fetch_optional(select, params![&*encode_namespace(namespace), key.as_bytes()], |row| {
            row.get(0).map(StoreEtag)
        })
        .await
    }

    /// Returns the size of an item's value, or 0 unless there is such an item and it counts as the storage of `owner`.
    pub async fn store_item_bytes(&mut self, owner: &str, namespace: &[String], key: &str) -> Result<u64, DbError> {
        let select = sql!("SELECT bytes FROM holdfast_store WHERE namespace = $1 AND key = $2 AND owner = $3");
        Ok(self
            .fetch_number(select, params![&*encode_namespace(namespace), key.as_bytes(), owner])
            .await?
            .unsigned_abs())
    }

    /// Returns a live item, with its etag.
    pub async fn store_item(
        &mut self,
        namespace: &[String],
        key: &str,
    ) -> Result<Option<(StoreItem, StoreEtag)>, DbError> {
        let select = sql!(
            "SELECT namespace, key, created_at, updated_at, expires_at, value, etag FROM holdfast_store
             WHERE namespace = $1 AND key = $2 AND coalesce(expires_at > " NOW ", TRUE)"
        );
        let read_row = |row: &DbRow| Ok((StoreRow::read(row)?, StoreEtag(row.get(6)?)));
        let Some((row, etag)) =
            self.fetch_optional(select, params![&*encode_namespace(namespace), key.as_bytes()], read_row).await?
        else {
            return Ok(None);
        };
        let item = if row.bytes() <= SMALL_VALUE_BYTES {
            row.item()
        } else {
            tokio::task::spawn_blocking(move || row.item())
                .await
                .map_err(|error| DbError::Unavailable(error.to_string()))?
        };
        Ok(item?.map(|item| (item, etag)))
    }

    /// Returns the next rows under a prefix, including expired rows. Stops after `limit` rows, or after the row with
    /// which the values reach `bytes`.
    pub async fn store_rows(
        &mut self,
        prefix: &[String],
        after: &StoreCursor,
        limit: i64,
        bytes: i64,
    ) -> Result<Vec<StoreRow>, DbError> {
        // The rows are chosen by their stored sizes, so that only the values that are returned get read.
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
        let (after, end) = after.scan_bounds(prefix);
        self.fetch_all(select, params![&*after.namespace, &*after.key, &*end, limit, bytes], StoreRow::read).await
    }

    /// Returns the cursors of the next rows under a prefix. Each cursor comes with its namespace, unless the item has
    /// expired.
    pub async fn store_cursors(
        &mut self,
        prefix: &[String],
        after: &StoreCursor,
        limit: i64,
    ) -> Result<Vec<(StoreCursor, Option<Vec<String>>)>, DbError> {
        let select = sql!(
            "SELECT namespace, key, coalesce(expires_at > " NOW ", TRUE) FROM holdfast_store
             WHERE (namespace, key) > ($1, $2) AND namespace < $3 ORDER BY namespace, key LIMIT $4"
        );
        let (after, end) = after.scan_bounds(prefix);
        self.fetch_all(select, params![&*after.namespace, &*after.key, &*end, limit], |row| {
            let place = StoreCursor::read(row)?;
            let namespace = row.get::<bool>(2)?.then(|| decode_namespace(&place.namespace)).transpose()?;
            Ok((place, namespace))
        })
        .await
    }

    /// Writes an item. Writes nothing and returns `false` if the expectation fails.
    pub async fn put_store_item(
        &mut self,
        writer: &str,
        namespace: &[String],
        key: &str,
        value: &Metadata,
        expiry: StoreExpiry,
        expect: ExpectedStoreItem<'_>,
    ) -> Result<bool, DbError> {
        self.put_serialized_store_item(writer, namespace, key, &SerializedStoreValue::of(value), expiry, expect).await
    }

    /// Works like [`Self::put_store_item`], for a value that was serialized ahead of the transaction.
    pub async fn put_serialized_store_item(
        &mut self,
        writer: &str,
        namespace: &[String],
        key: &str,
        value: &SerializedStoreValue,
        expiry: StoreExpiry,
        expect: ExpectedStoreItem<'_>,
    ) -> Result<bool, DbError> {
        // Each write is one statement, because PostgreSQL then tests the condition again on a row that another writer
        // has just changed. `$6` is the lifetime or -1, and `$7` is 1 to keep the expiry.
        let update = sql!(
            "UPDATE holdfast_store SET etag = $3, bytes = $4, value = $5, updated_at = clock.now, owner = $9,
                expires_at = CASE WHEN $7 = 1 THEN expires_at WHEN $6 >= 0 THEN clock.now + $6 END
             FROM (SELECT " NOW " AS now) AS clock
             WHERE namespace = $1 AND key = $2 AND etag = $8 AND coalesce(expires_at > clock.now, TRUE)"
        );
        let upsert = sql!(
            "INSERT INTO holdfast_store AS item (namespace, key, etag, bytes, value, created_at, updated_at, expires_at, owner)
             SELECT $1, $2, $3, $4, $5, now, now, CASE WHEN $6 >= 0 THEN now + $6 END, $9
             FROM (SELECT " NOW " AS now) AS clock WHERE TRUE
             ON CONFLICT (namespace, key) DO UPDATE SET
                etag = excluded.etag, bytes = excluded.bytes, value = excluded.value, updated_at = excluded.updated_at,
                owner = excluded.owner,
                created_at = CASE WHEN item.expires_at <= excluded.updated_at
                    THEN excluded.created_at ELSE item.created_at END,
                expires_at = CASE WHEN $7 = 1 AND item.expires_at > excluded.updated_at
                    THEN item.expires_at ELSE excluded.expires_at END
             WHERE $8 = 'anything' OR item.expires_at <= excluded.updated_at"
        );
        let (statement, expected) = match expect {
            ExpectedStoreItem::Anything => (upsert, "anything"),
            ExpectedStoreItem::Absent => (upsert, "absent"),
            ExpectedStoreItem::Etag(etag) => (update, &*etag.0),
        };
        let lifetime = match expiry {
            StoreExpiry::After(lifetime) => milliseconds(lifetime.min(StoreExpiry::LONGEST)),
            StoreExpiry::Never | StoreExpiry::Keep => -1,
        };
        let keep = i64::from(matches!(expiry, StoreExpiry::Keep));
        let owner = store_item_owner(namespace, writer);
        let namespace = encode_namespace(namespace);
        let bytes = value.bytes() as i64;
        let values =
            params![&*namespace, key.as_bytes(), &*value.etag.0, bytes, &*value.json, lifetime, keep, expected, owner];
        Ok(self.execute(statement, values).await? == 1)
    }

    /// Deletes an item. Deletes nothing and returns `false` if the expectation fails. An absent item fails only
    /// [`ExpectedStoreItem::Etag`].
    pub async fn delete_store_item(
        &mut self,
        namespace: &[String],
        key: &str,
        expect: ExpectedStoreItem<'_>,
    ) -> Result<bool, DbError> {
        match expect {
            ExpectedStoreItem::Anything => {
                let delete = sql!("DELETE FROM holdfast_store WHERE namespace = $1 AND key = $2");
                self.execute(delete, params![&*encode_namespace(namespace), key.as_bytes()]).await?;
                Ok(true)
            }
            ExpectedStoreItem::Absent => Ok(self.lock_store_item(namespace, key).await?.is_none()),
            ExpectedStoreItem::Etag(etag) => {
                let delete = sql!(
                    "DELETE FROM holdfast_store
                     WHERE namespace = $1 AND key = $2 AND etag = $3 AND coalesce(expires_at > " NOW ", TRUE)"
                );
                Ok(self.execute(delete, params![&*encode_namespace(namespace), key.as_bytes(), &*etag.0]).await? == 1)
            }
        }
    }

    /// Removes a batch of expired rows, and returns their number. More rows may remain unless the number is 0.
    pub async fn purge_expired_store_items(&mut self) -> Result<u64, DbError> {
        // PostgreSQL uses the index only if the clock is read once, as it is in a subquery.
        let delete = sql!(
            "DELETE FROM holdfast_store WHERE (namespace, key) IN (
                SELECT namespace, key
                FROM (SELECT namespace, key, sum(bytes) OVER (ORDER BY namespace, key) - bytes AS earlier
                      FROM (SELECT namespace, key, bytes FROM holdfast_store WHERE expires_at <= (SELECT " NOW ")
                            ORDER BY expires_at LIMIT $1" LOCK_OR_SKIP ") AS batch) AS sized
                WHERE earlier < $2)"
        );
        self.execute(delete, params![MAX_PURGE_ITEMS, MAX_PURGE_BYTES]).await
    }
}
