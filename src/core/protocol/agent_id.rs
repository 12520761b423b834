//! The UUID of an agent, for clients that do not know agents by their names.

use uuid::{Uuid, uuid};

/// Clients keep the ids that are derived from this namespace, so it must never change.
const ID_NAMESPACE: Uuid = uuid!("5d1c0f0e-7b56-4c3b-9a4e-6f2d8b71c9a3");

/// The id depends on the agent's name alone, so it is the same on every node and after a restart. A name that is a UUID,
/// in its usual spelling, is its own id.
pub fn agent_id(name: &str) -> Uuid {
    let own = name.parse::<Uuid>().ok().filter(|id| id.to_string() == name);
    own.unwrap_or_else(|| Uuid::new_v5(&ID_NAMESPACE, name.as_bytes()))
}
