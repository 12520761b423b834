//! The queue of worker calls: how a call joins it, and how a worker claims the call, keeps it and gives it back.
//!
//! These statements, apart from the insert, change only a call's own row and never wait for its thread's row. So they do
//! without the lock on the thread. `worker_call_ends` has the statements that need it.

use std::time::Duration;

use super::columns::{call_id_list, milliseconds};
use super::connection::DbConnection;
use super::error::DbError;
use super::journal::due_column;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use super::threads::ThreadKey;
use crate::core::machine::DueWork;
use crate::core::protocol::{CallId, WorkerCall};

/// A call that no worker has claimed in this time gets a warning.
const UNCLAIMED_WARNING_DELAY: Duration = Duration::from_secs(3);

/// A call that is about to join the queue.
#[derive(Clone, Debug)]
pub struct NewWorkerCall {
    pub call: WorkerCall,
    /// The name of the main agent or of its template, whichever declares the tool or the hook.
    pub agent: String,
    pub timeout: Duration,
    /// Whether the call is given out again if a claim is not renewed.
    pub idempotent: bool,
    /// The claim that the call has from the start, if a worker is waiting for it.
    pub claim: Option<WorkerClaim>,
}

/// One request's claim on one or more calls.
#[derive(Clone, Debug)]
pub struct WorkerClaim {
    token: i64,
    /// A digest of the request's `Idempotency-Key`. It has no space, so it is not the name of any queue.
    pub key: Option<String>,
    pub lease: Duration,
}

impl WorkerClaim {
    pub fn new(key: Option<String>, lease: Duration) -> Self {
        Self { token: uuid::Uuid::new_v4().as_u64_pair().1.cast_signed(), key, lease }
    }
}

/// Returns the name of the queue for the calls of one tool or hook of one agent. No agent's name has a space.
pub fn worker_queue(agent: &str, name: &str) -> String {
    format!("{agent} {name}")
}

impl NewWorkerCall {
    pub fn queue(&self) -> String {
        worker_queue(&self.agent, &self.call.name)
    }
}

/// Makes an `UPDATE` that also sets `check_at` to `$1` milliseconds from now, or to the time-out if that comes first.
macro_rules! update_with_next_check {
    ($($rest:tt)+) => {
        sql!(
            "UPDATE holdfast_worker_calls
             SET check_at = CASE WHEN " NOW " + $1 < queued_at + timeout THEN " NOW " + $1 ELSE queued_at + timeout END, "
            $($rest)+
        )
    };
}

/// The owner is read at each claim, because a thread may have been adopted since its call was queued.
macro_rules! returning_claimed_call {
    () => {
        " RETURNING request, attempt, (SELECT owner FROM holdfast_threads WHERE key = holdfast_worker_calls.thread)"
    };
}

fn read_claimed_call(row: &DbRow, claim: &WorkerClaim) -> Result<WorkerCall, DbError> {
    Ok(WorkerCall {
        attempt: row.get(1)?,
        user: Some(row.get::<String>(2)?).filter(|owner| !owner.is_empty()),
        lease_seconds: claim.lease.as_secs_f64(),
        ..serde_json::from_str(row.get(0)?)?
    })
}

