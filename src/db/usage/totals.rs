//! The daily totals of usage, from which reports and monthly budgets are read.

use std::collections::BTreeMap;
use std::ops::Range;

use super::counts::{UsageCounts, usage_columns};
use crate::core::protocol::{Owner, UsageGrouping, Usd, UtcDay};
use crate::db::connection::DbConnection;
use crate::db::error::DbError;
use crate::db::rows::DbRow;
use crate::db::sql::{SqlParam, params, sql};

/// The `scope` of the totals over all users. No user's name has a control character.
pub(super) const ALL_USERS: &str = "\u{1}";

macro_rules! usage_sums {
    () => {
        "CAST(sum(input_tokens) AS BIGINT), CAST(sum(output_tokens) AS BIGINT), CAST(sum(cached_tokens) AS BIGINT),
         CAST(sum(cache_write_tokens) AS BIGINT), CAST(sum(reasoning_tokens) AS BIGINT), CAST(sum(cost) AS BIGINT),
         CAST(sum(known_cost_calls) AS BIGINT), CAST(sum(unknown_cost_calls) AS BIGINT),
         CAST(sum(estimated_cost) AS BIGINT), CAST(sum(executions) AS BIGINT)"
    };
}

macro_rules! add_on_conflict {
    () => {
        " ON CONFLICT (scope, dimension, value, day) DO UPDATE SET
            input_tokens = total.input_tokens + excluded.input_tokens,
            output_tokens = total.output_tokens + excluded.output_tokens,
            cached_tokens = total.cached_tokens + excluded.cached_tokens,
            cache_write_tokens = total.cache_write_tokens + excluded.cache_write_tokens,
            reasoning_tokens = total.reasoning_tokens + excluded.reasoning_tokens,
            cost = total.cost + excluded.cost,
            known_cost_calls = total.known_cost_calls + excluded.known_cost_calls,
            unknown_cost_calls = total.unknown_cost_calls + excluded.unknown_cost_calls,
            estimated_cost = total.estimated_cost + excluded.estimated_cost,
            executions = total.executions + excluded.executions"
    };
}

/// The primary key of a total.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TotalKey {
    scope: String,
    dimension: String,
    value: String,
    day: UtcDay,
}

impl TotalKey {
    pub fn new(scope: &str, grouping: &UsageGrouping, value: &str, day: UtcDay) -> Self {
        Self { scope: scope.into(), dimension: dimension_column(grouping), value: value.into(), day }
    }
}

fn dimension_column(grouping: &UsageGrouping) -> String {
    match grouping {
        UsageGrouping::User => "user".into(),
        UsageGrouping::Agent => "agent".into(),
        UsageGrouping::Model => "model".into(),
        UsageGrouping::Day => "day".into(),
        UsageGrouping::Metadata(key) => format!("metadata.{key}"),
        UsageGrouping::MetadataKey => "metadata".into(),
    }
}

/// Whose usage a report covers, and on which days.
pub struct UsageSelection<'a> {
    /// It is `None` for all users.
    pub user: Option<&'a Owner>,
    pub days: Range<UtcDay>,
}

impl UsageSelection<'_> {
    fn scope(&self) -> &str {
        self.user.map_or(ALL_USERS, Owner::as_str)
    }
}

