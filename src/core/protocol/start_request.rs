//! The request that starts an execution. Every API translates its own request into this type.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Binary, InputMessage, Metadata, TextOr, ThreadId};

/// `input` is the user's text, or messages that end with one of the user's or with a tool's result.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StartRequest {
    // This field has no doc comment, because with a description utoipa would also require it to be an object.
    #[schema(inline)]
    pub input: TextOr<Vec<InputMessage>>,
    /// It may be left out where the thread has one, or only one is served.
    pub agent: Option<String>,
    /// For an agent that was made over the API. The default is its current version.
    #[schema(minimum = 1)]
    pub agent_version: Option<i64>,
    /// The thread is made on first use. Without an id, a new one is.
    pub thread_id: Option<ThreadId>,
    /// By agent path. They are written when the execution starts.
    #[schema(inline)]
    pub files: Option<BTreeMap<String, TextOr<Binary>>>,
    /// Values for the agent's prompt, headers, tools and store mounts. Without it, that of the thread's last request
    /// holds. On a server with keys, `user_id` is always the authenticated user.
    #[schema(value_type = Option<Object>)]
    pub context: Option<Metadata>,
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
    pub on_busy: Option<OnBusy>,
    pub limits: Option<Limits>,
    /// The name or the URL of a destination that the operator configured, to be told when it pauses or ends.
    pub webhook: Option<String>,
}

impl StartRequest {
    /// Returns a request that has nothing but its input.
    pub fn new(input: TextOr<Vec<InputMessage>>) -> Self {
        Self {
            input,
            agent: None,
            agent_version: None,
            thread_id: None,
            files: None,
            context: None,
            metadata: None,
            on_busy: None,
            limits: None,
            webhook: None,
        }
    }
}

/// What to do where the thread has an active execution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnBusy {
    /// Answer 409.
    #[default]
    Reject,
    /// Run after those before.
    Enqueue,
    /// Cancel those before, and then run.
    Interrupt,
    /// Give the input to the active one, which reads it before its next model call.
    Steer,
    /// Answer with the unfinished one that has the same input, files and context. If there is none, answer 409.
    Join,
}

/// Limits for one execution, its subagents included. Each may be below the agent's, and not above it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Input and output, over all its model calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub max_tokens: Option<u64>,
    /// From its start, less the time that it waits for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    pub max_seconds: Option<f64>,
    /// US dollars, over all its model calls. Every model of the agent must have a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.000001)]
    pub max_cost: Option<f64>,
}
