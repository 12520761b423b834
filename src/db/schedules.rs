//! The rows of schedules. A transaction that locks both a thread and a schedule locks the thread first.
//!
//! Each firing and each change raises a schedule's version. A firing is recorded only if the version is still the
//! version that its node read.

use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{DialectSql, SqlParam, params, sql};
use crate::core::protocol::{ExecutionId, Owner, ThreadId, Timestamp};

/// A schedule, with the result of its last firing.
#[derive(Clone, Debug)]
pub struct ScheduleRow {
    /// Orders all schedules by creation, for paging.
    pub key: i64,
    pub id: String,
    pub owner: String,
    pub version: i64,
    pub plan: SchedulePlan,
    pub last_at: Option<Timestamp>,
    pub last_execution: Option<ExecutionId>,
    pub last_error: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// The part of a schedule that its owner decides.
#[derive(Clone, Debug)]
pub struct SchedulePlan {
    pub agent: String,
    pub thread_id: Option<ThreadId>,
    pub cron: String,
    pub timezone: String,
    pub enabled: bool,
    pub ends_at: Option<Timestamp>,
    pub next_at: Option<Timestamp>,
    /// The rest of what each firing asks for, as JSON.
    pub request: String,
}

/// One firing of a schedule, with the version that the node read and the time of the firing that follows.
#[derive(Clone, Copy, Debug)]
pub struct ScheduleFiring {
    pub key: i64,
    pub version: i64,
    pub next_at: Option<Timestamp>,
}

macro_rules! select_schedules {
    () => {
        "SELECT key, id, owner, version, agent, thread_id, cron, timezone, enabled, ends_at, next_at, request,
            last_at, last_execution, last_error, created_at, updated_at
         FROM holdfast_schedules "
    };
}

fn read_schedule(row: &DbRow) -> Result<ScheduleRow, DbError> {
    Ok(ScheduleRow {
        key: row.get(0)?,
        id: row.get(1)?,
        owner: row.get(2)?,
        version: row.get(3)?,
        plan: SchedulePlan {
            agent: row.get(4)?,
            thread_id: row.get::<Option<&str>>(5)?.map(|_| row.thread_id(5)).transpose()?,
            cron: row.get(6)?,
            timezone: row.get(7)?,
            enabled: row.get::<i64>(8)? != 0,
            ends_at: row.optional_timestamp(9)?,
            next_at: row.optional_timestamp(10)?,
            request: row.get(11)?,
        },
        last_at: row.optional_timestamp(12)?,
        last_execution: row.optional_execution_id(13)?,
        last_error: row.get::<Option<&str>>(14)?.map(serde_json::from_str).transpose()?,
        created_at: Timestamp(row.get(15)?),
        updated_at: Timestamp(row.get(16)?),
    })
}

/// Makes the parameter for `NULLIF($n, 0)`. A time that is given is never 0.
fn time_or_zero(time: Option<Timestamp>) -> i64 {
    time.map_or(0, |time| time.0.max(1))
}

impl DbConnection<'_> {
    /// Returns the time by the database's clock.
    pub async fn clock(&mut self) -> Result<Timestamp, DbError> {
        let now = self.fetch_optional(sql!("SELECT " NOW), params![], |row| row.get(0)).await?;
        now.map(Timestamp).ok_or_else(|| DbError::Unreadable("it gives no time".into()))
    }

    /// Counts the owner's schedules. No other transaction can count them until this transaction ends.
    pub async fn count_schedules(&mut self, owner: &Owner) -> Result<i64, DbError> {
        let lock = DialectSql {
            sqlite: "SELECT $1",
            postgres: "SELECT pg_advisory_xact_lock('holdfast_schedules'::regclass::oid::int, hashtext($1))",
        };
        self.execute(lock, params![owner.as_str()]).await?;
        let select = sql!("SELECT count(*) FROM holdfast_schedules WHERE owner = $1");
        Ok(self.fetch_optional(select, params![owner.as_str()], |row| row.get(0)).await?.unwrap_or_default())
    }

    /// Creates the schedule, or replaces its plan.
    pub async fn put_schedule(
        &mut self,
        owner: &Owner,
        id: &str,
        plan: &SchedulePlan,
        now: Timestamp,
    ) -> Result<(), DbError> {
        let upsert = sql!(
            "INSERT INTO holdfast_schedules
                (id, owner, agent, thread_id, cron, timezone, enabled, ends_at, next_at, request, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, NULLIF($8, 0), NULLIF($9, 0), $10, $11, $11)
             ON CONFLICT (id) DO UPDATE SET agent = excluded.agent, thread_id = excluded.thread_id, cron = excluded.cron,
                timezone = excluded.timezone, enabled = excluded.enabled, ends_at = excluded.ends_at,
                next_at = excluded.next_at, request = excluded.request, updated_at = excluded.updated_at,
                version = holdfast_schedules.version + 1"
        );
        let values = params![
            id,
            owner.as_str(),
            &*plan.agent,
            plan.thread_id.as_ref().map(ThreadId::as_str),
            &*plan.cron,
            &*plan.timezone,
            i64::from(plan.enabled),
            time_or_zero(plan.ends_at),
            time_or_zero(plan.next_at),
            &*plan.request,
            now.0
        ];
        self.execute(upsert, values).await?;
        Ok(())
    }

