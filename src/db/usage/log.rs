//! The usage that has been committed, and has not been added to the totals yet.

use super::counts::{UsageCounts, usage_columns};
use crate::core::journal::{JournalFact, RecordedEntry};
use crate::core::protocol::{ExecutionId, ModelCall, Timestamp, UtcDay};
use crate::db::connection::DbConnection;
use crate::db::error::DbError;
use crate::db::sql::{SqlParam, sql};

/// A model's name is part of an index, whose entries PostgreSQL limits in size.
const MAX_MODEL_BYTES: usize = 512;

/// One request for an execution, or one model call. The stored row also has the execution's owner, agent and metadata.
pub(in crate::db) struct UsageLogRow {
    pub execution: ExecutionId,
    pub day: UtcDay,
    /// It is `None` for a request.
    pub model: Option<String>,
    pub counts: UsageCounts,
}

impl UsageLogRow {
    /// Returns the rows that these entries add to the log.
    pub fn of_entries(entries: &[RecordedEntry]) -> Vec<Self> {
        let row_of = |recorded: &RecordedEntry| {
            let execution = recorded.entry.execution?;
            if matches!(recorded.entry.fact, JournalFact::Requested(_)) {
                let day = UtcDay::of(recorded.at);
                return Some(Self { execution, day, model: None, counts: UsageCounts::ONE_EXECUTION });
            }
            Some(Self::of_call(execution, recorded.at, recorded.entry.fact.model_call()?))
        };
        entries.iter().filter_map(row_of).collect()
    }

    fn of_call(execution: ExecutionId, at: Timestamp, call: &ModelCall) -> Self {
        let model = call.model[..call.model.floor_char_boundary(MAX_MODEL_BYTES)].to_owned();
        Self { execution, day: UtcDay::of(at), model: Some(model), counts: UsageCounts::of_call(call) }
    }

    fn params(&self) -> Vec<SqlParam<'_>> {
        let mut values = vec![SqlParam::from(&self.execution), self.day.0.into(), self.model.as_deref().into()];
        values.extend(self.counts.0.map(SqlParam::from));
        values
    }
}

impl DbConnection<'_> {
    /// Logs the usage in entries that are being appended.
    pub(in crate::db) async fn log_usage(&mut self, entries: &[RecordedEntry]) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_usage_log (owner, agent, metadata, day, model, " (usage_columns!) ")
             SELECT owner, agent, metadata, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13
             FROM holdfast_executions WHERE id = $1"
        );
        for row in UsageLogRow::of_entries(entries) {
            self.execute(insert, &row.params()).await?;
        }
        Ok(())
    }

    /// Logs a call that no journal has, provided that its execution has been deleted. Its metadata is gone by then.
    pub async fn log_call_if_deleted(
        &mut self,
        execution: ExecutionId,
        owner: &str,
        agent: &str,
        call: &ModelCall,
    ) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_usage_log (owner, agent, metadata, day, model, " (usage_columns!) ")
             SELECT $14, $15, '{}', $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13
             WHERE NOT EXISTS (SELECT 1 FROM holdfast_executions WHERE id = $1)"
        );
        let row = UsageLogRow::of_call(execution, Timestamp::now(), call);
        let mut values = row.params();
        values.extend([SqlParam::from(owner), agent.into()]);
        self.execute(insert, &values).await?;
        Ok(())
    }
}
