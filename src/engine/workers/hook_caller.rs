//! Puts a hook before the workers, and waits for its answer.
//!
//! A hook runs again after a crash, so the journal knows nothing of it, and its row goes when the wait ends.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::dispatcher::WorkerDispatcher;
use crate::core::machine::DueWork;
use crate::core::protocol::{CallId, ExecutionId, ToolArgs, WorkerAnswer, WorkerCallKind, WorkerCallOutcome};
use crate::db::{Db, DbError, NewWorkerCall, ThreadKey, TransactionEnd, retry_until_available};
use crate::extension::Scope;
use crate::hooks::HookWorkers;

/// Runs the worker hooks of one execution.
#[derive(Clone)]
pub struct WorkerHookCaller {
    pub dispatcher: Arc<WorkerDispatcher>,
    pub thread: ThreadKey,
    pub execution: ExecutionId,
    /// The name of the main agent or of its template, whichever declares the hooks.
    pub agent: String,
}

/// Deletes a hook's row when it is dropped, however the wait has ended.
struct HookRowGuard {
    db: Arc<Db>,
    id: CallId,
}

impl HookWorkers for WorkerHookCaller {
    fn consult<'a>(
        &'a self,
        name: &'a str,
        event: Value,
        scope: &'a Scope,
        timeout: Duration,
        cancel: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<Value, String>> {
        self.call(name, event, scope, timeout, cancel).boxed()
    }
}

impl WorkerHookCaller {
    /// Runs the worker hook `name` on an event, which is a JSON object. Returns the worker's `content`. The error is the
    /// worker's `error`, or else says why there is no answer. Dropping the future withdraws the call.
    async fn call(
        &self,
        name: &str,
        event: Value,
        scope: &Scope,
        timeout: Duration,
        cancel: &CancellationToken,
    ) -> Result<Value, String> {
        let Value::Object(event) = event else { return Err("a hook's event must be a JSON object".into()) };
        let too_late = || format!("no worker answered the hook `{name}` within {} s", timeout.as_secs_f64());
        let stopped = || format!("the hook `{name}` was stopped");
        let wait = async {
            self.dispatcher
                .check_reachable()
                .await
                .map_err(|why| format!("the hook `{name}` needs a worker, and {why}"))?;
            let outcome = tokio::time::timeout(timeout, self.queue_and_wait(name, event, scope, timeout)).await;
            outcome.map_err(|_| too_late())?.map_err(|error| {
                warn!(%error, name, "cannot queue a hook");
                format!("the hook `{name}` could not be queued; the server's log has the cause")
            })
        };
        match cancel.run_until_cancelled(wait).await.ok_or_else(stopped)?? {
            WorkerCallOutcome::Answered(WorkerAnswer::Content(content)) => Ok(content),
            WorkerCallOutcome::Answered(WorkerAnswer::Error(error)) => Err(error),
            WorkerCallOutcome::WorkerLost {} => {
                Err(format!("the workers that ran the hook `{name}` stopped answering"))
            }
            WorkerCallOutcome::TimedOut { .. } => Err(too_late()),
            WorkerCallOutcome::Withdrawn { .. } => Err(stopped()),
        }
    }

    async fn queue_and_wait(
        &self,
        name: &str,
        event: ToolArgs,
        scope: &Scope,
        timeout: Duration,
    ) -> Result<WorkerCallOutcome, DbError> {
        let Self { dispatcher, thread, execution, agent } = self;
        let id = CallId::random();
        let call = dispatcher.describe_call(id, WorkerCallKind::Hook, name, event, *execution, scope);
        let mut new = NewWorkerCall { call, agent: agent.clone(), timeout, idempotent: true, claim: None };
        let mut watch = dispatcher.watch_outcomes();
        watch.add(id);
        let _row = HookRowGuard { db: dispatcher.db.clone(), id };
        let offer = dispatcher.offer(&mut new);
        let new = Arc::new(new);
        if !retry_until_available(|| insert_once(&dispatcher.db, *thread, new.clone())).await? {
            return Ok(WorkerCallOutcome::Withdrawn { may_have_begun: false });
        }
        dispatcher.publish(offer);
        let (_, outcome) = watch.next().await;
        Ok(outcome)
    }
}

/// Returns false if the thread has been deleted. This may be repeated after an error.
async fn insert_once(db: &Db, thread: ThreadKey, new: Arc<NewWorkerCall>) -> Result<bool, DbError> {
    let commit = db.transact(move |mut conn| {
        async move {
            let has_thread = conn.lock_thread_by_key(thread).await?;
            if has_thread && conn.lock_worker_call(new.call.id).await?.is_none() {
                conn.insert_worker_call(thread, &new, &DueWork::Nothing).await?;
            }
            Ok(TransactionEnd::Commit(has_thread))
        }
        .boxed()
    });
    commit.await
}

impl Drop for HookRowGuard {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let db = self.db.clone();
        let id = self.id;
        runtime.spawn(async move {
            // After a failure, the row goes some time after its time-out.
            let delete = db.transact(move |mut conn| {
                async move { conn.delete_hook_call(id).await.map(TransactionEnd::Commit) }.boxed()
            });
            let _ = delete.await;
        });
    }
}