    /// Returns the owner's schedule with this id.
    pub async fn schedule(&mut self, owner: &Owner, id: &str) -> Result<Option<ScheduleRow>, DbError> {
        let select = sql!((select_schedules!) "WHERE id = $1 AND owner = $2");
        self.fetch_optional(select, params![id, owner.as_str()], read_schedule).await
    }

    /// Returns the schedule, and keeps other writers off it until the transaction ends.
    pub async fn lock_schedule(&mut self, owner: &Owner, id: &str) -> Result<Option<ScheduleRow>, DbError> {
        let select = sql!((select_schedules!) "WHERE id = $1 AND owner = $2" LOCK);
        self.fetch_optional(select, params![id, owner.as_str()], read_schedule).await
    }

    /// Returns a page of the owner's schedules whose keys are below `before`, newest first.
    pub async fn schedules(&mut self, owner: &Owner, before: i64, limit: i64) -> Result<Vec<ScheduleRow>, DbError> {
        let select = sql!((select_schedules!) "WHERE owner = $1 AND key < $2 ORDER BY key DESC LIMIT $3");
        self.fetch_all(select, params![owner.as_str(), before, limit], read_schedule).await
    }

    /// Deletes the schedule, and returns whether it existed.
    pub async fn delete_schedule(&mut self, owner: &Owner, id: &str) -> Result<bool, DbError> {
        let delete = sql!("DELETE FROM holdfast_schedules WHERE id = $1 AND owner = $2");
        Ok(self.execute(delete, params![id, owner.as_str()]).await? == 1)
    }

    /// Deletes the schedules that run in the thread.
    pub async fn delete_thread_schedules(&mut self, owner: &Owner, thread: &ThreadId) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_schedules WHERE owner = $1 AND thread_id = $2");
        self.execute(delete, params![owner.as_str(), thread.as_str()]).await?;
        Ok(())
    }

    /// Disables all of the owner's schedules, and returns how many were enabled.
    pub async fn disable_schedules(&mut self, owner: &Owner) -> Result<u64, DbError> {
        let update = sql!(
            "UPDATE holdfast_schedules SET enabled = 0, next_at = NULL, version = version + 1, updated_at = " NOW "
             WHERE owner = $1 AND enabled = 1"
        );
        self.execute(update, params![owner.as_str()]).await
    }

    /// Returns the schedules that have been due for longest, among those of `agents` and of the stored agents that use them.
    pub async fn due_schedules(&mut self, agents: &[&str], limit: i64) -> Result<Vec<ScheduleRow>, DbError> {
        // As a subquery the clock is read once, which lets PostgreSQL use the index.
        let select =
            sql!((select_schedules!) "WHERE agent = $1 AND next_at <= (SELECT " NOW ") ORDER BY next_at LIMIT $2");
        // Each agent has a query of its own. Otherwise PostgreSQL reads the schedules of all other agents too.
        let mut due = Vec::new();
        for &agent in agents {
            due.extend(self.fetch_all(select, params![agent, limit], read_schedule).await?);
        }
        // A deleted agent counts, so that its schedules record why they start nothing.
        let of_stored_agents = sql!((select_schedules!)
            "WHERE agent IN (SELECT name FROM holdfast_agents WHERE template IN " (TEXTS "$1") " AND name NOT IN " (TEXTS "$1") ")
                AND next_at <= (SELECT " NOW ") ORDER BY next_at LIMIT $2");
        let templates = SqlParam::list(agents.iter().copied());
        due.extend(self.fetch_all(of_stored_agents, params![templates, limit], read_schedule).await?);
        due.sort_by_key(|row| row.plan.next_at);
        due.truncate(usize::try_from(limit).unwrap_or_default());
        Ok(due)
    }

    /// Records the execution that a firing started, or why it started none, and sets the next firing. Writes nothing
    /// and returns `false` if the schedule has been fired, changed or deleted since it was read.
    pub async fn record_firing(
        &mut self,
        firing: ScheduleFiring,
        outcome: Result<ExecutionId, &str>,
    ) -> Result<bool, DbError> {
        let update = sql!(
            "UPDATE holdfast_schedules
             SET version = version + 1, next_at = NULLIF($3, 0), last_at = " NOW ", last_execution = $4, last_error = $5
             WHERE key = $1 AND version = $2"
        );
        let execution = outcome.as_ref().ok();
        // The error is stored as JSON, because it may quote a NUL.
        let error = outcome.err().map(serde_json::to_string).transpose()?;
        let values = params![firing.key, firing.version, time_or_zero(firing.next_at), execution, error.as_deref()];
        Ok(self.execute(update, values).await? == 1)
    }
}
