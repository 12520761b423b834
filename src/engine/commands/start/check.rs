//! Tries a start without making it.

use super::validated::ValidatedRequest;
use crate::core::protocol::{Owner, RequestError, StartRequest};
use crate::engine::commands::{Command, CommandContext};
use crate::files::TreeUsage;
use crate::task::run_blocking;

/// Checks a request as far as is possible without starting it, and changes nothing.
///
/// It is for a caller that must know beforehand: one that is about to cancel other executions, or that stores the request
/// in a schedule.
pub struct CheckStart {
    pub owner: Owner,
    pub request: StartRequest,
    pub allow_empty_input: bool,
}

/// The names that a request resolves to.
pub struct CheckedStart {
    pub agent: String,
    /// The name of the webhook's destination.
    pub webhook: Option<String>,
}

impl Command for CheckStart {
    type Output = CheckedStart;

    async fn execute(self, context: &CommandContext) -> Result<CheckedStart, RequestError> {
        let Self { owner, request, allow_empty_input } = self;
        let request = run_blocking(move || ValidatedRequest::of(request, None, allow_empty_input)).await?;
        let thread = context.queries.threads.find_row(&owner, &request.thread_id).await?;
        let thread_agent = thread.as_ref().and_then(|row| row.thread.agent.as_deref());
        let name = request.agent.as_deref().or(thread_agent);
        let agent = context.agents.for_user(&owner).choose(name, request.agent_version).await?;
        let name = &agent.definition.name;
        let webhook = request.webhook.as_deref().map(|given| context.outbox.resolve(given, name)).transpose()?;
        let given_context = request.context.clone().or(thread.map(|row| row.context)).unwrap_or_default();
        // The thread's files may change before the start, so only the request's own files count against the quota here.
        request.for_agent(&owner, &agent, given_context, context.contents.options().quota, &TreeUsage::default())?;
        context.secrets.read_for_needs(&owner, &agent.secret_needs).await?;
        Ok(CheckedStart { agent: name.clone(), webhook: webhook.map(str::to_owned) })
    }
}
