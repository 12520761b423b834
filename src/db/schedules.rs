//! The rows of schedules. Whoever also locks a thread locks that first.
//!
//! Each firing and each change raises a schedule's version, and a firing is recorded only if that is what its node saw.

use super::executions::execution_id;
use super::sql::{Param, Row, params, sql};
use super::threads::thread_id;
use super::{Conn, DbError};
use crate::core::protocol::{ExecutionId, Owner, ThreadId, Timestamp};

#[derive(Clone, Debug)]
pub struct ScheduleRow {
    /// Its place among all schedules, for paging.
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

/// What its owner decides.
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

/// One firing of a schedule, as a node saw it fall due.
#[derive(Clone, Copy, Debug)]
pub struct Firing {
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

fn read(row: &Row) -> Result<ScheduleRow, DbError> {
    let time = |column| row.get::<Option<i64>>(column).map(|it| it.map(Timestamp));
    Ok(ScheduleRow {
        key: row.get(0)?,
        id: row.get(1)?,
        owner: row.get(2)?,
        version: row.get(3)?,
        plan: SchedulePlan {
            agent: row.get(4)?,
            thread_id: row.get::<Option<&str>>(5)?.map(|_| thread_id(row, 5)).transpose()?,
            cron: row.get(6)?,
            timezone: row.get(7)?,
            enabled: row.get::<i64>(8)? != 0,
            ends_at: time(9)?,
            next_at: time(10)?,
            request: row.get(11)?,
        },
        last_at: time(12)?,
        last_execution: row.get::<Option<&[u8]>>(13)?.map(|_| execution_id(row, 13)).transpose()?,
        last_error: row.get::<Option<&str>>(14)?.map(serde_json::from_str).transpose()?,
        created_at: Timestamp(row.get(15)?),
        updated_at: Timestamp(row.get(16)?),
    })
}

/// For `NULLIF($n, 0)`.
fn or_zero(time: Option<Timestamp>) -> i64 {
    time.map_or(0, |time| time.0.max(1))
}

impl Conn<'_> {
    pub async fn clock(&mut self) -> Result<Timestamp, DbError> {
        let now = self.one(sql!("SELECT " NOW), params![], |row| row.get(0)).await?;
        now.map(Timestamp).ok_or_else(|| DbError::Unreadable("it gives no time".into()))
    }

    /// No other transaction counts them until this one ends.
    pub async fn count_schedules(&mut self, owner: &Owner) -> Result<i64, DbError> {
        let lock = super::sql::Sql {
            sqlite: "SELECT $1",
            postgres: "SELECT pg_advisory_xact_lock('holdfast_schedules'::regclass::oid::int, hashtext($1))",
        };
        self.execute(lock, params![owner.as_str()]).await?;
        let select = sql!("SELECT count(*) FROM holdfast_schedules WHERE owner = $1");
        Ok(self.one(select, params![owner.as_str()], |row| row.get(0)).await?.unwrap_or_default())
    }

    /// Makes it, or replaces its plan.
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
            or_zero(plan.ends_at),
            or_zero(plan.next_at),
            &*plan.request,
            now.0
        ];
        self.execute(upsert, values).await.map(drop)
    }

    pub async fn schedule(&mut self, owner: &Owner, id: &str) -> Result<Option<ScheduleRow>, DbError> {
        self.one(sql!((select_schedules!) "WHERE id = $1 AND owner = $2"), params![id, owner.as_str()], read).await
    }

    pub async fn lock_schedule(&mut self, owner: &Owner, id: &str) -> Result<Option<ScheduleRow>, DbError> {
        self.one(sql!((select_schedules!) "WHERE id = $1 AND owner = $2" LOCK), params![id, owner.as_str()], read).await
    }

    /// Newest first.
    pub async fn schedules(&mut self, owner: &Owner, before: i64, limit: i64) -> Result<Vec<ScheduleRow>, DbError> {
        let select = sql!((select_schedules!) "WHERE owner = $1 AND key < $2 ORDER BY key DESC LIMIT $3");
        self.all(select, params![owner.as_str(), before, limit], read).await
    }

    /// Gives whether there was one.
    pub async fn delete_schedule(&mut self, owner: &Owner, id: &str) -> Result<bool, DbError> {
        let delete = sql!("DELETE FROM holdfast_schedules WHERE id = $1 AND owner = $2");
        Ok(self.execute(delete, params![id, owner.as_str()]).await? == 1)
    }

    pub async fn delete_schedules_of(&mut self, owner: &Owner, thread: &ThreadId) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_schedules WHERE owner = $1 AND thread_id = $2");
        self.execute(delete, params![owner.as_str(), thread.as_str()]).await.map(drop)
    }

    /// Gives how many were enabled.
    pub async fn disable_schedules(&mut self, owner: &Owner) -> Result<u64, DbError> {
        let update = sql!(
            "UPDATE holdfast_schedules SET enabled = 0, next_at = NULL, version = version + 1, updated_at = " NOW "
             WHERE owner = $1 AND enabled = 1"
        );
        self.execute(update, params![owner.as_str()]).await
    }

    /// Those of `agents` that have been due for longest.
    pub async fn due_schedules(&mut self, agents: &[&str], limit: i64) -> Result<Vec<ScheduleRow>, DbError> {
        // As a subquery the clock is read once, which lets PostgreSQL use the index.
        let select =
            sql!((select_schedules!) "WHERE agent = $1 AND next_at <= (SELECT " NOW ") ORDER BY next_at LIMIT $2");
        // An agent at a time, or PostgreSQL reads the schedules of all others too.
        let mut due = Vec::new();
        for &agent in agents {
            due.extend(self.all(select, params![agent, limit], read).await?);
        }
        due.sort_by_key(|row| row.plan.next_at);
        due.truncate(usize::try_from(limit).unwrap_or_default());
        Ok(due)
    }

    /// Records what a firing started, or why it started nothing, and moves the schedule on. Gives false, having
    /// written nothing, where it has been fired, changed or deleted since it was seen.
    pub async fn record_firing(&mut self, firing: Firing, outcome: Result<ExecutionId, &str>) -> Result<bool, DbError> {
        let update = sql!(
            "UPDATE holdfast_schedules
             SET version = version + 1, next_at = NULLIF($3, 0), last_at = " NOW ", last_execution = $4, last_error = $5
             WHERE key = $1 AND version = $2"
        );
        let execution = outcome.as_ref().map_or(Param::Bytes(None), Param::from);
        // As JSON, since it may quote a NUL.
        let error = outcome.err().map(serde_json::to_string).transpose()?;
        let values = params![firing.key, firing.version, or_zero(firing.next_at), execution, error.as_deref()];
        Ok(self.execute(update, values).await? == 1)
    }
}
