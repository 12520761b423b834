//! Keeps users apart where they share something: the store, and the contexts that lead mounts into the store.
//!
//! Threads, executions and idempotency keys need no rule here, since every database query for one names its owner.

use super::agents::ServedAgent;
use crate::agent::{AgentDefinition, MountBacking, NamespaceTemplate, USER_ID};
use crate::core::protocol::{ErrorCode, Metadata, Owner, RequestError, check_key, check_namespace};
use crate::db::ThreadRow;

/// The first segment of each user's own part of the store.
const USERS: &str = "users";

/// Checks a namespace prefix, and that the user may reach the part of the store below it.
pub(super) fn authorize_store_prefix(owner: &Owner, prefix: &[String]) -> Result<(), RequestError> {
    if !prefix.is_empty() {
        check_namespace(prefix).map_err(RequestError::invalid)?;
    }
    if owner.is_admin() || is_own_namespace(owner, prefix) {
        return Ok(());
    }
    let own = serde_json::json!([USERS, owner.as_str()]);
    Err(RequestError::new(
        ErrorCode::Forbidden,
        format!("only an admin reaches namespaces that do not begin with {own}"),
    ))
}

/// Checks an item's namespace and key, and that the user may reach the item.
pub(super) fn authorize_store_item(owner: &Owner, namespace: &[String], key: &str) -> Result<(), RequestError> {
    check_namespace(namespace).and(check_key(key)).map_err(RequestError::invalid)?;
    authorize_store_prefix(owner, namespace)
}

/// Sets `user_id` to the authenticated user, whatever the caller said.
pub(super) fn with_user_id(owner: &Owner, mut context: Metadata) -> Metadata {
    context.extend(owner.name().map(|name| (USER_ID.to_owned(), name.into())));
    context
}

/// Returns the context that an execution runs with, if the agent's schema takes it, its values fit where they
/// are filled in, and the user may use it.
pub(super) fn authorize_context(
    owner: &Owner,
    agent: &ServedAgent,
    mut given: Metadata,
) -> Result<Metadata, RequestError> {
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

fn substitutes_user_id(agent: &ServedAgent) -> bool {
    agent.definition.substitutes(USER_ID) || agent.subagents().any(|subagent| substitutes_user_id(subagent))
}

fn check_context_values(agent: &ServedAgent, context: &Metadata) -> Result<(), String> {
    agent.definition.check_context_values(context)?;
    agent.subagents().try_for_each(|subagent| check_context_values(subagent, context))
}

/// Refuses a context that would lead a mount to another user's items. The context must have its `user_id` set.
pub(super) fn authorize_mounts(owner: &Owner, agent: &AgentDefinition, context: &Metadata) -> Result<(), RequestError> {
    let Some(mount) = forbidden_mount(owner, agent, context) else { return Ok(()) };
    let detail = format!(
        "the context could lead {mount} to another user's part of the store, so only an admin may use this mount; \
         have its namespace begin with [{USERS}, \"{{context.{USER_ID}}}\"]"
    );
    Err(RequestError::new(ErrorCode::Forbidden, detail))
}

/// Clears a thread's stored context if the user may not use it.
///
/// The context may date from before the thread had this owner, the owner had this role, or the agent had these mounts.
/// So it is checked again before it leads to any file.
pub(super) fn reauthorize_thread(owner: &Owner, agent: Option<&AgentDefinition>, mut row: ThreadRow) -> ThreadRow {
    row.context = with_user_id(owner, row.context);
    if agent.is_some_and(|agent| forbidden_mount(owner, agent, &row.context).is_some()) {
        row.context.clear();
    }
    row
}

fn is_own_namespace(owner: &Owner, namespace: &[String]) -> bool {
    matches!(namespace, [first, second, ..] if first == USERS && second == owner.as_str())
}

/// Returns a store mount that this context would lead to where the user may not go.
fn forbidden_mount<'a>(owner: &Owner, agent: &'a AgentDefinition, context: &Metadata) -> Option<&'a str> {
    let is_forbidden = |namespace: &NamespaceTemplate| match namespace.resolve(context) {
        // A namespace without placeholders is one that the operator shares with all users.
        _ if owner.is_admin() || namespace.names().next().is_none() => false,
        Ok(segments) if segments.first().is_some_and(|first| first == USERS) => !is_own_namespace(owner, &segments),
        Ok(_) => !namespace.is_per_user() && namespace.names().any(|name| name != USER_ID),
        Err(_) => false,
    };
    agent.mounts.iter().find_map(|(path, mount)| match &mount.backing {
        MountBacking::Store(namespace) if is_forbidden(namespace) => Some(path.as_str()),
        _ => None,
    })
}
