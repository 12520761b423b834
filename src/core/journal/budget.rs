//! The most that one execution may spend.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Limits on an execution's tokens, time, cost and replies. A limit of `None` means unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExecutionBudget {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ms: Option<u64>,
    /// In billionths of a US dollar.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<u64>,
    /// The most replies of the main agent, from the start or a resume until the next pause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_replies: Option<u64>,
}

impl ExecutionBudget {
    /// The values that a limit on tokens may have.
    pub const TOKENS_RANGE: RangeInclusive<u64> = 1..=1_000_000_000_000;
    /// The values that a limit on seconds may have: from one millisecond to a year.
    pub const SECONDS_RANGE: RangeInclusive<f64> = 0.001..=31_536_000.0;

    /// Converts a limit in seconds to the unit of `max_ms`.
    pub fn seconds_to_ms(seconds: f64) -> u64 {
        (seconds * 1000.0).round() as u64
    }

    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// Returns a budget with the tighter of each pair of limits.
    pub fn tightened_by(self, other: Self) -> Self {
        let least = |first: Option<u64>, second: Option<u64>| first.into_iter().chain(second).min();
        Self {
            max_tokens: least(self.max_tokens, other.max_tokens),
            max_ms: least(self.max_ms, other.max_ms),
            max_cost: least(self.max_cost, other.max_cost),
            max_replies: least(self.max_replies, other.max_replies),
        }
    }
}
