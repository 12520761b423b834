//! Cancels runs, rolls them back, and deletes them.

use std::time::Duration;

use serde::Deserialize;
use uuid::Uuid;

use crate::api::langgraph::history::ThreadStateReader;
use crate::core::protocol::{ErrorCode, ExecutionId, ExecutionRun, Owner, RequestError, ThreadId};
use crate::engine::Engine;
use crate::engine::commands::{Cancel, CancelRun, DeleteRuns, Rewind};
use crate::engine::queries::{RunRecord, ThreadPosition};
use crate::task::join_task;

/// A cancel takes moments, unless the thread's lease holder has died and the lease has to run out.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(60);

/// What a client wants done with a run that it cancels.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CancelAction {
    #[default]
    Interrupt,
    /// The thread also goes back to its state before the run, and the run is deleted.
    Rollback,
}

pub(super) fn thread_busy(thread: &ThreadId, why: &str) -> RequestError {
    RequestError::new(ErrorCode::ThreadBusy, format!("thread {thread} is busy: {why}"))
}

/// Cancels a run. With `wait`, it returns only when the run has ended. A rollback always waits.
pub async fn cancel_run(
    engine: &Engine,
    owner: &Owner,
    run: &ExecutionRun,
    action: CancelAction,
    wait: bool,
) -> Result<(), RequestError> {
    match action {
        // A rollback takes several commands, and must not stop between them if the client disconnects.
        CancelAction::Rollback => join_task(tokio::spawn(roll_back(engine.clone(), owner.clone(), run.id))).await,
        CancelAction::Interrupt => {
            let was_unfinished = engine.execute(CancelRun { owner: owner.clone(), run: run.id }).await?;
            if was_unfinished && wait {
                wait_until_cancelled(engine, owner, run.execution).await?;
            }
            Ok(())
        }
    }
}

/// Cancels the chosen runs among those that are pending or running, on one thread or on all of the owner's threads.
pub async fn cancel_runs(
    engine: &Engine,
    owner: &Owner,
    thread: Option<&ThreadId>,
    action: CancelAction,
    is_chosen: impl Fn(&ExecutionRun) -> bool,
) -> Result<(), RequestError> {
    // The newest run is cancelled first, so that no run starts when the run ahead of it ends.
    for record in engine.runs().unfinished(owner, thread).await?.iter().rev() {
        if is_chosen(record.run()) {
            cancel_run(engine, owner, record.run(), action, false).await?;
        }
    }
    Ok(())
}

/// Takes a run that has ended off the lists. What the run did stays in its thread.
pub async fn delete_run(engine: &Engine, record: RunRecord) -> Result<(), RequestError> {
    if !record.run().status.has_ended() {
        return Err(thread_busy(&record.run().thread_id, "cancel the run before deleting it"));
    }
    engine.execute(DeleteRuns(vec![record])).await
}

/// Cancels all of a thread's unfinished executions and waits for their ends, so that the thread can be rewound.
///
/// Without `force`, the only executions that may be cancelled are those paused in a run of this API.
pub(super) async fn cancel_before_rewind(
    engine: &Engine,
    owner: &Owner,
    id: &ThreadId,
    thread: ThreadPosition,
    force: bool,
) -> Result<(), RequestError> {
    let unfinished = engine.executions().unfinished(thread).await?;
    if !force {
        for execution in unfinished.iter().filter(|execution| !execution.cancelling) {
            if engine.executions().get(owner, execution.id, Duration::ZERO).await?.status.is_queued_or_running() {
                return Err(thread_busy(id, "cancel its run before going back to an earlier checkpoint"));
            }
            if !engine.runs().labelled_executions(thread).await?.contains(&execution.id) {
                return Err(thread_busy(id, "it was paused through another API; answer or cancel that first"));
            }
        }
    }
    // The newest execution is cancelled first, so that no execution starts when the execution ahead of it ends.
    for execution in unfinished.iter().rev() {
        engine.execute(Cancel { owner: owner.clone(), execution: execution.id }).await?;
    }
    for execution in unfinished {
        wait_until_cancelled(engine, owner, execution.id).await?;
    }
    Ok(())
}

/// Waits for the end of an execution that has been asked to stop.
async fn wait_until_cancelled(engine: &Engine, owner: &Owner, id: ExecutionId) -> Result<(), RequestError> {
    if engine.executions().get(owner, id, CANCEL_TIMEOUT).await?.status.has_ended() {
        return Ok(());
    }
    Err(RequestError::new(ErrorCode::Unavailable, format!("execution {id} is still stopping; try again")))
}

/// Cancels a run, takes its thread back to the state before the run, and deletes the run.
async fn roll_back(engine: Engine, owner: Owner, id: Uuid) -> Result<(), RequestError> {
    let record = engine.runs().get(&owner, id).await?;
    let execution = record.run().execution;
    let thread_id = &record.run().thread_id;
    let unfinished = engine.executions().unfinished(record.thread_head()).await?;
    if unfinished.len() > 1 && unfinished[0].id == execution {
        return Err(thread_busy(thread_id, "other runs wait behind this one; cancel them first"));
    }
    if !engine.execute(CancelRun { owner: owner.clone(), run: id }).await? {
        let detail = format!("run {id} has ended; to undo it, begin a run from an earlier checkpoint");
        return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
    }
    wait_until_cancelled(&engine, &owner, execution).await?;

    let head = engine.threads().locate(&owner, thread_id, None).await?;
    let reader = ThreadStateReader::load(&engine, &owner, thread_id, head).await?;
    if let Some(target) = reader.history.main.position_before_run(execution, record.began_at()) {
        engine.execute(Rewind { owner, thread_id: thread_id.clone(), checkpoint_id: target.checkpoint_id() }).await?;
    }
    engine.execute(DeleteRuns(vec![record])).await
}
