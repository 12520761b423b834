//! Starts the executions of schedules that are due.
//!
//! Every server that serves a schedule's agent may try to fire it. The transaction that starts the execution also advances
//! the schedule, on the condition that no other server has. So a firing starts exactly one execution, even if servers race
//! or crash.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tracing::{info, warn};

use super::cron::ZonedCron;
use super::firing_user::current_firing_owner;
use super::types::{FiringTemplate, unless_after_end};
use crate::config::ScheduleOptions;
use crate::core::protocol::{ErrorCode, ExecutionId, Owner, RequestError, TextOr, Timestamp};
use crate::db::{Db, DbError, ScheduleFiring, ScheduleRow};
use crate::engine::commands::{Start, StartOptions};
use crate::engine::{DatabaseClock, Engine};
use crate::task::{PeriodicTask, Shutdown};
use crate::telemetry::Telemetry;

const POLL_PERIOD: Duration = Duration::from_secs(1);
const SCHEDULES_PER_BATCH: i64 = 64;
/// Each firing holds a database connection, and running threads need connections too.
const MAX_FIRINGS_AT_ONCE: usize = 4;
/// A firing that fell due before its schedule's end may still start for this long after the end.
const END_GRACE_MILLISECONDS: i64 = 60_000;
/// How long a node that does not know a schedule's user leaves the firing to other nodes, which may have the user's key.
const UNKNOWN_USER_WAIT_MILLISECONDS: i64 = 5000;
/// If the clock jumps back by more than this, the jump counts as a correction, and schedules are planned anew. After a
/// smaller jump, a schedule waits for its planned firing, so that no firing is repeated.
const CLOCK_CORRECTION_MILLISECONDS: i64 = 3 * 3600 * 1000;
/// Schedules are checked this often for a jump back that no node has seen.
const REPLAN_PERIOD: Duration = Duration::from_secs(3600);

/// Fires the schedules that fall due.
pub struct ScheduleFirer {
    pub engine: Engine,
    pub db: Arc<Db>,
    pub options: ScheduleOptions,
    pub telemetry: Arc<Telemetry>,
}

impl ScheduleFirer {
    /// Starts the periodic tasks, unless schedules are turned off on this node.
    pub fn start(self, clock: &DatabaseClock, shutdown: &Shutdown) {
        if self.options.per_user == 0 {
            return;
        }
        let firer = Arc::new(self);
        PeriodicTask::new("fire schedules", POLL_PERIOD).spawn(shutdown, &firer, Self::fire_due);
        PeriodicTask::new("plan schedules anew", REPLAN_PERIOD).woken_by(clock.jump_back_signal()).spawn(
            shutdown,
            &firer,
            Self::replan,
        );
    }

    /// Starts the schedule's execution, or records why it cannot start. Either way, the schedule advances.
    async fn fire(&self, row: ScheduleRow, now: Timestamp) -> Result<(), DbError> {
        let plan = &row.plan;
        let schedule_id = row.id.as_str();
        let cron = ZonedCron::new(&plan.cron, &plan.timezone).map_err(RequestError::invalid);
        // The next firing comes after now, so this firing stands for all that were missed. The least interval is applied
        // again, because the operator may have raised it since the schedule was made.
        let earliest_allowed = plan.next_at.map_or(0, |due| due.0 + self.options.min_seconds * 1000 - 1);
        let next = cron.as_ref().ok().and_then(|cron| cron.next_match(now.0.max(earliest_allowed)));
        let firing =
            ScheduleFiring { key: row.key, version: row.version, next_at: unless_after_end(next, plan.ends_at) };
        let started = match cron {
            Ok(_) if plan.ends_at.is_some_and(|end| now.0 > end.0 + END_GRACE_MILLISECONDS) => {
                Err(RequestError::invalid("no server could fire it before the schedule's end"))
            }
            Ok(_) if !self.knows_user(&row) => Err(RequestError::new(
                ErrorCode::Unauthorized,
                "its user could not sign in, since their key had been removed",
            )),
            Ok(_) => self.start_scheduled(&row, firing).await,
            Err(error) => Err(error),
        };
        let error = match started {
            Ok(execution_id) => {
                info!(schedule_id, %execution_id, "schedule fired");
                self.telemetry.metrics.count_firing("started");
                return Ok(());
            }
            // The schedule stays due, so the next round tries again.
            Err(error) if error.code == ErrorCode::Unavailable => return Err(DbError::Unavailable(error.detail)),
            Err(error) => error,
        };
        // If another node has fired the schedule meanwhile, this records nothing.
        let mut transaction = self.db.begin().await?;
        if transaction.conn().record_firing(firing, Err(&error.detail)).await? {
            transaction.commit().await?;
            warn!(schedule_id, code = ?error.code, "a schedule's firing started nothing; see its last_error");
            self.telemetry.metrics.count_firing("refused");
        }
        Ok(())
    }

