//! Cuts contents into chunks and puts them together again.
//!
//! The cuts depend on the content, so an edit to a large file gives new chunks only around the edit.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};

use fastcdc::v2020::StreamCDC;

use super::Sink;
use crate::core::journal::{Chunk, ChunkId, Content};

// Changing these costs only the sharing of chunks between old and new versions of a file.
const MIN_BYTES: usize = 16 << 10;
const AVERAGE_BYTES: usize = 64 << 10;
const MAX_BYTES: usize = 256 << 10;
const ZSTD_LEVEL: i32 = 3;
/// The chunks that are asked for at once.
const BATCH: usize = 32;

/// Gives the bytes of each chunk, in the order asked.
pub type Fetch<'a> = dyn FnMut(&[ChunkId]) -> io::Result<Vec<Vec<u8>>> + 'a;

fn id_of(bytes: &[u8]) -> ChunkId {
    ChunkId(blake3::hash(bytes).into())
}

pub fn split(mut source: impl Read, sink: &mut Sink<'_>) -> io::Result<Content> {
    let mut content = Content::default();
    let mut add = |bytes: &[u8]| {
        let id = id_of(bytes);
        content.size += bytes.len() as u64;
        content.chunks.push(id);
        sink(id, bytes)
    };
    // Most files are one small chunk, and need none of the cutter's buffers.
    let mut start = Vec::with_capacity(MIN_BYTES);
    match source.by_ref().take(MIN_BYTES as u64).read_to_end(&mut start)? {
        0 => {}
        1..MIN_BYTES => add(&start)?,
        _ => {
            for chunk in StreamCDC::new(Cursor::new(start).chain(source), MIN_BYTES, AVERAGE_BYTES, MAX_BYTES) {
                add(&chunk?.data)?;
            }
        }
    }
    Ok(content)
}

pub fn pack(id: ChunkId, bytes: &[u8]) -> io::Result<Chunk> {
    Ok(Chunk { id, packed: zstd::bulk::compress(bytes, ZSTD_LEVEL)? })
}

/// Refuses a chunk that is not what its id says.
pub fn unpack(chunk: &Chunk) -> io::Result<Vec<u8>> {
    let bytes = zstd::bulk::decompress(&chunk.packed, MAX_BYTES).ok().filter(|bytes| id_of(bytes) == chunk.id);
    bytes.ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidData, format!("stored chunk {} is damaged", String::from(chunk.id)))
    })
}

/// Reads chunks one after another, fetching them in batches.
pub struct ChunkReader<'a, 'f> {
    ids: std::slice::Chunks<'a, ChunkId>,
    fetch: &'a mut Fetch<'f>,
    fetched: VecDeque<Cursor<Vec<u8>>>,
}

impl<'a, 'f> ChunkReader<'a, 'f> {
    pub fn new(ids: &'a [ChunkId], fetch: &'a mut Fetch<'f>) -> Self {
        Self { ids: ids.chunks(BATCH), fetch, fetched: VecDeque::new() }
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
