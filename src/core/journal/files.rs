//! A thread's files as they are stored: changes beside the journal, and contents in chunks.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The BLAKE3 hash of a chunk's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ChunkId(pub [u8; 32]);

impl From<ChunkId> for String {
    fn from(id: ChunkId) -> Self {
        blake3::Hash::from(id.0).to_string()
    }
}

impl TryFrom<String> for ChunkId {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(hex).map(|hash| Self(hash.into()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub id: ChunkId,
    /// A zstd frame.
    pub packed: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub size: u64,
    pub chunks: Vec<ChunkId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    /// `modified` is in nanoseconds since 1970.
    File {
        mode: u32,
        modified: i64,
        content: Content,
        /// Files that are alike in all fields, and have this id, are hard links to one file.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        link_group: Option<u64>,
    },
    Folder {
        mode: u32,
    },
    Link {
        target: PathBuf,
    },
}

/// Puts a node at a path, making folders of its parents; or, with none, removes the path. All that was below the path
/// goes too, unless a folder takes the place of a folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// Relative. Its first name is that of a mount's folder.
    pub path: PathBuf,
    pub node: Option<Node>,
}
