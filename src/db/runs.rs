//! The rows of runs. A run is a stretch of an execution, from its request or a resume to the next pause or the end. The
//! row says where a run begins, and the rest is read from the journal.

use std::time::Duration;

use uuid::Uuid;

use super::columns::{decode_fact, milliseconds};
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::threads::ThreadKey;
use crate::core::journal::{ExecutionOutcome, JournalFact};
use crate::core::protocol::{ExecutionId, ExecutionRun, JournalPosition, Metadata, Owner, RunStatus, Timestamp};

/// A run as the API shows it, with its place in the journal.
#[derive(Clone, Debug)]
pub struct RunRow {
    pub thread: ThreadKey,
    /// The head of the thread's journal.
    pub head: JournalPosition,
    pub began_at: JournalPosition,
    /// The position of the pause or the end that closed the run.
    pub ended_at: Option<JournalPosition>,
    /// Whether the thread was made for this run alone.
    pub temporary: bool,
    pub run: ExecutionRun,
}

/// The row of a run that is about to begin.
pub struct NewRunRow<'a> {
    pub id: Uuid,
    pub execution: ExecutionId,
    pub thread: ThreadKey,
    /// The position of the run's first entry.
    pub began_at: JournalPosition,
    pub labels: &'a Metadata,
    /// Whether the thread was made for this run alone, and is to be deleted after the run.
    pub temporary: bool,
}

impl<'a> NewRunRow<'a> {
    /// Returns the row of the run that begins with an execution's request. That run has the execution's id.
    pub fn first(thread: ThreadKey, execution: ExecutionId, began_at: JournalPosition, labels: &'a Metadata) -> Self {
        Self { id: execution.0, execution, thread, began_at, labels, temporary: false }
    }

    /// Returns the row of a run that begins after a pause.
    pub fn later(thread: ThreadKey, execution: ExecutionId, began_at: JournalPosition, labels: &'a Metadata) -> Self {
        Self {
            id: ExecutionRun::resumed_run_id(execution, began_at),
            ..Self::first(thread, execution, began_at, labels)
        }
    }
}

macro_rules! select_runs {
    () => {
        "SELECT * FROM (
            SELECT r.thread, t.head, r.position, j.position AS ended_at, r.temporary, r.id, r.execution,
                t.id AS thread_id, e.agent, r.labels, e.metadata, r.created_at, COALESCE(j.at, e.updated_at) AS updated_at,
                CASE WHEN j.kind = 'paused' OR e.status = 'completed' THEN 'success'
                     WHEN e.status = 'failed' AND j.body LIKE '%\"code\":\"time_limit\"%' THEN 'timeout'
                     WHEN e.status = 'failed' THEN 'error'
                     WHEN e.status = 'cancelled' THEN 'interrupted'
                     WHEN e.status = 'queued' THEN 'pending'
                     ELSE 'running' END AS status,
                j.format, CASE WHEN e.status = 'failed' AND j.kind = 'ended' THEN j.body END AS failure, t.owner
            FROM holdfast_runs r
            JOIN holdfast_threads t ON t.key = r.thread
            JOIN holdfast_executions e ON e.id = r.execution
            LEFT JOIN holdfast_journal j ON j.thread = r.thread AND j.position = (
                SELECT k.position FROM holdfast_journal k
                WHERE k.thread = r.thread AND k.position > r.position AND k.position <= e.changed_at
                    AND k.execution = r.execution AND k.kind IN ('paused', 'ended')
                ORDER BY k.position LIMIT 1)
         ) runs "
    };
}

// A thread with undelivered webhooks is kept, because they would be deleted with it.
macro_rules! is_left_over {
    () => {
        "key IN (SELECT thread FROM holdfast_runs WHERE temporary = 1)
         AND NOT EXISTS (SELECT 1 FROM holdfast_executions
                         WHERE thread = holdfast_threads.key AND status IN ('queued', 'running'))
         AND NOT EXISTS (SELECT 1 FROM holdfast_deliveries WHERE thread = holdfast_threads.key AND status <> 'delivered')"
    };
}

fn read_run(row: &DbRow) -> Result<RunRow, DbError> {
    let status: &str = row.get(13)?;
    let known = status.parse::<RunStatus>().ok();
    let error = match row.get::<Option<&str>>(15)?.map(|body| decode_fact(row.get(14)?, body)).transpose()? {
        Some(JournalFact::Ended(ExecutionOutcome::Failed { error })) => Some(error),
        _ => None,
    };
    let run = ExecutionRun {
        error,
        id: row.execution_id(5)?.0,
        execution: row.execution_id(6)?,
        thread_id: row.thread_id(7)?,
        agent: row.get(8)?,
        labels: serde_json::from_str(row.get(9)?)?,
        metadata: serde_json::from_str(row.get(10)?)?,
        created_at: Timestamp(row.get(11)?),
        updated_at: Timestamp(row.get(12)?),
        status: known.ok_or_else(|| DbError::Unreadable(format!("a run's status is `{status}`")))?,
    };
    Ok(RunRow {
        thread: ThreadKey(row.get(0)?),
        head: JournalPosition(row.get(1)?),
        began_at: JournalPosition(row.get(2)?),
        ended_at: row.get::<Option<i64>>(3)?.map(JournalPosition),
        temporary: row.get::<i64>(4)? != 0,
        run,
    })
}

