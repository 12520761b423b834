//! Remembers where pieces are stored.

use std::collections::HashMap;

use crate::core::journal::{ChunkId, ChunkedContent, PiecePlacement};

/// The placements of pieces, by their hashes.
#[derive(Default)]
pub struct PieceIndex(HashMap<ChunkId, PiecePlacement>);

impl PieceIndex {
    pub fn of<'a>(contents: impl IntoIterator<Item = &'a ChunkedContent>) -> Self {
        let mut index = Self::default();
        contents.into_iter().for_each(|content| index.add(content));
        index
    }

    pub fn add(&mut self, content: &ChunkedContent) {
        for (index, piece) in content.chunks.iter().enumerate() {
            self.0.entry(*piece).or_insert_with(|| content.placements.get(index).cloned().unwrap_or_default());
        }
    }

    pub fn get(&self, piece: ChunkId) -> Option<&PiecePlacement> {
        self.0.get(&piece)
    }

    pub fn piece_count(&self) -> usize {
        self.0.len()
    }
}
