//! Reads the contents of files from their chunks, a batch of chunks at a time.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::snapshot::decompress_chunk;
use super::{ContentStore, FileStore};
use crate::core::journal::{ChunkId, ChunkSpan, ChunkedContent, CompressedChunk};
use crate::task::run_blocking;

/// The most chunks that one reader fetches at once, and so holds in memory.
const CHUNKS_PER_BATCH: usize = 32;

/// The next spans of a reader, with those of their chunks that are in memory.
struct SpanBatch {
    spans: Vec<ChunkSpan>,
    found: HashMap<ChunkId, Bytes>,
    missing: Vec<ChunkId>,
}

impl SpanBatch {
    fn take_from(queue: &mut VecDeque<ChunkSpan>, contents: &ContentStore) -> Self {
        let mut batch = Self { spans: Vec::new(), found: HashMap::new(), missing: Vec::new() };
        while let Some(id) = queue.front().map(|span| span.chunk()) {
            if !batch.found.contains_key(&id) && !batch.missing.contains(&id) {
                if batch.found.len() + batch.missing.len() == CHUNKS_PER_BATCH {
                    break;
                }
                match contents.packs.get(id) {
                    Some(bytes) => drop(batch.found.insert(id, bytes)),
                    None => batch.missing.push(id),
                }
            }
            batch.spans.extend(queue.pop_front());
        }
        batch
    }

    /// Returns the bytes of each span. `fetched` are the chunks that were missing.
    fn into_bytes(mut self, fetched: &[CompressedChunk], contents: &ContentStore) -> io::Result<Vec<Bytes>> {
        for chunk in fetched {
            let bytes = Bytes::from(decompress_chunk(chunk)?);
            if self.spans.iter().any(|span| matches!(span, ChunkSpan::Part(extent) if extent.chunk == chunk.id)) {
                contents.packs.insert(chunk.id, bytes.clone(), bytes.len() + size_of::<CompressedChunk>());
            }
            self.found.insert(chunk.id, bytes);
        }
        let bytes_of = |span: &ChunkSpan| {
            let chunk = self.found.get(&span.chunk())?;
            let ChunkSpan::Part(extent) = span else { return Some(chunk.clone()) };
            let part = chunk.get(extent.offset as usize..)?.get(..extent.length as usize)?;
            Some(chunk.slice_ref(part))
        };
        let all: Option<_> = self.spans.iter().map(bytes_of).collect();
        all.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a stored extent lies outside its chunk"))
    }
}

/// Reads contents end to end. It blocks.
pub struct ContentReader {
    store: FileStore,
    unfetched: VecDeque<ChunkSpan>,
    fetched: VecDeque<Bytes>,
}

impl ContentReader {
    pub fn new<'a>(store: &FileStore, contents: impl IntoIterator<Item = &'a ChunkedContent>) -> Self {
        let unfetched = contents.into_iter().flat_map(ChunkedContent::spans).collect();
        Self { store: store.clone(), unfetched, fetched: VecDeque::new() }
    }

    /// Adds spans to the end of what is read.
    pub fn extend(&mut self, spans: impl IntoIterator<Item = ChunkSpan>) {
        self.unfetched.extend(spans);
    }

    /// Returns the next `size` bytes.
    pub fn read_bytes(&mut self, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Returns what has not been read of the next span, or `None` after the last span.
    pub(super) fn next_span(&mut self) -> io::Result<Option<Bytes>> {
        if self.fetched.is_empty() && !self.unfetched.is_empty() {
            let contents = &self.store.contents;
            let batch = SpanBatch::take_from(&mut self.unfetched, contents);
            let fetch = || self.store.query(|_| contents.fetch(&batch.missing));
            let fetched = if batch.missing.is_empty() { Ok(Vec::new()) } else { fetch() };
            // The bytes after a batch that has failed would be taken for that batch's.
            let bytes = fetched.and_then(|fetched| batch.into_bytes(&fetched, contents));
            self.fetched = bytes.inspect_err(|_| self.unfetched.clear())?.into();
        }
        Ok(self.fetched.pop_front())
    }
}

impl Read for ContentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(mut bytes) = self.next_span()? else { return Ok(0) };
        let count = bytes.len().min(buffer.len());
        bytes.copy_to_slice(&mut buffer[..count]);
        if !bytes.is_empty() {
            self.fetched.push_front(bytes);
        }
        Ok(count)
    }
}

/// Returns a content as a stream, which ties up no thread while it waits.
///
/// The first batch has been read when this returns, so the stream of a small file cannot fail.
pub async fn stream_content(
    contents: &Arc<ContentStore>,
    content: &ChunkedContent,
) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
    let contents = contents.clone();
    let next_batch = move |mut queue: VecDeque<ChunkSpan>| {
        let contents = contents.clone();
        async move {
            let batch = SpanBatch::take_from(&mut queue, &contents);
            let bytes = if batch.spans.is_empty() {
                return io::Result::Ok(None);
            } else if batch.missing.is_empty() {
                batch.into_bytes(&[], &contents)?
            } else {
                let fetched = contents.fetch(&batch.missing).await.map_err(io::Error::other)?;
                run_blocking(move || batch.into_bytes(&fetched, &contents)).await?
            };
            Ok(Some((stream::iter(bytes).map(Ok), queue)))
        }
    };
    let mut batches = stream::try_unfold(content.spans().collect(), next_batch).boxed().fuse();
    let first = batches.try_next().await?;
    let later = batches.inspect_err(|error| tracing::warn!(%error, "a download was cut short"));
    Ok(stream::iter(first.map(Ok)).chain(later).try_flatten().boxed())
}
