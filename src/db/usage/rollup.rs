//! Moves the rows of the usage log into the totals.

use std::collections::BTreeMap;

use serde_json::Value;

use super::counts::{UsageCounts, usage_columns};
use super::totals::{ALL_USERS, TotalKey};
use crate::core::protocol::{Metadata, UsageGrouping, UtcDay, is_usage_label};
use crate::db::connection::{Db, DbConnection};
use crate::db::error::DbError;
use crate::db::rows::DbRow;
use crate::db::sql::{params, sql};

/// On SQLite, every commit waits while a batch is written.
const ROWS_PER_BATCH: usize = 256;
/// How many of the keys in an execution's metadata its usage can be grouped by.
const MAX_METADATA_KEYS: usize = 32;

/// A row that has been taken from the log.
struct LoggedUsage {
    owner: String,
    agent: String,
    metadata: Metadata,
    day: UtcDay,
    model: Option<String>,
    counts: UsageCounts,
}

impl LoggedUsage {
    fn read(row: &DbRow) -> Result<Self, DbError> {
        Ok(Self {
            owner: row.get(0)?,
            agent: row.get(1)?,
            // One damaged row must not hold up everybody's usage.
            metadata: serde_json::from_str(row.get(2)?).unwrap_or_default(),
            day: UtcDay(row.get(3)?),
            model: row.get(4)?,
            counts: UsageCounts::read(row, 5, UsageCounts::COLUMNS)?,
        })
    }

    fn add_to(&self, totals: &mut BTreeMap<TotalKey, UsageCounts>) {
        let mut add = |grouping: UsageGrouping, value: &str, counts: UsageCounts| {
            // A user's own total is one of the values in the report of all users.
            let own_scope = (grouping != UsageGrouping::User).then_some(self.owner.as_str());
            for scope in own_scope.into_iter().chain([ALL_USERS]) {
                *totals.entry(TotalKey::new(scope, &grouping, value, self.day)).or_default() += counts;
            }
        };
        let mut counts = self.counts;
        if let Some(model) = &self.model {
            add(UsageGrouping::Model, model, counts);
            // Everywhere else, an execution is counted by its request.
            counts = counts.without_executions();
        }
        add(UsageGrouping::User, &self.owner, counts);
        add(UsageGrouping::Agent, &self.agent, counts);
        add(UsageGrouping::Day, &self.day.date().to_string(), counts);
        let keys = self.metadata.iter().filter(|(key, _)| is_usage_label(key));
        for (key, value) in keys.filter_map(|(key, value)| Some((key, label_of(value)?))).take(MAX_METADATA_KEYS) {
            add(UsageGrouping::Metadata(key.clone()), &value, counts);
            add(UsageGrouping::MetadataKey, key, counts);
        }
    }
}

/// Returns the text under which a value of metadata is reported, if it can be grouped by.
fn label_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => is_usage_label(text).then(|| text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

impl Db {
    /// Adds to the totals all the usage that was committed before this call.
    pub async fn roll_up_usage(&self) -> Result<(), DbError> {
        while self.roll_up_usage_batch().await? {}
        Ok(())
    }

    /// Adds the oldest rows of the log to the totals. Returns whether there may be more.
    pub async fn roll_up_usage_batch(&self) -> Result<bool, DbError> {
        let any_row = sql!("SELECT key FROM holdfast_usage_log ORDER BY key LIMIT 1");
        if !self.read().await?.conn().exists(any_row, params![]).await? {
            return Ok(false);
        }
        let mut transaction = self.begin().await?;
        let moved = transaction.conn().move_usage_to_totals().await?;
        transaction.commit().await?;
        Ok(moved == ROWS_PER_BATCH)
    }
}

impl DbConnection<'_> {
    async fn move_usage_to_totals(&mut self) -> Result<usize, DbError> {
        self.lock_usage_totals().await?;
        let take = sql!(
            "DELETE FROM holdfast_usage_log WHERE key IN (SELECT key FROM holdfast_usage_log ORDER BY key LIMIT $1)
             RETURNING owner, agent, metadata, day, model, " (usage_columns!)
        );
        let logged = self.fetch_all(take, params![ROWS_PER_BATCH as i64], LoggedUsage::read).await?;
        let mut totals = BTreeMap::new();
        for row in &logged {
            row.add_to(&mut totals);
        }
        self.add_usage_totals(&totals).await?;
        Ok(logged.len())
    }
}
