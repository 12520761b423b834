//! Makes, changes, lists and deletes schedules.

use std::sync::Arc;

use super::firing_user::{StatedAttributeNotes, firing_owner};
use super::planning::{CheckedSchedulePlan, SchedulePlanner};
use super::types::{FiringTemplate, Schedule, ScheduleFields};
use crate::config::ScheduleOptions;
use crate::core::protocol::{ErrorCode, Owner, Page, PageRequest, RequestError, new_id};
use crate::db::{Db, DbConnection, DbError, SchedulePlan, ScheduleRow};
use crate::engine::Engine;

/// A change starts again if a firing or another change has come between its reading and its writing.
const MAX_PATCH_TRIES: usize = 10;

fn no_such_schedule(id: &str) -> RequestError {
    RequestError::not_found(format!("there is no schedule {id:.100}"))
}

/// Refuses an id that is not a UUID. No schedule has such an id, and PostgreSQL would reject some text, such as a NUL.
fn checked_id(id: &str) -> Result<&str, RequestError> {
    uuid::Uuid::try_parse(id).map(|_| id).map_err(|_| no_such_schedule(id))
}

fn schedule_of_row(row: ScheduleRow) -> Result<Schedule, RequestError> {
    let mut template = FiringTemplate::of(&row.plan)?;
    let SchedulePlan { agent, thread_id, cron, timezone, enabled, ends_at, next_at, .. } = row.plan;
    Ok(Schedule {
        id: row.id,
        cron,
        timezone,
        enabled,
        ends_at,
        agent,
        thread_id,
        run: template.run.take(),
        template: FiringTemplate { needs_key: false, named_without_keys: false, attributes: None, ..template },
        next_firing_at: next_at,
        last_firing_at: row.last_at,
        last_execution_id: row.last_execution,
        last_error: row.last_error,
        created_at: row.created_at,
        updated_at: row.updated_at,
    })
}

/// Makes the record that later requests keep up to date, and that firings read.
async fn record_stated_attributes(conn: &mut DbConnection<'_>, owner: &Owner) -> Result<(), DbError> {
    let Some(stated) = owner.stated_attributes() else { return Ok(()) };
    conn.put_stated_attributes(owner.as_str(), stated).await
}

/// Makes, changes and lists users' schedules.
pub struct ScheduleService {
    engine: Engine,
    db: Arc<Db>,
    options: ScheduleOptions,
    notes: StatedAttributeNotes,
}

impl ScheduleService {
    pub fn new(engine: Engine, db: Arc<Db>, options: ScheduleOptions) -> Self {
        Self { engine, db, options, notes: StatedAttributeNotes::new() }
    }

    /// Holds the user's schedules to what a request's token or service states about the user. If the database fails, the
    /// user's next request does that.
    pub async fn note_user(&self, owner: &Owner) {
        if let Some(stated) = owner.stated_attributes()
            && let Err(error) = self.notes.note(&self.db, owner.as_str(), stated).await
        {
            tracing::warn!(%error, "cannot bring a user's groups and trusted context up to date for schedules");
        }
    }

    pub async fn create(&self, owner: &Owner, fields: ScheduleFields) -> Result<Schedule, RequestError> {
        let id = new_id();
        let max_schedules = self.options.per_user;
        if max_schedules == 0 {
            return Err(RequestError::new(
                ErrorCode::Forbidden,
                "this server has no schedules, since max_schedules is 0",
            ));
        }
        let CheckedSchedulePlan { plan, planned_at } = self.planner(owner, &id).plan(None, fields).await?;
        if plan.enabled && plan.next_at.is_none() {
            return Err(RequestError::invalid("it would never fire, since cron matches no time before ends_at"));
        }
        let mut transaction = self.db.begin().await?;
        let mut conn = transaction.conn();
        if conn.count_schedules(owner).await? >= max_schedules {
            return Err(RequestError::invalid(format!(
                "a user may have {max_schedules} schedules (max_schedules); delete one"
            )));
        }
        conn.put_schedule(owner, &id, &plan, planned_at).await?;
        record_stated_attributes(&mut conn, owner).await?;
        let row = conn.schedule(owner, &id).await?.ok_or_else(|| no_such_schedule(&id))?;
        transaction.commit().await?;
        schedule_of_row(row)
    }

    async fn schedule_row(&self, owner: &Owner, id: &str) -> Result<ScheduleRow, RequestError> {
        self.db.read().await?.conn().schedule(owner, checked_id(id)?).await?.ok_or_else(|| no_such_schedule(id))
    }

    pub async fn get(&self, owner: &Owner, id: &str) -> Result<Schedule, RequestError> {
        schedule_of_row(self.schedule_row(owner, id).await?)
    }

    /// Lists the newest schedule first.
    pub async fn list(&self, owner: &Owner, paging: &PageRequest) -> Result<Page<Schedule>, RequestError> {
        let before = paging.numeric_cursor()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        let rows = self.db.read().await?.conn().schedules(owner, before, limit + 1).await?;
        let described = rows.into_iter().map(|row| Ok((row.key, schedule_of_row(row)?)));
        paging.page(described.collect::<Result<Vec<_>, RequestError>>()?)
    }

    /// Changes the fields that are given, and keeps the other fields.
    pub async fn patch(&self, owner: &Owner, id: &str, fields: ScheduleFields) -> Result<Schedule, RequestError> {
        for _ in 0..MAX_PATCH_TRIES {
            // The checks may be slow, so they come before the lock.
            let seen = self.schedule_row(owner, id).await?;
            let CheckedSchedulePlan { plan, planned_at } =
                self.planner(owner, id).plan(Some(&seen.plan), fields.clone()).await?;
            let mut transaction = self.db.begin().await?;
            let mut conn = transaction.conn();
            if conn.lock_schedule(owner, id).await?.is_some_and(|row| row.version == seen.version) {
                conn.put_schedule(owner, id, &plan, planned_at).await?;
                record_stated_attributes(&mut conn, owner).await?;
                let row = conn.schedule(owner, id).await?.ok_or_else(|| no_such_schedule(id))?;
                transaction.commit().await?;
                return schedule_of_row(row);
            }
        }
        Err(RequestError::new(ErrorCode::Unavailable, format!("schedule {id} keeps changing; try again")))
    }

    /// The executions that the schedule has started go on.
    pub async fn delete(&self, owner: &Owner, id: &str) -> Result<(), RequestError> {
        let mut transaction = self.db.begin().await?;
        if !transaction.conn().delete_schedule(owner, checked_id(id)?).await? {
            return Err(no_such_schedule(id));
        }
        Ok(transaction.commit().await?)
    }

    /// Disables all of a user's schedules, and returns how many were enabled.
    ///
    /// An admin needs this because the server cannot know when a token's issuer removes a user.
    pub async fn disable_all_of(&self, owner: &Owner, user: &str) -> Result<u64, RequestError> {
        owner.require_admin("disable a user's schedules")?;
        let user = firing_owner(user)?;
        let mut transaction = self.db.begin().await?;
        let count = transaction.conn().disable_schedules(&user).await?;
        transaction.commit().await?;
        Ok(count)
    }

    fn planner<'a>(&'a self, owner: &'a Owner, schedule_id: &'a str) -> SchedulePlanner<'a> {
        SchedulePlanner { engine: &self.engine, db: &self.db, options: &self.options, owner, schedule_id }
    }
}
