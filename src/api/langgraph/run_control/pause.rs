//! Finds the pause that a client's command answers.

use std::time::Duration;

use crate::core::protocol::{ErrorCode, Execution, ExecutionStatus, JournalPosition, Owner, RequestError, ThreadId};
use crate::engine::Engine;

/// Returns the thread's paused execution. A checkpoint, if one is given, must not be older than the pause.
pub async fn find_paused_execution(
    engine: &Engine,
    owner: &Owner,
    thread: &ThreadId,
    checkpoint: Option<&str>,
) -> Result<Execution, RequestError> {
    let not_paused = |why: &str| RequestError::new(ErrorCode::NotInterrupted, format!("thread {thread} {why}"));
    let seen = engine.threads().locate(owner, thread, checkpoint).await?;
    let Some(active) = engine.executions().unfinished(seen).await?.first().copied() else {
        return Err(not_paused("is not paused"));
    };
    let execution = engine.executions().get(owner, active.id, Duration::ZERO).await?;
    if execution.status != ExecutionStatus::Interrupted {
        return Err(not_paused("is not paused"));
    }
    let paused_at = execution.checkpoint_id.as_deref().and_then(JournalPosition::from_checkpoint_id);
    if checkpoint.is_some() && paused_at.is_some_and(|paused_at| seen.position() < paused_at) {
        return Err(not_paused("has paused anew since that checkpoint"));
    }
    Ok(execution)
}
