//! The most that one execution may spend.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// An absent limit is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ms: Option<u64>,
    /// Of the main agent, from the start or a resume to the next pause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_replies: Option<u64>,
}

impl Budget {
    pub const TOKENS: RangeInclusive<u64> = 1..=1_000_000_000_000;
    /// One millisecond to a year.
    pub const SECONDS: RangeInclusive<f64> = 0.001..=31_536_000.0;

    pub fn milliseconds(seconds: f64) -> u64 {
        (seconds * 1000.0).round() as u64
    }

    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// The tighter of each limit.
    pub fn within(self, other: Self) -> Self {
        let least = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).min();
        Self {
            max_tokens: least(self.max_tokens, other.max_tokens),
            max_ms: least(self.max_ms, other.max_ms),
            max_replies: least(self.max_replies, other.max_replies),
        }
    }
}
