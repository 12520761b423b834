//! Holds new chunks until the commit that refers to them.
//!
//! Chunks that would make the commit too large, or that belong in the bucket, are written ahead of the commit under a
//! draft. If the commit never happens, those chunks are deleted: at once if the [`PendingChunks`] is dropped, and after
//! a day if the process has died.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;

use super::ContentStore;
use super::bucket::{MAX_CONCURRENT_REQUESTS, S3Bucket};
use crate::core::journal::CompressedChunk;
use crate::core::protocol::JournalPosition;
use crate::db::{ChunkDraftKey, Db, DbConnection, DbError, ThreadKey, Transaction};

/// New content beyond this size is written ahead, so that no commit is large.
const MAX_PENDING_BYTES: usize = 2 << 20;
/// The same goes for more chunks than this, however small they are.
const MAX_PENDING_CHUNKS: usize = 512;
/// A compressed chunk that is smaller than this stays in the database, where reading it costs no request.
const MIN_OBJECT_BYTES: usize = 8 << 10;

/// What a chunk holds.
#[derive(Clone, Copy, PartialEq)]
pub enum ChunkPurpose {
    Content,
    /// A part of a tree, which always stays in the database.
    Tree,
}

/// New chunks that no commit refers to yet.
#[derive(Default)]
pub struct PendingChunks {
    /// The chunks that go to the database.
    rows: Vec<CompressedChunk>,
    /// The chunks that go to the bucket.
    objects: Vec<CompressedChunk>,
    total_bytes: usize,
    /// The size of all the chunks, with those that were written ahead.
    stored_bytes: u64,
    draft: Option<Arc<ChunkDraftGuard>>,
}

/// Chunks that were taken out of a [`PendingChunks`], and that must be written before it is committed. Batches must be
/// written in order.
pub struct ChunkBatch {
    draft: Arc<ChunkDraftGuard>,
    creates_draft: bool,
    upload: i64,
    rows: Vec<CompressedChunk>,
    objects: Vec<CompressedChunk>,
}

impl PendingChunks {
    /// Writes ahead whichever chunks must be, so that the result is ready for its commit.
    pub async fn of(contents: &Arc<ContentStore>, chunks: Vec<CompressedChunk>) -> Result<Self, DbError> {
        let handle = Handle::current();
        let mut pending = Self::default();
        for chunk in chunks {
            if let Some(batch) = pending.push(contents, &handle, chunk, ChunkPurpose::Content) {
                batch.write(contents).await?;
            }
        }
        if let Some(batch) = pending.seal(contents, &handle) {
            batch.write(contents).await?;
        }
        Ok(pending)
    }

    /// Adds a chunk. Returns a batch that the caller must write, if too much has accumulated.
    pub(super) fn push(
        &mut self,
        contents: &Arc<ContentStore>,
        handle: &Handle,
        chunk: CompressedChunk,
        purpose: ChunkPurpose,
    ) -> Option<ChunkBatch> {
        self.total_bytes += chunk.compressed.len();
        self.stored_bytes += chunk.compressed.len() as u64;
        if purpose == ChunkPurpose::Content && contents.bucket.is_some() && chunk.compressed.len() >= MIN_OBJECT_BYTES {
            self.objects.push(chunk);
        } else {
            self.rows.push(chunk);
        }
        if self.total_bytes <= MAX_PENDING_BYTES && self.rows.len() < MAX_PENDING_CHUNKS {
            return None;
        }
        let rows = std::mem::take(&mut self.rows);
        self.total_bytes = 0;
        Some(self.batch(contents, handle, rows))
    }

    /// Returns the chunks that must be uploaded to the bucket before the commit.
    pub(super) fn seal(&mut self, contents: &Arc<ContentStore>, handle: &Handle) -> Option<ChunkBatch> {
        (!self.objects.is_empty()).then(|| self.batch(contents, handle, Vec::new()))
    }

    /// Returns what the chunks add to their owner's storage.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// Returns the chunks, unless any were written ahead.
    pub fn all_unwritten(&self) -> Option<&[CompressedChunk]> {
        self.draft.is_none().then_some(&self.rows)
    }

    /// Gives the chunks to the thread, whose row must be locked, for the change rows or the request at `position`.
    ///
    /// A fork finds the chunks of change rows by reading those rows. So unless some were written ahead, they need no set.
    pub async fn commit(
        &self,
        conn: &mut DbConnection<'_>,
        thread: ThreadKey,
        position: JournalPosition,
    ) -> Result<(), DbError> {
        match self.draft {
            Some(_) => self.commit_as_set(conn, thread, position).await,
            None => conn.insert_chunks(thread, &self.rows).await,
        }
    }

