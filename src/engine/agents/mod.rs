//! The agents that this node serves.

mod directory;
mod seed;
mod served;

pub use directory::AgentDirectory;
pub use served::{AgentSetupError, ServedAgent};
