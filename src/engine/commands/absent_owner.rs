//! Checks an owner's rights where a request without the owner's credential ends a pause: a reviewer's decision, or the
//! callback of a sign-in.
//!
//! The settings tell what a key has now. What a token or a service would state now cannot be known, so that passes.

use super::CommandContext;
use super::key_holders::KeyHolders;
use crate::core::journal::JournalFact;
use crate::core::protocol::{ErrorCode, Execution, Owner, RequestError};
use crate::db::ExecutionRow;
use crate::engine::authorization::check_trusted_values;

/// Refuses an execution that relies on a key's groups or trusted context, unless a key of its owner's could resume it now.
pub(super) async fn check_absent_owner(
    context: &CommandContext,
    owner: &Owner,
    row: &ExecutionRow,
) -> Result<(), RequestError> {
    let recorded = context.db.read().await?.conn().entry(row.thread, row.requested_at).await?;
    let request = match recorded.map(|recorded| recorded.entry.fact) {
        Some(JournalFact::Requested(request)) if request.relies_on_key => request,
        _ => return Ok(()),
    };
    let Execution { id, agent: name, agent_version, .. } = &row.execution;
    // An agent that this node lacks cannot run here, and that has an error of its own.
    let Ok(agent) = context.agents.of_execution(name, *agent_version).await? else { return Ok(()) };
    let KeyHolders { attributes, trusted_names } = &context.key_holders;
    let keys = attributes.get(owner.as_str()).map(Vec::as_slice).unwrap_or_default();
    for of_key in keys {
        let user = owner.clone().with_attributes(of_key.clone()).with_trusted_names(trusted_names.clone());
        let may_continue = context.agents.for_user(&user).check_may_continue(name, *agent_version).await;
        match may_continue.and_then(|()| check_trusted_values(&user, &agent.definition, &request.context)) {
            Err(error) if matches!(error.code, ErrorCode::UnknownAgent | ErrorCode::Forbidden) => {}
            outcome => return outcome,
        }
    }
    let detail = format!(
        "the user who asked no longer has the groups or the trusted context that execution {id} needs; that user or an \
         admin can cancel it"
    );
    Err(RequestError::new(ErrorCode::Forbidden, detail))
}
