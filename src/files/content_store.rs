//! Stores the chunks of threads' files, in the database or in a bucket.
//!
//! A chunk is stored before the commit that refers to it, and it is kept for as long as a thread or a draft uses it.
//! No request to the bucket is ever made inside a transaction.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::bucket::{self, S3Bucket};
use super::chunk_cache::ChunkCache;
use super::stored_tree::FolderPageCache;
use crate::config::{BucketUrl, StorageOptions};
use crate::core::journal::{ChunkId, CompressedChunk};
use crate::db::{ChunkDraftKey, Db, DbError, StoredChunk, ThreadKey};
use crate::task::{Shutdown, run_blocking};

const PAGE_CACHE_BYTES: usize = 32 << 20;
const PACK_CACHE_BYTES: usize = 16 << 20;

/// The storage for the contents of all threads' files.
pub struct ContentStore {
    pub(super) db: Arc<Db>,
    pub(super) bucket: Option<S3Bucket>,
    pub(super) shutdown: Shutdown,
    pub(super) pages: Arc<FolderPageCache>,
    /// The uncompressed chunks of which extents were read.
    pub(super) packs: ChunkCache<Bytes>,
    root_locks: Mutex<HashMap<ThreadKey, Weak<Mutex<()>>>>,
    options: StorageOptions,
}

impl ContentStore {
    /// Refuses a bucket that does not work, and any bucket other than the bucket that holds the database's chunks. The
    /// error message is for the operator.
    pub async fn open(options: StorageOptions, db: Arc<Db>, shutdown: Shutdown) -> Result<Self, String> {
        let mut reader = db.read().await.map_err(|error| error.to_string())?;
        let used = reader.conn().bucket_in_use().await.map_err(|error| error.to_string())?;
        let objects = reader.conn().sample_objects().await.map_err(|error| error.to_string())?;
        drop(reader);
        let configured = options.bucket.as_ref().map(BucketUrl::to_string);
        if let Some(used) = used.filter(|used| Some(used) != configured.as_ref()) {
            let configured = configured.unwrap_or_else(|| "not set".into());
            return Err(format!(
                "the database keeps contents in {used}, but `contents` (HOLDFAST_CONTENTS) is {configured}; set it to {used}"
            ));
        }
        let Some(url) = options.bucket.clone() else { return Ok(Self::new(options, db, None, shutdown)) };
        let unusable = |reason: String| {
            format!("cannot use {url} for contents: {reason}; check that the bucket exists, and the AWS_* variables")
        };
        let url_to_open = url.clone();
        let bucket = run_blocking(move || S3Bucket::open(url_to_open)).await.map_err(unusable)?;
        bucket.check(&objects).await.map_err(unusable)?;
        Ok(Self::new(options, db, Some(bucket), shutdown))
    }

    fn new(options: StorageOptions, db: Arc<Db>, bucket: Option<S3Bucket>, shutdown: Shutdown) -> Self {
        let pages = Arc::new(ChunkCache::new(PAGE_CACHE_BYTES));
        let packs = ChunkCache::new(PACK_CACHE_BYTES);
        Self { db, bucket, shutdown, pages, packs, root_locks: Mutex::default(), options }
    }

    /// Returns the lock that a reader on this node holds while it saves the thread's roots.
    pub(super) fn root_lock(&self, thread: ThreadKey) -> Arc<Mutex<()>> {
        let mut locks = self.root_locks.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        locks.get(&thread).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            locks.insert(thread, Arc::downgrade(&lock));
            lock
        })
    }

    pub fn options(&self) -> &StorageOptions {
        &self.options
    }

    /// Deletes a draft's chunks, except for the chunks that something else uses.
    pub async fn collect_draft(&self, draft: ChunkDraftKey) -> Result<(), DbError> {
        loop {
            let mut transaction = self.db.begin().await?;
            let has_more = transaction.conn().collect_draft(draft).await?;
            transaction.commit().await?;
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Deletes the bucket's objects that nothing has used for the grace period.
    pub async fn collect_objects(&self) -> Result<(), DbError> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        loop {
            let mut transaction = self.db.begin().await?;
            let unused = transaction.conn().mark_objects_for_deletion(self.options.grace).await?;
            if unused.is_empty() {
                return Ok(());
            }
            transaction.commit().await?;
            bucket.delete(&unused).await?;
            let mut transaction = self.db.begin().await?;
            transaction.conn().forget_objects(&unused).await?;
            transaction.commit().await?;
        }
    }

    /// Returns the chunks in the order of `ids`, whether they are in the database or in the bucket.
    pub async fn fetch(&self, ids: &[ChunkId]) -> Result<Vec<CompressedChunk>, DbError> {
        let stored = self.db.read().await?.conn().chunks(ids).await?;
        let fetch = |stored| async move {
            match (stored, &self.bucket) {
                (StoredChunk::InDatabase(chunk), _) => Ok(chunk),
                (StoredChunk::InBucket(object), Some(bucket)) => bucket.get(object).await,
                (StoredChunk::InBucket(_), None) => Err(DbError::ContentsLost(
                    "other servers keep contents in a bucket, and this one has no `contents`".into(),
                )),
            }
        };
        stream::iter(stored).map(fetch).buffered(bucket::MAX_CONCURRENT_REQUESTS).try_collect().await
    }
}