    /// Whether the schedule's user could sign in on this node.
    fn knows_user(&self, row: &ScheduleRow) -> bool {
        let ScheduleOptions { users_with_keys, accepts_tokens, has_service, .. } = &self.options;
        if row.owner == Owner::keyless().as_str() {
            return self.options.is_keyless();
        }
        let does_without_key = |template: FiringTemplate| {
            ((*accepts_tokens || *has_service) && !template.needs_key)
                || (self.options.is_keyless() && template.named_without_keys)
        };
        users_with_keys.contains_key(&row.owner) || FiringTemplate::of(&row.plan).is_ok_and(does_without_key)
    }

    fn leaves_to_other_nodes(&self, row: &ScheduleRow, now: Timestamp) -> bool {
        row.plan.next_at.is_some_and(|due| now.0 < due.0 + UNKNOWN_USER_WAIT_MILLISECONDS) && !self.knows_user(row)
    }

    async fn start_scheduled(&self, row: &ScheduleRow, firing: ScheduleFiring) -> Result<ExecutionId, RequestError> {
        let mut template = FiringTemplate::of(&row.plan)?;
        let thread = row.plan.thread_id.as_ref();
        let run = template.run.take().unwrap_or_default();
        let options = StartOptions {
            labels: run.labels,
            temporary_thread: run.temporary && thread.is_none(),
            max_replies: run.max_replies,
            thread_metadata: run.thread_metadata,
            firing: Some(firing),
            ..StartOptions::default()
        };
        // The thread may have these messages from the last firing, so each firing gives them new ids.
        if let TextOr::Other(messages) = &mut template.input {
            messages.iter_mut().for_each(|message| message.id = None);
        }
        let owner = current_firing_owner(&self.db, &self.options, &row.owner, template.attributes.take()).await?;
        let request = template.into_request(&row.id, Some(&row.plan.agent), thread);
        Ok(self.engine.execute(Start { owner, request, options }).await?.execution)
    }

    async fn fire_due(self: Arc<Self>) -> Result<(), DbError> {
        let names = self.engine.agents().configured_names();
        let agents: Vec<_> = names.iter().map(String::as_str).collect();
        // The schedules that are left to other nodes stay due, so each batch has to reach past them.
        let mut left_to_others = 0;
        while !self.engine.is_draining() {
            let limit = SCHEDULES_PER_BATCH + left_to_others as i64;
            let mut reader = self.db.read().await?;
            let mut due = reader.conn().due_schedules(&agents, limit).await?;
            if due.is_empty() {
                break;
            }
            let now = reader.conn().clock().await?;
            let is_last_batch = due.len() < limit as usize;
            drop(reader);
            left_to_others = due.extract_if(.., |row| self.leaves_to_other_nodes(row, now)).count();
            let firings: Vec<_> = due.into_iter().map(|row| self.fire(row, now)).collect();
            let outcomes: Vec<_> = stream::iter(firings).buffer_unordered(MAX_FIRINGS_AT_ONCE).collect().await;
            outcomes.into_iter().collect::<Result<(), _>>()?;
            if is_last_batch {
                break;
            }
        }
        Ok(())
    }

    /// Plans the schedules anew that were last planned while the clock was far ahead.
    async fn replan(self: Arc<Self>) -> Result<(), DbError> {
        loop {
            let mut reader = self.db.read().await?;
            let now = reader.conn().clock().await?;
            let planned_in_future =
                reader.conn().schedules_planned_after(Timestamp(now.0 + CLOCK_CORRECTION_MILLISECONDS)).await?;
            drop(reader);
            if planned_in_future.is_empty() {
                return Ok(());
            }
            let mut transaction = self.db.begin().await?;
            for row in planned_in_future {
                let next = ZonedCron::new(&row.cron, &row.timezone).ok().and_then(|cron| cron.next_match(now.0));
                let firing =
                    ScheduleFiring { key: row.key, version: row.version, next_at: unless_after_end(next, row.ends_at) };
                transaction.conn().replan_schedule(firing, now).await?;
            }
            transaction.commit().await?;
        }
    }
}
