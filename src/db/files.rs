//! The roots and the change rows of each thread's files.
//!
//! The files at a position are the last root at or before it, and then the changes after that root's base, in order.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use super::stored_bytes::FILE_ROW_BYTES;
use super::threads::ThreadKey;
use crate::core::journal::{ChunkId, ChunkedContent, FileNode, FileTreeChange};
use crate::core::protocol::JournalPosition;

/// All of a thread's files, as a tree of chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileRootRow {
    /// The first position at which the root applies.
    pub position: JournalPosition,
    /// The tree lacks the change rows after this position. It is before `position` if the root was written ahead of its
    /// commit, so that an upload which came in between is not lost.
    pub base: JournalPosition,
    /// The page that lists the mounts' folders.
    pub page: Option<ChunkId>,
}

/// One row of the log of a thread's files.
#[derive(Clone, Debug, PartialEq)]
pub struct FileLogRow {
    pub cursor: FileChangeCursor,
    /// This is `None` if the entry's changes are stored only as a root.
    pub change: Option<FileTreeChange>,
}

/// A point in the order of a thread's file changes, after which reading goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileChangeCursor {
    pub position: JournalPosition,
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
    /// For a `file`, this is the ids of its chunks, followed by the eight bytes of its group if it is a hard link. For a
    /// `packed` file, this is the length of its group in one byte, the group, and the list of its pieces. For a symbolic
    /// link, this is the target.
    pub data: Vec<u8>,
}

impl FileNodeColumns {
    /// Returns what a change row with these columns counts as in its owner's storage.
    pub fn stored_bytes(&self, path_length: usize) -> i64 {
        FILE_ROW_BYTES + (path_length + self.data.len()) as i64
    }

    pub fn of(node: Option<&FileNode>) -> Self {
        match node {
            Some(FileNode::File { mode, modified, content, link_group }) => {
                let group = link_group.map(u64::to_be_bytes);
                let group = group.as_ref().map_or(&[][..], |group| group);
                let mut data = Vec::new();
                let kind = if content.placements.is_empty() {
                    data.extend(content.chunks.iter().flat_map(|id| id.0));
                    data.extend(group);
                    "file"
                } else {
                    data.push(group.len() as u8);
                    data.extend(group);
                    content.encode_pieces(&mut data);
                    "packed"
                };
                Self { kind, mode: *mode, modified: *modified, size: content.size.cast_signed(), data }
            }
            Some(FileNode::Folder { mode }) => Self { kind: "folder", mode: *mode, ..Self::default() },
            Some(FileNode::Link { target }) => {
                Self { kind: "link", data: target.as_os_str().as_bytes().to_vec(), ..Self::default() }
            }
            None => Self { kind: "removed", ..Self::default() },
        }
    }
}

