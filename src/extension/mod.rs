//! The parts of an agent that an embedding program can supply in code.
//!
//! Holdfast calls each extension from within its own entry points for models, tools and the sandbox, so no extension
//! can bypass the policy or the journal.
//!
//! The public traits can be implemented with `async fn`. Each has a private `Dyn*` counterpart that returns boxed
//! futures, so that it can be stored as a trait object.

mod agent_extensions;
mod backend;
mod middleware;
mod provider;
mod replay;
mod scope;
mod tool;

pub(crate) use agent_extensions::AgentExtensions;
pub use backend::{CommandOutput, CommandRequest, Executor, FileBackend, FileEntry};
pub(crate) use backend::{DynExecutor, DynFileBackend, catch_failure, catch_failure_with_timeout};
pub(crate) use middleware::{DynMiddleware, MiddlewareChain};
pub use middleware::{Middleware, ToolDecision, ToolOutput, ToolRequest};
pub(crate) use provider::DynProvider;
pub use provider::{ModelReply, ModelRequest, Provider, ProviderError, TextSink};
pub(crate) use replay::{Replay, ReplayedAnswer, ReplayedFile};
pub use scope::{BoxError, Scope};
pub use tool::Tool;
