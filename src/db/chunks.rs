//! The chunks that files consist of. All threads share them, and a chunk is kept for as long as it has a user, which is
//! a thread, a draft or a set.

use std::collections::HashMap;

use super::columns::chunk_id_list;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::stored_bytes::chunk_bytes;
use super::threads::ThreadKey;
use crate::core::journal::{ChunkId, CompressedChunk};

/// The most chunks that one transaction of garbage collection deletes. SQLite reads all that it deletes, and other
/// writers wait meanwhile.
const CHUNKS_PER_COLLECTION: usize = 32;
/// This clause leaves an existing chunk unchanged but locks it, so that the chunk is not collected before it has its
/// new user.
pub(super) const ON_CONFLICT_LOCK_CHUNK: &str = "ON CONFLICT (id) DO UPDATE SET id = excluded.id WHERE false";

/// An object in the bucket, which holds one chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BucketObject {
    pub chunk: ChunkId,
    /// The id of the upload that wrote the object. It is part of the object's name.
    pub upload: i64,
}

/// A chunk's data, or the object in the bucket that holds the data.
#[derive(Clone, Debug, PartialEq)]
pub enum StoredChunk {
    InDatabase(CompressedChunk),
    InBucket(BucketObject),
}

impl DbConnection<'_> {
    /// Stores the chunks for as long as the thread exists. The caller must have locked the thread.
    pub async fn insert_chunks(&mut self, thread: ThreadKey, chunks: &[CompressedChunk]) -> Result<(), DbError> {
        // A draft or a set has a negative key. Its chunks count once a thread is given the set.
        if thread.0 > 0 {
            self.add_stored_bytes(thread, chunk_bytes(chunks)).await?;
        }
        // Every writer uses the same order, so that two writers of the same chunks do not deadlock.
        let mut chunks: Vec<_> = chunks.iter().collect();
        chunks.sort_by_key(|chunk| chunk.id);
        chunks.dedup_by_key(|chunk| chunk.id);
        let rows: Vec<_> = chunks.iter().map(|chunk| [chunk.id.0[..].into(), chunk.compressed[..].into()]).collect();
        self.insert_rows("holdfast_chunks (id, data)", &rows, ON_CONFLICT_LOCK_CHUNK).await?;
        let ids: Vec<_> = chunks.iter().map(|chunk| chunk.id).collect();
        self.add_chunk_user(thread, &ids).await
    }

    /// Records that `user` needs the chunks. The caller must have locked the chunks.
    pub(super) async fn add_chunk_user(&mut self, user: ThreadKey, chunks: &[ChunkId]) -> Result<(), DbError> {
        let rows: Vec<_> = chunks.iter().map(|id| [user.0.into(), id.0[..].into()]).collect();
        self.insert_rows("holdfast_chunk_users (thread, chunk)", &rows, "ON CONFLICT DO NOTHING").await
    }

    /// Returns the chunks in the order of `wanted`. A missing chunk is an error.
    pub async fn chunks(&mut self, wanted: &[ChunkId]) -> Result<Vec<StoredChunk>, DbError> {
        let select = sql!("SELECT id, upload, data FROM holdfast_chunks WHERE id" (IS_AMONG_BLOBS "$1"));
        let read_row = |row: &DbRow| {
            let id = row.chunk_id(0)?;
            let chunk = match row.get(1)? {
                Some(upload) => StoredChunk::InBucket(BucketObject { chunk: id, upload }),
                None => StoredChunk::InDatabase(CompressedChunk { id, compressed: row.get(2)? }),
            };
            Ok((id, chunk))
        };
        let found = self.fetch_all(select, &[chunk_id_list(wanted)], read_row).await?;
        let found: HashMap<_, _> = found.into_iter().collect();
        let missing = |id: ChunkId| DbError::Unreadable(format!("chunk {} is missing", String::from(id)));
        wanted.iter().map(|id| found.get(id).cloned().ok_or_else(|| missing(*id))).collect()
    }

    /// Releases a batch of a user's chunks, and deletes the chunks that have no other user. Returns how many it
    /// released, which is zero once the user has none left.
    pub async fn collect_chunks(&mut self, thread: ThreadKey) -> Result<usize, DbError> {
        // The chunks are locked, so if two of their users are deleted at once, the second sees that it was the last.
        let select = sql!(
            "SELECT id FROM holdfast_chunks
             WHERE id IN (SELECT chunk FROM holdfast_chunk_users WHERE thread = $1 ORDER BY chunk LIMIT $2)
             ORDER BY id" LOCK
        );
        let chunks =
            self.fetch_all(select, params![thread.0, CHUNKS_PER_COLLECTION as i64], |row| row.chunk_id(0)).await?;
        if chunks.is_empty() {
            return Ok(0);
        }
        let release = sql!("DELETE FROM holdfast_chunk_users WHERE thread = $1 AND chunk" (IS_AMONG_BLOBS "$2"));
        self.execute(release, params![thread.0, chunk_id_list(&chunks)]).await?;
        let delete = sql!(
            "DELETE FROM holdfast_chunks WHERE id" (IS_AMONG_BLOBS "$1")
            " AND NOT EXISTS (SELECT 1 FROM holdfast_chunk_users WHERE chunk = holdfast_chunks.id)
             RETURNING id, upload"
        );
        let read_object = |row: &DbRow| {
            let chunk = row.chunk_id(0)?;
            Ok(row.get::<Option<i64>>(1)?.map(|upload| BucketObject { chunk, upload }))
        };
        let deleted = self.fetch_all(delete, &[chunk_id_list(&chunks)], read_object).await?;
        let objects: Vec<_> = deleted.into_iter().flatten().collect();
        self.mark_objects_loose(&objects).await?;
        Ok(chunks.len())
    }
}
