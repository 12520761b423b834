//! Reads the chunks that a tree consists of: the pages of its folders, and the long lists of its files' pieces.

use std::io;
use std::sync::Arc;

use super::node::{EntryName, StoredFile, StoredFolder, StoredNode};
use super::page::{FolderPage, PageItem, PageValue};
use crate::core::journal::{ChunkId, ChunkedContent};
use crate::db::DbError;
use crate::files::chunk_cache::ChunkCache;

/// The most chunks that one query asks for.
pub(super) const TREE_CHUNKS_PER_FETCH: usize = 256;

pub type FolderPageCache = ChunkCache<Arc<FolderPage>>;
/// Returns the uncompressed bytes of each chunk, in the order of the ids.
type TreeChunkFetcher = dyn Fn(&[ChunkId]) -> io::Result<Vec<Vec<u8>>> + Send + Sync;

/// Fetches the chunks of trees, and keeps the pages that were read in a cache.
#[derive(Clone)]
pub struct TreeChunkReader {
    pub fetch: Arc<TreeChunkFetcher>,
    pub cache: Arc<FolderPageCache>,
}

impl TreeChunkReader {
    pub(super) fn page(&self, id: ChunkId) -> io::Result<Arc<FolderPage>> {
        if let Some(page) = self.cache.get(id) {
            return Ok(page);
        }
        let bytes = (self.fetch)(&[id])?.pop().unwrap_or_default();
        // The page keeps its bytes, and its items hold a copy of the names.
        let kept_bytes = 2 * bytes.len() + size_of::<FolderPage>();
        let page = Arc::new(decode_page(bytes)?);
        self.cache.insert(id, page.clone(), kept_bytes + page.items.len() * size_of::<PageItem>());
        Ok(page)
    }

    /// Reads pages that are needed only once, past the cache.
    pub(super) fn uncached_pages(&self, ids: &[ChunkId]) -> io::Result<Vec<FolderPage>> {
        (self.fetch)(ids)?.into_iter().map(decode_page).collect()
    }

    pub(super) fn entry(&self, folder: &StoredFolder, name: &EntryName) -> io::Result<Option<StoredNode>> {
        if let Some(edited) = folder.edits.as_ref().and_then(|edits| edits.get(name)) {
            return Ok(edited.clone());
        }
        let mut next = folder.page;
        while let Some(id) = next {
            let page = self.page(id)?;
            let not_later = &page.items[..page.items.partition_point(|item| item.name <= *name)];
            next = match not_later.last() {
                Some(PageItem { value: PageValue::LowerPage(lower), .. }) => Some(*lower),
                Some(PageItem { name: found, value: PageValue::Node(node) }) if found == name => {
                    return Ok(Some(node.clone()));
                }
                _ => None,
            };
        }
        Ok(None)
    }

    pub(super) fn content(&self, file: &StoredFile) -> io::Result<ChunkedContent> {
        let mut list = file.pieces.bytes.clone();
        for _ in 0..file.pieces.depth {
            let ids: Vec<_> = list.as_chunks().0.iter().copied().map(ChunkId).collect();
            let mut lower = Vec::new();
            for batch in ids.chunks(TREE_CHUNKS_PER_FETCH) {
                lower.extend((self.fetch)(batch)?.concat());
            }
            list = lower.into();
        }
        ChunkedContent::decode_pieces(file.size, &list).ok_or_else(|| unreadable("the list of a file's pieces"))
    }
}

fn decode_page(bytes: Vec<u8>) -> io::Result<FolderPage> {
    FolderPage::decode(bytes.into()).ok_or_else(|| unreadable("a folder's page"))
}

fn unreadable(what: &str) -> io::Error {
    io::Error::other(DbError::Unreadable(what.into()))
}
