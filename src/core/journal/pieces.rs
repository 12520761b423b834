//! The binary form of the list of a file's pieces, which change rows and folder pages share.
//!
//! Each piece is its hash, the number of its extents in one byte, and those extents. An extent is the id of a chunk, an
//! offset and a length. Numbers are big-endian.

use bytes::{Buf, BufMut};

use super::files::{ChunkExtent, ChunkId, ChunkedContent};

/// The most extents that one piece may have.
pub const MAX_PIECE_EXTENTS: usize = 32;

impl ChunkId {
    /// Takes an id from the front of `bytes`.
    pub fn decode(bytes: &mut impl Buf) -> Option<Self> {
        let mut id = [0; 32];
        bytes.try_copy_to_slice(&mut id).ok().map(|()| Self(id))
    }
}

impl ChunkedContent {
    /// Appends the list of pieces to `bytes`.
    pub fn encode_pieces(&self, bytes: &mut Vec<u8>) {
        for (index, piece) in self.chunks.iter().enumerate() {
            let extents = self.extents(index);
            assert!(extents.len() <= MAX_PIECE_EXTENTS);
            bytes.put_slice(&piece.0);
            bytes.put_u8(extents.len() as u8);
            for extent in extents {
                bytes.put_slice(&extent.chunk.0);
                bytes.put_u32(extent.offset);
                bytes.put_u32(extent.length);
            }
        }
    }

    /// Returns `None` unless all of `bytes` is a list of pieces.
    pub fn decode_pieces(size: u64, mut bytes: &[u8]) -> Option<Self> {
        let mut content = Self { size, ..Self::default() };
        let mut placements = Vec::with_capacity(1);
        content.chunks.reserve_exact(1);
        while !bytes.is_empty() {
            content.chunks.push(ChunkId::decode(&mut bytes)?);
            let count = bytes.try_get_u8().ok().filter(|count| usize::from(*count) <= MAX_PIECE_EXTENTS)?;
            let extents: Vec<_> = (0..count).map(|_| decode_extent(&mut bytes)).collect::<Option<_>>()?;
            placements.push(if extents.is_empty() { Default::default() } else { extents.into() });
        }
        content.place(placements);
        Some(content)
    }
}

fn decode_extent(bytes: &mut &[u8]) -> Option<ChunkExtent> {
    let chunk = ChunkId::decode(bytes)?;
    Some(ChunkExtent { chunk, offset: bytes.try_get_u32().ok()?, length: bytes.try_get_u32().ok()? })
}
