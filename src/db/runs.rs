//! The runs of executions. A row says where one begins, and the journal says the rest.

use std::time::Duration;

use uuid::Uuid;

use super::executions::execution_id;
use super::leases::milliseconds;
use super::sql::{Row, params, sql};
use super::threads::thread_id;
use super::{Conn, DbError, ThreadKey, journal};
use crate::core::journal::{Fact, Outcome, Recorded};
use crate::core::protocol::{ExecutionId, Metadata, Owner, Position, Run, RunStatus, Timestamp};

#[derive(Clone, Debug)]
pub struct RunRow {
    pub thread: ThreadKey,
    pub head: Position,
    pub began_at: Position,
    /// The entry of its pause or its end.
    pub ended_at: Option<Position>,
    pub temporary: bool,
    pub run: Run,
}

/// What a caller adds to a run.
#[derive(Clone, Debug, Default)]
pub struct RunNote {
    pub labels: Metadata,
    /// Whether the thread was made for this run alone, and goes after it.
    pub temporary: bool,
    /// The most replies of the main agent. That of an execution's first run holds for each of its runs.
    pub max_replies: Option<u64>,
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

// A thread would take its undelivered webhooks with it.
macro_rules! is_left_over {
    () => {
        "key IN (SELECT thread FROM holdfast_runs WHERE temporary = 1)
         AND NOT EXISTS (SELECT 1 FROM holdfast_executions
                         WHERE thread = holdfast_threads.key AND status IN ('queued', 'running'))
         AND NOT EXISTS (SELECT 1 FROM holdfast_deliveries WHERE thread = holdfast_threads.key AND status <> 'delivered')"
    };
}

fn read(row: &Row) -> Result<RunRow, DbError> {
    let status: &str = row.get(13)?;
    let known = RunStatus::ALL.into_iter().find(|known| known.as_str() == status);
    let error = match row.get::<Option<&str>>(15)?.map(|body| journal::decode(row.get(14)?, body)).transpose()? {
        Some(Fact::Ended(Outcome::Failed { error })) => Some(error),
        _ => None,
    };
    let run = Run {
        error,
        id: execution_id(row, 5)?.0,
        execution: execution_id(row, 6)?,
        thread_id: thread_id(row, 7)?,
        agent: row.get(8)?,
        labels: serde_json::from_str(row.get(9)?)?,
        metadata: serde_json::from_str(row.get(10)?)?,
        created_at: Timestamp(row.get(11)?),
        updated_at: Timestamp(row.get(12)?),
        status: known.ok_or_else(|| DbError::Unreadable(format!("a run's status is `{status}`")))?,
    };
    Ok(RunRow {
        thread: ThreadKey(row.get(0)?),
        head: Position(row.get(1)?),
        began_at: Position(row.get(2)?),
        ended_at: row.get::<Option<i64>>(3)?.map(Position),
        temporary: row.get::<i64>(4)? != 0,
        run,
    })
}

impl Conn<'_> {
    /// For the run that the entry at `position` begins. The first note holds.
    pub async fn create_run(
        &mut self,
        (thread, position): (ThreadKey, Position),
        (id, execution): (Uuid, ExecutionId),
        note: &RunNote,
    ) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_runs (thread, position, id, execution, labels, temporary, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
        );
        let labels = serde_json::to_string(&note.labels)?;
        let temporary = note.temporary;
        let now = Timestamp::now();
        let values =
            params![thread.0, position.0, &id.as_bytes()[..], &execution, &*labels, i64::from(temporary), now.0];
        self.defer(insert, values).await
    }

    /// Whoever starts or resumes an execution begins a run.
    pub(super) async fn project_run(&mut self, thread: ThreadKey, recorded: &Recorded) -> Result<(), DbError> {
        let ids = match (&recorded.entry.fact, recorded.entry.execution) {
            (Fact::Requested(_), Some(execution)) => (execution.0, execution),
            (Fact::Decided { .. }, Some(execution)) => (Run::later_id(execution, recorded.position), execution),
            _ => return Ok(()),
        };
        self.create_run((thread, recorded.position), ids, &RunNote::default()).await
    }

    pub async fn label_run(&mut self, id: Uuid, labels: &Metadata) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_runs SET labels = $2 WHERE id = $1");
        let labels = serde_json::to_string(labels)?;
        self.execute(update, params![&id.as_bytes()[..], &*labels]).await.map(drop)
    }

    pub async fn run(&mut self, owner: &Owner, id: Uuid) -> Result<Option<RunRow>, DbError> {
        let select = sql!((select_runs!) "WHERE id = $1 AND owner = $2");
        self.one(select, params![&id.as_bytes()[..], owner.as_str()], read).await
    }

    /// Newest first.
    pub async fn runs(
        &mut self,
        thread: ThreadKey,
        status: Option<&str>,
        (offset, limit): (i64, i64),
    ) -> Result<Vec<RunRow>, DbError> {
        let select = sql!((select_runs!)
            "WHERE thread = $1 AND status = COALESCE($2, status) ORDER BY position DESC LIMIT $3 OFFSET $4");
        self.all(select, params![thread.0, status, limit, offset], read).await
    }

    /// The first to end after that entry, or else the one that is running.
    pub async fn next_run(&mut self, thread: ThreadKey, after: Position) -> Result<Option<RunRow>, DbError> {
        let select = sql!((select_runs!)
            "WHERE thread = $1 AND (ended_at > $2 OR status = 'running') AND execution IN (
                SELECT id FROM holdfast_executions WHERE thread = $1 AND (changed_at > $2 OR status = 'running'))
             ORDER BY ended_at IS NULL, ended_at LIMIT 1");
        self.one(select, params![thread.0, after.0], read).await
    }

    /// The last runs of the owner's executions that are queued or running, oldest first.
    pub async fn moving_runs(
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
        self.all(select, params![owner.as_str(), thread.map_or(0, |key| key.0), limit], read).await
    }

    pub async fn delete_run(&mut self, row: &RunRow) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_runs WHERE thread = $1 AND position = $2");
        self.execute(delete, params![row.thread.0, row.began_at.0]).await.map(drop)
    }

    /// Threads that were made for one run, and on which nothing has moved for that long. A paused one waits for its
    /// answer.
    pub async fn left_over_threads(&mut self, age: Duration) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!("SELECT key FROM holdfast_threads WHERE updated_at <= " NOW " - $1 AND " (is_left_over!) "
            AND NOT EXISTS (SELECT 1 FROM holdfast_executions WHERE thread = holdfast_threads.key AND status = 'interrupted')
            LIMIT 1000");
        self.all(select, params![milliseconds(age)], |row| row.get(0).map(ThreadKey)).await
    }

    /// Deletes such a thread, whatever its age, unless something moves on it. Gives its folder.
    pub async fn delete_left_over(&mut self, thread: ThreadKey) -> Result<Option<String>, DbError> {
        self.rows(sql!("SELECT key FROM holdfast_threads WHERE key = $1" LOCK), params![thread.0]).await?;
        let delete = sql!("DELETE FROM holdfast_threads WHERE key = $1 AND " (is_left_over!) " RETURNING folder");
        let Some(folder) = self.one(delete, params![thread.0], |row| row.get::<String>(0)).await? else {
            return Ok(None);
        };
        self.trash_thread(thread, &folder).await.map(|()| Some(folder))
    }
}
