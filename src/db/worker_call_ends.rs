//! How a worker call ends, and how its thread comes to hear of that.
//!
//! A call ends with its thread's row locked, and a lease holder gives up its lease with the same row locked. Whichever
//! comes second makes the thread due. So no outcome is left without a node to record it.

use std::time::Duration;

use super::columns::{call_id_list, milliseconds};
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use super::threads::ThreadKey;
use super::worker_calls::NewWorkerCall;
use crate::core::machine::DueWork;
use crate::core::protocol::{CallId, ExecutionId, JournalPosition, WorkerCallKind, WorkerCallOutcome};

/// Whoever waits for a hook deletes its row. If that node has died, the row goes this long after the hook's end.
const ABANDONED_HOOK_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum WorkerCallStatus {
    Waiting,
    Claimed,
    Ended,
}

/// A worker call without its contents.
pub struct WorkerCallRow {
    pub id: CallId,
    pub thread: ThreadKey,
    pub execution: ExecutionId,
    pub kind: WorkerCallKind,
    pub agent: String,
    pub name: String,
    pub status: WorkerCallStatus,
    pub idempotent: bool,
    pub timeout_ms: i64,
    pub has_timed_out: bool,
    /// Whether the time has come for its warning, the end of its lease or its time-out.
    pub needs_check: bool,
    pub has_had_warning: bool,
    pub attempt: i64,
    /// How many of its claims were not renewed.
    pub lapses: i64,
    pub answer_digest: Option<Vec<u8>>,
}

impl WorkerCallRow {
    pub fn may_have_begun(&self) -> bool {
        self.status == WorkerCallStatus::Claimed || self.lapses > 0
    }
}

/// The thread of a worker call, which the transaction has locked.
pub struct WorkerCallThread {
    pub head: JournalPosition,
    pub is_leased: bool,
}

/// What one commit of a lease holder does to its thread's worker calls.
#[derive(Default)]
pub struct WorkerCallChanges {
    pub queued: Vec<NewWorkerCall>,
    /// The calls whose results the commit records.
    pub recorded: Vec<CallId>,
    /// The calls that the thread waits for, if the commit gives up the lease.
    pub left_waiting: Vec<CallId>,
}

impl WorkerCallChanges {
    pub fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.recorded.is_empty() && self.left_waiting.is_empty()
    }
}

macro_rules! select_thread_of_call {
    () => {
        "SELECT head, lease_node FROM holdfast_threads WHERE key = (SELECT thread FROM holdfast_worker_calls WHERE id = $1)"
    };
}

fn read_thread(row: &DbRow) -> Result<WorkerCallThread, DbError> {
    Ok(WorkerCallThread { head: JournalPosition(row.get(0)?), is_leased: row.get::<Option<&str>>(1)?.is_some() })
}

fn read_call(id: CallId, row: &DbRow) -> Result<WorkerCallRow, DbError> {
    let unreadable = |_| DbError::Unreadable("a worker call's row is damaged".into());
    let now: i64 = row.get(0)?;
    let timeout_ms = row.get(9)?;
    Ok(WorkerCallRow {
        id,
        thread: ThreadKey(row.get(1)?),
        execution: row.execution_id(2)?,
        kind: row.get::<&str>(3)?.parse().map_err(unreadable)?,
        agent: row.get(4)?,
        name: row.get(5)?,
        status: row.get::<&str>(6)?.parse().map_err(unreadable)?,
        idempotent: row.get::<i64>(7)? != 0,
        timeout_ms,
        has_timed_out: row.get::<i64>(8)? + timeout_ms <= now,
        needs_check: row.get::<Option<i64>>(10)?.is_some_and(|at| at <= now),
        has_had_warning: row.get::<i64>(11)? != 0,
        attempt: row.get(12)?,
        lapses: row.get(13)?,
        answer_digest: row.get(14)?,
    })
}

