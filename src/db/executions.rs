//! The projection of executions, and the keys that make a start idempotent.

use uuid::Uuid;

use super::sql::{Param, Row, params, sql};
use super::threads::thread_id;
use super::{Conn, DbError, ThreadKey, journal};
use crate::core::journal::{Fact, Outcome, Pending, Recorded, Topology};
use crate::core::protocol::{
    Execution, ExecutionError, ExecutionErrorCode, ExecutionId, ExecutionStatus, Metadata, Owner, Position, Timestamp,
    Usage,
};

#[derive(Clone, Debug)]
pub struct ExecutionRow {
    /// Its place among all executions, for paging.
    pub key: i64,
    pub thread: ThreadKey,
    pub head: Position,
    pub requested_at: Position,
    /// The entry that set its status.
    pub changed_at: Position,
    pub cancelling: bool,
    /// The topology that its pending calls would act on.
    pub paused_in: Option<Topology>,
    pub pending: Vec<Pending>,
    pub execution: Execution,
}

pub struct NewExecution<'a> {
    pub id: ExecutionId,
    pub owner: &'a Owner,
    pub thread: ThreadKey,
    pub agent: &'a str,
    pub metadata: &'a Metadata,
    pub requested_at: Position,
}

#[derive(Clone, Copy, Debug)]
pub struct Unfinished {
    pub id: ExecutionId,
    pub cancelling: bool,
}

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
            (SELECT error FROM holdfast_unrecorded_failures WHERE execution = e.id)
         FROM holdfast_executions e
         JOIN holdfast_threads t ON t.key = e.thread
         LEFT JOIN holdfast_journal j
            ON j.thread = e.thread AND j.position = e.changed_at AND e.status NOT IN ('queued', 'running') "
    };
}

pub(super) fn execution_id(row: &Row, column: usize) -> Result<ExecutionId, DbError> {
    Uuid::from_slice(row.get(column)?).map(ExecutionId).map_err(|error| DbError::Unreadable(error.to_string()))
}

impl<'a> From<&'a ExecutionId> for Param<'a> {
    fn from(id: &'a ExecutionId) -> Self {
        Self::Bytes(Some(id.0.as_bytes()))
    }
}

/// Reads five columns, from `first` on, in the order of the fields.
pub(super) fn usage(row: &Row, first: usize) -> Result<Usage, DbError> {
    let tokens = |offset| row.get::<i64>(first + offset).map(i64::unsigned_abs);
    Ok(Usage {
        input_tokens: tokens(0)?,
        output_tokens: tokens(1)?,
        cached_tokens: tokens(2)?,
        cache_write_tokens: tokens(3)?,
        reasoning_tokens: tokens(4)?,
    })
}

fn read(row: &Row) -> Result<ExecutionRow, DbError> {
    let changed_at = Position(row.get(4)?);
    let status = row.get::<&str>(9)?;
    let status = ExecutionStatus::ALL
        .into_iter()
        .find(|known| known.as_str() == status)
        .ok_or_else(|| DbError::Unreadable(format!("an execution's status is `{status}`")))?;
    let mut execution = Execution {
        id: execution_id(row, 6)?,
        thread_id: thread_id(row, 7)?,
        agent: row.get(8)?,
        status,
        output: None,
        structured_output: None,
        interrupts: Vec::new(),
        error: None,
        usage: usage(row, 15)?,
        checkpoint_id: (status != ExecutionStatus::Queued).then(|| changed_at.checkpoint_id()),
        metadata: serde_json::from_str(row.get(10)?)?,
        created_at: Timestamp(row.get(11)?),
        updated_at: Timestamp(row.get(12)?),
        state: None,
    };
    let mut paused_in = None;
    let mut calls = Vec::new();
    let entry = row.get::<Option<i64>>(13)?.map(|format| journal::decode(format, row.get(14)?)).transpose();
    let fact = match (row.get::<Option<&str>>(20)?, entry) {
        (Some(error), _) => {
            execution.status = ExecutionStatus::Failed;
            Some(Fact::Ended(Outcome::Failed { error: serde_json::from_str(error)? }))
        }
        (None, Ok(fact)) => fact,
        // One damaged entry must not hide the execution, or the list that it is in.
        (None, Err(cause)) => {
            let message = format!("journal entry {} cannot be read: {cause}", changed_at.0);
            execution.error = Some(ExecutionError::lasting(ExecutionErrorCode::InternalError, message));
            None
        }
    };
    match fact {
        Some(Fact::Paused { pending, topology }) => {
            execution.interrupts = pending.iter().map(Pending::to_interrupt).collect();
            (paused_in, calls) = (Some(topology), pending);
        }
        Some(Fact::Ended(Outcome::Completed { output, structured })) => {
            (execution.output, execution.structured_output) = (Some(output), structured)
        }
        Some(Fact::Ended(Outcome::Failed { error })) => execution.error = Some(error),
        _ => {}
    }
    Ok(ExecutionRow {
        key: row.get(0)?,
        thread: ThreadKey(row.get(1)?),
        head: Position(row.get(2)?),
        requested_at: Position(row.get(3)?),
        changed_at,
        cancelling: row.get::<i64>(5)? != 0,
        paused_in,
        pending: calls,
        execution,
    })
}

