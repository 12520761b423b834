//! The rows of threads.

use std::time::Duration;

use super::columns::milliseconds;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use crate::core::protocol::{JournalPosition, Metadata, Owner, Thread, ThreadId, ThreadStatus, Timestamp};

/// What a thread counts as in its owner's storage, besides its metadata and its history.
const THREAD_ROW_BYTES: i64 = 512;

/// The owner of the threads that have been deleted, until their rows are gone. No user's name has a control character.
pub(super) const DELETED_OWNER: &str = "\u{7f}";

/// Identifies a thread inside the database. A key is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadKey(pub i64);

/// A thread as the API shows it, with the stored details that the engine needs.
#[derive(Clone, Debug)]
pub struct ThreadRow {
    pub key: ThreadKey,
    /// The name of the thread's folder on a node's disk.
    pub folder: String,
    pub head: JournalPosition,
    /// The context of the thread's last request.
    pub context: Metadata,
    pub thread: Thread,
}

macro_rules! select_threads {
    () => {
        "SELECT key, folder, head, id, agent, metadata, created_at, updated_at,
            (SELECT status FROM holdfast_executions
             WHERE thread = holdfast_threads.key AND status IN ('queued', 'running', 'interrupted')
             ORDER BY key LIMIT 1),
            context
         FROM holdfast_threads "
    };
}

macro_rules! has_no_unfinished_execution {
    () => {
        "NOT EXISTS (SELECT 1 FROM holdfast_executions
                     WHERE thread = holdfast_threads.key AND status IN ('queued', 'running', 'interrupted'))"
    };
}

// This module comes after the macros, because it uses them.
pub(super) mod search;

/// Makes the parameter for a `(NUMBERS "$n")` list of threads.
pub(super) fn thread_key_list(threads: &[ThreadKey]) -> SqlParam<'static> {
    SqlParam::list(threads.iter().map(|key| key.0))
}

fn read_thread(row: &DbRow) -> Result<ThreadRow, DbError> {
    let thread = Thread {
        id: row.thread_id(3)?,
        agent: row.get(4)?,
        metadata: serde_json::from_str(row.get(5)?)?,
        created_at: Timestamp(row.get(6)?),
        updated_at: Timestamp(row.get(7)?),
        status: match row.get::<Option<&str>>(8)? {
            None => ThreadStatus::Idle,
            Some("interrupted") => ThreadStatus::Interrupted,
            Some(_) => ThreadStatus::Busy,
        },
    };
    Ok(ThreadRow {
        key: ThreadKey(row.get(0)?),
        folder: row.get(1)?,
        head: JournalPosition(row.get(2)?),
        context: serde_json::from_str(row.get(9)?)?,
        thread,
    })
}

