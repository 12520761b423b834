//! Warns of worker calls that nobody claims, and ends the claims and the calls whose time is up.
//!
//! Any server does this for every call. A claim that has run out shows that its worker is gone only if the worker could
//! have reached a server. So after a start, an outage of the database or a jump of its clock, a server leaves all claims
//! alone for the length of one lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::dispatcher::WorkerDispatcher;
use crate::core::journal::{JournalEntry, JournalFact, RecordedEntry};
use crate::core::machine::DueWork;
use crate::core::protocol::{CallId, Timestamp, WorkerCallKind, WorkerCallOutcome};
use crate::db::{DbConnection, DbError, WorkerCallRow, WorkerCallStatus, WorkerCallThread, worker_queue};
use crate::engine::events::EventHub;
use crate::engine::scheduler::DatabaseClock;
use crate::task::{PeriodicTask, Shutdown};

const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// An idempotent call ends once this many of its claims have run out, since it may be what kills its workers.
const MAX_LAPSES: i64 = 5;

pub struct WorkerDeadlines {
    dispatcher: Arc<WorkerDispatcher>,
    clock: Arc<DatabaseClock>,
    events: Arc<EventHub>,
    started_at: Instant,
}

/// What a check has done to a call. Others hear of it after the commit.
enum CheckResult {
    Nothing,
    Warned(Vec<RecordedEntry>),
    Requeued,
    Ended(WorkerCallOutcome),
}

impl WorkerDeadlines {
    pub fn start(
        dispatcher: Arc<WorkerDispatcher>,
        clock: Arc<DatabaseClock>,
        events: Arc<EventHub>,
        shutdown: &Shutdown,
    ) {
        let deadlines = Arc::new(Self { dispatcher, clock, events, started_at: Instant::now() });
        PeriodicTask::new("check worker calls", CHECK_PERIOD).spawn(shutdown, &deadlines, Self::check_all);
    }

    fn trusts_leases(&self) -> bool {
        self.started_at.elapsed() > self.dispatcher.lease && self.clock.trusts_leases()
    }

    async fn check_all(self: Arc<Self>) -> Result<(), DbError> {
        let db = &self.dispatcher.db;
        loop {
            let ids = db.read().await?.conn().worker_calls_to_check(self.trusts_leases()).await?;
            if ids.is_empty() {
                return Ok(());
            }
            // The clock may have jumped just now, in which case the workers are alive after all.
            self.clock.check().await?;
            let mut transaction = db.begin().await?;
            let mut checked = Vec::new();
            for id in ids {
                checked.extend(self.check(&mut transaction.conn(), id).await?);
            }
            transaction.commit().await?;
            if checked.is_empty() {
                return Ok(());
            }
            for (call, result) in checked {
                self.announce(&call, result);
            }
        }
    }

    /// Returns `None` if the call is left as it is for now.
    async fn check(
        &self,
        conn: &mut DbConnection<'_>,
        id: CallId,
    ) -> Result<Option<(WorkerCallRow, CheckResult)>, DbError> {
        let Some(thread) = conn.try_lock_thread_of_worker_call(id).await? else { return Ok(None) };
        let Some(call) = conn.lock_worker_call(id).await?.filter(|call| call.needs_check) else { return Ok(None) };
        let result = match call.status {
            WorkerCallStatus::Ended => conn.delete_hook_call(id).await.map(|()| CheckResult::Nothing),
            _ if call.has_timed_out => {
                let timeout_ms = call.timeout_ms;
                let outcome = WorkerCallOutcome::TimedOut { timeout_ms, may_have_begun: call.may_have_begun() };
                end(conn, &thread, &call, outcome).await
            }
            WorkerCallStatus::Waiting => warn_once(conn, &thread, &call).await,
            WorkerCallStatus::Claimed if !self.trusts_leases() => return Ok(None),
            WorkerCallStatus::Claimed if call.idempotent && call.lapses + 1 < MAX_LAPSES => {
                conn.requeue_worker_call(id, true).await.map(|()| CheckResult::Requeued)
            }
            WorkerCallStatus::Claimed => end(conn, &thread, &call, WorkerCallOutcome::WorkerLost {}).await,
        };
        Ok(Some((call, result?)))
    }

    fn announce(&self, call: &WorkerCallRow, result: CheckResult) {
        let log = |what: &str| {
            warn!(execution_id = %call.execution, call_id = %call.id, agent = call.agent, name = call.name, "{what}");
        };
        match result {
            CheckResult::Nothing => {}
            CheckResult::Warned(entries) => {
                log("no worker has claimed a call");
                self.events.feed(call.thread).publish(entries);
            }
            CheckResult::Requeued => {
                log("a worker did not renew its claim, so the call is given out again");
                self.dispatcher.announce_waiting_call(worker_queue(&call.agent, &call.name));
            }
            CheckResult::Ended(outcome) => {
                let is_lost = outcome == WorkerCallOutcome::WorkerLost {};
                log(if is_lost { "a worker did not renew its claim" } else { "a worker call timed out" });
                self.dispatcher.announce_outcome(call.id, outcome);
            }
        }
    }
}

async fn end(
    conn: &mut DbConnection<'_>,
    thread: &WorkerCallThread,
    call: &WorkerCallRow,
    outcome: WorkerCallOutcome,
) -> Result<CheckResult, DbError> {
    conn.end_worker_call(call, &serde_json::to_string(&outcome)?, None).await?;
    if call.kind == WorkerCallKind::Tool && !thread.is_leased {
        conn.make_due_for_outcome(call.thread, call.id).await?;
    }
    Ok(CheckResult::Ended(outcome))
}

async fn warn_once(
    conn: &mut DbConnection<'_>,
    thread: &WorkerCallThread,
    call: &WorkerCallRow,
) -> Result<CheckResult, DbError> {
    conn.note_unclaimed_warning(call.id).await?;
    // A hook's row can outlast its execution, if the node that waited for it has died.
    if call.has_had_warning || !conn.is_execution_running(call.execution).await? {
        return Ok(CheckResult::Nothing);
    }
    let WorkerCallRow { kind, name, agent, .. } = call;
    let message = format!(
        "No worker has claimed the {kind} `{name}` of the agent `{agent}` yet. The call waits for up to {} s in all. \
         Check that a worker for it is running, and is not busy.",
        call.timeout_ms as f64 / 1000.0
    );
    let entry = JournalEntry::for_main_agent(call.execution, JournalFact::Warned { message });
    let entries = vec![RecordedEntry { position: thread.head.plus(1), at: Timestamp::now(), entry }];
    conn.append(call.thread, &entries, &DueWork::Nothing).await?;
    Ok(CheckResult::Warned(entries))
}
