//! The rows of executions, and the keys that make a start idempotent. The [projection](super::projection) keeps the
//! rows up to date.

use super::columns::decode_fact;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::threads::ThreadKey;
use crate::core::journal::{ExecutionOutcome, JournalFact, MountTopology, PendingInterrupt, StoredAgentVersion};
use crate::core::protocol::{
    Execution, ExecutionError, ExecutionErrorCode, ExecutionId, ExecutionStatus, JournalPosition, Metadata, Owner,
    ThreadId, Timestamp,
};

/// A value of the column `cancelling`, which is otherwise 0 or 1.
const AWAITS_CHECKPOINT: i64 = 2;

/// An execution as the API shows it, with the stored details that the engine needs.
#[derive(Clone, Debug)]
pub struct ExecutionRow {
    /// Orders all executions by creation, for paging.
    pub key: i64,
    pub thread: ThreadKey,
    /// The name of the user whom it belongs to.
    pub owner: String,
    /// The head of the thread's journal.
    pub head: JournalPosition,
    /// The position of the execution's first entry.
    pub requested_at: JournalPosition,
    /// The position of the entry that set the status.
    pub changed_at: JournalPosition,
    pub cancelling: bool,
    /// Whether a cancel has stopped all of the execution's work, so that it waits only for its files to be saved.
    pub awaits_checkpoint: bool,
    /// The topology that the pending calls would act on.
    pub paused_in: Option<MountTopology>,
    pub pending: Vec<PendingInterrupt>,
    /// The configured agent that a node must have in order to run it. For a stored agent, that is its template.
    pub configured_agent: String,
    pub execution: Execution,
}

/// What is stored when an execution is requested.
pub struct NewExecution<'a> {
    pub id: ExecutionId,
    pub owner: &'a Owner,
    pub thread: ThreadKey,
    pub agent: &'a str,
    pub metadata: &'a Metadata,
    pub requested_at: JournalPosition,
}

/// An execution that is queued, running or interrupted.
#[derive(Clone, Copy, Debug)]
pub struct UnfinishedExecutionRow {
    pub id: ExecutionId,
    pub cancelling: bool,
}

/// An unfinished execution, with the user who owns it.
pub struct OwnedUnfinishedRow {
    pub id: ExecutionId,
    pub owner: String,
    pub thread_id: ThreadId,
    pub is_paused: bool,
}

/// Narrows a list of executions. A field that is `None` matches every execution.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExecutionFilter {
    pub status: Option<ExecutionStatus>,
    pub thread: Option<ThreadKey>,
}

// The output, the error and the interrupts are read from the entry that set the status.
macro_rules! select_executions {
    () => {
        "SELECT e.key, e.thread, t.head, e.requested_at, e.changed_at, e.cancelling, e.id, t.id, e.agent, e.status,
            e.metadata, e.created_at, e.updated_at, j.format, j.body,
            e.input_tokens, e.output_tokens, e.cached_tokens, e.cache_write_tokens, e.reasoning_tokens,
            e.cost, e.known_cost_calls, e.unknown_cost_calls,
            (SELECT error FROM holdfast_unrecorded_failures WHERE execution = e.id),
            e.agent_version, COALESCE(e.agent_template, e.agent),
            e.owner, e.cancelled_by_admin
         FROM holdfast_executions e
         JOIN holdfast_threads t ON t.key = e.thread
         LEFT JOIN holdfast_journal j
            ON j.thread = e.thread AND j.position = e.changed_at AND e.status NOT IN ('queued', 'running') "
    };
}

// This module comes after the macro, because it uses it.
mod oversight;