    /// Gives the chunks to the thread, whose row must be locked, as a set that every fork from `position` on shares.
    pub async fn commit_as_set(
        &self,
        conn: &mut DbConnection<'_>,
        thread: ThreadKey,
        position: JournalPosition,
    ) -> Result<(), DbError> {
        let set = match &self.draft {
            Some(draft) => conn.commit_draft(draft.key).await.map(|()| draft.key)?,
            None if self.rows.is_empty() => return Ok(()),
            None => ChunkDraftKey::random(),
        };
        conn.insert_chunks(set.as_chunk_user(), &self.rows).await?;
        conn.insert_chunk_set(thread, position, set, self.stored_bytes).await
    }

    fn batch(&mut self, contents: &Arc<ContentStore>, handle: &Handle, rows: Vec<CompressedChunk>) -> ChunkBatch {
        let mut objects = std::mem::take(&mut self.objects);
        objects.sort_by_key(|chunk| chunk.id);
        objects.dedup_by_key(|chunk| chunk.id);
        let creates_draft = self.draft.is_none();
        let new_draft = || {
            Arc::new(ChunkDraftGuard {
                key: ChunkDraftKey::random(),
                contents: contents.clone(),
                handle: handle.clone(),
            })
        };
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        ChunkBatch {
            draft: self.draft.get_or_insert_with(new_draft).clone(),
            creates_draft,
            upload: (high ^ low).cast_signed(),
            rows,
            objects,
        }
    }
}

impl ChunkBatch {
    /// Writes the batch. After an error, this can be called again.
    pub async fn write(&self, contents: &ContentStore) -> Result<(), DbError> {
        if !self.rows.is_empty() {
            let mut transaction = self.begin(&contents.db).await?;
            transaction.conn().insert_chunks(self.draft.key.as_chunk_user(), &self.rows).await?;
            transaction.commit().await?;
        }
        match &contents.bucket {
            Some(bucket) if !self.objects.is_empty() => self.upload(&contents.db, bucket).await,
            _ => Ok(()),
        }
    }

    async fn upload(&self, db: &Db, bucket: &S3Bucket) -> Result<(), DbError> {
        let ids: Vec<_> = self.objects.iter().map(|chunk| chunk.id).collect();
        let mut transaction = self.begin(db).await?;
        let missing = transaction.conn().reuse_stored_chunks(self.draft.key, &ids).await?;
        transaction.conn().announce_objects(self.upload, &missing).await?;
        transaction.commit().await?;
        if missing.is_empty() {
            return Ok(());
        }

        let chunks = self.objects.iter().filter(|chunk| missing.binary_search(&chunk.id).is_ok());
        let puts: Vec<_> = chunks.map(|chunk| bucket.put(self.upload, chunk)).collect();
        stream::iter(puts).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect::<()>().await?;

        let mut transaction = self.begin(db).await?;
        let mut conn = transaction.conn();
        conn.use_bucket(&bucket.url.to_string()).await?;
        conn.adopt_objects(self.upload, &missing).await?;
        if !conn.reuse_stored_chunks(self.draft.key, &missing).await?.is_empty() {
            return Err(DbError::ContentsLost("an upload took so long that its objects were collected".into()));
        }
        transaction.commit().await
    }

    async fn begin(&self, db: &Db) -> Result<Transaction, DbError> {
        let mut transaction = db.begin().await?;
        if self.creates_draft {
            transaction.conn().create_draft(self.draft.key).await?;
        }
        transaction.conn().renew_draft(self.draft.key).await?;
        Ok(transaction)
    }
}

/// Deletes a draft's chunks when it is dropped, unless the draft was committed.
struct ChunkDraftGuard {
    key: ChunkDraftKey,
    contents: Arc<ContentStore>,
    handle: Handle,
}

impl Drop for ChunkDraftGuard {
    fn drop(&mut self) {
        let key = self.key;
        let contents = self.contents.clone();
        // Only the database knows whether the draft was committed. If this task fails, the draft expires by itself.
        self.handle.spawn(async move {
            let mut transaction = contents.db.begin().await?;
            if !transaction.conn().abandon_draft(key).await? {
                return Ok(());
            }
            transaction.commit().await?;
            contents.collect_draft(key).await
        });
    }
}
