//! Reads a thread's files at a position, from the last root and the change rows after it.
//!
//! Whoever finds too many rows after a root saves later roots, so that no read costs more as a thread grows older. That
//! is also how a thread that has only rows gets its first roots. Such a root only saves time, so reading goes on while
//! the database takes no writes. Every function here blocks, unless it is async.

use std::collections::BTreeSet;
use std::io;

use super::chunk_writer::ChunkWriter;
use super::stored_tree::StoredTree;
use super::{FileStore, PendingChunks};
use crate::core::journal::{ChunkId, ChunkSpan, FileTreeChange};
use crate::core::protocol::JournalPosition;
use crate::db::{DbConnection, DbError, FileChangeCursor, FileLogRow, FileRootRow, ThreadKey};

/// A root is saved once the rows after the last root have this [weight](change_weight).
pub(super) const ROOT_DUE_WEIGHT: usize = 128;
/// How many rows are read together with a root. A log with fewer rows is short.
const FIRST_PAGE_ROWS: usize = 2 * ROOT_DUE_WEIGHT;
/// How many rows are read at once from a long log.
const ROWS_PER_PAGE: usize = 4096;

/// Returns what a change costs each reader while it is a row. A small file weighs 1.
pub(super) fn change_weight(change: &FileTreeChange) -> usize {
    1 + change.content().map_or(0, |content| content.spans().count() / 2)
}

fn log_weight(rows: &[FileLogRow]) -> usize {
    rows.iter().map(|row| row.change.as_ref().map_or(1, change_weight)).sum()
}

/// A tree whose new chunks are ready for the commit of its root.
pub struct PreparedRoot {
    pub(super) page: Option<ChunkId>,
    /// The position whose files the tree was made from.
    pub(super) base: JournalPosition,
    pub(super) chunks: PendingChunks,
}

impl PreparedRoot {
    /// Saves a tree that takes in all changes up to `base`. The root also owns the chunks that `writer` has already.
    pub fn of(tree: StoredTree, base: JournalPosition, writer: ChunkWriter) -> io::Result<Self> {
        let page = tree.save(&mut |bytes| writer.put_tree_chunk(bytes))?;
        Ok(Self { page, base, chunks: writer.finish()? })
    }

    /// Returns what the root's new chunks add to their owner's storage.
    pub fn stored_bytes(&self) -> u64 {
        self.chunks.stored_bytes()
    }

    /// Records the root as what the journal entry at `position` changed. The caller must have locked the thread.
    pub async fn record(
        &self,
        conn: &mut DbConnection<'_>,
        thread: ThreadKey,
        position: JournalPosition,
    ) -> Result<(), DbError> {
        self.chunks.commit_as_set(conn, thread, position).await?;
        conn.insert_root_as_changes(thread, FileRootRow { position, base: self.base, page: self.page }).await
    }
}

/// A root with the first rows that follow its base.
struct RootAndLog {
    root: FileRootRow,
    rows: Vec<FileLogRow>,
}

impl FileStore {
    /// Returns the thread's files as they were at a position.
    pub fn tree(&self, at: JournalPosition) -> io::Result<StoredTree> {
        self.tree_and_log_weight(at).map(|(tree, _)| tree)
    }

    /// Also returns the weight of the rows that follow the last root.
    pub(super) fn tree_and_log_weight(&self, at: JournalPosition) -> io::Result<(StoredTree, usize)> {
        if at == JournalPosition::default() {
            return Ok((StoredTree::new(self.tree_reader(), None), 0));
        }
        let found = self.root_and_log(at)?;
        if log_weight(&found.rows) < ROOT_DUE_WEIGHT {
            return self.replay(found, at, false);
        }
        let lock = self.contents.root_lock(self.thread);
        let _turn = match lock.try_lock() {
            Some(turn) => turn,
            None if found.rows.len() < FIRST_PAGE_ROWS => return self.replay(found, at, false),
            // A long log takes much memory to replay, so only one reader at a time does that.
            None => lock.lock(),
        };
        // Another reader may have saved the roots meanwhile.
        self.replay(self.root_and_log(at)?, at, true)
    }

    /// Returns the rows after `after` and up to `until`, in order and a page at a time.
    pub fn log_pages(
        &self,
        after: JournalPosition,
        until: JournalPosition,
    ) -> impl Iterator<Item = io::Result<Vec<FileLogRow>>> {
        let mut next = Some(FileChangeCursor::after(after));
        std::iter::from_fn(move || {
            let rows = self.log_rows(next.take()?, until, ROWS_PER_PAGE);
            Some(rows.inspect(|rows| next = rows.get(ROWS_PER_PAGE - 1).map(|last| last.cursor)))
        })
    }

