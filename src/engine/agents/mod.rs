//! The agents that this node serves.

mod directory;
mod served;

pub use directory::AgentDirectory;
pub use served::{AgentSetupError, ServedAgent};
