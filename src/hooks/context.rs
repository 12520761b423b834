//! What hooks need to know about the execution that they run in.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::extension::Scope;
use crate::sandbox::Sandbox;

/// The part of an execution that all hooks of one agent share.
pub struct HookContext {
    /// The name of the main agent.
    pub agent: String,
    /// The sandbox of the agent that the hooks bind.
    pub sandbox: Arc<Sandbox>,
    /// A folder that no agent can see, and that is removed with the thread.
    pub scratch_folder: PathBuf,
    /// The workers of the configured agent, which run the operator's hooks also for its stored agents.
    pub workers: Box<dyn HookWorkers>,
    /// The workers of a stored agent, which run the hooks that it has added.
    pub stored_agents_workers: Box<dyn HookWorkers>,
    pub cancel: CancellationToken,
}

/// The way to an application's workers, which only the engine knows.
pub trait HookWorkers: Send + Sync {
    /// Has a worker run the hook `name`, and returns its answer. The error is the worker's own, or says why none answered.
    fn consult<'a>(
        &'a self,
        name: &'a str,
        event: Value,
        scope: &'a Scope,
        timeout: Duration,
        cancel: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<Value, String>>;
}
