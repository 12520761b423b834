//! The changes to each thread's files. A thread's files are its changes, applied in order.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::connection::DbConnection;
use super::error::DbError;
use super::sql::{DbRow, SqlParam, params, sql};
use super::threads::ThreadKey;
use crate::core::journal::{ChunkId, ChunkedContent, FileNode, FileTreeChange, SnapshotKind};
use crate::core::protocol::JournalPosition;

const CHANGES_PER_PAGE: i64 = 4096;

/// A point in the order of a thread's file changes, after which reading goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileChangeCursor {
    position: JournalPosition,
    /// The index among the changes of the entry at `position`.
    ordinal: i64,
}

impl FileChangeCursor {
    /// Returns the cursor that follows all changes of the entry at `position`.
    pub fn after(position: JournalPosition) -> Self {
        Self { position, ordinal: i64::MAX }
    }
}

/// The columns that say what is at a changed path.
#[derive(Default)]
pub(super) struct FileNodeColumns {
    pub kind: &'static str,
    pub mode: u32,
    pub modified: i64,
    pub size: i64,
    /// For a file, this is the ids of its chunks, followed by the eight bytes of its group if it is a hard link. For a
    /// symbolic link, this is the target.
    pub data: Vec<u8>,
}

impl FileNodeColumns {
    pub fn of(node: Option<&FileNode>) -> Self {
        match node {
            Some(FileNode::File { mode, modified, content, link_group }) => {
                let mut data: Vec<u8> = content.chunks.iter().flat_map(|id| id.0).collect();
                if let Some(group) = link_group {
                    data.extend(group.to_be_bytes());
                }
                Self { kind: "file", mode: *mode, modified: *modified, size: content.size.cast_signed(), data }
            }
            Some(FileNode::Folder { mode }) => Self { kind: "folder", mode: *mode, ..Self::default() },
            Some(FileNode::Link { target }) => {
                Self { kind: "link", data: target.as_os_str().as_bytes().to_vec(), ..Self::default() }
            }
            None => Self { kind: "removed", ..Self::default() },
        }
    }
}

fn read_change(row: &DbRow) -> Result<(FileChangeCursor, FileTreeChange), DbError> {
    let to_path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
    let mode = (row.get::<i64>(4)? & 0o7777) as u32;
    let data = row.get::<&[u8]>(7)?;
    let node = match row.get(3)? {
        "file" => {
            let (chunk_ids, rest) = data.as_chunks();
            let link_group = rest.try_into().ok().map(u64::from_be_bytes);
            let chunks = chunk_ids.iter().copied().map(ChunkId).collect();
            let content = ChunkedContent { size: row.get::<i64>(6)?.unsigned_abs(), chunks };
            Some(FileNode::File { mode, modified: row.get(5)?, content, link_group })
        }
        "folder" => Some(FileNode::Folder { mode }),
        "link" => Some(FileNode::Link { target: to_path(data) }),
        "removed" => None,
        other => return Err(DbError::Unreadable(format!("a file's kind is `{other}`"))),
    };
    let cursor = FileChangeCursor { position: JournalPosition(row.get(0)?), ordinal: row.get(1)? };
    Ok((cursor, FileTreeChange { path: to_path(row.get(2)?), node }))
}

impl DbConnection<'_> {
    /// Records what the journal entry at `position` changed.
    pub async fn insert_changes(
        &mut self,
        thread: ThreadKey,
        position: JournalPosition,
        changes: &[FileTreeChange],
    ) -> Result<(), DbError> {
        let nodes: Vec<_> = changes.iter().map(|change| FileNodeColumns::of(change.node.as_ref())).collect();
        let mut rows = Vec::new();
        for (ordinal, (change, node)) in changes.iter().zip(&nodes).enumerate() {
            rows.push([
                thread.0.into(),
                position.0.into(),
                SqlParam::from(ordinal as i64),
                change.path.as_os_str().as_bytes().into(),
                node.kind.into(),
                i64::from(node.mode).into(),
                node.modified.into(),
                node.size.into(),
                node.data.as_slice().into(),
            ]);
        }
        let into = "holdfast_files (thread, position, ordinal, path, kind, mode, modified, size, data)";
        self.insert_rows(into, &rows, "").await
    }

    /// Returns the position of the last entry that changed the thread's files.
    pub async fn last_change(&mut self, thread: ThreadKey) -> Result<Option<JournalPosition>, DbError> {
        let select = sql!("SELECT position FROM holdfast_files WHERE thread = $1 ORDER BY position DESC LIMIT 1");
        self.fetch_optional(select, params![thread.0], |row| row.get(0).map(JournalPosition)).await
    }

    /// Works like [`Self::recorded_changes`], except that a stored snapshot may replace the earliest changes when
    /// reading from the start. The changes then lead to the same files, but may leave out files that were removed.
    pub async fn changes(
        &mut self,
        thread: ThreadKey,
        cursor: FileChangeCursor,
        until: JournalPosition,
    ) -> Result<(Vec<FileTreeChange>, Option<FileChangeCursor>), DbError> {
        if cursor == FileChangeCursor::after(JournalPosition::default())
            && let Some(snapshot) = self.snapshot(thread, SnapshotKind::FILES, until).await?
            && let Some(changes) = snapshot.unpack()
        {
            let next = (snapshot.position < until).then(|| FileChangeCursor::after(snapshot.position));
            return Ok((changes, next));
        }
        self.recorded_changes(thread, cursor, until).await
    }

    /// Returns a page of the changes after `cursor`, up to the entry at `until`. Also returns the cursor for the next
    /// page, or `None` after the last page.
    pub async fn recorded_changes(
        &mut self,
        thread: ThreadKey,
        cursor: FileChangeCursor,
        until: JournalPosition,
    ) -> Result<(Vec<FileTreeChange>, Option<FileChangeCursor>), DbError> {
        let select = sql!(
            "SELECT position, ordinal, path, kind, mode, modified, size, data FROM holdfast_files
             WHERE thread = $1 AND (position, ordinal) > ($2, $3) AND position <= $4
             ORDER BY position, ordinal LIMIT $5"
        );
        let values = params![thread.0, cursor.position.0, cursor.ordinal, until.0, CHANGES_PER_PAGE];
        let rows = self.fetch_all(select, values, read_change).await?;
        let next = rows.get(CHANGES_PER_PAGE as usize - 1).map(|(cursor, _)| *cursor);
        Ok((rows.into_iter().map(|(_, change)| change).collect(), next))
    }
}
