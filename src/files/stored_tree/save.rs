//! Writes the pages that a tree's edits affect.
//!
//! A page that grows too large is split evenly, and a page that becomes empty is dropped. Pages are never merged: a
//! folder has no more pages of height 0 than entries, and no reader depends on the shape of the B-tree.

use std::io;
use std::sync::Arc;

use fastcdc::v2020::FastCDC;

use super::StoredTree;
use super::chunk_reader::TreeChunkReader;
use super::node::{EntryName, StoredFolder, StoredNode, StoredPieceList};
use super::page::{FolderPage, PageItem, PageValue};
use crate::core::journal::ChunkId;

/// A page that is larger than this is split.
const FULL_PAGE_BYTES: usize = 8 << 10;
/// A list of pieces that is larger than this is cut into chunks.
const MAX_INLINE_LIST_BYTES: usize = 1 << 10;
// The cuts in a list depend on its content, so a change to one piece changes one chunk at each depth.
const MIN_LIST_CHUNK_BYTES: usize = 256;
const AVERAGE_LIST_CHUNK_BYTES: usize = 1 << 10;
const MAX_LIST_CHUNK_BYTES: usize = 4 << 10;

/// Stores a chunk, and returns its id.
type TreeChunkSink<'a> = dyn FnMut(&[u8]) -> io::Result<ChunkId> + 'a;
type FolderEdit = (EntryName, Option<StoredNode>);

impl StoredTree {
    /// Passes the tree's new chunks to `put`, and returns its top page.
    pub fn save(self, put: &mut TreeChunkSink<'_>) -> io::Result<Option<ChunkId>> {
        let mut top = self.top;
        TreeWriter { reader: &self.reader, put }.save_folder(&mut top)?;
        Ok(top.page)
    }
}

struct TreeWriter<'a, 'f> {
    reader: &'a TreeChunkReader,
    put: &'a mut TreeChunkSink<'f>,
}

impl TreeWriter<'_, '_> {
    fn save_folder(&mut self, folder: &mut StoredFolder) -> io::Result<()> {
        let Some(edits) = folder.edits.take() else { return Ok(()) };
        let mut edits = Vec::from_iter(Arc::unwrap_or_clone(edits));
        for (_, node) in &mut edits {
            match node {
                Some(StoredNode::Folder { entries, .. }) => self.save_folder(entries)?,
                Some(StoredNode::File(file)) => self.save_list(&mut file.pieces)?,
                Some(StoredNode::Link { .. }) | None => {}
            }
        }
        let top = folder.page.map(|id| self.reader.page(id)).transpose()?.unwrap_or_default();
        let mut items = self.edit_page(&top, &mut edits)?;
        let mut height = top.height;
        folder.page = loop {
            match items[..] {
                [] => break None,
                [PageItem { value: PageValue::LowerPage(only), .. }] => break Some(only),
                _ => items = self.write_pages(height, &items)?,
            }
            height += 1;
        };
        Ok(())
    }

    /// Returns the items that a page has after the edits, whose nodes it takes.
    fn edit_page(&mut self, page: &FolderPage, mut edits: &mut [FolderEdit]) -> io::Result<Vec<PageItem>> {
        let mut items = Vec::new();
        let take_node =
            |edit: &mut FolderEdit| Some(PageItem { name: edit.0.clone(), value: PageValue::Node(edit.1.take()?) });
        for (index, item) in page.items.iter().enumerate() {
            let next = page.items.get(index + 1);
            let count = edits.partition_point(|(name, _)| next.is_none_or(|next| *name < next.name));
            let own_edits = edits.split_off_mut(..count).unwrap_or_default();
            match item.value {
                _ if own_edits.is_empty() => items.push(item.clone()),
                PageValue::LowerPage(id) => {
                    let lower = self.reader.page(id)?;
                    let lower_items = self.edit_page(&lower, own_edits)?;
                    items.extend(self.write_pages(lower.height, &lower_items)?);
                }
                PageValue::Node(_) => {
                    let (earlier, later) =
                        own_edits.split_at_mut(own_edits.partition_point(|(name, _)| *name < item.name));
                    items.extend(earlier.iter_mut().filter_map(take_node));
                    items.extend(later.first().is_none_or(|(name, _)| *name != item.name).then(|| item.clone()));
                    items.extend(later.iter_mut().filter_map(take_node));
                }
            }
        }
        // Only an empty page leaves edits over.
        items.extend(edits.iter_mut().filter_map(take_node));
        Ok(items)
    }

    /// Writes the items as pages of about the same size, and returns the items that refer to those pages.
    fn write_pages(&mut self, height: u8, items: &[PageItem]) -> io::Result<Vec<PageItem>> {
        let mut encoded = Vec::new();
        let mut ends = Vec::with_capacity(items.len());
        for item in items {
            item.encode(&mut encoded);
            ends.push(encoded.len());
        }
        let page_bytes = encoded.len().div_ceil(encoded.len().div_ceil(FULL_PAGE_BYTES).max(1));
        let mut pages = Vec::new();
        let mut first = 0;
        let mut start = 0;
        while first < items.len() {
            // A page takes at least two items, so that each height has fewer items than the one below it.
            let last = ends.partition_point(|end| *end < start + page_bytes).max(first + 1).min(items.len() - 1);
            let id = (self.put)(&[&FolderPage::header(height), &encoded[start..ends[last]]].concat())?;
            pages.push(PageItem { name: items[first].name.clone(), value: PageValue::LowerPage(id) });
            first = last + 1;
            start = ends[last];
        }
        Ok(pages)
    }

    fn save_list(&mut self, list: &mut StoredPieceList) -> io::Result<()> {
        while list.bytes.len() > MAX_INLINE_LIST_BYTES {
            let mut ids = Vec::new();
            for cut in FastCDC::new(&list.bytes, MIN_LIST_CHUNK_BYTES, AVERAGE_LIST_CHUNK_BYTES, MAX_LIST_CHUNK_BYTES) {
                ids.extend((self.put)(&list.bytes[cut.offset..][..cut.length])?.0);
            }
            *list = StoredPieceList { depth: list.depth + 1, bytes: ids.into() };
        }
        Ok(())
    }
}