impl DbConnection<'_> {
    /// Writes the part of a lease holder's commit that concerns worker calls. The entries must have been appended.
    pub async fn change_worker_calls(
        &mut self,
        thread: ThreadKey,
        changes: &WorkerCallChanges,
        due_after_wait: &DueWork,
    ) -> Result<(), DbError> {
        for new in &changes.queued {
            self.insert_worker_call(thread, new, due_after_wait).await?;
        }
        // The journal has the result as the middleware left it, so the worker's own words must not stay.
        for id in &changes.recorded {
            self.execute(sql!("UPDATE holdfast_worker_calls SET outcome = NULL WHERE id = $1"), params![id]).await?;
        }
        if !changes.left_waiting.is_empty() {
            let select = sql!("SELECT id FROM holdfast_worker_calls WHERE status = 'ended' AND id" (IS_AMONG_BLOBS "$1") " LIMIT 1");
            let ids = [call_id_list(&changes.left_waiting)];
            if let Some(ended) = self.fetch_optional(select, &ids, |row| row.call_id(0)).await? {
                self.make_due_for_outcome(thread, ended).await?;
            }
        }
        Ok(())
    }

    /// Locks the thread of a call. Returns `None` if there is no such call.
    pub async fn lock_thread_of_worker_call(&mut self, id: CallId) -> Result<Option<WorkerCallThread>, DbError> {
        self.fetch_optional(sql!((select_thread_of_call!) LOCK), params![&id], read_thread).await
    }

    /// Like [`Self::lock_thread_of_worker_call`], but also returns `None` if another transaction has locked the thread.
    pub async fn try_lock_thread_of_worker_call(&mut self, id: CallId) -> Result<Option<WorkerCallThread>, DbError> {
        self.fetch_optional(sql!((select_thread_of_call!) LOCK_OR_SKIP), params![&id], read_thread).await
    }

    pub async fn lock_worker_call(&mut self, id: CallId) -> Result<Option<WorkerCallRow>, DbError> {
        let select = sql!(
            "SELECT " NOW ", thread, execution, kind, agent, name, status, idempotent, queued_at, timeout, check_at, warned,
                attempt, lapses, answer_digest
             FROM holdfast_worker_calls WHERE id = $1" LOCK
        );
        self.fetch_optional(select, params![&id], |row| read_call(id, row)).await
    }

    /// Ends an open call. Its row and its thread's row must be locked. `outcome` is a [`WorkerCallOutcome`] as JSON.
    pub async fn end_worker_call(
        &mut self,
        call: &WorkerCallRow,
        outcome: &str,
        answer_digest: Option<&[u8]>,
    ) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_worker_calls
             SET status = 'ended', outcome = $2, answer_digest = $3, check_at = " NOW " + $4, request = NULL,
                claim_token = NULL, claim_key = NULL
             WHERE id = $1"
        );
        let deletion_delay = (call.kind == WorkerCallKind::Hook).then(|| milliseconds(ABANDONED_HOOK_DELAY));
        self.execute(update, params![&call.id, outcome, SqlParam::Bytes(answer_digest), deletion_delay]).await?;
        Ok(())
    }

    /// Makes a locked thread that has no lease holder due, so that a node records the outcome of its call.
    pub async fn make_due_for_outcome(&mut self, thread: ThreadKey, call: CallId) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_threads SET due = (SELECT due FROM holdfast_worker_calls WHERE id = $2), lease_until = " NOW "
             WHERE key = $1 AND due IS NULL"
        );
        self.execute(update, params![thread.0, &call]).await?;
        Ok(())
    }

    /// Returns the outcomes of those `calls` that have ended.
    pub async fn worker_call_outcomes(
        &mut self,
        calls: &[CallId],
    ) -> Result<Vec<(CallId, WorkerCallOutcome)>, DbError> {
        let select = sql!("SELECT id, outcome FROM holdfast_worker_calls WHERE outcome IS NOT NULL AND id" (IS_AMONG_BLOBS "$1"));
        let read_row = |row: &DbRow| Ok((row.call_id(0)?, serde_json::from_str(row.get(1)?)?));
        self.fetch_all(select, &[call_id_list(calls)], read_row).await
    }

    /// Returns a batch of the calls that [need a check](WorkerCallRow::needs_check). Unless `with_lapsed_claims` is
    /// set, a claimed call is among them only if it has timed out.
    pub async fn worker_calls_to_check(&mut self, with_lapsed_claims: bool) -> Result<Vec<CallId>, DbError> {
        // The subquery makes PostgreSQL read the clock once, and so lets it use the index.
        let select = sql!(
            "SELECT id FROM holdfast_worker_calls
             WHERE check_at <= (SELECT " NOW ") AND ($1 = 1 OR status <> 'claimed' OR queued_at + timeout <= " NOW ")
             ORDER BY check_at LIMIT 64"
        );
        self.fetch_all(select, params![i64::from(with_lapsed_claims)], |row| row.call_id(0)).await
    }

    pub async fn is_execution_running(&mut self, execution: ExecutionId) -> Result<bool, DbError> {
        let select = sql!("SELECT key FROM holdfast_executions WHERE id = $1 AND status = 'running'");
        self.exists(select, params![&execution]).await
    }

    /// Ends the calls that a forced failure has left open: those of one execution, or without one, all of the thread.
    pub(super) async fn abandon_worker_calls(
        &mut self,
        thread: ThreadKey,
        execution: Option<ExecutionId>,
    ) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_worker_calls
             SET status = 'ended', outcome = NULL, request = NULL, claim_token = NULL, claim_key = NULL,
                check_at = CASE WHEN kind = 'hook' THEN " NOW " END
             WHERE thread = $1 AND execution = COALESCE($2, execution) AND (status <> 'ended' OR outcome IS NOT NULL)"
        );
        self.execute(update, params![thread.0, execution.as_ref()]).await?;
        Ok(())
    }

    /// Deletes the row of a hook that nobody waits for any more.
    pub async fn delete_hook_call(&mut self, id: CallId) -> Result<(), DbError> {
        self.execute(sql!("DELETE FROM holdfast_worker_calls WHERE id = $1"), params![&id]).await?;
        Ok(())
    }

    /// Returns the hooks of a thread that have a row.
    pub async fn hook_calls(&mut self, thread: ThreadKey) -> Result<Vec<CallId>, DbError> {
        let select = sql!("SELECT id FROM holdfast_worker_calls WHERE thread = $1 AND kind = 'hook'");
        self.fetch_all(select, params![thread.0], |row| row.call_id(0)).await
    }
}
