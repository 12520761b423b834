//! Decides which parts of the store a user reaches through the store's API: the user's own, and those of the user's teams.
//!
//! A team's namespace is that of a store mount which is named by trusted context, in an agent that the user may run.

use super::context::with_user_id;
use super::mounts::{USERS, is_own_namespace, may_mount, store_mounts};
use crate::agent::{NamespaceTemplate, USER_ID};
use crate::core::protocol::{ErrorCode, Owner, RequestError, check_key, check_namespace};
use crate::engine::AgentDirectory;

/// How much of the store a request is about.
#[derive(Clone, Copy, PartialEq)]
enum StoreExtent {
    OneNamespace,
    AllBelow,
}

/// A store mount of a configured agent. Stored agents have no others.
struct ConfiguredStoreMount<'a> {
    namespace: &'a NamespaceTemplate,
    user_may_run_agent: bool,
}

/// Checks a namespace prefix, and that the user may reach the part of the store below it.
pub fn authorize_store_prefix(agents: &AgentDirectory, owner: &Owner, prefix: &[String]) -> Result<(), RequestError> {
    if !prefix.is_empty() {
        check_namespace(prefix).map_err(RequestError::invalid)?;
    }
    authorize(agents, owner, prefix, StoreExtent::AllBelow)
}

/// Checks an item's namespace and key, and that the user may reach the item.
pub fn authorize_store_item(
    agents: &AgentDirectory,
    owner: &Owner,
    namespace: &[String],
    key: &str,
) -> Result<(), RequestError> {
    check_namespace(namespace).and(check_key(key)).map_err(RequestError::invalid)?;
    authorize(agents, owner, namespace, StoreExtent::OneNamespace)
}

fn authorize(
    agents: &AgentDirectory,
    owner: &Owner,
    place: &[String],
    extent: StoreExtent,
) -> Result<(), RequestError> {
    if owner.is_admin() || is_own_namespace(owner, place) || belongs_to_team(agents, owner, place, extent) {
        return Ok(());
    }
    let own = serde_json::json!([USERS, owner.as_str()]);
    let or_team = if owner.trusted_context().is_empty() { "" } else { ", or that your whole team does not share" };
    let detail = format!("only an admin reaches namespaces that do not begin with {own}{or_team}");
    Err(RequestError::new(ErrorCode::Forbidden, detail))
}

fn belongs_to_team(agents: &AgentDirectory, owner: &Owner, place: &[String], extent: StoreExtent) -> bool {
    if owner.trusted_context().is_empty() || place.first().is_none_or(|first| first == USERS) {
        return false;
    }
    let configured = agents.all_configured();
    let mut mounts = Vec::new();
    for agent in &configured {
        let user_may_run_agent = agents.for_user(owner).may_run(agent);
        let namespaces = store_mounts(&agent.definition).map(|(_, namespace)| namespace);
        mounts.extend(namespaces.map(|namespace| ConfiguredStoreMount { namespace, user_may_run_agent }));
    }
    // Below a team's namespace, another mount may keep items that are for only some of the team.
    let keeps_private_items = |team: &NamespaceTemplate, other: &ConfiguredStoreMount| {
        let divides_team =
            |name: &str| (name == USER_ID || owner.is_trusted_name(name)) && !team.names().any(|shared| shared == name);
        other.namespace.depth() > team.depth()
            && other.namespace.may_begin_with(place)
            && (extent == StoreExtent::AllBelow || other.namespace.depth() == place.len())
            && (!other.user_may_run_agent || other.namespace.names().any(divides_team))
    };
    let mut teams = mounts.iter().filter(|it| it.user_may_run_agent && is_team_root(owner, it.namespace, place));
    teams.any(|team| !mounts.iter().any(|other| keeps_private_items(team.namespace, other)))
}

/// Whether the namespace is named by the user's trusted context, and an execution of the user's could have it where `place`
/// begins.
fn is_team_root(owner: &Owner, namespace: &NamespaceTemplate, place: &[String]) -> bool {
    let mut context = namespace.values_in(place);
    context.retain(|name, _| !owner.is_trusted_name(name));
    context.extend(owner.trusted_context().clone());
    let context = with_user_id(owner, context);
    namespace.names().any(|name| owner.trusted_context().contains_key(name))
        && namespace.resolve(&context).is_ok_and(|root| place.starts_with(&root))
        && may_mount(owner, namespace, &context)
}
