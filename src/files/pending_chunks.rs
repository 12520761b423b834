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
use crate::db::{ChunkDraftKey, Db, DbConnection, DbError, ThreadKey, Transaction};

/// New content beyond this size is written ahead, so that no commit is large.
const MAX_PENDING_BYTES: usize = 2 << 20;
/// A compressed chunk that is smaller than this stays in the database, where reading it costs no request.
const MIN_OBJECT_BYTES: usize = 8 << 10;

/// New chunks that no commit refers to yet.
#[derive(Default)]
pub struct PendingChunks {
    chunks: Vec<CompressedChunk>,
    total_bytes: usize,
    draft: Option<ChunkDraftGuard>,
}

/// Chunks that were taken out of a [`PendingChunks`], and that must be written before it is committed.
pub struct ChunkBatch {
    draft: ChunkDraftKey,
    creates_draft: bool,
    upload: i64,
    /// The chunks that go to the database.
    rows: Vec<CompressedChunk>,
    /// The chunks that go to the bucket.
    objects: Vec<CompressedChunk>,
}

impl PendingChunks {
    /// Uploads whichever chunks belong in the bucket, so that the result is ready for its commit.
    pub async fn of(contents: &Arc<ContentStore>, chunks: Vec<CompressedChunk>) -> Result<Self, DbError> {
        let mut pending = Self { chunks, ..Self::default() };
        if let Some(batch) = pending.seal(contents) {
            batch.write(contents).await?;
        }
        Ok(pending)
    }

    /// Adds a chunk. Returns a batch that the caller must write, if too much content has accumulated.
    pub fn push(&mut self, contents: &Arc<ContentStore>, chunk: CompressedChunk) -> Option<ChunkBatch> {
        self.total_bytes += chunk.packed.len();
        self.chunks.push(chunk);
        if self.total_bytes <= MAX_PENDING_BYTES {
            return None;
        }
        let objects = self.take_objects(contents);
        let rows = std::mem::take(&mut self.chunks);
        self.total_bytes = 0;
        Some(self.batch(contents, rows, objects))
    }

    /// Returns the chunks that must be uploaded to the bucket before the commit.
    pub fn seal(&mut self, contents: &Arc<ContentStore>) -> Option<ChunkBatch> {
        let objects = self.take_objects(contents);
        (!objects.is_empty()).then(|| self.batch(contents, Vec::new(), objects))
    }

    pub fn small(&self) -> Option<&[CompressedChunk]> {
        self.draft.is_none().then_some(&self.chunks)
    }

    /// Assigns all of the chunks to the thread, whose row must be locked.
    pub async fn commit(&self, conn: &mut DbConnection<'_>, thread: ThreadKey) -> Result<(), DbError> {
        if let Some(draft) = &self.draft {
            conn.commit_draft(draft.key, thread).await?;
        }
        conn.insert_chunks(thread, &self.chunks).await
    }

    fn take_objects(&mut self, contents: &ContentStore) -> Vec<CompressedChunk> {
        let is_object =
            |chunk: &mut CompressedChunk| contents.bucket.is_some() && chunk.packed.len() >= MIN_OBJECT_BYTES;
        let mut objects: Vec<_> = self.chunks.extract_if(.., is_object).collect();
        objects.sort_by_key(|chunk| chunk.id);
        objects.dedup_by_key(|chunk| chunk.id);
        objects
    }

    fn batch(
        &mut self,
        contents: &Arc<ContentStore>,
        rows: Vec<CompressedChunk>,
        objects: Vec<CompressedChunk>,
    ) -> ChunkBatch {
        let creates_draft = self.draft.is_none();
        let new_draft =
            || ChunkDraftGuard { key: ChunkDraftKey::random(), contents: contents.clone(), handle: Handle::current() };
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        ChunkBatch {
            draft: self.draft.get_or_insert_with(new_draft).key,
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
            transaction.conn().insert_chunks(self.draft.as_chunk_user(), &self.rows).await?;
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
        let missing = transaction.conn().reuse_stored_chunks(self.draft, &ids).await?;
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
        if !conn.reuse_stored_chunks(self.draft, &missing).await?.is_empty() {
            return Err(DbError::ContentsLost("an upload took so long that its objects were collected".into()));
        }
        transaction.commit().await
    }

    async fn begin(&self, db: &Db) -> Result<Transaction, DbError> {
        let mut transaction = db.begin().await?;
        if self.creates_draft {
            transaction.conn().create_draft(self.draft).await?;
        }
        transaction.conn().renew_draft(self.draft).await?;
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
