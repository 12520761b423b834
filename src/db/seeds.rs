//! Seeds: the first files of one thread, which later threads begin from.
//!
//! A seed's chunks are kept by a thread. That is a hidden thread that holds nothing else, or, for a seed that has files of
//! a user, the thread that made the seed. So deleting a thread leaves none of its user's files behind.

use std::time::Duration;

use super::columns::milliseconds;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use super::threads::{DELETED_OWNER, ThreadKey};
use crate::core::journal::ChunkId;
use crate::core::protocol::{JournalPosition, Timestamp};

/// The owner of the hidden threads. No user's name has a control character.
const SEED_OWNER: &str = "\u{1}";

/// A digest of all that a seed follows from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SeedKey(pub [u8; 32]);

/// Where the files of a seed are.
#[derive(Clone, Copy, Debug)]
pub struct SeedRow {
    /// The thread whose sets up to `position` hold all the chunks.
    pub thread: ThreadKey,
    pub position: JournalPosition,
    /// The page that lists the mounts' folders.
    pub page: Option<ChunkId>,
}

impl DbConnection<'_> {
    /// Returns the seed, and locks the thread that keeps it.
    pub async fn lock_seed(&mut self, key: SeedKey) -> Result<Option<SeedRow>, DbError> {
        let select = sql!(
            "SELECT s.thread, s.position, s.page FROM holdfast_seeds s JOIN holdfast_threads t ON t.key = s.thread
             WHERE s.key = $1 AND t.owner <> $2" LOCK
        );
        let read_row = |row: &DbRow| {
            let page = row.get::<Option<&[u8]>>(2)?.map(|_| row.chunk_id(2)).transpose()?;
            Ok(SeedRow { thread: ThreadKey(row.get(0)?), position: JournalPosition(row.get(1)?), page })
        };
        self.fetch_optional(select, params![&key.0[..], DELETED_OWNER], read_row).await
    }

    /// Makes `thread` a user of a locked seed's chunks from `position` on, and postpones the seed's expiry.
    pub async fn use_seed(
        &mut self,
        seed: SeedRow,
        thread: ThreadKey,
        position: JournalPosition,
    ) -> Result<(), DbError> {
        let share_sets = sql!(
            "INSERT INTO holdfast_chunk_sets (thread, key, position)
             SELECT $3, key, $4 FROM holdfast_chunk_sets WHERE thread = $1 AND position <= $2 ON CONFLICT DO NOTHING"
        );
        self.execute(share_sets, params![seed.thread.0, seed.position.0, thread.0, position.0]).await?;
        let touch = sql!("UPDATE holdfast_threads SET updated_at = $3 WHERE key = $1 AND owner = $2");
        self.execute(touch, params![seed.thread.0, SEED_OWNER, Timestamp::now().0]).await?;
        Ok(())
    }

    /// Gives a locked seed's chunks to a new hidden thread, and returns the seed as that thread keeps it.
    ///
    /// They must all be in the sets of the seed's own position. Earlier sets hold the files of the user's requests.
    pub async fn detach_seed(&mut self, seed: SeedRow) -> Result<SeedRow, DbError> {
        let name = uuid::Uuid::new_v4().simple().to_string();
        let insert = sql!(
            "INSERT INTO holdfast_threads (owner, id, folder, metadata, created_at, updated_at)
             VALUES ($1, $2, $2, '{}', $3, $3) RETURNING key"
        );
        let key =
            self.fetch_optional(insert, params![SEED_OWNER, &*name, Timestamp::now().0], |row| row.get(0)).await?;
        let thread = ThreadKey(key.ok_or_else(|| DbError::Unreadable("the key of a new thread".into()))?);
        let share_sets = sql!(
            "INSERT INTO holdfast_chunk_sets (thread, key, position)
             SELECT $3, key, position FROM holdfast_chunk_sets WHERE thread = $1 AND position = $2"
        );
        self.execute(share_sets, params![seed.thread.0, seed.position.0, thread.0]).await?;
        Ok(SeedRow { thread, ..seed })
    }

    /// Stores a seed in place of any that has the same key.
    pub async fn save_seed(&mut self, key: SeedKey, seed: SeedRow) -> Result<(), DbError> {
        let upsert = sql!(
            "INSERT INTO holdfast_seeds (key, thread, position, page) VALUES ($1, $2, $3, $4)
             ON CONFLICT (key) DO UPDATE SET thread = excluded.thread, position = excluded.position, page = excluded.page"
        );
        let page = SqlParam::Bytes(seed.page.as_ref().map(|page| &page.0[..]));
        self.execute(upsert, params![&key.0[..], seed.thread.0, seed.position.0, page]).await?;
        Ok(())
    }

    /// Returns a batch of the hidden threads whose seeds have not been used for `age`.
    pub async fn threads_of_unused_seeds(&mut self, age: Duration) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!("SELECT key FROM holdfast_threads WHERE owner = $1 AND updated_at < " NOW " - $2 LIMIT 100");
        self.fetch_all(select, params![SEED_OWNER, milliseconds(age)], |row| row.get(0).map(ThreadKey)).await
    }
}
