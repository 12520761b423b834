//! Deleted threads, until all that they stored is gone.
//!
//! Deleting a thread hides its row, and removes only what users find without that row. The journal, the files and the
//! chunks may be large, so they go afterwards, in small transactions. The hidden row goes last.

use super::connection::DbConnection;
use super::error::DbError;
use super::sql::{params, sql};
use super::threads::{DELETED_OWNER, ThreadKey};

const ROWS_PER_DELETE: i64 = 512;

impl DbConnection<'_> {
    /// Moves a locked thread to the trash. Its id is free from then on, and its lease holder has lost the lease.
    pub async fn delete_thread(&mut self, thread: ThreadKey) -> Result<(), DbError> {
        self.uncount_thread(thread).await?;
        let hide = sql!(
            "UPDATE holdfast_threads
             SET owner = $2, id = folder, metadata = '{}', context = '{}', due = NULL, wake_at = NULL, lease_node = NULL,
                stored_bytes = 0, counted_bytes = 0, is_growing = 0
             WHERE key = $1"
        );
        self.execute(hide, params![thread.0, DELETED_OWNER]).await?;
        for delete in [
            sql!("DELETE FROM holdfast_deliveries WHERE thread = $1"),
            sql!("DELETE FROM holdfast_inbox WHERE thread = $1"),
            sql!("DELETE FROM holdfast_runs WHERE thread = $1"),
            sql!("DELETE FROM holdfast_processes WHERE thread = $1"),
            sql!("DELETE FROM holdfast_worker_calls WHERE thread = $1"),
            sql!("DELETE FROM holdfast_executions WHERE thread = $1"),
        ] {
            self.execute(delete, params![thread.0]).await?;
        }
        Ok(())
    }

    /// Returns a batch of the threads in the trash, each with its folder. `holdfast_trash` lists those that an earlier
    /// release deleted together with their rows.
    pub async fn trash(&mut self) -> Result<Vec<(ThreadKey, String)>, DbError> {
        let select = sql!(
            "SELECT key, folder FROM holdfast_threads WHERE owner = $1
             UNION ALL SELECT thread, folder FROM holdfast_trash LIMIT 1000"
        );
        self.fetch_all(select, params![DELETED_OWNER], |row| Ok((ThreadKey(row.get(0)?), row.get(1)?))).await
    }

    /// Deletes a batch of what a thread in the trash has stored. Returns whether to call this again.
    pub async fn clear_deleted_thread(&mut self, thread: ThreadKey) -> Result<bool, DbError> {
        self.execute(sql!("SELECT key FROM holdfast_threads WHERE key = $1" LOCK), params![thread.0]).await?;
        // The last rows go first, so that a reader which is still under way finds no gap.
        for delete in [
            sql!(
                "DELETE FROM holdfast_journal WHERE thread = $1 AND position IN
                    (SELECT position FROM holdfast_journal WHERE thread = $1 ORDER BY position DESC LIMIT $2)"
            ),
            sql!(
                "DELETE FROM holdfast_file_roots WHERE thread = $1 AND position IN
                    (SELECT position FROM holdfast_file_roots WHERE thread = $1 ORDER BY position DESC LIMIT $2)"
            ),
            sql!(
                "DELETE FROM holdfast_files WHERE (thread, position, ordinal) IN
                    (SELECT thread, position, ordinal FROM holdfast_files WHERE thread = $1
                     ORDER BY position DESC, ordinal DESC LIMIT $2)"
            ),
        ] {
            if self.execute(delete, params![thread.0, ROWS_PER_DELETE]).await? == ROWS_PER_DELETE as u64 {
                return Ok(true);
            }
        }
        Ok(self.collect_chunks(thread).await? > 0 || self.release_chunk_sets(thread).await?)
    }

    /// Takes a thread out of the trash, once it has been cleared and its folder is gone.
    pub async fn forget_trash(&mut self, thread: ThreadKey) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_threads WHERE key = $1 AND owner = $2");
        if self.execute(delete, params![thread.0, DELETED_OWNER]).await? == 0 {
            self.execute(sql!("DELETE FROM holdfast_trash WHERE thread = $1"), params![thread.0]).await?;
        }
        Ok(())
    }
}
