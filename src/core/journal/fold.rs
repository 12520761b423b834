//! What a journal amounts to at a position, kept so that it need not be read from its start.
//!
//! A fold is a cache. Entries never change, so it never goes out of date, and whatever cannot be read is worked out again.

use std::io::{self, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::core::protocol::{Position, Timestamp};

const ZSTD_LEVEL: i32 = 1;

/// A thread keeps its latest fold of each kind.
#[derive(Clone, Copy, Debug)]
pub struct FoldKind {
    pub name: &'static str,
    /// A fold of another version is passed over.
    pub version: i64,
}

impl FoldKind {
    /// A list of [`Change`](super::Change)s that does what all a thread's did up to there.
    pub const FILES: Self = Self { name: "files", version: 1 };
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fold {
    pub position: Position,
    /// JSON in a zstd frame with a checksum.
    pub packed: Vec<u8>,
}

impl Fold {
    /// `None` where JSON cannot hold the value, as with a path that is not UTF-8.
    pub fn pack(position: Position, value: &impl Serialize) -> Option<Self> {
        let pack = || -> io::Result<_> {
            let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.write_all(&serde_json::to_vec(value)?)?;
            encoder.finish()
        };
        pack().ok().map(|packed| Self { position, packed })
    }

    pub fn unpack<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&zstd::decode_all(&self.packed[..]).ok()?).ok()
    }
}

/// For `#[serde(with)]`: a time as a number.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Timestamp")]
pub struct Milliseconds(pub i64);

/// For `#[serde(with)]`: a map whose keys are not text, as a list.
pub mod pairs {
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
