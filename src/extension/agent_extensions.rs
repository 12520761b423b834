//! The set of extensions that one agent has.

use std::fmt;
use std::sync::Arc;

use super::backend::{DynExecutor, DynFileBackend};
use super::middleware::DynMiddleware;
use super::provider::DynProvider;
use super::replay::Replay;
use super::tool::Tool;

/// The parts of one agent that the embedding program supplies in code.
#[derive(Clone, Default)]
pub(crate) struct AgentExtensions {
    pub tools: Vec<Tool>,
    pub middleware: Vec<Arc<dyn DynMiddleware>>,
    /// Replaces the model that the definition names. The other settings of that model still apply.
    pub provider: Option<Arc<dyn DynProvider>>,
    /// Stores the files of `/workspace`. All agents of a thread share the backend and the executor.
    pub backend: Option<Arc<dyn DynFileBackend>>,
    pub executor: Option<Arc<dyn DynExecutor>>,
    /// Set while `holdfast test` runs the agent.
    pub replay: Option<Arc<dyn Replay>>,
}

impl fmt::Debug for AgentExtensions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("AgentExtensions").field("tools", &self.tools).finish_non_exhaustive()
    }
}
