//! The tools and agents that a file can ask for by name. A name or an alias stands for at most one entry, and a
//! registration that fails changes nothing.

mod agents;
mod bundled;
mod entries;
mod options;
mod registration;
mod registries;
mod standalone;

pub use agents::{AgentEntry, WORKSPACE_AGENT};
pub use registries::AgentRegistries;
