//! The changes to threads' files, and the chunks of their contents.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::sql::{Param, Row, params, sql};
use super::{Conn, DbError, Object, ThreadKey};
use crate::core::journal::{Change, Chunk, ChunkId, Content, FoldKind, Node};
use crate::core::protocol::Position;

const CHANGES_AT_ONCE: i64 = 4096;
pub(super) const COLLECTED_AT_ONCE: i64 = 256;
/// This changes no chunk that exists, but locks it, so that it is not collected before it has its new user.
pub(super) const LOCK_EXISTING: &str = "ON CONFLICT (id) DO UPDATE SET id = excluded.id WHERE false";

/// A place among a thread's changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChangeCursor(Position, i64);

impl ChangeCursor {
    /// After all of that entry's changes.
    pub fn after(position: Position) -> Self {
        Self(position, i64::MAX)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum StoredChunk {
    Here(Chunk),
    InBucket(Object),
}

pub(super) fn chunk_id(row: &Row, column: usize) -> Result<ChunkId, DbError> {
    row.get::<&[u8]>(column)?.try_into().map(ChunkId).map_err(|_| DbError::Unreadable("a chunk's id".into()))
}

pub(super) fn ids(chunks: &[ChunkId]) -> Param<'static> {
    Param::list(chunks.iter().map(|id| String::from(*id)))
}

fn read(row: &Row) -> Result<(ChangeCursor, Change), DbError> {
    let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
    let mode = (row.get::<i64>(4)? & 0o7777) as u32;
    let data = row.get::<&[u8]>(7)?;
    let node = match row.get(3)? {
        "file" => {
            // The chunks' ids come first. A hard link has the eight bytes of its group after them.
            let (chunk_ids, rest) = data.as_chunks();
            let link_group = rest.try_into().ok().map(u64::from_be_bytes);
            let chunks = chunk_ids.iter().copied().map(ChunkId).collect();
            let content = Content { size: row.get::<i64>(6)?.unsigned_abs(), chunks };
            Some(Node::File { mode, modified: row.get(5)?, content, link_group })
        }
        "folder" => Some(Node::Folder { mode }),
        "link" => Some(Node::Link { target: path(data) }),
        "removed" => None,
        other => return Err(DbError::Unreadable(format!("a file's kind is `{other}`"))),
    };
    Ok((ChangeCursor(Position(row.get(0)?), row.get(1)?), Change { path: path(row.get(2)?), node }))
}

impl Conn<'_> {
    /// Records what the journal's entry at `position` changed.
    pub async fn insert_changes(
        &mut self,
        thread: ThreadKey,
        position: Position,
        changes: &[Change],
    ) -> Result<(), DbError> {
        let data = |change: &Change| match &change.node {
            Some(Node::File { content, link_group, .. }) => {
                let chunk_ids = content.chunks.iter().flat_map(|id| id.0);
                chunk_ids.chain(link_group.iter().flat_map(|group| group.to_be_bytes())).collect()
            }
            Some(Node::Link { target }) => target.as_os_str().as_bytes().to_vec(),
            _ => Vec::new(),
        };
        let data: Vec<Vec<u8>> = changes.iter().map(data).collect();
        let rows = changes.iter().zip(&data).zip(0..).map(|((Change { path, node }, data), ordinal)| {
            let (kind, mode, modified, size) = match node {
                Some(Node::File { mode, modified, content, .. }) => {
                    ("file", *mode, *modified, content.size.cast_signed())
                }
                Some(Node::Folder { mode }) => ("folder", *mode, 0, 0),
                Some(Node::Link { .. }) => ("link", 0, 0, 0),
                None => ("removed", 0, 0, 0),
            };
            let [thread, position, ordinal, mode, modified, size] =
                [thread.0, position.0, ordinal, mode.into(), modified, size].map(Param::Int);
            [
                thread,
                position,
                ordinal,
                path.as_os_str().as_bytes().into(),
                kind.into(),
                mode,
                modified,
                size,
                data[..].into(),
            ]
        });
        self.insert("holdfast_files (thread, position, ordinal, path, kind, mode, modified, size, data)", rows, "")
            .await
    }

    pub async fn last_change(&mut self, thread: ThreadKey) -> Result<Option<Position>, DbError> {
        let select = sql!("SELECT position FROM holdfast_files WHERE thread = $1 ORDER BY position DESC LIMIT 1");
        self.one(select, params![thread.0], |row| row.get(0).map(Position)).await
    }

    /// As [`Self::recorded_changes`], but from the start a fold may stand for the first ones. So they come to the same
    /// files, and may leave out those that are gone.
    pub async fn changes(
        &mut self,
        thread: ThreadKey,
        cursor: ChangeCursor,
        until: Position,
    ) -> Result<(Vec<Change>, Option<ChangeCursor>), DbError> {
        if cursor == ChangeCursor::after(Position::default())
            && let Some(fold) = self.fold(thread, FoldKind::FILES, until).await?
            && let Some(changes) = fold.unpack()
        {
            return Ok((changes, (fold.position < until).then(|| ChangeCursor::after(fold.position))));
        }
        self.recorded_changes(thread, cursor, until).await
    }