fn read_execution(row: &DbRow) -> Result<ExecutionRow, DbError> {
    let changed_at = JournalPosition(row.get(4)?);
    let status = row.get::<&str>(9)?;
    let status = status
        .parse::<ExecutionStatus>()
        .map_err(|_| DbError::Unreadable(format!("an execution's status is `{status}`")))?;
    let mut execution = Execution {
        id: row.execution_id(6)?,
        thread_id: row.thread_id(7)?,
        agent: row.get(8)?,
        agent_version: row.get(24)?,
        status,
        output: None,
        structured_output: None,
        interrupts: Vec::new(),
        error: None,
        usage: row.usage(15)?,
        checkpoint_id: (status != ExecutionStatus::Queued).then(|| changed_at.checkpoint_id()),
        metadata: serde_json::from_str(row.get(10)?)?,
        created_at: Timestamp(row.get(11)?),
        updated_at: Timestamp(row.get(12)?),
        state: None,
        user: None,
        cancelled_by_admin: row.get::<i64>(27)? != 0,
    };
    let mut paused_in = None;
    let mut pending_calls = Vec::new();
    let entry = row.get::<Option<i64>>(13)?.map(|format| decode_fact(format, row.get(14)?)).transpose();
    let unrecorded_failure = row.get::<Option<&str>>(23)?;
    let fact = match (unrecorded_failure, entry) {
        (Some(error), _) => {
            execution.status = ExecutionStatus::Failed;
            Some(JournalFact::Ended(ExecutionOutcome::Failed { error: serde_json::from_str(error)? }))
        }
        (None, Ok(fact)) => fact,
        // One damaged entry must not hide the execution, or the list that it is in.
        (None, Err(cause)) => {
            let message = format!("journal entry {} cannot be read: {cause}", changed_at.0);
            execution.error = Some(ExecutionError::permanent(ExecutionErrorCode::InternalError, message));
            None
        }
    };
    match fact {
        Some(JournalFact::Paused { pending, topology }) => {
            execution.interrupts = pending.iter().map(PendingInterrupt::to_interrupt).collect();
            paused_in = Some(topology);
            pending_calls = pending;
        }
        Some(JournalFact::Ended(ExecutionOutcome::Completed { output, structured })) => {
            execution.output = Some(output);
            execution.structured_output = structured;
        }
        Some(JournalFact::Ended(ExecutionOutcome::Failed { error })) => execution.error = Some(error),
        _ => {}
    }
    Ok(ExecutionRow {
        key: row.get(0)?,
        thread: ThreadKey(row.get(1)?),
        owner: row.get(26)?,
        head: JournalPosition(row.get(2)?),
        requested_at: JournalPosition(row.get(3)?),
        changed_at,
        cancelling: row.get::<i64>(5)? != 0,
        awaits_checkpoint: row.get::<i64>(5)? == AWAITS_CHECKPOINT,
        paused_in,
        pending: pending_calls,
        configured_agent: row.get(25)?,
        execution,
    })
}

/// The start that has used an idempotency key before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EarlierIdempotentStart {
    pub execution: ExecutionId,
    /// Whether its request had the same fingerprint as the present request.
    pub is_same_request: bool,
}

