//! What a worker does with a call: it claims the call, renews the claim, and then answers the call or gives it back.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::FutureExt;

use super::context::refuse;
use super::{Command, CommandContext, MAX_IDEMPOTENCY_KEY_BYTES};
use crate::core::protocol::{
    CallId, ErrorCode, Owner, RequestError, WorkerAnswer, WorkerCall, WorkerCallKind, WorkerCallOutcome,
};
use crate::db::{DbConnection, DbError, TransactionEnd, WorkerCallStatus, worker_queue};
use crate::engine::AgentDirectory;
use crate::engine::scheduler::{ClaimAttempt, Scheduler};

const MAX_CALLS_PER_CLAIM: usize = 100;
const MAX_NAMES_PER_CLAIM: usize = 5000;
const MAX_NAME_BYTES: usize = 256;
const WORKER_ACTION: &str = "run worker tools";

fn call_ended(id: CallId) -> RequestError {
    let detail = format!(
        "call {id} has ended: it was cancelled, timed out, lost its lease or has another result; do not send this again"
    );
    RequestError::new(ErrorCode::CallEnded, detail)
}

/// Claims calls for a worker. Run it with [`Engine::execute_while_awaited`](crate::engine::Engine::execute_while_awaited).
pub struct ClaimWorkerCalls {
    pub worker: Owner,
    /// The name of the main agent. This node need not serve it.
    pub agent: String,
    /// The names of the tools and hooks that the worker can run.
    pub names: Vec<String>,
    pub limit: usize,
    pub wait: Duration,
    pub idempotency_key: Option<String>,
}

impl Command for ClaimWorkerCalls {
    type Output = Vec<WorkerCall>;

    async fn execute(self, context: &CommandContext) -> Result<Vec<WorkerCall>, RequestError> {
        self.worker.require_service_or_admin(WORKER_ACTION)?;
        self.validate()?;
        let Self { worker, agent, names, limit, wait, idempotency_key } = self;
        let key = idempotency_key.map(|key| {
            blake3::hash(serde_json::json!([worker.as_str(), agent, key]).to_string().as_bytes()).to_hex().to_string()
        });
        let mut queues = inherited_queues(&context.agents, &agent, &names).await;
        queues.extend(names.iter().map(|name| worker_queue(&agent, name)));
        Ok(context.workers.claim(queues, key, limit, wait).await?)
    }
}

/// Returns the queues of the template, for those of the `names` that the stored agent `agent` has from its template.
async fn inherited_queues(agents: &AgentDirectory, agent: &str, names: &[String]) -> HashSet<String> {
    // These checks spare nearly every claim a query.
    let may_inherit = agents.configured(agent).is_none()
        && agents.all_configured().iter().any(|template| names.iter().any(|name| template.has_worker(name)));
    if may_inherit && let Ok(stored) = agents.serve_stored(agent, None).await {
        let inherited = names.iter().filter(|name| stored.has_worker(name) && !stored.has_own_worker(name));
        return inherited.map(|name| worker_queue(stored.configured_name(), name)).collect();
    }
    HashSet::new()
}

impl ClaimWorkerCalls {
    fn validate(&self) -> Result<(), RequestError> {
        let is_name = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        let why = if !is_name(&self.agent) || self.agent.contains(' ') {
            "agent: expected the name of an agent".into()
        } else if !(1..=MAX_NAMES_PER_CLAIM).contains(&self.names.len()) {
            format!("tools: expected 1 to {MAX_NAMES_PER_CLAIM} names of tools and hooks")
        } else if let Some(index) = self.names.iter().position(|name| !is_name(name)) {
            format!("tools[{index}]: expected the name of a tool or a hook")
        } else if !(1..=MAX_CALLS_PER_CLAIM).contains(&self.limit) {
            format!("limit: expected 1 to {MAX_CALLS_PER_CLAIM}")
        } else if self.idempotency_key.as_ref().is_some_and(|key| !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()))
        {
            format!("an Idempotency-Key is 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(RequestError::invalid(why))
    }
}

/// Renews the claim on a call. Returns whether the worker should go on with the call.
pub struct RenewWorkerCall {
    pub worker: Owner,
    pub id: CallId,
}

impl Command for RenewWorkerCall {
    type Output = bool;