impl DbConnection<'_> {
    /// Creates a thread, or returns `None` if the owner has a thread with that id. The new thread counts as locked,
    /// because no other transaction sees it yet.
    pub async fn create_thread(
        &mut self,
        owner: &Owner,
        id: &ThreadId,
        agent: Option<&str>,
        metadata: &Metadata,
    ) -> Result<Option<ThreadRow>, DbError> {
        // The name is random, so that no thread finds the files of a deleted thread or of another database's thread.
        let folder = uuid::Uuid::new_v4().simple().to_string();
        let metadata = serde_json::to_string(metadata)?;
        let insert = sql!(
            "INSERT INTO holdfast_threads (owner, id, folder, agent, metadata, created_at, updated_at, stored_bytes, is_growing)
             VALUES ($1, $2, $3, $4, $5, $6, $6, $7, 1) ON CONFLICT (owner, id) DO NOTHING
             RETURNING key, folder, head, id, agent, metadata, created_at, updated_at, CAST(NULL AS TEXT), context"
        );
        let bytes = THREAD_ROW_BYTES + metadata.len() as i64;
        let values = params![owner.as_str(), id.as_str(), &*folder, agent, &*metadata, Timestamp::now().0, bytes];
        self.fetch_optional(insert, values, read_thread).await
    }

    /// Returns the owner's thread with this id.
    pub async fn thread(&mut self, owner: &Owner, id: &ThreadId) -> Result<Option<ThreadRow>, DbError> {
        let select = sql!((select_threads!) "WHERE owner = $1 AND id = $2");
        self.fetch_optional(select, params![owner.as_str(), id.as_str()], read_thread).await
    }

    /// Returns the thread, and keeps other writers off it until the transaction ends. The `status` may be from before
    /// the lock was granted.
    pub async fn lock_thread(&mut self, owner: &Owner, id: &ThreadId) -> Result<Option<ThreadRow>, DbError> {
        let select = sql!((select_threads!) "WHERE owner = $1 AND id = $2" LOCK);
        self.fetch_optional(select, params![owner.as_str(), id.as_str()], read_thread).await
    }

    /// Returns the name of the thread's owner, which is empty if there is no such thread.
    pub async fn thread_owner(&mut self, key: ThreadKey) -> Result<String, DbError> {
        let select = sql!("SELECT owner FROM holdfast_threads WHERE key = $1");
        Ok(self.fetch_optional(select, params![key.0], |row| row.get(0)).await?.unwrap_or_default())
    }

    /// Locks the thread. Returns `false` if it has been deleted.
    pub async fn lock_thread_by_key(&mut self, key: ThreadKey) -> Result<bool, DbError> {
        let select = sql!("SELECT key FROM holdfast_threads WHERE key = $1 AND owner <> $2" LOCK);
        self.exists(select, params![key.0, DELETED_OWNER]).await
    }

    /// Locks the thread if it is still [stale](Self::stale_threads). It waits for the lock, since the task that adds up
    /// users' storage locks idle threads for a moment.
    pub async fn lock_stale_thread(&mut self, key: ThreadKey, age: Duration) -> Result<Option<ThreadRow>, DbError> {
        // Starting an execution changes `updated_at`, and PostgreSQL checks that column again on the row that it locks.
        let select = sql!((select_threads!)
            "WHERE key = $1 AND owner <> $3 AND updated_at < " NOW " - $2 AND " (has_no_unfinished_execution!) LOCK);
        self.fetch_optional(select, params![key.0, milliseconds(age), DELETED_OWNER], read_thread).await
    }

    /// Returns the next batch of threads that have no unfinished execution, and that have not been updated for `age`.
    pub async fn stale_threads(&mut self, after: ThreadKey, age: Duration) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!(
            "SELECT key FROM holdfast_threads
             WHERE key > $1 AND owner <> $3 AND updated_at < " NOW " - $2 AND " (has_no_unfinished_execution!) "
             ORDER BY key LIMIT 100"
        );
        self.fetch_all(select, params![after.0, milliseconds(age), DELETED_OWNER], |row| row.get(0).map(ThreadKey))
            .await
    }

    /// Returns the `folders` that belong to a thread.
    pub async fn folders_in_use(&mut self, folders: &[String]) -> Result<Vec<String>, DbError> {
        let select = sql!("SELECT folder FROM holdfast_threads WHERE owner <> $2 AND folder IN " (TEXTS "$1"));
        let folders = SqlParam::list(folders.iter().map(String::as_str));
        self.fetch_all(select, params![folders, DELETED_OWNER], |row| row.get(0)).await
    }

    /// Returns a page of the owner's threads whose keys are below `before`, newest first.
    pub async fn threads(&mut self, owner: &Owner, before: i64, limit: i64) -> Result<Vec<ThreadRow>, DbError> {
        let select = sql!((select_threads!) "WHERE owner = $1 AND key < $2 ORDER BY key DESC LIMIT $3");
        self.fetch_all(select, params![owner.as_str(), before, limit], read_thread).await
    }

    /// Returns the head of each thread's journal. Leaves out threads that have been deleted.
    pub async fn heads(&mut self, threads: &[ThreadKey]) -> Result<Vec<(ThreadKey, JournalPosition)>, DbError> {
        let select = sql!("SELECT key, head FROM holdfast_threads WHERE owner <> $2 AND key IN " (NUMBERS "$1"));
        let keys = thread_key_list(threads);
        let read_row = |row: &DbRow| Ok((ThreadKey(row.get(0)?), JournalPosition(row.get(1)?)));
        self.fetch_all(select, params![keys, DELETED_OWNER], read_row).await
    }

    /// Stores the thread's agent, metadata, context and time of update.
    pub async fn update_thread(&mut self, row: &ThreadRow) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_threads SET agent = $2, metadata = $3, context = $4, updated_at = $5,
                stored_bytes = stored_bytes + octet_length($3) - octet_length(metadata), is_growing = 1
             WHERE key = $1"
        );
        let Thread { agent, metadata, updated_at, .. } = &row.thread;
        let metadata = serde_json::to_string(metadata)?;
        let context = serde_json::to_string(&row.context)?;
        self.execute(update, params![row.key.0, agent.as_deref(), &*metadata, &*context, updated_at.0]).await?;
        Ok(())
    }
}
