//! The identity of a call, and the calls that an application's workers claim, run and answer.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;
use uuid::{Uuid, Version};

use super::{ExecutionId, JournalPosition, Metadata, ToolArgs};

/// Names one call in the whole database, and stays the same after a crash. So it serves as an idempotency key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = Uuid)]
pub struct CallId(pub Uuid);

impl CallId {
    /// `reply` is the position of the reply that made the call. A fork or a rewind never goes on with an open call, so
    /// every call that runs afterwards belongs to another execution.
    pub fn of_tool_call(execution: ExecutionId, reply: JournalPosition, tool_call_id: &str) -> Self {
        Self(Uuid::new_v5(&execution.0, format!("{}/{tool_call_id}", reply.0).as_bytes()))
    }

    /// Returns the id for a call that is never made twice under one id, such as a hook's.
    pub fn random() -> Self {
        Self(Uuid::new_v5(&Uuid::new_v4(), &[]))
    }

    /// Returns `None` if no call can ever have had this id.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().filter(|id: &Uuid| id.get_version() == Some(Version::Sha1)).map(Self)
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Whether a worker is to run a tool or a hook.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WorkerCallKind {
    Tool,
    Hook,
}

// A call is stored in this form until it ends, so its JSON may gain optional fields but never change.
/// A call that a worker has claimed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerCall {
    pub id: CallId,
    pub kind: WorkerCallKind,
    /// The name of the tool or the hook.
    pub name: String,
    /// A tool's arguments, which fit its schema, or a hook's event.
    #[schema(value_type = HashMap<String, Value>)]
    pub args: ToolArgs,
    /// The user whose thread this is. Null on a server without keys.
    #[schema(required = true)]
    pub user: Option<String>,
    pub thread_id: String,
    pub execution_id: ExecutionId,
    /// The execution's `context`.
    #[schema(value_type = HashMap<String, Value>)]
    pub context: Metadata,
    /// The claim ends unless a heartbeat or the result comes within this time.
    pub lease_seconds: f64,
    /// How often the call has been claimed, counting this claim.
    pub attempt: i64,
    /// Null for the main agent.
    #[schema(required = true)]
    pub subagent_name: Option<String>,
}

/// What a worker says about a call that it has run. This type is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerAnswer {
    Content(Value),
    Error(String),
}

/// How a worker's call ended. This type is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerCallOutcome {
    Answered(WorkerAnswer),
    /// The call's last claim was not renewed, and the call is not given out again.
    WorkerLost {},
    TimedOut {
        timeout_ms: i64,
        may_have_begun: bool,
    },
    /// The call's execution ended first.
    Withdrawn {
        may_have_begun: bool,
    },
}
