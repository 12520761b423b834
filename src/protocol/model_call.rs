//! What is recorded of each request to a model.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Timestamp;

/// Tokens, as the provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Usage {
    /// All of the prompt, whether or not it came from the provider's cache.
    pub input_tokens: u64,
    /// All of the reply.
    pub output_tokens: u64,
}

/// One request to a model, whatever came of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelCall {
    /// `provider:name`.
    pub model: String,
    pub usage: Usage,
    /// The part of the input that was read from the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cached_tokens: u64,
    pub duration_ms: u64,
    /// What a token budget is charged for the parts that the provider did not count.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub estimated_tokens: u64,
}

/// A request to a model, as clients see it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct ModelCallReport {
    /// `provider:name`.
    pub model: String,
    pub usage: Usage,
    /// The part of the input that was read from the provider's cache.
    pub cached_tokens: u64,
    pub duration_ms: u64,
    pub outcome: ModelCallOutcome,
    /// The provider's words, where it failed.
    pub error: Option<String>,
    pub ended_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ModelCallOutcome {
    Ok,
    Error,
    Cancelled,
}

/// Where a request stands among the retries of one step. The default is the first try.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Try {
    /// 0 is the agent's model, 1 its fallback, 2 the fallback's fallback.
    pub model: u32,
    /// How often that model has failed in this step.
    pub failures: u32,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
