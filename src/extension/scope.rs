//! The two types that every kind of extension uses.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::core::protocol::FrameId;
use crate::secret_values::UserSecrets;

/// Any error that your code returns.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Identifies the thread, the execution and the agent on whose behalf your code is called.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scope {
    /// The user whose thread this is, or `None` on a server without keys.
    pub user: Option<String>,
    /// The id that the caller gave the thread.
    pub thread_id: String,
    /// The id of the execution. It is empty during a request to the files API.
    pub execution_id: String,
    /// The name of the subagent, or `None` for the main agent.
    pub subagent_name: Option<String>,
    /// The execution's `context`, which comes from the caller and never from the model.
    pub context: Arc<Map<String, Value>>,
    /// During a tool call, the id of that call. It is unique in the database and the same after a crash, so it serves
    /// as an idempotency key.
    pub call_id: Option<String>,
    /// The user's own secrets that the agent names. No extension can read them.
    pub(crate) user_secrets: UserSecrets,
    /// In a request to a model, the agent whose next step is asked for. A request for a summary has none.
    pub(crate) step_of: Option<FrameId>,
}