impl DbConnection<'_> {
    /// Adds the row of a queued execution.
    pub async fn create_execution(&mut self, new: NewExecution<'_>) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_executions
                (id, thread, owner, agent, metadata, status, requested_at, changed_at, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, 'queued', $6, $6, $7, $7)"
        );
        let metadata = serde_json::to_string(new.metadata)?;
        let now = Timestamp::now();
        let values =
            params![&new.id, new.thread.0, new.owner.as_str(), new.agent, &*metadata, new.requested_at.0, now.0];
        self.execute(insert, values).await?;
        self.add_stored_bytes(new.thread, if new.metadata.is_empty() { 0 } else { metadata.len() as i64 }).await
    }

    /// Records the version of the stored agent that a new execution runs with.
    pub async fn set_execution_version(&mut self, id: ExecutionId, stored: &StoredAgentVersion) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_executions SET agent_version = $2, agent_template = $3 WHERE id = $1");
        self.execute(update, params![&id, stored.version, &*stored.template]).await?;
        Ok(())
    }

    /// Returns the owner's execution with this id.
    pub async fn execution(&mut self, owner: &Owner, id: ExecutionId) -> Result<Option<ExecutionRow>, DbError> {
        let select = sql!((select_executions!) "WHERE e.id = $1 AND e.owner = $2");
        self.fetch_optional(select, params![&id, owner.as_str()], read_execution).await
    }

    /// See [`ExecutionRow::awaits_checkpoint`].
    pub async fn mark_awaiting_checkpoint(&mut self, id: ExecutionId) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_executions SET cancelling = $2 WHERE id = $1 AND cancelling = 1");
        self.execute(update, params![&id, AWAITS_CHECKPOINT]).await?;
        Ok(())
    }

    /// Returns how many executions are queued, running and interrupted, over all users.
    pub async fn count_unfinished(&mut self) -> Result<Vec<(ExecutionStatus, i64)>, DbError> {
        // `GROUP BY` would sort all the rows.
        let select = sql!(
            "SELECT count(*) FILTER (WHERE status = 'queued'), count(*) FILTER (WHERE status = 'running'),
                count(*) FILTER (WHERE status = 'interrupted')
             FROM holdfast_executions WHERE status IN ('queued', 'running', 'interrupted')"
        );
        let statuses = [ExecutionStatus::Queued, ExecutionStatus::Running, ExecutionStatus::Interrupted];
        let read_row = |row: &DbRow| {
            statuses.into_iter().enumerate().map(|(column, status)| Ok((status, row.get(column)?))).collect()
        };
        Ok(self.fetch_optional(select, params![], read_row).await?.unwrap_or_default())
    }

    /// Locks the execution's thread, and then reads the execution.
    pub async fn lock_execution(&mut self, owner: &Owner, id: ExecutionId) -> Result<Option<ExecutionRow>, DbError> {
        let lock = sql!(
            "SELECT key FROM holdfast_threads
             WHERE key = (SELECT thread FROM holdfast_executions WHERE id = $1 AND owner = $2)" LOCK
        );
        self.execute(lock, params![&id, owner.as_str()]).await?;
        self.execution(owner, id).await
    }

    /// Returns a page of the owner's executions whose keys are below `before`, newest first.
    pub async fn executions(
        &mut self,
        owner: &Owner,
        filter: ExecutionFilter,
        before: i64,
        limit: i64,
    ) -> Result<Vec<ExecutionRow>, DbError> {
        // Each filter has a statement of its own, so that the planner picks the right index.
        let owner = owner.as_str();
        let status = filter.status.map(ExecutionStatus::as_str);
        match (filter.thread, status) {
            (Some(thread), _) => {
                let select = sql!((select_executions!)
                    "WHERE e.thread = $3 AND t.owner = $4 AND e.status = COALESCE($5, e.status) AND e.key < $1
                     ORDER BY e.key DESC LIMIT $2");
                self.fetch_all(select, params![before, limit, thread.0, owner, status], read_execution).await
            }
            (None, Some(status)) => {
                let select = sql!((select_executions!)
                    "WHERE e.owner = $3 AND e.status = $4 AND e.key < $1 ORDER BY e.key DESC LIMIT $2");
                self.fetch_all(select, params![before, limit, owner, status], read_execution).await
            }
            (None, None) => {
                let select =
                    sql!((select_executions!) "WHERE e.owner = $3 AND e.key < $1 ORDER BY e.key DESC LIMIT $2");
                self.fetch_all(select, params![before, limit, owner], read_execution).await
            }
        }
    }

    /// Returns the thread's unfinished executions, oldest first. So the first is the active execution.
    pub async fn unfinished_executions(&mut self, thread: ThreadKey) -> Result<Vec<UnfinishedExecutionRow>, DbError> {
        let select = sql!(
            "SELECT id, cancelling FROM holdfast_executions
             WHERE thread = $1 AND status IN ('queued', 'running', 'interrupted') ORDER BY key"
        );
        let read_row =
            |row: &DbRow| Ok(UnfinishedExecutionRow { id: row.execution_id(0)?, cancelling: row.get::<i64>(1)? != 0 });
        self.fetch_all(select, params![thread.0], read_row).await
    }

    /// Returns all users' unfinished executions, oldest first.
    pub async fn unfinished_executions_of_all_users(&mut self) -> Result<Vec<OwnedUnfinishedRow>, DbError> {
        let select = sql!(
            "SELECT e.id, e.owner, t.id, e.status FROM holdfast_executions e JOIN holdfast_threads t ON t.key = e.thread
             WHERE e.status IN ('queued', 'running', 'interrupted') AND t.owner = e.owner ORDER BY e.key"
        );
        let read_row = |row: &DbRow| {
            Ok(OwnedUnfinishedRow {
                id: row.execution_id(0)?,
                owner: row.get(1)?,
                thread_id: row.thread_id(2)?,
                is_paused: row.get::<String>(3)? == ExecutionStatus::Interrupted.as_str(),
            })
        };
        self.fetch_all(select, params![], read_row).await
    }

    /// Ties the key to `execution`, and returns `None`. If the key is taken already, returns the start that took it.
    pub async fn take_idempotency_key(
        &mut self,
        owner: &Owner,
        key: &str,
        fingerprint: &[u8],
        execution: ExecutionId,
    ) -> Result<Option<EarlierIdempotentStart>, DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_idempotency_keys (owner, key, fingerprint, execution) VALUES ($1, $2, $3, $4)
             ON CONFLICT (owner, key) DO NOTHING"
        );
        if self.execute(insert, params![owner.as_str(), key, fingerprint, &execution]).await? == 1 {
            return Ok(None);
        }
        let select = sql!("SELECT execution, fingerprint FROM holdfast_idempotency_keys WHERE owner = $1 AND key = $2");
        let read_row = |row: &DbRow| {
            Ok(EarlierIdempotentStart {
                execution: row.execution_id(0)?,
                is_same_request: row.get::<&[u8]>(1)? == fingerprint,
            })
        };
        self.fetch_optional(select, params![owner.as_str(), key], read_row).await
    }

    /// Ties a key to another execution, for a request that ends up steering an execution rather than starting one.
    pub async fn move_idempotency_key(&mut self, from: ExecutionId, to: ExecutionId) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_idempotency_keys SET execution = $2 WHERE execution = $1");
        self.execute(update, params![&from, &to]).await?;
        Ok(())
    }
}
