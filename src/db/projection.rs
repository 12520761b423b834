//! Keeps the rows of executions and runs in step with the journal, in the transaction that appends the entries.
//!
//! All that a commit's entries change in one execution is written by one `UPDATE`.

use super::connection::DbConnection;
use super::error::DbError;
use super::runs::NewRunRow;
use super::sql::{SqlParam, params, sql};
use super::threads::ThreadKey;
use super::usage::UsageCounts;
use crate::core::journal::{ExecutionOutcome, JournalFact, RecordedEntry};
use crate::core::protocol::{ExecutionId, ExecutionStatus, JournalPosition, Metadata, Timestamp};

macro_rules! add_usage {
    () => {
        "UPDATE holdfast_executions
         SET updated_at = $2, input_tokens = input_tokens + $3, output_tokens = output_tokens + $4,
            cached_tokens = cached_tokens + $5, cache_write_tokens = cache_write_tokens + $6,
            reasoning_tokens = reasoning_tokens + $7, cost = cost + $8, known_cost_calls = known_cost_calls + $9,
            unknown_cost_calls = unknown_cost_calls + $10"
    };
}

/// What one entry changes in its execution's row.
enum ExecutionRowChange {
    Status(ExecutionStatus),
    CancelRequested,
    Usage(UsageCounts),
}

impl ExecutionRowChange {
    fn of(fact: &JournalFact) -> Option<Self> {
        Some(match fact {
            JournalFact::Started { .. } | JournalFact::Decided { .. } => Self::Status(ExecutionStatus::Running),
            JournalFact::Paused { .. } => Self::Status(ExecutionStatus::Interrupted),
            JournalFact::Ended(ExecutionOutcome::Completed { .. }) => Self::Status(ExecutionStatus::Completed),
            JournalFact::Ended(ExecutionOutcome::Failed { .. }) => Self::Status(ExecutionStatus::Failed),
            JournalFact::Ended(ExecutionOutcome::Cancelled {}) => Self::Status(ExecutionStatus::Cancelled),
            JournalFact::CancelRequested {} => Self::CancelRequested,
            fact => Self::Usage(UsageCounts::of_call(fact.model_call()?)),
        })
    }
}

/// The net change that a commit makes to one execution's row.
pub(super) struct ExecutionRowUpdate {
    pub execution: ExecutionId,
    pub updated_at: Timestamp,
    pub status: Option<ExecutionStatus>,
    /// The position of the last entry that set the status.
    pub changed_at: Option<JournalPosition>,
    cancel_requested: bool,
    /// The tokens and the cost to add.
    pub usage: UsageCounts,
}

impl ExecutionRowUpdate {
    fn new(execution: ExecutionId, updated_at: Timestamp) -> Self {
        Self {
            execution,
            updated_at,
            status: None,
            changed_at: None,
            cancel_requested: false,
            usage: UsageCounts::default(),
        }
    }

    fn has_failed(&self) -> bool {
        self.status == Some(ExecutionStatus::Failed)
    }

    fn add(&mut self, change: ExecutionRowChange, recorded: &RecordedEntry) {
        self.updated_at = recorded.at;
        match change {
            ExecutionRowChange::Status(status) => {
                self.status = Some(status);
                self.changed_at = Some(recorded.position);
            }
            // The execution stops being `interrupted` at once, so that a resume which comes after the cancel loses.
            // The statement does the same for a pause that an earlier commit recorded.
            ExecutionRowChange::CancelRequested => {
                self.cancel_requested = true;
                if self.status == Some(ExecutionStatus::Interrupted) {
                    self.status = Some(ExecutionStatus::Running);
                }
            }
            ExecutionRowChange::Usage(counts) => self.usage += counts,
        }
    }
}

