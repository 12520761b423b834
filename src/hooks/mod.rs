//! Turns an agent's `hooks` into middleware. Each hook is sent an event as JSON, and its answer is applied.
//!
//! [`ServedHooks`] are prepared once for an agent, and are bound to each execution. A hook that fails, takes too long or
//! gives an unreadable answer counts as having denied, so nothing passes a hook that has not seen it.

mod answer;
mod check_command;
mod confined_command;
mod context;
mod failure;
mod hook;
mod messages;
mod middleware;
mod own_files;
mod served;
mod tool_filter;
mod url;

pub use context::{HookContext, HookWorkers};
pub use failure::shorten_hook_output;
pub use served::{AgentMiddleware, HookHost, HookShells, ServedHooks};
