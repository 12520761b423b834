//! The numbers that are summed in the rows of executions, of the usage log and of the usage totals.

use std::ops::AddAssign;

use crate::core::protocol::{ModelCall, Usage, UsageGroup, Usd};
use crate::db::error::DbError;
use crate::db::rows::DbRow;

/// The columns are, in this order: the five counts of tokens in [`Usage`], `cost`, `known_cost_calls`,
/// `unknown_cost_calls`, `estimated_cost` and `executions`. Money is in billionths of a dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UsageCounts(pub(in crate::db) [i64; Self::COLUMNS]);

impl UsageCounts {
    pub(in crate::db) const COLUMNS: usize = 10;
    /// An execution's row has only the columns up to `unknown_cost_calls`.
    pub(in crate::db) const EXECUTION_COLUMNS: usize = 8;
    pub(super) const ONE_EXECUTION: Self = Self([0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);

    /// Counts one call. `executions` is 1 if this is its execution's first call to that model.
    pub(in crate::db) fn of_call(call: &ModelCall) -> Self {
        // Without the cap, a provider's nonsense could overflow the sum and fail every commit.
        let tokens = |count: u64| i64::from(u32::try_from(count).unwrap_or(u32::MAX));
        let usage = call.usage;
        Self([
            tokens(usage.input_tokens),
            tokens(usage.output_tokens),
            tokens(usage.cached_tokens),
            tokens(usage.cache_write_tokens),
            tokens(usage.reasoning_tokens),
            usage.cost_usd.unwrap_or_default().nanos().cast_signed(),
            usage.cost_usd.is_some().into(),
            usage.cost_usd.is_none().into(),
            call.estimated_cost.nanos().cast_signed(),
            call.is_first_to_model.into(),
        ])
    }

    /// Reads the first `count` columns, which begin at `first_column` of the row.
    pub(super) fn read(row: &DbRow, first_column: usize, count: usize) -> Result<Self, DbError> {
        let mut counts = Self::default();
        for (offset, value) in counts.0.iter_mut().enumerate().take(count) {
            *value = row.get(first_column + offset)?;
        }
        Ok(counts)
    }

    pub(super) fn without_executions(mut self) -> Self {
        self.0[Self::COLUMNS - 1] = 0;
        self
    }

    fn usage(self) -> Usage {
        let [input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, money @ ..] =
            self.0.map(i64::unsigned_abs);
        let [cost, known_cost_calls, unknown_cost_calls, ..] = money;
        let known_cost = (known_cost_calls > 0).then_some(Usd::from_nanos(cost));
        Usage {
            input_tokens,
            output_tokens,
            cached_tokens,
            cache_write_tokens,
            reasoning_tokens,
            cost_usd: known_cost.filter(|_| unknown_cost_calls == 0),
            partial_cost_usd: known_cost.filter(|_| unknown_cost_calls > 0),
        }
    }

    pub fn into_group(self, key: Option<String>) -> UsageGroup {
        let [.., unknown_cost_calls, _, executions] = self.0.map(i64::unsigned_abs);
        UsageGroup::new(key, executions, self.usage(), unknown_cost_calls)
    }
}

impl DbRow {
    /// Reads an execution's usage. Its columns are the first of those of [`UsageCounts`].
    pub fn usage(&self, first_column: usize) -> Result<Usage, DbError> {
        UsageCounts::read(self, first_column, UsageCounts::EXECUTION_COLUMNS).map(UsageCounts::usage)
    }
}

impl AddAssign for UsageCounts {
    fn add_assign(&mut self, other: Self) {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum = sum.saturating_add(count);
        }
    }
}

/// The names of the columns of [`UsageCounts`].
macro_rules! usage_columns {
    () => {
        "input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost, known_cost_calls,
         unknown_cost_calls, estimated_cost, executions"
    };
}

pub(super) use usage_columns;
