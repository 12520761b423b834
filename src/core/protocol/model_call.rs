//! What is recorded of each request to a model.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Timestamp, Usd};

/// Tokens, as the provider counted them, and what they cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Usage {
    /// All of the prompt, whether or not it came from the provider's cache.
    pub input_tokens: u64,
    /// All of the reply, its reasoning included.
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    #[serde(default)]
    #[schema(required = true)]
    pub cached_tokens: u64,
    /// The part of the input that was written to the provider's cache.
    #[serde(default)]
    #[schema(required = true)]
    pub cache_write_tokens: u64,
    /// The part of the output that was reasoning, where the provider counts it apart.
    #[serde(default)]
    #[schema(required = true)]
    pub reasoning_tokens: u64,
    /// US dollars. It is null before the first model call, and unless the cost of every call is known.
    #[serde(default)]
    #[schema(value_type = Option<f64>, required = true)]
    pub cost_usd: Option<Usd>,
    /// If only some calls' cost is known, the sum of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>)]
    pub partial_cost_usd: Option<Usd>,
}

/// The record of one request to a model, whether or not the request succeeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredModelCall", into = "StoredModelCall")]
pub struct ModelCall {
    /// The model, as `provider:name`.
    pub model: String,
    pub usage: Usage,
    pub duration_ms: u64,
    /// An estimate of the tokens that the provider did not count. A token budget is charged for these too.
    pub estimated_tokens: u64,
    /// What a money budget is charged, if the model has a price and the provider did not report the usage.
    pub estimated_cost: Usd,
    /// Whether the execution has made no earlier request to this model. Reports count a model's executions by this.
    pub is_first_to_model: bool,
}

impl ModelCall {
    /// Returns the number of tokens that a budget is charged for this request.
    pub fn charged_tokens(&self) -> u64 {
        self.usage.input_tokens.saturating_add(self.usage.output_tokens).saturating_add(self.estimated_tokens)
    }

    /// Returns the money that a budget is charged for this request.
    pub fn charged_cost(&self) -> Usd {
        self.usage.cost_usd.unwrap_or(self.estimated_cost)
    }
}

/// A [`ModelCall`] as the journal stores it. The cached and reasoning counts are stored beside the two totals, and are
/// left out when they are zero. Money is in billionths of a dollar.
#[derive(Serialize, Deserialize)]
struct StoredModelCall {
    model: String,
    usage: StoredTokenTotals,
    #[serde(default, skip_serializing_if = "is_zero")]
    cached_tokens: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    cache_write_tokens: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    reasoning_tokens: u64,
    duration_ms: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    estimated_tokens: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cost: Option<u64>,
    #[serde(default, skip_serializing_if = "is_zero")]
    estimated_cost: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    first_to_model: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredTokenTotals {
    input_tokens: u64,
    output_tokens: u64,
}

impl From<StoredModelCall> for ModelCall {
    fn from(stored: StoredModelCall) -> Self {
        let usage = Usage {
            input_tokens: stored.usage.input_tokens,
            output_tokens: stored.usage.output_tokens,
            cached_tokens: stored.cached_tokens,
            cache_write_tokens: stored.cache_write_tokens,
            reasoning_tokens: stored.reasoning_tokens,
            cost_usd: stored.cost.map(Usd::from_nanos),
            partial_cost_usd: None,
        };
        Self {
            model: stored.model,
            usage,
            duration_ms: stored.duration_ms,
            estimated_tokens: stored.estimated_tokens,
            estimated_cost: Usd::from_nanos(stored.estimated_cost),
            is_first_to_model: stored.first_to_model,
        }
    }
}

impl From<ModelCall> for StoredModelCall {
    fn from(call: ModelCall) -> Self {
        let ModelCall { model, usage, duration_ms, estimated_tokens, estimated_cost, is_first_to_model } = call;
        let Usage {
            input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd, ..
        } = usage;
        let usage = StoredTokenTotals { input_tokens, output_tokens };
        Self {
            model,
            usage,
            cached_tokens,
            cache_write_tokens,
            reasoning_tokens,
            duration_ms,
            estimated_tokens,
            cost: cost_usd.map(Usd::nanos),
            estimated_cost: estimated_cost.nanos(),
            first_to_model: is_first_to_model,
        }
    }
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

/// How far the retries of one step have got. The default is the first attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RetryProgress {
    /// The model to ask: 0 is the agent's model, 1 is its fallback, and 2 is the fallback's fallback.
    pub model: u32,
    /// How often that model has failed in this step.
    pub failures: u32,
    /// How many of those failures were replies that could not be used.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unusable_replies: u32,
    /// How many times all the models have been tried in this step. After round 0, each model gets one attempt in a
    /// round.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub round: u32,
    /// Bit `n` is set while model `n` has an outage, which makes the model worth another attempt in the next round.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub outages: u64,
    /// Bit `n` is set while model `n` is skipped, because it asked for a long wait.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub held: u64,
    /// When the last of the long waits ends, in milliseconds since the step's first failure.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub held_until_ms: u64,
}

fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}
