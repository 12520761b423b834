//! Clients for the servers that run remote subagents: another Holdfast, or a LangGraph server.
//!
//! A task is a thread on the other server, and its state is the state of that thread's last run, so nothing is stored
//! here. Every request that changes a task is idempotent: repeating it with the same [`RemoteTaskMessage`] changes
//! nothing more.

mod client;
mod error;
mod holdfast;
mod http;
mod id;
mod json;
mod langgraph;
mod task;

pub use self::client::RemoteAgentClient;
pub use self::error::RemoteAgentError;
pub use self::id::{MAX_TASK_DEPTH, new_task_id, task_depth_of};
pub use self::task::{RemoteTaskMessage, RemoteTaskState, RemoteTaskStatus};
