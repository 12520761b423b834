//! Finds the execution that a request with `on_busy: join` repeats.

use super::validated::ValidatedRequest;
use crate::core::journal::ExecutionRequest;
use crate::core::protocol::{ExecutionId, ExecutionStatus, Metadata, Owner, RequestError, ThreadId};
use crate::db::{DbConnection, ExecutionFilter, ThreadRow};
use crate::engine::ServedAgent;
use crate::engine::authorization::authorize_context;
use crate::engine::commands::CommandContext;

/// Returns the thread's last execution, if `request` asks for the same work and the caller cannot have seen that work end.
pub(super) async fn repeated_execution(
    context: &CommandContext,
    conn: &mut DbConnection<'_>,
    owner: &Owner,
    thread: &ThreadRow,
    agent: &ServedAgent,
    request: &ValidatedRequest,
) -> Result<Option<ExecutionId>, RequestError> {
    let filter = ExecutionFilter { thread: Some(thread.key), ..ExecutionFilter::default() };
    let Some(last) = conn.executions(owner, filter, i64::MAX, 1).await?.pop() else { return Ok(None) };
    let may_join = match last.execution.status {
        ExecutionStatus::Queued | ExecutionStatus::Running | ExecutionStatus::Interrupted => !last.cancelling,
        ExecutionStatus::Completed | ExecutionStatus::Failed => context.unreported.contains(last.execution.id),
        ExecutionStatus::Cancelled => false,
    };
    if !may_join {
        return Ok(None);
    }
    let Some(earlier) = conn.execution_request(thread.key, last.requested_at).await? else { return Ok(None) };
    let given_context = match &request.context {
        Some(given) => given.clone(),
        None if request.thread_id == thread.thread.id => thread.context.clone(),
        None => Metadata::new(),
    };
    let is_repeat = earlier.agent == agent.definition.name
        && request.agent_version.is_none_or(|version| Some(version) == last.execution.agent_version)
        && earlier.context == authorize_context(owner, agent, given_context)?
        && has_same_input(&earlier, request);
    Ok(is_repeat.then_some(last.execution.id))
}

/// Returns the thread in which a program that has crashed began this same request, if it did not name that thread.
pub(super) async fn unnamed_thread_to_join(
    context: &CommandContext,
    owner: &Owner,
    request: &ValidatedRequest,
) -> Result<Option<ThreadId>, RequestError> {
    let candidates = context.unreported.unnamed_threads(owner);
    if candidates.is_empty() {
        return Ok(None);
    }
    let Ok(agent) = context.agents.for_user(owner).default_agent() else { return Ok(None) };
    let mut reader = context.db.read().await?;
    let mut conn = reader.conn();
    if conn.thread(owner, &request.thread_id).await?.is_some() {
        return Ok(None);
    }
    for id in candidates {
        if let Some(thread) = conn.thread(owner, &id).await?
            && let Some(earlier) = repeated_execution(context, &mut conn, owner, &thread, &agent, request).await?
            && context.unreported.reserve(earlier)
        {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// The messages' ids are not compared, because the server makes up those that a request leaves out.
fn has_same_input(earlier: &ExecutionRequest, request: &ValidatedRequest) -> bool {
    let files = &request.files.contents;
    earlier.input.iter().map(|message| &message.turn).eq(request.input.iter().map(|message| &message.turn))
        && earlier.files.len() == files.len()
        && files.iter().all(|(path, content)| earlier.files.get(path.as_str()) == Some(content))
}
