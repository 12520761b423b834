//! Where a capture puts the contents of files, and where a restore gets them. Several threads may use both at once.

use std::io::{self, Cursor, Read};

use super::chunks::split;
use crate::core::journal::{ChunkId, ChunkedContent};

/// Takes the contents of the files that a capture reads.
pub trait ContentSink: Sync {
    /// Begins a group of files. The small files of one group may be stored together.
    fn begin_group(&self) -> Box<dyn ContentGroup + '_>;
}

/// Files that one thread passes to a [`ContentSink`], one after another.
pub trait ContentGroup {
    /// Reads a file to its end. `previous` is the content that its path had before. A file that fails is not added.
    fn add(&mut self, file: &mut dyn Read, previous: Option<&ChunkedContent>) -> io::Result<()>;

    /// Returns the contents of the files, in the order in which they were added.
    fn finish(self: Box<Self>) -> io::Result<Vec<ChunkedContent>>;
}

/// Has the contents of the files that a restore writes.
pub trait ContentSource: Sync {
    /// Returns a reader of the contents, end to end.
    fn read(&self, contents: &[&ChunkedContent]) -> Box<dyn Read + '_>;
}

/// A sink that passes each chunk of each file to a function.
pub struct EachChunk<F>(pub F);

struct EachChunkGroup<'a> {
    on_chunk: &'a dyn Fn(ChunkId, &[u8]) -> io::Result<()>,
    contents: Vec<ChunkedContent>,
}

impl<F: Fn(ChunkId, &[u8]) -> io::Result<()> + Sync> ContentSink for EachChunk<F> {
    fn begin_group(&self) -> Box<dyn ContentGroup + '_> {
        Box::new(EachChunkGroup { on_chunk: &self.0, contents: Vec::new() })
    }
}

impl ContentGroup for EachChunkGroup<'_> {
    fn add(&mut self, file: &mut dyn Read, _previous: Option<&ChunkedContent>) -> io::Result<()> {
        self.contents.push(split(file, &mut self.on_chunk)?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<Vec<ChunkedContent>> {
        Ok(self.contents)
    }
}

type PlainChunkFunction = fn(ChunkId, &[u8]) -> io::Result<()>;

/// A sink that keeps nothing, for a capture that only needs to know what the contents are.
pub const DISCARD_CONTENTS: EachChunk<PlainChunkFunction> = EachChunk(|_, _| Ok(()));

/// A source that gets each chunk of each file from a function.
pub struct ChunkLookup<F>(pub F);

struct ChunkLookupReader<'a> {
    look_up: &'a dyn Fn(ChunkId) -> io::Result<Vec<u8>>,
    ids: std::vec::IntoIter<ChunkId>,
    current: Cursor<Vec<u8>>,
}

impl<F: Fn(ChunkId) -> io::Result<Vec<u8>> + Sync> ContentSource for ChunkLookup<F> {
    fn read(&self, contents: &[&ChunkedContent]) -> Box<dyn Read + '_> {
        let ids: Vec<_> = contents.iter().flat_map(|content| &content.chunks).copied().collect();
        Box::new(ChunkLookupReader { look_up: &self.0, ids: ids.into_iter(), current: Cursor::default() })
    }
}

impl Read for ChunkLookupReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Some(id) = self.ids.next()
        {
            self.current = Cursor::new((self.look_up)(id)?);
        }
        self.current.read(buffer)
    }
}
