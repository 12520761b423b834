//! Snapshots of what a journal adds up to at a position, so that the journal need not be read from its start.
//!
//! A snapshot is a cache. Entries never change, so a snapshot never goes out of date. A snapshot that cannot be read is
//! computed again.

use std::io::{self, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::core::protocol::{JournalPosition, Timestamp};

const ZSTD_LEVEL: i32 = 1;

/// Identifies what a snapshot holds. A thread keeps its latest snapshot of each kind.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotKind {
    pub name: &'static str,
    /// A snapshot with another version is ignored.
    pub version: i64,
}

/// A value that was computed from a journal up to `position`, in the compressed form in which it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct PackedSnapshot {
    pub position: JournalPosition,
    /// The value as JSON, in a zstd frame with a checksum.
    pub packed: Vec<u8>,
}

impl PackedSnapshot {
    /// Returns `None` if JSON cannot hold the value, such as a path that is not UTF-8.
    pub fn pack(position: JournalPosition, value: &impl Serialize) -> Option<Self> {
        let pack = || -> io::Result<_> {
            let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.write_all(&serde_json::to_vec(value)?)?;
            encoder.finish()
        };
        pack().ok().map(|packed| Self { position, packed })
    }

    /// Returns `None` if the snapshot is damaged or holds another type.
    pub fn unpack<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&zstd::decode_all(&self.packed[..]).ok()?).ok()
    }
}

/// Serialises a [`Timestamp`] as milliseconds since 1970. Use it with `#[serde(with)]`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Timestamp")]
pub struct TimestampAsMillis(pub i64);

/// Serialises a map as a list of pairs, because JSON allows only strings as keys. Use it with `#[serde(with)]`.
pub mod map_as_pairs {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<'a, M, S: Serializer>(map: &'a M, serializer: S) -> Result<S::Ok, S::Error>
    where
        &'a M: IntoIterator<Item: Serialize>,
    {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, M, D: Deserializer<'de>>(deserializer: D) -> Result<M, D::Error>
    where
        M: IntoIterator<Item: Deserialize<'de>> + FromIterator<<M as IntoIterator>::Item>,
    {
        Ok(Vec::<M::Item>::deserialize(deserializer)?.into_iter().collect())
    }
}