impl DbConnection<'_> {
    /// Queues a call of a thread that is locked. `due` says who has work to do on the thread once the call has ended.
    pub async fn insert_worker_call(
        &mut self,
        thread: ThreadKey,
        new: &NewWorkerCall,
        due: &DueWork,
    ) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_worker_calls (id, thread, execution, kind, agent, name, queue, status, idempotent,
                timeout, attempt, claim_token, claim_key, request, due, queued_at, check_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, " NOW ", " NOW " + $16)"
        );
        let NewWorkerCall { call, agent, timeout, idempotent, claim } = new;
        let claim = claim.as_ref();
        let queue = new.queue();
        let request = serde_json::to_string(call)?;
        let first_check = claim.map_or(UNCLAIMED_WARNING_DELAY, |claim| claim.lease).min(*timeout);
        let values = params![
            &call.id,
            thread.0,
            &call.execution_id,
            <&str>::from(call.kind),
            &**agent,
            &*call.name,
            &*queue,
            if claim.is_some() { "claimed" } else { "waiting" },
            i64::from(*idempotent),
            milliseconds(*timeout),
            i64::from(claim.is_some()),
            claim.map(|claim| claim.token),
            claim.and_then(|claim| claim.key.as_deref()),
            &*request,
            due_column(due),
            milliseconds(first_check),
        ];
        self.execute(insert, values).await?;
        Ok(())
    }

    /// `wanted` has the names of queues and the keys of claims. Returns first the keys that hold a call, and then the
    /// queues in which a call waits, beginning with the queue whose call has waited longest.
    pub async fn ready_worker_queues(&mut self, wanted: &[&str]) -> Result<Vec<String>, DbError> {
        let select = sql!(
            "WITH asked (wanted) AS " (TEXTS "$1") ", fronts AS MATERIALIZED (
                SELECT wanted, COALESCE(
                    (SELECT min(queued_at) FROM holdfast_worker_calls WHERE queue = wanted AND status = 'waiting'),
                    (SELECT 0 FROM holdfast_worker_calls WHERE claim_key = wanted LIMIT 1)) AS since
                FROM asked
             )
             SELECT wanted FROM fronts WHERE since IS NOT NULL ORDER BY since"
        );
        self.fetch_all(select, &[SqlParam::list(wanted.iter().copied())], |row| row.get(0)).await
    }

    /// Claims up to `limit` of the calls that have waited longest in a queue.
    pub async fn claim_worker_calls(
        &mut self,
        queue: &str,
        claim: &WorkerClaim,
        limit: usize,
    ) -> Result<Vec<WorkerCall>, DbError> {
        let select = sql!(
            "SELECT id FROM holdfast_worker_calls
             WHERE queue = $1 AND status = 'waiting' AND queued_at + timeout > " NOW " ORDER BY queued_at LIMIT $2" LOCK_OR_SKIP
        );
        let ids = self.fetch_all(select, params![queue, limit as i64], |row| row.call_id(0)).await?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let update = update_with_next_check!(
            "status = 'claimed', attempt = attempt + 1, claim_token = $2, claim_key = $3
             WHERE id" (IS_AMONG_BLOBS "$4") (returning_claimed_call!)
        );
        let values = params![milliseconds(claim.lease), claim.token, claim.key.as_deref(), call_id_list(&ids)];
        self.fetch_all(update, values, |row| read_claimed_call(row, claim)).await
    }

    /// Takes over and renews the calls that an earlier request with the same key has claimed.
    pub async fn repeat_worker_claim(&mut self, claim: &WorkerClaim) -> Result<Vec<WorkerCall>, DbError> {
        let update = update_with_next_check!("claim_token = $2 WHERE claim_key = $3" (returning_claimed_call!));
        let values = params![milliseconds(claim.lease), claim.token, claim.key.as_deref()];
        self.fetch_all(update, values, |row| read_claimed_call(row, claim)).await
    }

    /// Takes back a claim that no worker has heard of. It does not count as an attempt.
    pub async fn undo_worker_claim(&mut self, calls: &[CallId], claim: &WorkerClaim) -> Result<(), DbError> {
        let update = update_with_next_check!(
            "status = 'waiting', attempt = attempt - 1, claim_token = NULL, claim_key = NULL
             WHERE claim_token = $2 AND id" (IS_AMONG_BLOBS "$3")
        );
        self.execute(update, params![milliseconds(UNCLAIMED_WARNING_DELAY), claim.token, call_id_list(calls)]).await?;
        Ok(())
    }

    /// Renews a call's claim, and returns whether a worker should go on with the call. A worker that is late gets an
    /// idempotent call back if the call is still waiting for another worker.
    pub async fn renew_worker_call(&mut self, id: CallId, lease: Duration) -> Result<bool, DbError> {
        let update = update_with_next_check!(
            "status = 'claimed' WHERE id = $2 AND (status = 'claimed' OR (status = 'waiting' AND lapses > 0))"
        );
        Ok(self.execute(update, params![milliseconds(lease), &id]).await? == 1)
    }

    /// Puts a claimed call, whose row is locked, back in its queue. `has_lapsed` says that its worker may have begun it.
    pub async fn requeue_worker_call(&mut self, id: CallId, has_lapsed: bool) -> Result<(), DbError> {
        let update = update_with_next_check!(
            "status = 'waiting', lapses = lapses + $3, claim_token = NULL, claim_key = NULL WHERE id = $2"
        );
        self.execute(update, params![milliseconds(UNCLAIMED_WARNING_DELAY), &id, i64::from(has_lapsed)]).await?;
        Ok(())
    }

    /// Notes that a waiting call has had its warning, so that nothing more is due before its time-out.
    pub async fn note_unclaimed_warning(&mut self, id: CallId) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_worker_calls SET warned = 1, check_at = queued_at + timeout WHERE id = $1");
        self.execute(update, params![&id]).await?;
        Ok(())
    }

    /// Returns how many calls are `waiting` and how many are `claimed`, on all nodes.
    pub async fn count_open_worker_calls(&mut self) -> Result<Vec<(String, i64)>, DbError> {
        let select = sql!(
            "SELECT 'waiting', count(*) FROM holdfast_worker_calls WHERE status = 'waiting'
             UNION ALL
             SELECT 'claimed', count(*) FROM holdfast_worker_calls WHERE check_at IS NOT NULL AND status = 'claimed'"
        );
        self.fetch_all(select, params![], |row| Ok((row.get(0)?, row.get(1)?))).await
    }
}