    async fn execute(self, context: &CommandContext) -> Result<bool, RequestError> {
        self.worker.require_service_or_admin(WORKER_ACTION)?;
        let lease = context.workers.lease;
        let renewal = context.db.transact(move |mut conn| {
            async move { conn.renew_worker_call(self.id, lease).await.map(TransactionEnd::Commit) }.boxed()
        });
        Ok(renewal.await?)
    }
}

/// Gives back a call that the worker has not begun, for another worker to claim.
pub struct ReleaseWorkerCall {
    pub worker: Owner,
    pub id: CallId,
    /// Names the claim, so that a repeated release does not take the call from the next worker.
    pub attempt: Option<i64>,
}

impl Command for ReleaseWorkerCall {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let Self { worker, id, attempt } = self;
        worker.require_service_or_admin(WORKER_ACTION)?;
        let mut transaction = context.db.begin().await?;
        let call = transaction.conn().lock_worker_call(id).await?;
        let Some(call) = call.filter(|call| call.status != WorkerCallStatus::Ended) else {
            return refuse(transaction, call_ended(id)).await;
        };
        let is_claimed = call.status == WorkerCallStatus::Claimed;
        if is_claimed && attempt.is_none() && call.attempt > 1 {
            return Err(RequestError::invalid(format!(
                "call {id} has been claimed more than once; send the `attempt` of the claim that you release"
            )));
        }
        let is_current_claim = is_claimed && attempt.is_none_or(|attempt| attempt == call.attempt);
        if is_current_claim {
            transaction.conn().requeue_worker_call(id, false).await?;
        }
        transaction.commit().await?;
        if is_current_claim {
            context.workers.announce_waiting_call(worker_queue(&call.agent, &call.name));
        }
        Ok(())
    }
}

/// Stores a worker's answer, and has the call's thread go on. The same answer again changes nothing.
pub struct AnswerWorkerCall {
    pub worker: Owner,
    pub id: CallId,
    pub answer: WorkerAnswer,
}

/// What became of an answer.
enum AnswerReceipt {
    /// The answer is stored, and whoever waits for it must be told.
    ForWatcher,
    /// The answer is stored, and its thread had no lease holder.
    ForNextHolder(Box<ClaimAttempt>),
    Repeated,
    TooLate,
}

impl Command for AnswerWorkerCall {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let Self { worker, id, answer } = self;
        worker.require_service_or_admin(WORKER_ACTION)?;
        let outcome = WorkerCallOutcome::Answered(answer);
        let json = serde_json::to_string(&outcome).map_err(RequestError::internal)?;
        let digest = blake3::hash(json.as_bytes());
        let scheduler = context.scheduler.clone();
        let commit = context.db.transact(move |mut conn| {
            async move { store_answer(&mut conn, &scheduler, id, &json, digest).await.map(TransactionEnd::Commit) }
                .boxed()
        });
        match commit.await? {
            AnswerReceipt::ForWatcher => context.workers.announce_outcome(id, outcome),
            AnswerReceipt::ForNextHolder(attempt) => context.scheduler.run(*attempt),
            AnswerReceipt::Repeated => {}
            AnswerReceipt::TooLate => return Err(call_ended(id)),
        }
        Ok(())
    }
}

/// An answer is taken even after its lease has run out, provided that no server has acted on that yet.
async fn store_answer(
    conn: &mut DbConnection<'_>,
    scheduler: &Scheduler,
    id: CallId,
    outcome_json: &str,
    digest: blake3::Hash,
) -> Result<AnswerReceipt, DbError> {
    let Some(thread) = conn.lock_thread_of_worker_call(id).await? else { return Ok(AnswerReceipt::TooLate) };
    let Some(call) = conn.lock_worker_call(id).await? else { return Ok(AnswerReceipt::TooLate) };
    let digest = &digest.as_bytes()[..];
    if call.status == WorkerCallStatus::Ended {
        let is_repeated = call.answer_digest.as_deref() == Some(digest);
        return Ok(if is_repeated { AnswerReceipt::Repeated } else { AnswerReceipt::TooLate });
    }
    conn.end_worker_call(&call, outcome_json, Some(digest)).await?;
    if thread.is_leased || call.kind == WorkerCallKind::Hook {
        return Ok(AnswerReceipt::ForWatcher);
    }
    conn.make_due_for_outcome(call.thread, call.id).await?;
    Ok(AnswerReceipt::ForNextHolder(Box::new(scheduler.claim(conn, call.thread).await?)))
}
