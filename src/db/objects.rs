//! What the database knows of the bucket.
//!
//! Each object is either named by a chunk or listed as loose, from before it is written until after it is deleted, so
//! the bucket is never searched. Each upload has names of its own. Deleting an object therefore cannot hit a later
//! upload of the same content, however late the request arrives.

use std::time::Duration;

use super::drafts::LIFE;
use super::files::{COLLECTED_AT_ONCE, LOCK_EXISTING, chunk_id, ids};
use super::leases::milliseconds;
use super::sql::{Row, params, sql};
use super::{Conn, DbError, DraftKey};
use crate::core::journal::ChunkId;
use crate::core::protocol::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Object {
    pub chunk: ChunkId,
    pub upload: i64,
}

fn read(row: &Row) -> Result<Object, DbError> {
    Ok(Object { chunk: chunk_id(row, 0)?, upload: row.get(1)? })
}

impl Conn<'_> {
    /// The URL of the bucket, if any chunk is in one.
    pub async fn bucket_in_use(&mut self) -> Result<Option<String>, DbError> {
        let select = sql!(
            "SELECT url FROM holdfast_bucket WHERE EXISTS (SELECT 1 FROM holdfast_chunks WHERE upload IS NOT NULL)"
        );
        self.one(select, params![], |row| row.get(0)).await
    }

    /// Records the bucket that is written to. Refuses one other than that in use.
    pub async fn use_bucket(&mut self, url: &str) -> Result<(), DbError> {
        match self.bucket_in_use().await? {
            Some(used) if used == url => Ok(()),
            Some(used) => Err(DbError::Lost(format!("other servers keep contents in {used}, and this one in {url}"))),
            None => {
                let upsert = sql!(
                    "INSERT INTO holdfast_bucket (key, url) VALUES (0, $1) ON CONFLICT (key) DO UPDATE SET url = $1"
                );
                self.execute(upsert, params![url]).await.map(drop)
            }
        }
    }

    /// A few that chunks name.
    pub async fn some_objects(&mut self) -> Result<Vec<Object>, DbError> {
        self.all(sql!("SELECT id, upload FROM holdfast_chunks WHERE upload IS NOT NULL LIMIT 8"), params![], read).await
    }

    /// Has the draft use those of the chunks that are stored. Gives the rest.
    pub async fn use_stored(&mut self, draft: DraftKey, wanted: &[ChunkId]) -> Result<Vec<ChunkId>, DbError> {
        let select = sql!("SELECT id FROM holdfast_chunks WHERE id IN " (BLOBS "$1") " ORDER BY id" LOCK);
        let stored = self.all(select, &[ids(wanted)], |row| chunk_id(row, 0)).await?;
        self.insert_users(draft.user(), &stored).await?;
        Ok(wanted.iter().filter(|id| stored.binary_search(id).is_err()).copied().collect())
    }

    /// Lists objects that are about to be written. They are safe from deletion for longer than their draft lives.
    pub async fn announce_objects(&mut self, upload: i64, chunks: &[ChunkId]) -> Result<(), DbError> {
        let upsert = sql!(
            "WITH announced (id) AS " (BLOBS "$2")
            " INSERT INTO holdfast_loose_objects (upload, chunk, since) SELECT $1, id, " NOW " + $3 FROM announced WHERE true
              ON CONFLICT (upload, chunk) DO UPDATE SET since = excluded.since WHERE holdfast_loose_objects.since > 0"
        );
        self.execute(upsert, params![upload, ids(chunks), 2 * LIFE]).await.map(drop)
    }

    /// Makes chunks of announced objects that have been written. Where another writer came first, ours stays loose.
    pub async fn adopt_objects(&mut self, upload: i64, chunks: &[ChunkId]) -> Result<(), DbError> {
        let take = sql!(
            "DELETE FROM holdfast_loose_objects WHERE upload = $1 AND since > " NOW " AND chunk IN " (BLOBS "$2")
            " RETURNING chunk"
        );
        let mut taken = self.all(take, params![upload, ids(chunks)], |row| chunk_id(row, 0)).await?;
        taken.sort();
        let rows = taken.iter().map(|id| [id.0[..].into(), b""[..].into(), upload.into()]);
        self.insert("holdfast_chunks (id, data, upload)", rows, LOCK_EXISTING).await?;
        let select =
            sql!("SELECT id FROM holdfast_chunks WHERE id IN " (BLOBS "$2") " AND (upload IS NULL OR upload <> $1)");
        let spare = |row: &Row| Ok(Object { chunk: chunk_id(row, 0)?, upload });
        let spare = self.all(select, params![upload, ids(&taken)], spare).await?;
        self.release_objects(&spare).await
    }

    /// Lists objects that no chunk names any more.
    pub(super) async fn release_objects(&mut self, objects: &[Object]) -> Result<(), DbError> {
        let now = Timestamp::now().0;
        let rows = objects.iter().map(|object| [object.upload.into(), object.chunk.0[..].into(), now.into()]);
        self.insert("holdfast_loose_objects (upload, chunk, since)", rows, "ON CONFLICT DO NOTHING").await
    }

    /// Some of the objects that have been loose for that long. Once this commits, nothing can adopt them.
    pub async fn doom_objects(&mut self, age: Duration) -> Result<Vec<Object>, DbError> {
        let update = sql!(
            "UPDATE holdfast_loose_objects SET since = 0 WHERE (upload, chunk) IN
                (SELECT upload, chunk FROM holdfast_loose_objects WHERE since <= " NOW " - $1 LIMIT $2" LOCK_OR_SKIP ")
             RETURNING chunk, upload"
        );
        self.all(update, params![milliseconds(age), COLLECTED_AT_ONCE], read).await
    }

    /// For doomed objects that have been deleted.
    pub async fn forget_objects(&mut self, objects: &[Object]) -> Result<(), DbError> {
        // In one order, since two nodes may have doomed the same ones.
        let mut objects = objects.to_vec();
        objects.sort_by_key(|object| (object.upload, object.chunk));
        for Object { chunk, upload } in objects {
            let delete = sql!("DELETE FROM holdfast_loose_objects WHERE upload = $1 AND chunk = $2");
            self.execute(delete, params![upload, &chunk.0[..]]).await?;
        }
        Ok(())
    }
}
