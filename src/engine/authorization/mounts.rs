//! Decides where in the store a context may lead a user's mounts.

use crate::agent::{AgentDefinition, MountBacking, NamespaceTemplate, USER_ID};
use crate::core::journal::MountTopology;
use crate::core::protocol::{ErrorCode, Metadata, Owner, RequestError};

/// The first segment of each user's own part of the store.
pub const USERS: &str = "users";

pub fn is_own_namespace(owner: &Owner, namespace: &[String]) -> bool {
    matches!(namespace, [first, second, ..] if first == USERS && second == owner.as_str())
}

/// Returns the path and the namespace of each of the agent's store mounts.
pub fn store_mounts(agent: &AgentDefinition) -> impl Iterator<Item = (&str, &NamespaceTemplate)> {
    agent.mounts.iter().filter_map(|(path, mount)| match &mount.backing {
        MountBacking::Store(namespace) => Some((path.as_str(), namespace)),
        _ => None,
    })
}

/// Refuses a context that would lead a mount to the items of another user or team. The context must have its `user_id` set.
pub fn authorize_mounts(owner: &Owner, agent: &AgentDefinition, context: &Metadata) -> Result<(), RequestError> {
    authorize_added_mounts(owner, agent, context, &MountTopology::default())
}

/// Like [`authorize_mounts`], for only those mounts that are not among the `known` ones.
pub fn authorize_added_mounts(
    owner: &Owner,
    agent: &AgentDefinition,
    context: &Metadata,
    known: &MountTopology,
) -> Result<(), RequestError> {
    let mut added = store_mounts(agent).filter(|(path, _)| !known.0.contains_key(*path));
    let Some((mount, _)) = added.find(|(_, namespace)| !may_mount(owner, namespace, context)) else { return Ok(()) };
    let detail = format!(
        "the context could lead {mount} to another user's part of the store, so only an admin may use this mount; \
         have its namespace begin with [{USERS}, \"{{context.{USER_ID}}}\"], or name it by the user's trusted context"
    );
    Err(RequestError::new(ErrorCode::Forbidden, detail))
}

/// Returns a store mount that this context would lead to where the user may not go.
pub fn forbidden_mount<'a>(owner: &Owner, agent: &'a AgentDefinition, context: &Metadata) -> Option<&'a str> {
    store_mounts(agent).find(|(_, namespace)| !may_mount(owner, namespace, context)).map(|(path, _)| path)
}

/// Whether the user may have a mount where this context leads it.
pub fn may_mount(owner: &Owner, namespace: &NamespaceTemplate, context: &Metadata) -> bool {
    // A namespace without placeholders is one that the operator shares with all users.
    if owner.is_admin() || namespace.names().next().is_none() {
        return true;
    }
    let is_vouched_for = |name: &str| {
        name == USER_ID || owner.trusted_context().get(name).is_some_and(|value| context.get(name) == Some(value))
    };
    match namespace.resolve(context) {
        Ok(segments) if segments.first().is_some_and(|first| first == USERS) => is_own_namespace(owner, &segments),
        Ok(_) => {
            namespace.names().all(is_vouched_for)
                || namespace.names().any(|name| is_vouched_for(name) && namespace.has_whole_segment(name))
        }
        // Such a mount leads nowhere.
        Err(_) => true,
    }
}
