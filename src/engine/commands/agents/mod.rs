//! Changes the agents that are served.

mod current_version;
mod put;
mod reload;
mod uploads;

pub use current_version::{DeleteAgent, SetAgentVersion};
pub use put::{PutAgent, SavedAgent};
pub use reload::ReloadAgents;
