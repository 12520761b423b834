//! Decides which values of a context are the server's to set: `user_id`, and the trusted context.
//!
//! A context that was stored may date from before the thread had this owner, the owner had these attributes, or the agent
//! had these mounts. So it is checked again each time that it is used.

use super::mounts::{authorize_mounts, forbidden_mount};
use crate::agent::{AgentDefinition, USER_ID};
use crate::core::protocol::{ErrorCode, Metadata, Owner, RequestError};
use crate::db::ThreadRow;
use crate::engine::ServedAgent;

/// Sets `user_id` to the authenticated user, whatever the caller said.
pub fn with_user_id(owner: &Owner, mut context: Metadata) -> Metadata {
    context.extend(owner.name().map(|name| (USER_ID.to_owned(), name.into())));
    context
}

/// Refuses a request's context if it sets a trusted name for which the user has no value to put in its place.
pub fn refuse_claims(owner: &Owner, given: &Metadata) -> Result<(), RequestError> {
    let is_missing = |name: &str| owner.is_trusted_name(name) && !owner.trusted_context().contains_key(name);
    let Some((name, _)) = given.iter().find(|(name, value)| !value.is_null() && is_missing(name)) else {
        return Ok(());
    };
    let detail = format!(
        "context.{name:.100} is trusted, so it comes from a key, a token or a service's X-Holdfast-Context, and never \
         from a request's body"
    );
    Err(RequestError::new(ErrorCode::Forbidden, detail))
}

/// Returns the context that an execution runs with, if the agent's schema takes it, its values fit where they
/// are filled in, and the user may use it. `given` is the request's context, or one that was stored.
pub fn authorize_context(owner: &Owner, agent: &ServedAgent, given: Metadata) -> Result<Metadata, RequestError> {
    let mut given = with_trusted_values(owner, &agent.definition, given);
    let checked = match (&agent.definition.context_schema, owner.name()) {
        (None, _) => Ok(given),
        // Without keys, only the caller can say who the user is.
        (Some(schema), None) if given.contains_key(USER_ID) && substitutes_user_id(agent) => {
            schema.with_user_id().check(given)
        }
        (Some(schema), None) => schema.check(given),
        (Some(schema), Some(_)) => {
            given.shift_remove(USER_ID);
            schema.without(USER_ID).check(given)
        }
    };
    let context = with_user_id(owner, checked.map_err(RequestError::invalid)?);
    authorize_mounts(owner, &agent.definition, &context)?;
    check_context_values(agent, &context).map_err(RequestError::invalid)?;
    Ok(context)
}

/// Refuses to let a paused execution go on with a context that its user could not have now.
pub fn authorize_continuation(owner: &Owner, agent: &AgentDefinition, context: Metadata) -> Result<(), RequestError> {
    check_trusted_values(owner, agent, &context)?;
    authorize_mounts(owner, agent, &with_user_id(owner, context))
}

/// Refuses the context of an execution that is under way, if it has a trusted value that the user has lost. The value
/// cannot be replaced, because the context never changes during an execution.
pub fn check_trusted_values(owner: &Owner, agent: &AgentDefinition, context: &Metadata) -> Result<(), RequestError> {
    let current_value =
        |name: &str| owner.trusted_context().get(name).or_else(|| agent.context_schema.as_ref()?.default_of(name));
    let lost = context.iter().find(|(name, value)| owner.is_trusted_name(name) && current_value(name) != Some(*value));
    let Some((name, _)) = lost else { return Ok(()) };
    let detail = format!("the execution has a trusted context.{name:.100} that its user no longer has; cancel it");
    Err(RequestError::new(ErrorCode::Forbidden, detail))
}

/// Brings the trusted values of a thread's stored context up to date, and clears the context if the user may not use it.
pub fn reauthorize_thread(owner: &Owner, agent: Option<&AgentDefinition>, mut row: ThreadRow) -> ThreadRow {
    row.context = with_user_id(owner, row.context);
    if let Some(agent) = agent {
        row.context = with_trusted_values(owner, agent, row.context);
        if forbidden_mount(owner, agent, &row.context).is_some() {
            row.context.clear();
        }
    }
    row
}

/// Gives each trusted name the user's value, or else the schema's default. An agent that has a schema gets only the values
/// that it declares.
fn with_trusted_values(owner: &Owner, agent: &AgentDefinition, mut context: Metadata) -> Metadata {
    let schema = agent.context_schema.as_ref();
    context.retain(|name, _| !owner.is_trusted_name(name));
    let defaults = schema.map(|schema| schema.defaults()).unwrap_or_default();
    context.extend(defaults.into_iter().filter(|(name, _)| owner.is_trusted_name(name)));
    let declared = owner.trusted_context().iter().filter(|(name, _)| schema.is_none_or(|schema| schema.has(name)));
    context.extend(declared.map(|(name, value)| (name.clone(), value.clone())));
    context
}

fn substitutes_user_id(agent: &ServedAgent) -> bool {
    agent.definition.substitutes(USER_ID) || agent.subagents().any(|subagent| substitutes_user_id(subagent))
}

fn check_context_values(agent: &ServedAgent, context: &Metadata) -> Result<(), String> {
    agent.definition.check_context_values(context)?;
    agent.subagents().try_for_each(|subagent| check_context_values(subagent, context))
}
