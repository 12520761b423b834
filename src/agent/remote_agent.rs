//! The configuration of a subagent that runs on another server.

use std::collections::BTreeMap;
use std::time::Duration;

/// The tools of an agent that has remote subagents. Any other agent may use these names for its own tools.
pub const REMOTE_TOOLS: [&str; 6] = [
    "start_async_task",
    "check_async_task",
    "wait_async_task",
    "update_async_task",
    "cancel_async_task",
    "list_async_tasks",
];

/// An entry of `subagents` that names an agent on another server.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteAgent {
    pub name: String,
    pub description: String,
    pub url: String,
    /// The agent's name on that server, or the id of an assistant.
    pub agent: String,
    /// `None` means that the server is asked which protocol it speaks.
    pub protocol: Option<RemoteProtocol>,
    pub api_key_env: Option<String>,
    /// `${NAME}` in a value stands for that environment variable.
    pub headers: BTreeMap<String, String>,
    /// The timeout of one request.
    pub timeout: Duration,
}

/// The API that a remote subagent's server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteProtocol {
    Holdfast,
    LangGraph,
}
