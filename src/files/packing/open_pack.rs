//! Joins new bytes into packs.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use crate::core::journal::{ChunkExtent, ChunkId, PiecePlacement};
use crate::files::chunk_writer::ChunkWriter;
use crate::files::pending_chunks::ChunkPurpose;
use crate::files::snapshot::{MAX_CHUNK_BYTES, chunk_id_of};

/// Fewer whole pieces than this are chunks of their own, which need no extents and which any other thread can share.
const MIN_PACKED_PIECES: usize = 4;
/// Stands for the id of the pack that is being filled, which is not known until it is sealed.
const UNSEALED: ChunkId = ChunkId([0; 32]);

/// A part of a new piece.
#[derive(Clone, Debug, PartialEq)]
pub enum PiecePart {
    /// The part is stored already.
    Kept(ChunkExtent),
    /// The part is this range of the piece's bytes, which must be stored.
    New(Range<usize>),
}

/// The packs of one group of files, of which the last is being filled.
pub struct OpenPack<'a> {
    writer: &'a ChunkWriter,
    bytes: Vec<u8>,
    unsealed: HashMap<ChunkId, Vec<ChunkExtent>>,
    sealed: HashMap<ChunkId, PiecePlacement>,
}

impl<'a> OpenPack<'a> {
    pub fn new(writer: &'a ChunkWriter) -> Self {
        Self { writer, bytes: Vec::new(), unsealed: HashMap::new(), sealed: HashMap::new() }
    }

    pub fn contains(&self, piece: ChunkId) -> bool {
        self.unsealed.contains_key(&piece) || self.sealed.contains_key(&piece)
    }

    /// Adds a piece that consists of `parts`.
    pub fn add(&mut self, piece: ChunkId, bytes: &[u8], parts: &[PiecePart]) -> io::Result<()> {
        let new_bytes: usize =
            parts.iter().map(|part| if let PiecePart::New(range) = part { range.len() } else { 0 }).sum();
        if self.bytes.len() + new_bytes > MAX_CHUNK_BYTES {
            self.seal()?;
        }
        let to_extent = |part: &PiecePart| match part {
            PiecePart::Kept(extent) => *extent,
            PiecePart::New(range) => {
                let offset = self.bytes.len() as u32;
                self.bytes.extend_from_slice(&bytes[range.clone()]);
                ChunkExtent { chunk: UNSEALED, offset, length: range.len() as u32 }
            }
        };
        let extents = parts.iter().map(to_extent).collect();
        self.unsealed.insert(piece, extents);
        Ok(())
    }

    /// Stores a piece as a chunk of its own.
    pub fn add_alone(&mut self, piece: ChunkId, bytes: &[u8]) -> io::Result<()> {
        self.writer.put(piece, bytes, ChunkPurpose::Content)?;
        self.sealed.insert(piece, PiecePlacement::default());
        Ok(())
    }

    /// Returns where each piece has been stored.
    pub fn finish(mut self) -> io::Result<HashMap<ChunkId, PiecePlacement>> {
        self.seal().map(|()| self.sealed)
    }

    fn seal(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.bytes);
        let unsealed = std::mem::take(&mut self.unsealed);
        let is_whole = |extents: &Vec<ChunkExtent>| matches!(extents[..], [ChunkExtent { chunk: UNSEALED, .. }]);
        if unsealed.len() < MIN_PACKED_PIECES && unsealed.values().all(is_whole) {
            for (piece, extents) in unsealed {
                self.add_alone(piece, &bytes[extents[0].offset as usize..][..extents[0].length as usize])?;
            }
            return Ok(());
        }
        let pack = chunk_id_of(&bytes);
        if !bytes.is_empty() {
            self.writer.put(pack, &bytes, ChunkPurpose::Content)?;
        }
        for (piece, mut extents) in unsealed {
            extents.iter_mut().filter(|extent| extent.chunk == UNSEALED).for_each(|extent| extent.chunk = pack);
            self.sealed.insert(piece, extents.into());
        }
        Ok(())
    }
}