impl DbConnection<'_> {
    /// Makes any other writer of the totals wait for this transaction. No commit of a thread takes this lock.
    pub(super) async fn lock_usage_totals(&mut self) -> Result<(), DbError> {
        self.execute(sql!("SELECT key FROM holdfast_usage_lock" LOCK), params![]).await?;
        Ok(())
    }

    pub(super) async fn add_usage_totals(&mut self, totals: &BTreeMap<TotalKey, UsageCounts>) -> Result<(), DbError> {
        let mut rows: Vec<[SqlParam<'_>; 4 + UsageCounts::COLUMNS]> = Vec::new();
        for (key, counts) in totals {
            rows.push(std::array::from_fn(|column| match column {
                0 => key.scope.as_str().into(),
                1 => key.dimension.as_str().into(),
                2 => key.value.as_str().into(),
                3 => key.day.0.into(),
                _ => counts.0[column - 4].into(),
            }));
        }
        let into = concat!("holdfast_usage_totals AS total (scope, dimension, value, day, ", usage_columns!(), ")");
        self.insert_rows(into, &rows, add_on_conflict!()).await
    }

    /// Returns the groups whose values are `first_value` or later, in the order of the values' bytes.
    pub async fn usage_groups(
        &mut self,
        selection: &UsageSelection<'_>,
        grouping: &UsageGrouping,
        first_value: &str,
        limit: i64,
    ) -> Result<Vec<(String, UsageCounts)>, DbError> {
        let read_row = |row: &DbRow| Ok((row.get(0)?, UsageCounts::read(row, 1, UsageCounts::COLUMNS)?));
        let Range { start, end } = selection.days;
        if let (Some(user), UsageGrouping::User) = (selection.user, grouping) {
            let select = sql!(
                "SELECT value, " (usage_sums!) " FROM holdfast_usage_totals
                 WHERE scope = $1 AND dimension = 'user' AND value = $2 AND value >= $3 AND day >= $4 AND day < $5
                 GROUP BY value"
            );
            let values = params![ALL_USERS, user.as_str(), first_value, start.0, end.0];
            return self.fetch_all(select, values, read_row).await;
        }
        let select = sql!(
            "SELECT value, " (usage_sums!) " FROM holdfast_usage_totals
             WHERE scope = $1 AND dimension = $2 AND value >= $3 AND day >= $4 AND day < $5
             GROUP BY value ORDER BY value LIMIT $6"
        );
        let dimension = dimension_column(grouping);
        self.fetch_all(select, params![selection.scope(), &*dimension, first_value, start.0, end.0, limit], read_row)
            .await
    }

    /// Returns the usage of the executions that cannot be grouped by this key of their metadata, if there is any.
    pub async fn usage_without_metadata_key(
        &mut self,
        selection: &UsageSelection<'_>,
        key: &str,
    ) -> Result<Option<UsageCounts>, DbError> {
        // One statement reads both sums, so that no roll-up can come between them.
        let select = sql!(
            "SELECT dimension, " (usage_sums!) " FROM holdfast_usage_totals
             WHERE scope = $1 AND dimension = 'day' AND day >= $3 AND day < $4 GROUP BY dimension
             UNION ALL
             SELECT dimension, " (usage_sums!) " FROM holdfast_usage_totals
             WHERE scope = $1 AND dimension = 'metadata' AND value = $2 AND day >= $3 AND day < $4 GROUP BY dimension"
        );
        let read_row = |row: &DbRow| {
            let counts = UsageCounts::read(row, 1, UsageCounts::COLUMNS)?;
            Ok(if row.get::<&str>(0)? == "day" { counts } else { UsageCounts(counts.0.map(i64::saturating_neg)) })
        };
        let Range { start, end } = selection.days;
        let mut rest = UsageCounts::default();
        for counts in self.fetch_all(select, params![selection.scope(), key, start.0, end.0], read_row).await? {
            rest += counts;
        }
        Ok((rest != UsageCounts::default()).then_some(rest))
    }

    /// Returns what a user's budget is charged for these days. It includes the log, so it is exact at any moment.
    pub async fn charged_cost(&mut self, user: &str, days: Range<UtcDay>) -> Result<Usd, DbError> {
        let select = sql!(
            "SELECT CAST(COALESCE(sum(charged), 0) AS BIGINT) FROM (
                SELECT cost + estimated_cost AS charged FROM holdfast_usage_totals
                WHERE scope = $1 AND dimension = 'user' AND value = $2 AND day >= $3 AND day < $4
                UNION ALL
                SELECT cost + estimated_cost FROM holdfast_usage_log WHERE owner = $2 AND day >= $3 AND day < $4
             ) AS parts"
        );
        let values = params![ALL_USERS, user, days.start.0, days.end.0];
        let nanos = self.fetch_optional(select, values, |row| row.get::<i64>(0)).await?.unwrap_or_default();
        Ok(Usd::from_nanos(nanos.unsigned_abs()))
    }

    /// Gives all the usage of the nameless user to `owner`.
    pub(in crate::db) async fn adopt_keyless_usage(&mut self, owner: &Owner) -> Result<(), DbError> {
        self.lock_usage_totals().await?;
        self.execute(sql!("UPDATE holdfast_usage_log SET owner = $1 WHERE owner = ''"), params![owner.as_str()])
            .await?;
        let copy = sql!(
            "INSERT INTO holdfast_usage_totals AS total (scope, dimension, value, day, " (usage_columns!) ")
             SELECT CASE WHEN scope = '' THEN $1 ELSE scope END, dimension, CASE WHEN scope = '' THEN value ELSE $1 END,
                day, " (usage_columns!) "
             FROM holdfast_usage_totals WHERE scope = '' OR (scope = $2 AND dimension = 'user' AND value = '')"
            (add_on_conflict!)
        );
        self.execute(copy, params![owner.as_str(), ALL_USERS]).await?;
        let delete = sql!(
            "DELETE FROM holdfast_usage_totals WHERE scope = '' OR (scope = $1 AND dimension = 'user' AND value = '')"
        );
        self.execute(delete, params![ALL_USERS]).await?;
        Ok(())
    }
}