    /// The next changes up to a position. Moves the cursor past them, or to `None` after the last.
    pub async fn recorded_changes(
        &mut self,
        thread: ThreadKey,
        cursor: ChangeCursor,
        until: Position,
    ) -> Result<(Vec<Change>, Option<ChangeCursor>), DbError> {
        let select = sql!(
            "SELECT position, ordinal, path, kind, mode, modified, size, data FROM holdfast_files
             WHERE thread = $1 AND (position, ordinal) > ($2, $3) AND position <= $4
             ORDER BY position, ordinal LIMIT $5"
        );
        let rows = self.all(select, params![thread.0, cursor.0.0, cursor.1, until.0, CHANGES_AT_ONCE], read).await?;
        let next = rows.get(CHANGES_AT_ONCE as usize - 1).map(|(cursor, _)| *cursor);
        Ok((rows.into_iter().map(|(_, change)| change).collect(), next))
    }

    /// Keeps the chunks for as long as the thread, which must be locked.
    pub async fn insert_chunks(&mut self, thread: ThreadKey, chunks: &[Chunk]) -> Result<(), DbError> {
        // In one order, so that two writers of the same chunks do not deadlock.
        let mut chunks: Vec<_> = chunks.iter().collect();
        chunks.sort_by_key(|chunk| chunk.id);
        chunks.dedup_by_key(|chunk| chunk.id);
        let rows = chunks.iter().map(|chunk| [chunk.id.0[..].into(), chunk.packed[..].into()]);
        self.insert("holdfast_chunks (id, data)", rows, LOCK_EXISTING).await?;
        self.insert_users(thread, &Vec::from_iter(chunks.iter().map(|chunk| chunk.id))).await
    }

    /// The chunks must be locked.
    pub(super) async fn insert_users(&mut self, thread: ThreadKey, chunks: &[ChunkId]) -> Result<(), DbError> {
        let rows = chunks.iter().map(|id| [thread.0.into(), id.0[..].into()]);
        self.insert("holdfast_chunk_users (thread, chunk)", rows, "ON CONFLICT DO NOTHING").await
    }

    /// In the order asked.
    pub async fn chunks(&mut self, wanted: &[ChunkId]) -> Result<Vec<StoredChunk>, DbError> {
        let select = sql!("SELECT id, upload, data FROM holdfast_chunks WHERE id IN " (BLOBS "$1"));
        let read = |row: &Row| {
            let id = chunk_id(row, 0)?;
            Ok(match row.get(1)? {
                Some(upload) => (id, StoredChunk::InBucket(Object { chunk: id, upload })),
                None => (id, StoredChunk::Here(Chunk { id, packed: row.get(2)? })),
            })
        };
        let found: HashMap<_, _> = self.all(select, &[ids(wanted)], read).await?.into_iter().collect();
        let missing = |id: ChunkId| DbError::Unreadable(format!("chunk {} is missing", String::from(id)));
        wanted.iter().map(|id| found.get(id).cloned().ok_or_else(|| missing(*id))).collect()
    }

    /// Lets go of some of a deleted thread's chunks, and deletes those that no other needs. Gives whether there were any.
    pub async fn collect_chunks(&mut self, thread: ThreadKey) -> Result<bool, DbError> {
        // With the chunks locked, of two threads that go at once the second sees that it was the last.
        let select = sql!(
            "SELECT id FROM holdfast_chunks
             WHERE id IN (SELECT chunk FROM holdfast_chunk_users WHERE thread = $1 ORDER BY chunk LIMIT $2)
             ORDER BY id" LOCK
        );
        let chunks = self.all(select, params![thread.0, COLLECTED_AT_ONCE], |row| chunk_id(row, 0)).await?;
        if chunks.is_empty() {
            return Ok(false);
        }
        let release = sql!("DELETE FROM holdfast_chunk_users WHERE thread = $1 AND chunk IN " (BLOBS "$2"));
        self.execute(release, params![thread.0, ids(&chunks)]).await?;
        let delete = sql!(
            "DELETE FROM holdfast_chunks WHERE id IN " (BLOBS "$1")
            " AND NOT EXISTS (SELECT 1 FROM holdfast_chunk_users WHERE chunk = holdfast_chunks.id)
             RETURNING id, upload"
        );
        let deleted =
            self.all(delete, &[ids(&chunks)], |row| Ok((chunk_id(row, 0)?, row.get::<Option<i64>>(1)?))).await?;
        let objects: Vec<_> =
            deleted.into_iter().filter_map(|(chunk, upload)| Some(Object { chunk, upload: upload? })).collect();
        self.release_objects(&objects).await.map(|()| true)
    }
}
