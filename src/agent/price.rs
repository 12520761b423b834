//! What a model's tokens cost.

use std::ops::RangeInclusive;

use crate::core::protocol::{Usage, Usd};

/// No call costs this much. Without the cap, a provider's nonsense could overflow the sums that the database keeps.
const MAX_CALL_COST: Usd = Usd::from_nanos(10_000 * 1_000_000_000);

/// The price of a model's calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModelPrice {
    pub rates: TokenRates,
    pub long_context: Option<LongContextPrice>,
}

/// The rates for all the tokens of a call whose input is longer than `above` tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LongContextPrice {
    pub above: u64,
    pub rates: TokenRates,
}

/// US dollars for a million tokens of each kind. Six decimal places count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TokenRates {
    /// For the input that was neither read from the provider's cache nor written to it.
    pub input: f64,
    pub output: f64,
    pub cached: f64,
    pub cache_write: f64,
}

impl TokenRates {
    /// The values that a rate may have.
    pub const RANGE: RangeInclusive<f64> = 0.0..=1_000_000.0;
}

impl ModelPrice {
    /// Returns the cost of one call, rounded up to a billionth of a dollar.
    pub fn cost_of(&self, usage: Usage) -> Usd {
        let tier = self.long_context.filter(|tier| usage.input_tokens > tier.above);
        let rates = tier.map_or(self.rates, |tier| tier.rates);
        let uncached = usage.input_tokens.saturating_sub(usage.cached_tokens).saturating_sub(usage.cache_write_tokens);
        // A millionth of a dollar for a million tokens is a trillionth for one.
        let trillionths = |tokens: u64, rate: f64| u128::from(tokens) * (rate * 1e6).round() as u128;
        let total = trillionths(uncached, rates.input)
            + trillionths(usage.cached_tokens, rates.cached)
            + trillionths(usage.cache_write_tokens, rates.cache_write)
            + trillionths(usage.output_tokens, rates.output);
        u64::try_from(total.div_ceil(1000)).map_or(MAX_CALL_COST, Usd::from_nanos).min(MAX_CALL_COST)
    }
}
