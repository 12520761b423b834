//! New chunks on their way to the commit that refers to them.
//!
//! Those that the commit should not carry are written ahead of it, under a draft. If the commit never comes, they are
//! collected: at once where the stash is dropped, and after a day where its process has died.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;

use super::bucket::{AT_ONCE, Bucket};
use super::upkeep::collect_draft;
use crate::core::journal::Chunk;
use crate::db::{Conn, Db, DbError, DraftKey, ThreadKey, Transaction};
use crate::worker::Node;

/// More new content than this is written ahead, so that no commit is large.
const MAX_PENDING_BYTES: usize = 2 << 20;
/// A packed chunk that is smaller stays in the database, where it costs no request.
const MIN_OBJECT_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Stash {
    pending: Vec<Chunk>,
    pending_bytes: usize,
    draft: Option<Draft>,
}

/// Chunks that have left a stash, and must be written before it is committed.
pub struct Batch {
    draft: DraftKey,
    is_first: bool,
    upload: i64,
    rows: Vec<Chunk>,
    objects: Vec<Chunk>,
}

impl Stash {
    /// One that is ready for its commit.
    pub async fn of(node: &Arc<Node>, chunks: Vec<Chunk>) -> Result<Self, DbError> {
        let mut stash = Self { pending: chunks, ..Self::default() };
        if let Some(batch) = stash.seal(node) {
            batch.write(node).await?;
        }
        Ok(stash)
    }

    pub fn push(&mut self, node: &Arc<Node>, chunk: Chunk) -> Option<Batch> {
        self.pending_bytes += chunk.packed.len();
        self.pending.push(chunk);
        if self.pending_bytes <= MAX_PENDING_BYTES {
            return None;
        }
        let objects = self.take_objects(node);
        let rows = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        Some(self.batch(node, rows, objects))
    }

    /// What must go to the bucket before the commit.
    pub fn seal(&mut self, node: &Arc<Node>) -> Option<Batch> {
        let objects = self.take_objects(node);
        (!objects.is_empty()).then(|| self.batch(node, Vec::new(), objects))
    }

    /// Gives all its chunks to the thread, which must be locked.
    pub async fn commit(&self, conn: &mut Conn<'_>, thread: ThreadKey) -> Result<(), DbError> {
        if let Some(draft) = &self.draft {
            conn.commit_draft(draft.key, thread).await?;
        }
        conn.insert_chunks(thread, &self.pending).await
    }

    fn take_objects(&mut self, node: &Node) -> Vec<Chunk> {
        let is_object = |chunk: &mut Chunk| node.storage.bucket.is_some() && chunk.packed.len() >= MIN_OBJECT_BYTES;
        let mut objects: Vec<_> = self.pending.extract_if(.., is_object).collect();
        objects.sort_by_key(|chunk| chunk.id);
        objects.dedup_by_key(|chunk| chunk.id);
        objects
    }

    fn batch(&mut self, node: &Arc<Node>, rows: Vec<Chunk>, objects: Vec<Chunk>) -> Batch {
        let is_first = self.draft.is_none();
        let new = || Draft { key: DraftKey::random(), node: node.clone(), handle: Handle::current() };
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Batch {
            draft: self.draft.get_or_insert_with(new).key,
            is_first,
            upload: (high ^ low).cast_signed(),
            rows,
            objects,
        }
    }
}

impl Batch {
    /// After an error it can be tried again.
    pub async fn write(&self, node: &Node) -> Result<(), DbError> {
        if !self.rows.is_empty() {
            let mut transaction = self.begin(&node.db).await?;
            transaction.conn().insert_chunks(self.draft.user(), &self.rows).await?;
            transaction.commit().await?;
        }
        match &node.storage.bucket {
            Some(bucket) if !self.objects.is_empty() => self.upload(&node.db, bucket).await,
            _ => Ok(()),
        }
    }

    async fn upload(&self, db: &Db, bucket: &Bucket) -> Result<(), DbError> {
        let ids: Vec<_> = self.objects.iter().map(|chunk| chunk.id).collect();
        let mut transaction = self.begin(db).await?;
        let new = transaction.conn().use_stored(self.draft, &ids).await?;
        transaction.conn().announce_objects(self.upload, &new).await?;
        transaction.commit().await?;
        if new.is_empty() {
            return Ok(());
        }

        let chunks = self.objects.iter().filter(|chunk| new.binary_search(&chunk.id).is_ok());
        let puts: Vec<_> = chunks.map(|chunk| bucket.put(self.upload, chunk)).collect();
        stream::iter(puts).buffer_unordered(AT_ONCE).try_collect::<()>().await?;

        let mut transaction = self.begin(db).await?;
        let mut conn = transaction.conn();
        conn.use_bucket(&bucket.url.to_string()).await?;
        conn.adopt_objects(self.upload, &new).await?;
        if !conn.use_stored(self.draft, &new).await?.is_empty() {
            return Err(DbError::Lost("an upload took so long that its objects were collected".into()));
        }
        transaction.commit().await
    }

    async fn begin(&self, db: &Db) -> Result<Transaction, DbError> {
        let mut transaction = db.begin().await?;
        if self.is_first {
            transaction.conn().create_draft(self.draft).await?;
        }
        transaction.conn().renew_draft(self.draft).await?;
        Ok(transaction)
    }
}

struct Draft {
    key: DraftKey,
    node: Arc<Node>,
    handle: Handle,
}

impl Drop for Draft {
    fn drop(&mut self) {
        let key = self.key;
        let node = self.node.clone();
        // Only the database knows whether it was committed. Where this fails, the draft expires by itself.
        self.handle.spawn(async move {
            let mut transaction = node.db.begin().await?;
            if !transaction.conn().abandon_draft(key).await? {
                return Ok(());
            }
            transaction.commit().await?;
            collect_draft(&node.db, key).await
        });
    }
}