fn read_log_row(row: &DbRow) -> Result<FileLogRow, DbError> {
    let to_path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
    let cursor = FileChangeCursor { position: JournalPosition(row.get(0)?), ordinal: row.get(1)? };
    let mode = (row.get::<i64>(4)? & 0o7777) as u32;
    let modified = row.get(5)?;
    let size = row.get::<i64>(6)?.unsigned_abs();
    let data = row.get::<&[u8]>(7)?;
    let file = |content, group: &[u8]| {
        let link_group = group.try_into().ok().map(u64::from_be_bytes);
        FileNode::File { mode, modified, content, link_group }
    };
    let read_packed = || {
        let (group_length, rest) = data.split_first()?;
        let (group, pieces) = rest.split_at_checked(usize::from(*group_length))?;
        Some(file(ChunkedContent::decode_pieces(size, pieces)?, group))
    };
    let node = match row.get(3)? {
        "file" => {
            let (chunk_ids, group) = data.as_chunks();
            let chunks = chunk_ids.iter().copied().map(ChunkId).collect();
            Some(file(ChunkedContent { size, chunks, placements: Vec::new() }, group))
        }
        "packed" => Some(read_packed().ok_or_else(|| DbError::Unreadable("the list of a file's pieces".into()))?),
        "folder" => Some(FileNode::Folder { mode }),
        "link" => Some(FileNode::Link { target: to_path(data) }),
        "removed" => None,
        "root" => return Ok(FileLogRow { cursor, change: None }),
        other => return Err(DbError::Unreadable(format!("a file's kind is `{other}`"))),
    };
    Ok(FileLogRow { cursor, change: Some(FileTreeChange { path: to_path(row.get(2)?), node }) })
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
        let mut bytes = 0;
        for (ordinal, (change, node)) in changes.iter().zip(&nodes).enumerate() {
            bytes += node.stored_bytes(change.path.as_os_str().len());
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
        self.insert_rows(into, &rows, "").await?;
        self.add_stored_bytes(thread, bytes).await
    }

    /// Records a root as all that is stored of the changes of the entry at its position. The caller must have locked
    /// the thread. Fails if another entry has done the same since the root's base, because that entry would be lost.
    pub async fn insert_root_as_changes(&mut self, thread: ThreadKey, root: FileRootRow) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_files (thread, position, ordinal, path, kind, mode, modified, size, data)
             SELECT $1, $2, 0, $4, 'root', 0, 0, 0, $4
             WHERE NOT EXISTS (SELECT 1 FROM holdfast_files WHERE thread = $1 AND position > $3 AND kind = 'root')"
        );
        if self.execute(insert, params![thread.0, root.position.0, root.base.0, &b""[..]]).await? == 0 {
            return Err(DbError::ContentsLost(
                "the thread's files were replaced while changes to them were saved".into(),
            ));
        }
        self.save_root(thread, root).await
    }

    /// Stores a root, unless its position has one that lacks no more changes. The caller must have locked the thread.
    pub async fn save_root(&mut self, thread: ThreadKey, root: FileRootRow) -> Result<(), DbError> {
        let upsert = sql!(
            "INSERT INTO holdfast_file_roots (thread, position, base, page) VALUES ($1, $2, $3, $4)
             ON CONFLICT (thread, position) DO UPDATE SET base = excluded.base, page = excluded.page
             WHERE excluded.base > holdfast_file_roots.base"
        );
        let page = SqlParam::Bytes(root.page.as_ref().map(|page| &page.0[..]));
        self.execute(upsert, params![thread.0, root.position.0, root.base.0, page]).await?;
        Ok(())
    }

    /// Returns the last root at or before `until`, or the empty root if there is none.
    pub async fn last_root(&mut self, thread: ThreadKey, until: JournalPosition) -> Result<FileRootRow, DbError> {
        let select = sql!(
            "SELECT position, base, page FROM holdfast_file_roots WHERE thread = $1 AND position <= $2
             ORDER BY position DESC LIMIT 1"
        );
        let read_row = |row: &DbRow| {
            let page = row.get::<Option<&[u8]>>(2)?.map(|_| row.chunk_id(2)).transpose()?;
            Ok(FileRootRow { position: JournalPosition(row.get(0)?), base: JournalPosition(row.get(1)?), page })
        };
        Ok(self.fetch_optional(select, params![thread.0, until.0], read_row).await?.unwrap_or_default())
    }

    /// Returns the first `limit` rows after `cursor`, up to the entry at `until`.
    pub async fn file_log(
        &mut self,
        thread: ThreadKey,
        cursor: FileChangeCursor,
        until: JournalPosition,
        limit: usize,
    ) -> Result<Vec<FileLogRow>, DbError> {
        let select = sql!(
            "SELECT position, ordinal, path, kind, mode, modified, size, data FROM holdfast_files
             WHERE thread = $1 AND (position, ordinal) > ($2, $3) AND position <= $4
             ORDER BY position, ordinal LIMIT $5"
        );
        let values = params![thread.0, cursor.position.0, cursor.ordinal, until.0, limit as i64];
        self.fetch_all(select, values, read_log_row).await
    }
}
