//! The database's record of the objects in the bucket.
//!
//! From before an object is written until after it is deleted, either a chunk names the object or it is listed as
//! *loose*. So the bucket is never searched. Each upload has object names of its own, so a deletion cannot hit a later
//! upload of the same content, however late its request arrives.

use std::time::Duration;

use super::chunks::{BucketObject, ON_CONFLICT_LOCK_CHUNK};
use super::columns::{chunk_id_list, milliseconds};
use super::connection::DbConnection;
use super::drafts::{ChunkDraftKey, DRAFT_LIFETIME_MS};
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use crate::core::journal::ChunkId;
use crate::core::protocol::Timestamp;

/// The most objects that one transaction of garbage collection handles.
const OBJECTS_PER_COLLECTION: i64 = 256;

fn read_object(row: &DbRow) -> Result<BucketObject, DbError> {
    Ok(BucketObject { chunk: row.chunk_id(0)?, upload: row.get(1)? })
}

impl DbConnection<'_> {
    /// Returns the URL of the bucket, if any chunk is in a bucket.
    pub async fn bucket_in_use(&mut self) -> Result<Option<String>, DbError> {
        let select = sql!(
            "SELECT url FROM holdfast_bucket WHERE EXISTS (SELECT 1 FROM holdfast_chunks WHERE upload IS NOT NULL)"
        );
        self.fetch_optional(select, params![], |row| row.get(0)).await
    }

    /// Records the bucket that is being written to. Fails if chunks are in another bucket.
    pub async fn use_bucket(&mut self, url: &str) -> Result<(), DbError> {
        match self.bucket_in_use().await? {
            Some(used) if used == url => Ok(()),
            Some(used) => {
                Err(DbError::ContentsLost(format!("other servers keep contents in {used}, and this one in {url}")))
            }
            None => {
                let upsert = sql!(
                    "INSERT INTO holdfast_bucket (key, url) VALUES (0, $1) ON CONFLICT (key) DO UPDATE SET url = $1"
                );
                self.execute(upsert, params![url]).await?;
                Ok(())
            }
        }
    }

    /// Returns a few of the objects that chunks name.
    pub async fn sample_objects(&mut self) -> Result<Vec<BucketObject>, DbError> {
        self.fetch_all(
            sql!("SELECT id, upload FROM holdfast_chunks WHERE upload IS NOT NULL LIMIT 8"),
            params![],
            read_object,
        )
        .await
    }

    /// Makes the draft a user of the `wanted` chunks that are stored already. Returns the chunks that are not stored.
    pub async fn reuse_stored_chunks(
        &mut self,
        draft: ChunkDraftKey,
        wanted: &[ChunkId],
    ) -> Result<Vec<ChunkId>, DbError> {
        let select = sql!("SELECT id FROM holdfast_chunks WHERE id" (IS_AMONG_BLOBS "$1") " ORDER BY id" LOCK);
        let stored = self.fetch_all(select, &[chunk_id_list(wanted)], |row| row.chunk_id(0)).await?;
        self.add_chunk_user(draft.as_chunk_user(), &stored).await?;
        Ok(wanted.iter().filter(|id| stored.binary_search(id).is_err()).copied().collect())
    }

    /// Lists objects that are about to be written as loose. They are safe from deletion for longer than their draft
    /// lives.
    pub async fn announce_objects(&mut self, upload: i64, chunks: &[ChunkId]) -> Result<(), DbError> {
        let upsert = sql!(
            "WITH announced (id) AS " (BLOBS "$2")
            " INSERT INTO holdfast_loose_objects (upload, chunk, since) SELECT $1, id, " NOW " + $3 FROM announced WHERE true
              ON CONFLICT (upload, chunk) DO UPDATE SET since = excluded.since WHERE holdfast_loose_objects.since > 0"
        );
        self.execute(upsert, params![upload, chunk_id_list(chunks), 2 * DRAFT_LIFETIME_MS]).await?;
        Ok(())
    }

    /// Makes chunks of announced objects that have been written. If another writer stored the same chunk first, the
    /// object of this upload stays loose.
    pub async fn adopt_objects(&mut self, upload: i64, chunks: &[ChunkId]) -> Result<(), DbError> {
        let take = sql!(
            "DELETE FROM holdfast_loose_objects WHERE upload = $1 AND since > " NOW " AND chunk" (IS_AMONG_BLOBS "$2")
            " RETURNING chunk"
        );
        let mut taken = self.fetch_all(take, params![upload, chunk_id_list(chunks)], |row| row.chunk_id(0)).await?;
        taken.sort();
        let rows: Vec<_> = taken.iter().map(|id| [id.0[..].into(), b""[..].into(), upload.into()]).collect();
        self.insert_rows("holdfast_chunks (id, data, upload)", &rows, ON_CONFLICT_LOCK_CHUNK).await?;
        let select = sql!("SELECT id FROM holdfast_chunks WHERE id" (IS_AMONG_BLOBS "$2") " AND (upload IS NULL OR upload <> $1)");
        let read_row = |row: &DbRow| Ok(BucketObject { chunk: row.chunk_id(0)?, upload });
        let duplicates = self.fetch_all(select, params![upload, chunk_id_list(&taken)], read_row).await?;
        self.mark_objects_loose(&duplicates).await
    }

    /// Lists objects that no chunk names as loose.
    pub(super) async fn mark_objects_loose(&mut self, objects: &[BucketObject]) -> Result<(), DbError> {
        let now = Timestamp::now().0;
        let rows: Vec<_> =
            objects.iter().map(|object| [object.upload.into(), object.chunk.0[..].into(), now.into()]).collect();
        self.insert_rows("holdfast_loose_objects (upload, chunk, since)", &rows, "ON CONFLICT DO NOTHING").await
    }

    /// Marks a batch of the objects that have been loose for `age`, and returns them. Once the mark is committed,
    /// nothing can adopt them, so they can be deleted from the bucket.
    pub async fn mark_objects_for_deletion(&mut self, age: Duration) -> Result<Vec<BucketObject>, DbError> {
        let update = sql!(
            "UPDATE holdfast_loose_objects SET since = 0 WHERE (upload, chunk) IN
                (SELECT upload, chunk FROM holdfast_loose_objects WHERE since <= " NOW " - $1 LIMIT $2" LOCK_OR_SKIP ")
             RETURNING chunk, upload"
        );
        self.fetch_all(update, params![milliseconds(age), OBJECTS_PER_COLLECTION], read_object).await
    }

    /// Removes the rows of loose objects that have been deleted from the bucket.
    pub async fn forget_objects(&mut self, objects: &[BucketObject]) -> Result<(), DbError> {
        // Every node uses the same order, because two nodes may be deleting the same objects.
        let mut objects = objects.to_vec();
        objects.sort_by_key(|object| (object.upload, object.chunk));
        for BucketObject { chunk, upload } in objects {
            let delete = sql!("DELETE FROM holdfast_loose_objects WHERE upload = $1 AND chunk = $2");
            self.execute(delete, params![upload, &chunk.0[..]]).await?;
        }
        Ok(())
    }
}
