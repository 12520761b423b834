//! The rows of background processes, which list them for any node and give their own node the first claim on the thread.
//!
//! A process's node renews its row as it would a lease. So a row needs no writer in order to show the loss of that node.

use std::time::Duration;

use super::columns::milliseconds;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::threads::{ThreadKey, thread_key_list};
use crate::core::journal::{JournalFact, RecordedEntry};
use crate::core::protocol::{ProcessStatus, ThreadProcess};

/// The node that has a thread's processes, and how long its word for that holds.
#[derive(Clone)]
pub struct ProcessHolder {
    pub node: String,
    pub lease: Duration,
}

/// Returns whether [`DbConnection::record_processes`] has anything to write for these entries.
pub fn changes_processes(entries: &[RecordedEntry]) -> bool {
    entries.iter().any(|recorded| {
        matches!(recorded.entry.fact, JournalFact::ProcessStarted { .. } | JournalFact::ProcessEnded { .. })
    })
}

fn read_process(row: &DbRow) -> Result<ThreadProcess, DbError> {
    let unreadable = || DbError::Unreadable("a process's row is damaged".into());
    Ok(ThreadProcess {
        id: row.get::<i64>(0)?.try_into().map_err(|_| unreadable())?,
        command: row.get(1)?,
        status: row.get::<&str>(2)?.parse().map_err(|_| unreadable())?,
        exit_code: row.get::<Option<i64>>(3)?.map(i32::try_from).transpose().map_err(|_| unreadable())?,
    })
}

impl DbConnection<'_> {
    /// Brings the rows up to date with entries that the lease holder is appending.
    pub async fn record_processes(
        &mut self,
        thread: ThreadKey,
        holder: &ProcessHolder,
        entries: &[RecordedEntry],
    ) -> Result<(), DbError> {
        for recorded in entries {
            if let JournalFact::ProcessStarted { id, command } = &recorded.entry.fact {
                let insert = sql!(
                    "INSERT INTO holdfast_processes (thread, id, command, status, node, alive_until)
                     VALUES ($1, $2, $3, 'running', $4, " NOW " + $5)"
                );
                let lease = milliseconds(holder.lease);
                self.execute(insert, params![thread.0, i64::from(*id), &**command, &*holder.node, lease]).await?;
            } else if let JournalFact::ProcessEnded { id, end } = &recorded.entry.fact {
                let update =
                    sql!("UPDATE holdfast_processes SET status = $3, exit_code = $4 WHERE thread = $1 AND id = $2");
                let code = end.exit_code().map(i64::from);
                let status: &str = if code.is_some() { ProcessStatus::Exited } else { ProcessStatus::Lost }.into();
                self.execute(update, params![thread.0, i64::from(*id), status, code]).await?;
            }
        }
        Ok(())
    }

    /// Marks the running processes of a thread that is being rewound, or has a step taken back, as lost.
    pub(super) async fn lose_rewound_processes(&mut self, thread: ThreadKey) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_processes SET status = 'lost' WHERE thread = $1 AND status = 'running'");
        self.execute(update, params![thread.0]).await?;
        Ok(())
    }

    /// Marks the thread's running processes on the node as lost, but none that it has started after `last_id`.
    pub async fn lose_processes(&mut self, thread: ThreadKey, node: &str, last_id: u32) -> Result<(), DbError> {
        self.execute(sql!("SELECT key FROM holdfast_threads WHERE key = $1" LOCK), params![thread.0]).await?;
        let update = sql!(
            "UPDATE holdfast_processes SET status = 'lost' WHERE thread = $1 AND node = $2 AND id <= $3 AND status = 'running'"
        );
        self.execute(update, params![thread.0, node, i64::from(last_id)]).await?;
        Ok(())
    }

    /// Returns the processes with ids above `after`, oldest first.
    pub async fn processes(
        &mut self,
        thread: ThreadKey,
        after: i64,
        limit: i64,
    ) -> Result<Vec<ThreadProcess>, DbError> {
        let select = sql!(
            "SELECT id, command, CASE WHEN status = 'running' AND alive_until < " NOW " THEN 'lost' ELSE status END,
                exit_code
             FROM holdfast_processes WHERE thread = $1 AND id > $2 ORDER BY id LIMIT $3"
        );
        self.fetch_all(select, params![thread.0, after, limit], read_process).await
    }

    /// Returns the highest id that the thread has used on any branch, or zero.
    pub async fn last_process_id(&mut self, thread: ThreadKey) -> Result<u32, DbError> {
        let select = sql!("SELECT id FROM holdfast_processes WHERE thread = $1 ORDER BY id DESC LIMIT 1");
        let last: Option<i64> = self.fetch_optional(select, params![thread.0], |row| row.get(0)).await?;
        last.unwrap_or_default().try_into().map_err(|_| DbError::Unreadable("a process's id is too large".into()))
    }

    /// Says that the holder still has the running processes of `threads`. Skips any row that is locked.
    pub async fn renew_processes(&mut self, holder: &ProcessHolder, threads: &[ThreadKey]) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_processes SET alive_until = " NOW " + $3
             WHERE (thread, id) IN (SELECT thread, id FROM holdfast_processes
                                    WHERE node = $1 AND status = 'running' AND thread IN " (NUMBERS "$2") LOCK_OR_SKIP ")"
        );
        self.execute(update, params![&*holder.node, thread_key_list(threads), milliseconds(holder.lease)]).await?;
        Ok(())
    }

    /// Marks the running processes of a node that is known to have stopped as lost.
    pub async fn lose_processes_of_node(&mut self, node: &str) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_processes SET status = 'lost' WHERE node = $1 AND status = 'running'");
        self.execute(update, params![node]).await?;
        Ok(())
    }

    /// Returns the threads that have a running process on the node.
    pub async fn threads_with_processes(&mut self, node: &str) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!("SELECT DISTINCT thread FROM holdfast_processes WHERE node = $1 AND status = 'running'");
        self.fetch_all(select, params![node], |row| row.get(0).map(ThreadKey)).await
    }
}
