//! A thread's files as they are stored. Changes are stored beside the journal, and contents are stored in chunks.

use std::path::PathBuf;
use std::sync::Arc;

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

/// All the files of an isolated subagent's fork at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ForkRoot {
    /// The top page of the tree. A tree without files has none.
    pub page: Option<ChunkId>,
}

/// A chunk as it is stored. It holds a piece of a file, a pack of such pieces, or a part of a tree.
#[derive(Clone, Debug, PartialEq)]
pub struct CompressedChunk {
    pub id: ChunkId,
    /// The chunk's bytes, as a zstd frame.
    pub compressed: Vec<u8>,
}

/// A range of a stored chunk's bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChunkExtent {
    pub chunk: ChunkId,
    pub offset: u32,
    pub length: u32,
}

/// The extents that hold one piece of a file, in order. A piece without extents is stored as a chunk of its own.
pub type PiecePlacement = Arc<[ChunkExtent]>;

/// Some consecutive bytes of a file, as they are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChunkSpan {
    Whole(ChunkId),
    Part(ChunkExtent),
}

impl ChunkSpan {
    /// Returns the spans that hold a piece, in order.
    pub fn of_piece(piece: ChunkId, extents: &[ChunkExtent]) -> impl Iterator<Item = Self> {
        extents.is_empty().then_some(Self::Whole(piece)).into_iter().chain(extents.iter().copied().map(Self::Part))
    }

    pub fn chunk(self) -> ChunkId {
        match self {
            Self::Whole(chunk) | Self::Part(ChunkExtent { chunk, .. }) => chunk,
        }
    }
}

/// A file's content, as the ordered list of its pieces. Where the pieces are stored has no effect on equality.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChunkedContent {
    pub size: u64,
    /// The hash of each piece.
    pub chunks: Vec<ChunkId>,
    /// Where each piece is stored. This is empty if every piece is a chunk of its own, as it is in a journal entry.
    #[serde(skip)]
    pub placements: Vec<PiecePlacement>,
}

impl PartialEq for ChunkedContent {
    fn eq(&self, other: &Self) -> bool {
        self.size == other.size && self.chunks == other.chunks
    }
}

impl ChunkedContent {
    /// Returns the extents of the piece at `index`.
    pub fn extents(&self, index: usize) -> &[ChunkExtent] {
        self.placements.get(index).map_or(&[], |extents| extents)
    }

    /// Returns the spans that hold the content, in order.
    pub fn spans(&self) -> impl Iterator<Item = ChunkSpan> {
        self.chunks.iter().enumerate().flat_map(|(index, piece)| ChunkSpan::of_piece(*piece, self.extents(index)))
    }

    /// Sets where the pieces are stored, with one placement for each piece.
    pub fn place(&mut self, placements: Vec<PiecePlacement>) {
        self.placements = if placements.iter().all(|extents| extents.is_empty()) { Vec::new() } else { placements };
    }
}

/// A file, a folder or a symbolic link in a thread's file tree.
#[derive(Clone, Debug, PartialEq)]
pub enum FileNode {
    /// A regular file. `modified` is in nanoseconds since 1970.
    File {
        mode: u32,
        modified: i64,
        content: ChunkedContent,
        /// Files that have the same group, and are equal in all other fields, are hard links to one file.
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
#[derive(Clone, Debug, PartialEq)]
pub struct FileTreeChange {
    /// A relative path, whose first component is the name of a mount's folder.
    pub path: PathBuf,
    pub node: Option<FileNode>,
}

impl FileTreeChange {
    /// Returns the content of the file that the change puts at its path.
    pub fn content(&self) -> Option<&ChunkedContent> {
        match &self.node {
            Some(FileNode::File { content, .. }) => Some(content),
            _ => None,
        }
    }
}