impl Conn<'_> {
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
        self.defer(insert, values).await
    }

    pub async fn execution(&mut self, owner: &Owner, id: ExecutionId) -> Result<Option<ExecutionRow>, DbError> {
        let select = sql!((select_executions!) "WHERE e.id = $1 AND e.owner = $2");
        self.one(select, params![&id, owner.as_str()], read).await
    }

    /// How many of all users' executions have each status short of an end.
    pub async fn count_unfinished(&mut self) -> Result<Vec<(ExecutionStatus, i64)>, DbError> {
        // Grouping would sort them all.
        let select = sql!(
            "SELECT count(*) FILTER (WHERE status = 'queued'), count(*) FILTER (WHERE status = 'running'),
                count(*) FILTER (WHERE status = 'interrupted')
             FROM holdfast_executions WHERE status IN ('queued', 'running', 'interrupted')"
        );
        let statuses = [ExecutionStatus::Queued, ExecutionStatus::Running, ExecutionStatus::Interrupted];
        let read = |row: &Row| statuses.into_iter().zip(0..).map(|(it, column)| Ok((it, row.get(column)?))).collect();
        Ok(self.one(select, params![], read).await?.unwrap_or_default())
    }

    /// Locks the execution's thread, and then reads the execution.
    pub async fn lock_execution(&mut self, owner: &Owner, id: ExecutionId) -> Result<Option<ExecutionRow>, DbError> {
        let lock = sql!(
            "SELECT key FROM holdfast_threads
             WHERE key = (SELECT thread FROM holdfast_executions WHERE id = $1 AND owner = $2)" LOCK
        );
        self.rows(lock, params![&id, owner.as_str()]).await?;
        self.execution(owner, id).await
    }

    /// Newest first.
    pub async fn executions(
        &mut self,
        owner: &Owner,
        filter: ExecutionFilter,
        before: i64,
        limit: i64,
    ) -> Result<Vec<ExecutionRow>, DbError> {
        // A statement for each filter, so that each is planned on its own index.
        let owner = owner.as_str();
        let status = filter.status.map(ExecutionStatus::as_str);
        match (filter.thread, status) {
            (Some(thread), _) => {
                let select = sql!((select_executions!)
                    "WHERE e.thread = $3 AND t.owner = $4 AND e.status = COALESCE($5, e.status) AND e.key < $1
                     ORDER BY e.key DESC LIMIT $2");
                self.all(select, params![before, limit, thread.0, owner, status], read).await
            }
            (None, Some(status)) => {
                let select = sql!((select_executions!)
                    "WHERE e.owner = $3 AND e.status = $4 AND e.key < $1 ORDER BY e.key DESC LIMIT $2");
                self.all(select, params![before, limit, owner, status], read).await
            }
            (None, None) => {
                let select =
                    sql!((select_executions!) "WHERE e.owner = $3 AND e.key < $1 ORDER BY e.key DESC LIMIT $2");
                self.all(select, params![before, limit, owner], read).await
            }
        }
    }

    /// Oldest first, so the first is the active one.
    pub async fn unfinished(&mut self, thread: ThreadKey) -> Result<Vec<Unfinished>, DbError> {
        let select = sql!(
            "SELECT id, cancelling FROM holdfast_executions
             WHERE thread = $1 AND status IN ('queued', 'running', 'interrupted') ORDER BY key"
        );
        let read = |row: &Row| Ok(Unfinished { id: execution_id(row, 0)?, cancelling: row.get::<i64>(1)? != 0 });
        self.all(select, params![thread.0], read).await
    }

    /// Ties the key to `execution`, unless it is taken. Then gives what took it, and whether that was the same request.
    pub async fn take_idempotency_key(
        &mut self,
        owner: &Owner,
        key: &str,
        fingerprint: &[u8],
        execution: ExecutionId,
    ) -> Result<Option<(ExecutionId, bool)>, DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_idempotency_keys (owner, key, fingerprint, execution) VALUES ($1, $2, $3, $4)
             ON CONFLICT (owner, key) DO NOTHING"
        );
        if self.execute(insert, params![owner.as_str(), key, fingerprint, &execution]).await? == 1 {
            return Ok(None);
        }
        let select = sql!("SELECT execution, fingerprint FROM holdfast_idempotency_keys WHERE owner = $1 AND key = $2");
        let read = |row: &Row| Ok((execution_id(row, 0)?, row.get::<&[u8]>(1)? == fingerprint));
        self.one(select, params![owner.as_str(), key], read).await
    }

    /// For a request that came to steer an execution rather than start one.
    pub async fn move_idempotency_key(&mut self, from: ExecutionId, to: ExecutionId) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_idempotency_keys SET execution = $2 WHERE execution = $1");
        self.execute(update, params![&from, &to]).await.map(drop)
    }

    /// Brings the projection up to date with one entry.
    pub(super) async fn project(&mut self, recorded: &Recorded) -> Result<(), DbError> {
        let Recorded { position, at, entry } = recorded;
        let Some(execution) = &entry.execution else { return Ok(()) };
        let status = match &entry.fact {
            Fact::Started { .. } | Fact::Decided { .. } => ExecutionStatus::Running,
            Fact::Paused { .. } => ExecutionStatus::Interrupted,
            Fact::Ended(Outcome::Completed { .. }) => ExecutionStatus::Completed,
            Fact::Ended(Outcome::Failed { .. }) => {
                self.forget_unrecorded_failure(*execution).await?;
                ExecutionStatus::Failed
            }
            Fact::Ended(Outcome::Cancelled {}) => ExecutionStatus::Cancelled,
            Fact::CancelRequested {} => {
                // It stops being `interrupted` here, so that a resume which comes after the cancel loses.
                let update = sql!(
                    "UPDATE holdfast_executions SET cancelling = 1, updated_at = $2,
                        status = CASE status WHEN 'interrupted' THEN 'running' ELSE status END
                     WHERE id = $1"
                );
                return self.defer(update, params![execution, at.0]).await;
            }
            fact => {
                let Some(call) = fact.model_call() else { return Ok(()) };
                let update = sql!(
                    "UPDATE holdfast_executions
                     SET input_tokens = input_tokens + $2, output_tokens = output_tokens + $3,
                        cached_tokens = cached_tokens + $4, cache_write_tokens = cache_write_tokens + $5,
                        reasoning_tokens = reasoning_tokens + $6, updated_at = $7
                     WHERE id = $1"
                );
                // Bounded, so that a provider's nonsense cannot overflow the sum and fail every commit.
                let tokens = |count: u64| i64::from(u32::try_from(count).unwrap_or(u32::MAX));
                let usage = call.usage;
                let values = params![
                    execution,
                    tokens(usage.input_tokens),
                    tokens(usage.output_tokens),
                    tokens(usage.cached_tokens),
                    tokens(usage.cache_write_tokens),
                    tokens(usage.reasoning_tokens),
                    at.0
                ];
                return self.defer(update, values).await;
            }
        };
        let update = sql!("UPDATE holdfast_executions SET status = $2, changed_at = $3, updated_at = $4 WHERE id = $1");
        self.defer(update, params![execution, status.as_str(), position.0, at.0]).await
    }
}