/// Returns one update for each execution whose row the entries change.
fn execution_updates(entries: &[RecordedEntry]) -> Vec<ExecutionRowUpdate> {
    let mut updates: Vec<ExecutionRowUpdate> = Vec::new();
    for recorded in entries {
        let Some(execution) = recorded.entry.execution else { continue };
        let Some(change) = ExecutionRowChange::of(&recorded.entry.fact) else { continue };
        let index = updates.iter().position(|update| update.execution == execution).unwrap_or(updates.len());
        if index == updates.len() {
            updates.push(ExecutionRowUpdate::new(execution, recorded.at));
        }
        updates[index].add(change, recorded);
    }
    updates
}

/// Returns the updates of executions' statuses and usage, or `None` if the entries need more than those.
pub(super) fn plain_execution_updates(entries: &[RecordedEntry]) -> Option<Vec<ExecutionRowUpdate>> {
    let updates = execution_updates(entries);
    let needs_more = updates.iter().any(|update| update.cancel_requested || update.has_failed())
        || entries.iter().any(|recorded| matches!(recorded.entry.fact, JournalFact::Paused { .. }))
        || entries.iter().any(|recorded| begins_run(&recorded.entry.fact));
    (!needs_more).then_some(updates)
}

/// A run begins wherever an execution is requested or resumed.
fn begins_run(fact: &JournalFact) -> bool {
    matches!(fact, JournalFact::Requested(_) | JournalFact::Decided { .. })
}

impl DbConnection<'_> {
    /// Brings the rows of executions and runs up to date with entries that are being appended.
    pub(super) async fn project_entries(
        &mut self,
        thread: ThreadKey,
        entries: &[RecordedEntry],
    ) -> Result<(), DbError> {
        for update in execution_updates(entries) {
            self.update_execution(&update).await?;
            if update.has_failed() {
                self.forget_unrecorded_failure(update.execution).await?;
                self.abandon_worker_calls(thread, Some(update.execution)).await?;
            }
        }
        self.log_usage(entries).await?;
        if entries
            .iter()
            .any(|recorded| matches!(recorded.entry.fact, JournalFact::Rewound { .. } | JournalFact::Reverted(_)))
        {
            self.lose_rewound_processes(thread).await?;
        }
        self.project_inbox(thread, entries).await?;
        let no_labels = Metadata::new();
        for RecordedEntry { position, entry, .. } in entries.iter().filter(|recorded| begins_run(&recorded.entry.fact))
        {
            let Some(execution) = entry.execution else { continue };
            let run = match entry.fact {
                JournalFact::Requested(_) => NewRunRow::first(thread, execution, *position, &no_labels),
                _ => NewRunRow::later(thread, execution, *position, &no_labels),
            };
            self.create_run(run).await?;
        }
        Ok(())
    }

    async fn update_execution(&mut self, update: &ExecutionRowUpdate) -> Result<(), DbError> {
        let mut values = vec![SqlParam::from(&update.execution), update.updated_at.0.into()];
        values.extend(update.usage.0.into_iter().take(UsageCounts::EXECUTION_COLUMNS).map(SqlParam::from));
        // Most commits only add usage. They leave `status` out, because SQLite rewrites the index entries of every
        // column that is assigned, even if its value stays the same.
        if update.status.is_none() && !update.cancel_requested {
            self.execute(sql!((add_usage!) " WHERE id = $1"), &values).await?;
            return Ok(());
        }
        let statement = sql!((add_usage!) ",
                status = COALESCE($11, CASE WHEN $13 = 1 AND status = 'interrupted' THEN 'running' ELSE status END),
                changed_at = COALESCE($12, changed_at), cancelling = CASE WHEN $13 = 1 THEN 1 ELSE cancelling END
             WHERE id = $1");
        let status = update.status.map(ExecutionStatus::as_str);
        let changed_at = update.changed_at.map(|position| position.0);
        values.extend_from_slice(params![status, changed_at, i64::from(update.cancel_requested)]);
        self.execute(statement, &values).await?;
        Ok(())
    }
}