impl DbConnection<'_> {
    /// Adds a run's row. If the run has a row already, that row stays as it is.
    pub async fn create_run(&mut self, run: NewRunRow<'_>) -> Result<(), DbError> {
        let NewRunRow { id, execution, thread, began_at, labels, temporary } = run;
        let insert = sql!(
            "INSERT INTO holdfast_runs (thread, position, id, execution, labels, temporary, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
        );
        let labels = serde_json::to_string(labels)?;
        let now = Timestamp::now();
        let values =
            params![thread.0, began_at.0, &id.as_bytes()[..], &execution, &*labels, i64::from(temporary), now.0];
        self.execute(insert, values).await?;
        Ok(())
    }

    /// Returns the owner's run with this id.
    pub async fn run(&mut self, owner: &Owner, id: Uuid) -> Result<Option<RunRow>, DbError> {
        let select = sql!((select_runs!) "WHERE id = $1 AND owner = $2");
        self.fetch_optional(select, params![&id.as_bytes()[..], owner.as_str()], read_run).await
    }

    /// Returns a page of the thread's runs, newest first.
    pub async fn runs(
        &mut self,
        thread: ThreadKey,
        status: Option<RunStatus>,
        offset: i64,
        limit: i64,
    ) -> Result<Vec<RunRow>, DbError> {
        let select = sql!((select_runs!)
            "WHERE thread = $1 AND status = COALESCE($2, status) ORDER BY position DESC LIMIT $3 OFFSET $4");
        self.fetch_all(select, params![thread.0, status.map(RunStatus::as_str), limit, offset], read_run).await
    }

    /// Returns the first run that ends after the entry at `after`, or else the run that is running.
    pub async fn next_run(&mut self, thread: ThreadKey, after: JournalPosition) -> Result<Option<RunRow>, DbError> {
        let select = sql!((select_runs!)
            "WHERE thread = $1 AND (ended_at > $2 OR status = 'running') AND execution IN (
                SELECT id FROM holdfast_executions WHERE thread = $1 AND (changed_at > $2 OR status = 'running'))
             ORDER BY ended_at IS NULL, ended_at LIMIT 1");
        self.fetch_optional(select, params![thread.0, after.0], read_run).await
    }

    /// Returns the last run of each of the owner's executions that is queued or running, oldest first.
    pub async fn active_runs(
        &mut self,
        owner: &Owner,
        thread: Option<ThreadKey>,
        limit: i64,
    ) -> Result<Vec<RunRow>, DbError> {
        let select = sql!((select_runs!)
            "WHERE ended_at IS NULL AND (thread, execution) IN (
                SELECT thread, id FROM holdfast_executions
                WHERE owner = $1 AND status IN ('queued', 'running') AND $2 IN (0, thread))
             ORDER BY thread, position LIMIT $3");
        self.fetch_all(select, params![owner.as_str(), thread.map_or(0, |key| key.0), limit], read_run).await
    }

    /// Removes the run's row. The journal stays as it is.
    pub async fn delete_run(&mut self, row: &RunRow) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_runs WHERE thread = $1 AND position = $2");
        self.execute(delete, params![row.thread.0, row.began_at.0]).await?;
        Ok(())
    }

    /// Returns a batch of the threads that were made for one run, and that have been idle for `age`. A paused thread is
    /// left out, because it waits for its answer.
    pub async fn stale_temporary_threads(&mut self, age: Duration) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!("SELECT key FROM holdfast_threads WHERE updated_at <= " NOW " - $1 AND " (is_left_over!) "
            AND NOT EXISTS (SELECT 1 FROM holdfast_executions WHERE thread = holdfast_threads.key AND status = 'interrupted')
            LIMIT 1000");
        self.fetch_all(select, params![milliseconds(age)], |row| row.get(0).map(ThreadKey)).await
    }

    /// Deletes a thread that was made for one run, whatever its age, unless an execution on it is queued or running or
    /// a webhook is undelivered. Returns the folder of the deleted thread.
    pub async fn delete_temporary_thread(&mut self, thread: ThreadKey) -> Result<Option<String>, DbError> {
        self.execute(sql!("SELECT key FROM holdfast_threads WHERE key = $1" LOCK), params![thread.0]).await?;
        let select = sql!("SELECT folder FROM holdfast_threads WHERE key = $1 AND " (is_left_over!));
        let Some(folder) = self.fetch_optional(select, params![thread.0], |row| row.get::<String>(0)).await? else {
            return Ok(None);
        };
        self.delete_thread(thread).await?;
        Ok(Some(folder))
    }
}
