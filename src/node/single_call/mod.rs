//! Runs one tool of an agent with no model, no thread and no database.
//!
//! The call passes through the agent's own tool executor and sandbox, so its permissions hold. The caller is the approver.

mod call;
mod outputs;
mod trimmed_agent;

pub use call::{SingleCall, SingleCallResult};
