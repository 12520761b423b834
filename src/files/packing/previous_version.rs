//! Finds the blocks that a changed piece of a large file has in common with the same place in its previous version.

use std::collections::{HashMap, HashSet, VecDeque};

use bytes::Bytes;

use super::PieceIndex;
use super::open_pack::PiecePart;
use crate::core::journal::{ChunkExtent, ChunkId, ChunkSpan, MAX_PIECE_EXTENTS};
use crate::files::{ContentReader, FileStore};

const BLOCK_BYTES: usize = 512;
/// A shorter run of equal blocks is not worth an extent.
const MIN_KEPT_BYTES: u32 = 1024;
/// A piece that would need more old chunks than this is stored whole, which bounds the cost of reading it.
const MAX_KEPT_CHUNKS: usize = 7;
/// After this many pieces in a row that keep nothing, the previous version is not read until a piece is unchanged.
const MAX_MISSES: usize = 4;

/// Follows the previous version of a file while the pieces of its new version are passed in order.
pub struct PreviousVersion<'a> {
    store: &'a FileStore,
    stored: &'a PieceIndex,
    pieces: &'a [ChunkId],
    /// The ascending indexes at which each piece occurs.
    indexes: HashMap<ChunkId, Vec<usize>>,
    /// The index of the first piece that has been neither passed nor fetched.
    next: usize,
    /// The old bytes that have been fetched but not yet compared.
    window: VecDeque<FetchedExtent>,
    misses: usize,
}

struct FetchedExtent {
    chunk: ChunkId,
    offset: u32,
    bytes: Bytes,
}

impl<'a> PreviousVersion<'a> {
    pub fn new(store: &'a FileStore, stored: &'a PieceIndex, pieces: &'a [ChunkId]) -> Self {
        let mut indexes = HashMap::<_, Vec<_>>::new();
        for (index, piece) in pieces.iter().enumerate() {
            indexes.entry(*piece).or_default().push(index);
        }
        Self { store, stored, pieces, indexes, next: 0, window: VecDeque::new(), misses: 0 }
    }

    /// Passes a piece that is stored already. If the previous version has it too, comparing goes on from its end.
    pub fn pass_stored_piece(&mut self, piece: ChunkId) {
        let Some(indexes) = self.indexes.get(&piece) else { return };
        let expected = self.next - usize::from(!self.window.is_empty());
        let nearest = indexes.partition_point(|index| *index < expected).min(indexes.len() - 1);
        self.next = indexes[nearest] + 1;
        self.window.clear();
        self.misses = 0;
    }

    /// Passes a new piece. Returns its parts, or `None` if it is better stored whole.
    pub fn pass_new_piece(&mut self, bytes: &[u8]) -> Option<Vec<PiecePart>> {
        if self.misses == MAX_MISSES {
            return None;
        }
        let runs = self.equal_runs(bytes);
        self.misses = if runs.is_empty() { self.misses + 1 } else { 0 };
        let mut parts = Vec::new();
        let mut done = 0;
        for &(start, extent) in &runs {
            parts.extend((done < start).then_some(PiecePart::New(done..start)));
            parts.push(PiecePart::Kept(extent));
            done = start + extent.length as usize;
        }
        parts.extend((done < bytes.len()).then_some(PiecePart::New(done..bytes.len())));
        let kept_bytes: usize = runs.iter().map(|(_, extent)| extent.length as usize).sum();
        let kept_chunks: HashSet<_> = runs.iter().map(|(_, extent)| extent.chunk).collect();
        let is_worthwhile =
            2 * kept_bytes >= bytes.len() && parts.len() <= MAX_PIECE_EXTENTS && kept_chunks.len() <= MAX_KEPT_CHUNKS;
        is_worthwhile.then_some(parts)
    }

    /// Compares `bytes` with the next old bytes. Returns each equal run with its offset in `bytes`.
    fn equal_runs(&mut self, bytes: &[u8]) -> Vec<(usize, ChunkExtent)> {
        let mut runs = Vec::<(usize, ChunkExtent)>::new();
        let mut at = 0;
        while at < bytes.len()
            && let Some(old) = self.next_block(BLOCK_BYTES.min(bytes.len() - at))
        {
            let length = old.bytes.len() as u32;
            if bytes[at..].starts_with(&old.bytes) {
                match runs.last_mut() {
                    Some((start, run))
                        if *start + run.length as usize == at
                            && run.chunk == old.chunk
                            && run.offset + run.length == old.offset =>
                    {
                        run.length += length;
                    }
                    _ => runs.push((at, ChunkExtent { chunk: old.chunk, offset: old.offset, length })),
                }
            }
            at += old.bytes.len();
        }
        runs.retain(|(_, run)| run.length >= MIN_KEPT_BYTES);
        runs
    }

    /// Takes up to `length` of the next old bytes, all from one chunk.
    fn next_block(&mut self, length: usize) -> Option<FetchedExtent> {
        if self.window.is_empty() {
            self.fetch_next_piece()?;
        }
        let front = self.window.front_mut()?;
        let bytes = front.bytes.split_to(length.min(front.bytes.len()));
        let block = FetchedExtent { chunk: front.chunk, offset: front.offset, bytes };
        front.offset += block.bytes.len() as u32;
        if front.bytes.is_empty() {
            self.window.pop_front();
        }
        Some(block)
    }

    /// An old piece that cannot be read is no error, because the new piece can be stored without it.
    fn fetch_next_piece(&mut self) -> Option<()> {
        let piece = *self.pieces.get(self.next)?;
        self.next += 1;
        let spans: Vec<_> = ChunkSpan::of_piece(piece, self.stored.get(piece)?).collect();
        let mut reader = ContentReader::new(self.store, []);
        reader.extend(spans.iter().copied());
        for span in spans {
            let offset = if let ChunkSpan::Part(extent) = span { extent.offset } else { 0 };
            self.window.push_back(FetchedExtent { chunk: span.chunk(), offset, bytes: reader.next_span().ok()?? });
        }
        Some(())
    }
}
