//! A thread's files as they are stored. Changes are stored beside the journal, and contents are stored in chunks.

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

/// A compressed piece of a file's content.
#[derive(Clone, Debug, PartialEq)]
pub struct CompressedChunk {
    pub id: ChunkId,
    /// The chunk's bytes, as a zstd frame.
    pub packed: Vec<u8>,
}

/// A file's content, as the ordered list of its chunks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChunkedContent {
    pub size: u64,
    pub chunks: Vec<ChunkId>,
}

/// A file, a folder or a symbolic link in a thread's file tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileNode {
    /// A regular file. `modified` is in nanoseconds since 1970.
    File {
        mode: u32,
        modified: i64,
        content: ChunkedContent,
        /// Files that have the same group, and are equal in all other fields, are hard links to one file.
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

/// One change to a thread's file tree.
///
/// With a node, the change puts the node at the path and makes each parent a folder. Without a node, it removes the
/// path. Everything below the path is removed too, unless a folder replaces a folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileTreeChange {
    /// A relative path, whose first component is the name of a mount's folder.
    pub path: PathBuf,
    pub node: Option<FileNode>,
}
