//! The agents that this node serves: those that the operator has configured, and the stored agents that are made from
//! them over the API.

mod configured;
mod directory;
mod seed;
mod served;
mod skill_folders;
mod user_agents;

pub use configured::ConfiguredAgent;
pub use directory::AgentDirectory;
pub use served::{AgentSetupError, ServedAgent};
pub(super) use skill_folders::{NewSkills, install_skills};
