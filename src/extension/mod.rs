//! What a program that embeds Holdfast can supply in code. Each is called from behind a door, so none gets round the
//! policy or the journal.
//!
//! The public traits are written with `async fn`, and each has a private twin that can be boxed.

mod backend;
mod middleware;
mod provider;
mod tool;

use std::fmt;
use std::sync::Arc;

pub use backend::{CommandOutput, CommandRequest, Executor, FileBackend, FileEntry};
pub(crate) use backend::{DynBackend, DynExecutor, bounded, caught};
pub(crate) use middleware::{DynMiddleware, Hooks};
pub use middleware::{Middleware, ToolOutput, ToolRequest};
pub(crate) use provider::DynProvider;
pub use provider::{ModelReply, ModelRequest, Provider, ProviderError, TextSink};
use serde_json::{Map, Value};
pub use tool::Tool;

/// Any error of yours.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// On whose behalf your code is called.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scope {
    /// The caller's id of the thread.
    pub thread_id: String,
    /// The id of the execution. Empty for a request to the files API.
    pub execution_id: String,
    /// `None` for the main agent.
    pub subagent_name: Option<String>,
    /// The execution's `context`, which comes from the caller and never from the model.
    pub context: Arc<Map<String, Value>>,
}

/// The parts of one agent that are code.
#[derive(Clone, Default)]
pub(crate) struct Code {
    pub tools: Vec<Tool>,
    pub middleware: Vec<Arc<dyn DynMiddleware>>,
    /// Stands in place of the definition's model, whose other settings still hold.
    pub provider: Option<Arc<dyn DynProvider>>,
    /// Stands behind `/workspace`. The same for all agents of a thread, as the executor is.
    pub backend: Option<Arc<dyn DynBackend>>,
    pub executor: Option<Arc<dyn DynExecutor>>,
}

impl fmt::Debug for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Code").field("tools", &self.tools).finish_non_exhaustive()
    }
}
