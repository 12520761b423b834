//! Splits file contents into pieces, and names and compresses chunks.
//!
//! The boundaries depend on the content, so an edit to a large file creates new pieces only around the edit.

use std::io::{self, Cursor, Read};

use fastcdc::v2020::{FastCDC, StreamCDC};
use parking_lot::Mutex;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

use crate::core::journal::{ChunkId, ChunkedContent, CompressedChunk};

// If these sizes change, old and new versions of a file merely stop sharing pieces.
const MIN_PIECE_BYTES: usize = 16 << 10;
const AVERAGE_PIECE_BYTES: usize = 64 << 10;
/// No piece and no other chunk is larger than this.
pub const MAX_CHUNK_BYTES: usize = 256 << 10;
/// Compression is most of the work of saving an install. On source code in chunks of 128 KiB, these settings are about a
/// third faster than zstd's default level, and store about 7% more.
const CONTENT_SETTINGS: ZstdSettings = ZstdSettings { level: 1, min_match: 7, hash_log: 14 };
/// A tree's chunks are mostly hashes, so they are worth only a quick search for repeats.
const TREE_SETTINGS: ZstdSettings = ZstdSettings { level: -1, min_match: 0, hash_log: 0 };
/// Making a zstd context takes longer than compressing a small chunk, so this many of each kind are kept.
const MAX_IDLE_CONTEXTS: usize = 4;

static COMPRESSORS: Mutex<Vec<Compressor<'static>>> = Mutex::new(Vec::new());
static DECOMPRESSORS: Mutex<Vec<Decompressor<'static>>> = Mutex::new(Vec::new());

/// A `min_match` or a `hash_log` of zero leaves the choice to the level.
struct ZstdSettings {
    level: i32,
    min_match: u32,
    hash_log: u32,
}

/// Receives each piece of a file that had to be read.
pub type ChunkSink<'a> = dyn FnMut(ChunkId, &[u8]) -> io::Result<()> + 'a;

pub fn chunk_id_of(bytes: &[u8]) -> ChunkId {
    ChunkId(blake3::hash(bytes).into())
}

/// Passes each piece of `source` to `sink`, and returns the list of the pieces.
pub fn split(mut source: impl Read, sink: &mut ChunkSink<'_>) -> io::Result<ChunkedContent> {
    // Most files are one small piece, and need none of the chunker's buffers.
    let mut start = Vec::with_capacity(MIN_PIECE_BYTES);
    if source.by_ref().take(MIN_PIECE_BYTES as u64).read_to_end(&mut start)? < MIN_PIECE_BYTES {
        return split_bytes(&start, sink);
    }
    let mut content = ChunkedContent::default();
    let whole = Cursor::new(start).chain(source);
    for piece in StreamCDC::new(whole, MIN_PIECE_BYTES, AVERAGE_PIECE_BYTES, MAX_CHUNK_BYTES) {
        add_piece(&mut content, &piece?.data, sink)?;
    }
    Ok(content)
}

/// Gives the same pieces as [`split`], without copying them.
pub fn split_bytes(bytes: &[u8], sink: &mut ChunkSink<'_>) -> io::Result<ChunkedContent> {
    let mut content = ChunkedContent { chunks: Vec::with_capacity(1), ..ChunkedContent::default() };
    match bytes.len() {
        0 => {}
        1..MIN_PIECE_BYTES => add_piece(&mut content, bytes, sink)?,
        _ => {
            for piece in FastCDC::new(bytes, MIN_PIECE_BYTES, AVERAGE_PIECE_BYTES, MAX_CHUNK_BYTES) {
                add_piece(&mut content, &bytes[piece.offset..][..piece.length], sink)?;
            }
        }
    }
    Ok(content)
}

fn add_piece(content: &mut ChunkedContent, bytes: &[u8], sink: &mut ChunkSink<'_>) -> io::Result<()> {
    let id = chunk_id_of(bytes);
    content.size += bytes.len() as u64;
    content.chunks.push(id);
    sink(id, bytes)
}

/// Compresses a chunk for storage.
pub fn compress_chunk(id: ChunkId, bytes: &[u8]) -> io::Result<CompressedChunk> {
    compress_with(id, bytes, &CONTENT_SETTINGS)
}

/// Compresses a part of a tree for storage.
pub fn compress_tree_chunk(id: ChunkId, bytes: &[u8]) -> io::Result<CompressedChunk> {
    compress_with(id, bytes, &TREE_SETTINGS)
}

fn compress_with(id: ChunkId, bytes: &[u8], settings: &ZstdSettings) -> io::Result<CompressedChunk> {
    if bytes.len() > MAX_CHUNK_BYTES {
        return Err(io::Error::other("a chunk is too large to be read again"));
    }
    let compress = |context: &mut Compressor<'_>| {
        context.set_parameter(CParameter::CompressionLevel(settings.level))?;
        context.set_parameter(CParameter::MinMatch(settings.min_match))?;
        context.set_parameter(CParameter::HashLog(settings.hash_log))?;
        context.compress(bytes)
    };
    let mut compressed = with_context(&COMPRESSORS, || Compressor::new(settings.level), compress)?;
    compressed.shrink_to_fit();
    Ok(CompressedChunk { id, compressed })
}

/// Decompresses a stored chunk. Refuses a chunk whose bytes do not match its id.
pub fn decompress_chunk(chunk: &CompressedChunk) -> io::Result<Vec<u8>> {
    let declared = zstd::zstd_safe::get_frame_content_size(&chunk.compressed).ok().flatten();
    let capacity = declared.unwrap_or(u64::MAX).min(MAX_CHUNK_BYTES as u64) as usize;
    let bytes =
        with_context(&DECOMPRESSORS, Decompressor::new, |context| context.decompress(&chunk.compressed, capacity));
    bytes.ok().filter(|bytes| chunk_id_of(bytes) == chunk.id).ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidData, format!("stored chunk {} is damaged", String::from(chunk.id)))
    })
}

fn with_context<C>(
    idle: &Mutex<Vec<C>>,
    create: impl FnOnce() -> io::Result<C>,
    work: impl FnOnce(&mut C) -> io::Result<Vec<u8>>,
) -> io::Result<Vec<u8>> {
    let reused = idle.lock().pop();
    let mut context = reused.map_or_else(create, Ok)?;
    let result = work(&mut context)?;
    let mut idle = idle.lock();
    if idle.len() < MAX_IDLE_CONTEXTS {
        idle.push(context);
    }
    Ok(result)
}
