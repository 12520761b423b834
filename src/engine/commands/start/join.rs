//! Finds the execution that a request with `on_busy: join` repeats.

use super::validated::ValidatedRequest;
use crate::core::journal::{ExecutionRequest, JournalFact};
use crate::core::protocol::{ExecutionId, ExecutionStatus, Owner, RequestError};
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
        ExecutionStatus::Completed | ExecutionStatus::Failed => context.unreported.contains(&last.execution),
        ExecutionStatus::Cancelled => false,
    };
    if !may_join {
        return Ok(None);
    }
    let entry = conn.entry(thread.key, last.requested_at).await?;
    let Some(JournalFact::Requested(earlier)) = entry.map(|recorded| recorded.entry.fact) else { return Ok(None) };
    let given_context = request.context.clone().unwrap_or_else(|| thread.context.clone());
    let is_repeat = earlier.agent == agent.definition.name
        && request.agent_version.is_none_or(|version| Some(version) == last.execution.agent_version)
        && earlier.context == authorize_context(owner, agent, given_context)?
        && has_same_input(&earlier, request);
    Ok(is_repeat.then_some(last.execution.id))
}

/// The messages' ids are not compared, because the server makes up those that a request leaves out.
fn has_same_input(earlier: &ExecutionRequest, request: &ValidatedRequest) -> bool {
    let files = &request.files.contents;
    earlier.input.iter().map(|message| &message.turn).eq(request.input.iter().map(|message| &message.turn))
        && earlier.files.len() == files.len()
        && files.iter().all(|(path, content)| earlier.files.get(path.as_str()) == Some(content))
}
