//! The rows of threads.

use std::time::Duration;

use super::leases::milliseconds;
use super::sql::{Param, Row, params, sql};
use super::{Conn, DbError};
use crate::core::protocol::{Metadata, Owner, Position, Thread, ThreadId, ThreadStatus, Timestamp};

/// A thread's name inside the database. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadKey(pub i64);

#[derive(Clone, Debug)]
pub struct ThreadRow {
    pub key: ThreadKey,
    /// The name of its folder on a node's disk.
    pub folder: String,
    pub head: Position,
    /// That of its last request.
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

macro_rules! is_at_rest {
    () => {
        "NOT EXISTS (SELECT 1 FROM holdfast_executions
                     WHERE thread = holdfast_threads.key AND status IN ('queued', 'running', 'interrupted'))"
    };
}

// After the macros, which it uses.
pub(super) mod search;

pub(super) fn thread_id(row: &Row, column: usize) -> Result<ThreadId, DbError> {
    ThreadId::try_from(row.get::<String>(column)?).map_err(|why| DbError::Unreadable(why.into()))
}

fn read(row: &Row) -> Result<ThreadRow, DbError> {
    let thread = Thread {
        id: thread_id(row, 3)?,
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
        head: Position(row.get(2)?),
        context: serde_json::from_str(row.get(9)?)?,
        thread,
    })
}

impl Conn<'_> {
    /// Gives `None` where the owner has a thread of that id already. A new one is as good as locked.
    pub async fn create_thread(
        &mut self,
        owner: &Owner,
        id: &ThreadId,
        agent: Option<&str>,
        metadata: &Metadata,
    ) -> Result<Option<ThreadRow>, DbError> {
        // Random, so that no thread finds the files of a deleted one, or of one in another database.
        let folder = uuid::Uuid::new_v4().simple().to_string();
        let metadata = serde_json::to_string(metadata)?;
        let insert = sql!(
            "INSERT INTO holdfast_threads (owner, id, folder, agent, metadata, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $6) ON CONFLICT (owner, id) DO NOTHING
             RETURNING key, folder, head, id, agent, metadata, created_at, updated_at, CAST(NULL AS TEXT), context"
        );
        self.one(insert, params![owner.as_str(), id.as_str(), &*folder, agent, &*metadata, Timestamp::now().0], read)
            .await
    }

    pub async fn thread(&mut self, owner: &Owner, id: &ThreadId) -> Result<Option<ThreadRow>, DbError> {
        let select = sql!((select_threads!) "WHERE owner = $1 AND id = $2");
        self.one(select, params![owner.as_str(), id.as_str()], read).await
    }

    /// Keeps other writers off the thread until the transaction ends. Its `status` may be from before the lock.
    pub async fn lock_thread(&mut self, owner: &Owner, id: &ThreadId) -> Result<Option<ThreadRow>, DbError> {
        let select = sql!((select_threads!) "WHERE owner = $1 AND id = $2" LOCK);
        self.one(select, params![owner.as_str(), id.as_str()], read).await
    }

    /// Locks it if it is still [stale](Self::stale_threads), and nobody else has it locked.
    pub async fn lock_stale(&mut self, key: ThreadKey, age: Duration) -> Result<Option<ThreadRow>, DbError> {
        // Whoever starts an execution moves `updated_at`, which is checked again on the row that gets locked.
        let select =
            sql!((select_threads!) "WHERE key = $1 AND updated_at < " NOW " - $2 AND " (is_at_rest!) LOCK_OR_SKIP);
        self.one(select, params![key.0, milliseconds(age)], read).await
    }

    /// The next threads that have no unfinished execution, and to which nothing has happened for that long.
    pub async fn stale_threads(&mut self, after: ThreadKey, age: Duration) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!(
            "SELECT key FROM holdfast_threads WHERE key > $1 AND updated_at < " NOW " - $2 AND " (is_at_rest!)
            " ORDER BY key LIMIT 100"
        );
        self.all(select, params![after.0, milliseconds(age)], |row| row.get(0).map(ThreadKey)).await
    }

    /// Those of the folders that are a thread's.
    pub async fn folders_in_use(&mut self, folders: &[String]) -> Result<Vec<String>, DbError> {
        let select = sql!("SELECT folder FROM holdfast_threads WHERE folder IN " (TEXTS "$1"));
        self.all(select, &[Param::list(folders.iter().map(String::as_str))], |row| row.get(0)).await
    }

    /// Newest first.
    pub async fn threads(&mut self, owner: &Owner, before: i64, limit: i64) -> Result<Vec<ThreadRow>, DbError> {
        let select = sql!((select_threads!) "WHERE owner = $1 AND key < $2 ORDER BY key DESC LIMIT $3");
        self.all(select, params![owner.as_str(), before, limit], read).await
    }

    /// The heads of those of the threads that exist.
    pub async fn heads(&mut self, threads: &[ThreadKey]) -> Result<Vec<(ThreadKey, Position)>, DbError> {
        let select = sql!("SELECT key, head FROM holdfast_threads WHERE key IN " (NUMBERS "$1"));
        let keys = Param::list(threads.iter().map(|key| key.0));
        self.all(select, &[keys], |row| Ok((ThreadKey(row.get(0)?), Position(row.get(1)?)))).await
    }

    pub async fn update_thread(&mut self, row: &ThreadRow) -> Result<(), DbError> {
        let update =
            sql!("UPDATE holdfast_threads SET agent = $2, metadata = $3, context = $4, updated_at = $5 WHERE key = $1");
        let Thread { agent, metadata, updated_at, .. } = &row.thread;
        let metadata = serde_json::to_string(metadata)?;
        let context = serde_json::to_string(&row.context)?;
        self.defer(update, params![row.key.0, agent.as_deref(), &*metadata, &*context, updated_at.0]).await
    }

    /// Removes its rows, and notes its folder and its chunks as trash.
    pub async fn delete_thread(&mut self, thread: &ThreadRow) -> Result<(), DbError> {
        self.execute(sql!("DELETE FROM holdfast_threads WHERE key = $1"), params![thread.key.0]).await?;
        self.trash_thread(thread.key, &thread.folder).await
    }

    pub(super) async fn trash_thread(&mut self, thread: ThreadKey, folder: &str) -> Result<(), DbError> {
        let insert = sql!("INSERT INTO holdfast_trash (thread, folder) VALUES ($1, $2)");
        self.execute(insert, params![thread.0, folder]).await.map(drop)
    }

    /// Deleted threads, with their folders.
    pub async fn trash(&mut self) -> Result<Vec<(ThreadKey, String)>, DbError> {
        let select = sql!("SELECT thread, folder FROM holdfast_trash LIMIT 1000");
        self.all(select, params![], |row| Ok((ThreadKey(row.get(0)?), row.get(1)?))).await
    }

    pub async fn forget_trash(&mut self, thread: ThreadKey) -> Result<(), DbError> {
        self.execute(sql!("DELETE FROM holdfast_trash WHERE thread = $1"), params![thread.0]).await.map(drop)
    }
}
