//! Splits file contents into chunks, and joins chunks again.
//!
//! The boundaries depend on the content, so an edit to a large file creates new chunks only around the edit.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};

use fastcdc::v2020::StreamCDC;

use crate::core::journal::{ChunkId, ChunkedContent, CompressedChunk};

// If these sizes change, old and new versions of a file merely stop sharing chunks.
const MIN_CHUNK_BYTES: usize = 16 << 10;
const AVERAGE_CHUNK_BYTES: usize = 64 << 10;
const MAX_CHUNK_BYTES: usize = 256 << 10;
const ZSTD_LEVEL: i32 = 3;
/// How many chunks are fetched at once.
const FETCH_BATCH_SIZE: usize = 32;

/// Returns the bytes of each chunk, in the order of the ids.
pub type ChunkFetcher<'a> = dyn FnMut(&[ChunkId]) -> io::Result<Vec<Vec<u8>>> + 'a;

/// Receives each chunk of a file that had to be read.
pub type ChunkSink<'a> = dyn FnMut(ChunkId, &[u8]) -> io::Result<()> + 'a;

fn id_of(bytes: &[u8]) -> ChunkId {
    ChunkId(blake3::hash(bytes).into())
}

/// Passes each chunk of `source` to `sink`, and returns the list of the chunks.
pub fn split(mut source: impl Read, sink: &mut ChunkSink<'_>) -> io::Result<ChunkedContent> {
    let mut content = ChunkedContent::default();
    let mut add = |bytes: &[u8]| {
        let id = id_of(bytes);
        content.size += bytes.len() as u64;
        content.chunks.push(id);
        sink(id, bytes)
    };
    // Most files are one small chunk, and need none of the chunker's buffers.
    let mut start = Vec::with_capacity(MIN_CHUNK_BYTES);
    match source.by_ref().take(MIN_CHUNK_BYTES as u64).read_to_end(&mut start)? {
        0 => {}
        1..MIN_CHUNK_BYTES => add(&start)?,
        _ => {
            for chunk in
                StreamCDC::new(Cursor::new(start).chain(source), MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES)
            {
                add(&chunk?.data)?;
            }
        }
    }
    Ok(content)
}

/// Compresses a chunk for storage.
pub fn pack(id: ChunkId, bytes: &[u8]) -> io::Result<CompressedChunk> {
    Ok(CompressedChunk { id, packed: zstd::bulk::compress(bytes, ZSTD_LEVEL)? })
}

/// Decompresses a stored chunk. Refuses a chunk whose bytes do not match its id.
pub fn unpack(chunk: &CompressedChunk) -> io::Result<Vec<u8>> {
    let bytes = zstd::bulk::decompress(&chunk.packed, MAX_CHUNK_BYTES).ok().filter(|bytes| id_of(bytes) == chunk.id);
    bytes.ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidData, format!("stored chunk {} is damaged", String::from(chunk.id)))
    })
}

/// Reads chunks one after another, fetching them in batches.
pub struct ChunkReader<'a, 'f> {
    ids: std::slice::Chunks<'a, ChunkId>,
    fetch: &'a mut ChunkFetcher<'f>,
    fetched: VecDeque<Cursor<Vec<u8>>>,
}

impl<'a, 'f> ChunkReader<'a, 'f> {
    pub fn new(ids: &'a [ChunkId], fetch: &'a mut ChunkFetcher<'f>) -> Self {
        Self { ids: ids.chunks(FETCH_BATCH_SIZE), fetch, fetched: VecDeque::new() }
    }
}

impl Read for ChunkReader<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.fetched.front_mut().map(|chunk| chunk.read(buffer)).transpose()? {
                Some(0) if !buffer.is_empty() => drop(self.fetched.pop_front()),
                Some(count) => return Ok(count),
                None => match self.ids.next() {
                    Some(batch) => self.fetched.extend((self.fetch)(batch)?.into_iter().map(Cursor::new)),
                    None => return Ok(0),
                },
            }
        }
    }
}
