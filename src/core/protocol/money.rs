//! Amounts of money. They are integers, so that sums are exact and the same on every node.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

const NANOS_PER_DOLLAR: f64 = 1e9;

/// An amount of US dollars, exact to a billionth of a dollar. In JSON it is a number of dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Usd(u64);

impl Usd {
    /// The values that a budget may have, in dollars.
    pub(crate) const BUDGET_RANGE: RangeInclusive<f64> = 0.000_001..=1_000_000.0;

    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Returns the exact amount, in billionths of a dollar.
    pub const fn nanos(self) -> u64 {
        self.0
    }

    /// Returns the amount in dollars.
    pub fn dollars(self) -> f64 {
        self.0 as f64 / NANOS_PER_DOLLAR
    }

    pub(crate) fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// Checks a budget that is given in dollars.
    pub(crate) fn budget(dollars: f64) -> Result<Self, String> {
        if !Self::BUDGET_RANGE.contains(&dollars) {
            let (least, most) = Self::BUDGET_RANGE.into_inner();
            return Err(format!("expected {least} to {most} US dollars"));
        }
        Ok(dollars.into())
    }
}

impl From<f64> for Usd {
    fn from(dollars: f64) -> Self {
        Self((dollars * NANOS_PER_DOLLAR).round() as u64)
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> Self {
        amount.dollars()
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "${}", self.dollars())
    }
}
