//! What the journal records about an execution as a whole: its request, its setup and its outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::budget::ExecutionBudget;
use super::files::ChunkedContent;
use crate::core::protocol::{ConversationTurn, ExecutionError, Metadata, Tenant};

/// What a caller asked an execution to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExecutionRequest {
    pub agent: String,
    /// Present if `agent` was made over the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_agent: Option<StoredAgentVersion>,
    pub input: Vec<InputTurn>,
    /// The files to write when the execution starts, by agent path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, ChunkedContent>,
    /// The values that fill the placeholders in the agent's store mounts.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub context: Metadata,
    /// Whether an execution that pauses ahead of this execution is cancelled, rather than waited for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drops_pauses: bool,
    /// The caller's limits, which apply in addition to the agent's limits.
    #[serde(default, skip_serializing_if = "ExecutionBudget::is_unlimited")]
    pub budget: ExecutionBudget,
    /// Whether the user had groups or trusted context from a key, so that the settings tell whether the user still has them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub relies_on_key: bool,
    #[serde(default, skip_serializing_if = "Tenant::is_empty")]
    pub tenant: Tenant,
}

impl ExecutionRequest {
    /// Returns the name of the configured agent that a node must have in order to run the execution.
    pub fn configured_agent(&self) -> &str {
        self.stored_agent.as_ref().map_or(&self.agent, |stored| &stored.template)
    }
}

/// The version of a stored agent that an execution runs with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredAgentVersion {
    pub version: i64,
    /// The name of the configured agent that this version uses.
    pub template: String,
}

/// A message that a caller sent, with the id that it has among the thread's messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputTurn {
    pub id: String,
    pub turn: Arc<ConversationTurn>,
}

/// The settings that are fixed when an agent begins, and so stay the same through pauses and restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentSetup {
    /// The system prompt, without the part that depends on the node.
    pub instructions: String,
    pub max_steps: u32,
    pub topology: MountTopology,
    /// The agent's limits. The main agent's limits apply to the whole execution.
    #[serde(default, skip_serializing_if = "ExecutionBudget::is_unlimited")]
    pub budget: ExecutionBudget,
    /// Whether the agent's answer counts only once its `before_stop` hooks have passed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checks_answer: bool,
}

/// Where each of an agent's mounts points, by the mount's agent path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MountTopology(pub BTreeMap<String, MountLocation>);

impl MountTopology {
    /// Returns the agent paths of the staged mounts.
    pub fn staged_mounts(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(_, location)| matches!(location, MountLocation::Staged(_)))
            .map(|(path, _)| path.as_str())
    }

    /// Returns the path of a mount that `current` lacks or points elsewhere. A mount that was added is not a change.
    pub fn first_changed_mount(&self, current: &Self) -> Option<&str> {
        self.0.iter().find(|(path, location)| current.0.get(*path) != Some(location)).map(|(path, _)| path.as_str())
    }
}

/// Where the files of a mount are kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MountLocation {
    /// The files belong to the thread.
    Thread,
    /// The files are in this namespace of the store.
    Store(Vec<String>),
    /// The files are in this folder of the host.
    Host(String),
    /// The files are in the embedding program's file backend.
    Backend,
    /// The files belong to the thread, and are its copy of this folder of the host.
    Staged(String),
}

impl MountLocation {
    /// Returns whether the files are the thread's own, and so have checkpoints.
    pub fn is_checkpointed(&self) -> bool {
        matches!(self, Self::Thread | Self::Staged(_))
    }
}

/// How an execution or a subagent's task ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecutionOutcome {
    Completed {
        output: String,
        /// The output as JSON, if the agent has a `response_format`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        structured: Option<Value>,
    },
    Failed {
        error: ExecutionError,
    },
    Cancelled {},
}
