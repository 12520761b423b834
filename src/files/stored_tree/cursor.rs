//! Goes through a folder's entries, or through the entries in which two folders differ, in the order of their names.

use std::cmp::Reverse;
use std::io;
use std::ops::Bound;
use std::sync::Arc;

use super::chunk_reader::TreeChunkReader;
use super::node::{EntryName, FolderEdits, StoredFolder, StoredNode};
use super::page::{FolderPage, PageItem, PageValue};
use crate::core::journal::ChunkId;

/// A place in the saved pages of one folder. It opens a lower page only when it is told to.
#[derive(Default)]
struct PagePath {
    /// The open pages from the top down, each with the index of its next item. None of them is at its end.
    pages: Vec<(Arc<FolderPage>, usize)>,
}

impl PagePath {
    /// Goes into a page, past whatever it has up to the name `after`.
    fn open(&mut self, reader: &TreeChunkReader, id: ChunkId, after: &str) -> io::Result<()> {
        let page = reader.page(id)?;
        let first_later = page.items.partition_point(|item| item.name.shown() <= after);
        // The lower page that begins before `after` may go on beyond it.
        let index = if page.height == 0 { first_later } else { first_later.saturating_sub(1) };
        if index < page.items.len() {
            self.pages.push((page, index));
        }
        Ok(())
    }

    fn peek(&self) -> Option<&PageItem> {
        self.pages.last().map(|(page, index)| &page.items[*index])
    }

    /// Orders the next items of two paths. A page comes before whatever begins with the same name at a lower height.
    fn rank(&self) -> Option<(&EntryName, Reverse<u8>)> {
        self.pages.last().map(|(page, index)| (&page.items[*index].name, Reverse(page.height)))
    }

    fn pop(&mut self) -> Option<PageItem> {
        let item = self.peek()?.clone();
        let (page, index) = self.pages.last_mut()?;
        *index += 1;
        if *index == page.items.len() {
            self.pages.pop();
        }
        Some(item)
    }
}

/// An entry that differs between two folders. At least one of `old` and `new` is present.
pub struct EntryDifference {
    pub name: EntryName,
    pub old: Option<StoredNode>,
    pub new: Option<StoredNode>,
}

/// Finds the entries in which two folders differ, without reading the pages that they share.
pub struct DifferenceCursor {
    reader: TreeChunkReader,
    folders: [StoredFolder; 2],
    paths: [PagePath; 2],
    after: String,
    /// The last name that was looked at.
    last: Option<EntryName>,
    /// The next name at which the saved pages differ, if it has been found.
    next_saved: Option<EntryName>,
}

impl DifferenceCursor {
    /// Begins with the first name that is shown as greater than `after`.
    pub fn new(reader: &TreeChunkReader, old: &StoredFolder, new: &StoredFolder, after: &str) -> io::Result<Self> {
        let folders = [old.clone(), new.clone()];
        let mut paths = <[PagePath; 2]>::default();
        if old.page != new.page {
            for (path, folder) in paths.iter_mut().zip(&folders) {
                folder.page.map_or(Ok(()), |page| path.open(reader, page, after))?;
            }
        }
        Ok(Self { reader: reader.clone(), folders, paths, after: after.to_owned(), last: None, next_saved: None })
    }

    pub fn next(&mut self) -> io::Result<Option<EntryDifference>> {
        loop {
            if self.next_saved.is_none() {
                self.next_saved = self.find_next_saved()?;
            }
            let edited = self.folders.iter().filter_map(|folder| self.next_edited(folder.edits.as_deref()?));
            let Some(name) = edited.chain(&self.next_saved).min().cloned() else { return Ok(None) };
            self.next_saved.take_if(|saved| *saved == name);
            self.last = Some(name.clone());
            let old = self.reader.entry(&self.folders[0], &name)?;
            let new = self.reader.entry(&self.folders[1], &name)?;
            if old != new {
                return Ok(Some(EntryDifference { name, old, new }));
            }
        }
    }

    fn next_edited<'a>(&self, edits: &'a FolderEdits) -> Option<&'a EntryName> {
        let start = self.last.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        edits.range((start, Bound::Unbounded)).map(|(name, _)| name).find(|name| name.shown() > self.after.as_str())
    }

    fn find_next_saved(&mut self) -> io::Result<Option<EntryName>> {
        let [old, new] = &mut self.paths;
        loop {
            let is_shared = old.peek() == new.peek();
            let (first, other) = match (old.rank(), new.rank()) {
                (None, None) => return Ok(None),
                (Some(old_rank), Some(new_rank)) if new_rank < old_rank => (&mut *new, &mut *old),
                (None, Some(_)) => (&mut *new, &mut *old),
                (Some(_), _) => (&mut *old, &mut *new),
            };
            match first.pop() {
                _ if is_shared => drop(other.pop()),
                Some(PageItem { value: PageValue::LowerPage(page), .. }) => {
                    first.open(&self.reader, page, &self.after)?
                }
                Some(PageItem { name, .. }) => {
                    if other.peek().is_some_and(|item| item.name == name) {
                        other.pop();
                    }
                    return Ok(Some(name));
                }
                None => return Ok(None),
            }
        }
    }
}

/// The entries of a folder.
pub struct FolderCursor(pub(super) DifferenceCursor);

impl Iterator for FolderCursor {
    type Item = io::Result<(EntryName, StoredNode)>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.0.next().map(|found| found.and_then(|EntryDifference { name, new, .. }| Some((name, new?))));
        next.transpose()
    }
}