    /// Returns the chunks that the change rows up to `until` name. All the thread's other chunks are in sets.
    pub fn chunks_of_change_rows(&self, until: JournalPosition) -> io::Result<Vec<ChunkId>> {
        let mut chunks = BTreeSet::new();
        for page in self.log_pages(JournalPosition::default(), until) {
            let rows = page?;
            let contents = rows.iter().filter_map(|row| row.change.as_ref()?.content());
            chunks.extend(contents.flat_map(|content| content.spans().map(ChunkSpan::chunk)));
        }
        Ok(Vec::from_iter(chunks))
    }

    /// Returns the changes after `after` and up to `until`, or `None` if any of them are stored only as a root.
    pub(super) fn changes(
        &self,
        after: JournalPosition,
        until: JournalPosition,
    ) -> io::Result<Option<Vec<FileTreeChange>>> {
        let mut changes = Vec::new();
        for page in self.log_pages(after, until) {
            let Some(more) = page?.into_iter().map(|row| row.change).collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            changes.extend(more);
        }
        Ok(Some(changes))
    }

    fn log_rows(&self, cursor: FileChangeCursor, until: JournalPosition, limit: usize) -> io::Result<Vec<FileLogRow>> {
        self.query(|db| async move { db.read().await?.conn().file_log(self.thread, cursor, until, limit).await })
    }

    fn root_and_log(&self, at: JournalPosition) -> io::Result<RootAndLog> {
        self.query(|db| async move {
            let mut reader = db.read().await?;
            let root = reader.conn().last_root(self.thread, at).await?;
            let rows =
                reader.conn().file_log(self.thread, FileChangeCursor::after(root.base), at, FIRST_PAGE_ROWS).await?;
            Ok(RootAndLog { root, rows })
        })
    }

    /// Applies all rows up to `at` to the root. With `can_save`, it saves a root after each entry at which one is due.
    fn replay(&self, found: RootAndLog, at: JournalPosition, mut can_save: bool) -> io::Result<(StoredTree, usize)> {
        let RootAndLog { root, mut rows } = found;
        let mut tree = StoredTree::new(self.tree_reader(), root.page);
        let mut weight = 0;
        let mut applied = root.base;
        let mut save_if_due = |tree: &mut StoredTree, weight: &mut usize, applied: JournalPosition| {
            // Before its own position, the root holds changes that had not been made yet.
            if can_save && *weight >= ROOT_DUE_WEIGHT && applied >= root.position {
                match self.save_root(tree.clone(), applied) {
                    Ok(saved) => *tree = saved,
                    Err(error) => {
                        tracing::warn!(%error, "cannot save a root of a thread's files; will try again");
                        can_save = false;
                    }
                }
                *weight = 0;
            }
        };
        let mut limit = FIRST_PAGE_ROWS;
        loop {
            for FileLogRow { cursor, change } in &rows {
                if cursor.position > applied {
                    save_if_due(&mut tree, &mut weight, applied);
                    applied = cursor.position;
                }
                match change {
                    Some(change) => tree.apply(change)?,
                    None if applied == root.position => {}
                    None => {
                        return Err(io::Error::other(DbError::ContentsLost(
                            "a root of the thread's files is missing".into(),
                        )));
                    }
                }
                weight += change.as_ref().map_or(1, change_weight);
            }
            let Some(last) = rows.get(limit - 1) else { break };
            limit = ROWS_PER_PAGE;
            rows = self.log_rows(last.cursor, at, limit)?;
        }
        save_if_due(&mut tree, &mut weight, applied);
        Ok((tree, weight))
    }

    /// Saves the files as they were at a position, and returns them without edits.
    ///
    /// This does not wait for an unavailable database, because other readers may be waiting for the caller.
    fn save_root(&self, tree: StoredTree, position: JournalPosition) -> io::Result<StoredTree> {
        let store = self.without_retries();
        let PreparedRoot { page, base, chunks } = &PreparedRoot::of(tree, position, ChunkWriter::new(&store))?;
        store.query(|db| async move {
            let mut transaction = db.begin().await?;
            let mut conn = transaction.conn();
            if !conn.lock_thread_by_key(self.thread).await? {
                return Err(DbError::ContentsLost("the thread has been deleted".into()));
            }
            // The chunks are kept even if another node has saved this root, because the next root builds on them.
            chunks.commit_as_set(&mut conn, self.thread, position).await?;
            conn.save_root(self.thread, FileRootRow { position, base: *base, page: *page }).await?;
            transaction.commit().await
        })?;
        Ok(StoredTree::new(self.tree_reader(), *page))
    }
}
