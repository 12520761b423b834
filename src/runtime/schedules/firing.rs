//! Starting the executions that schedules ask for.
//!
//! Every server that serves a schedule's agent may try. The transaction that starts the execution also moves the
//! schedule on, on the condition that nobody else has, so a firing starts exactly one whoever races or dies.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tracing::{info, warn};

use super::calendar::Calendar;
use super::{ScheduledRun, Template, acting_as};
use crate::core::protocol::{Error, ErrorCode, ExecutionId, Owner, Timestamp};
use crate::db::{DbError, Firing, RunNote, ScheduleRow};
use crate::runtime::Runtime;
use crate::runtime::runs::RunStart;
use crate::worker::{Node, ScheduleLimits};

const POLL: Duration = Duration::from_secs(1);
const BATCH: i64 = 64;
/// Each holds a connection, which running threads need too.
const AT_ONCE: usize = 4;
/// How long after its schedule's end a firing from before it may still start.
const GRACE_MILLISECONDS: i64 = 60_000;
/// How long a node that does not know a schedule's user leaves its firing to the other nodes, which may have the key.
const UNKNOWN_USER_WAIT_MILLISECONDS: i64 = 5000;
/// After a smaller jump back, a schedule waits for its next firing, so that none is repeated. A larger one is taken to
/// put a wrong clock right.
const CORRECTION_MILLISECONDS: i64 = 3 * 3600 * 1000;
/// For the jumps that no node saw.
const REPLAN: Duration = Duration::from_secs(3600);

impl Runtime {
    pub(in crate::runtime) fn keep_schedules(&self) {
        if self.node.schedule_limits.per_user > 0 {
            self.node.every(POLL, "fire schedules", fire_due);
            self.node.every_or_when(REPLAN, self.node.clock.went_back.clone(), "plan schedules anew", replan);
        }
    }

    async fn fire(self, row: ScheduleRow, now: Timestamp) -> Result<(), DbError> {
        let plan = &row.plan;
        let schedule_id = row.id.as_str();
        let calendar = Calendar::new(&plan.cron, &plan.timezone).map_err(Error::invalid);
        // From now, so that this firing stands for all that were missed. The limit may have risen since it was made.
        let rested = plan.next_at.map_or(0, |due| due.0 + self.node.schedule_limits.min_seconds * 1000 - 1);
        let next = calendar.as_ref().ok().and_then(|calendar| calendar.after(now.0.max(rested)));
        let firing = Firing { key: row.key, version: row.version, next_at: super::within(next, plan.ends_at) };
        let started = match calendar {
            Ok(_) if plan.ends_at.is_some_and(|end| now.0 > end.0 + GRACE_MILLISECONDS) => {
                Err(Error::invalid("no server could fire it before the schedule's end"))
            }
            Ok(_) if !self.knows_user(&row) => {
                Err(Error::new(ErrorCode::Unauthorized, "its user could not sign in, since their key had been removed"))
            }
            Ok(_) => self.start_scheduled(&row, firing).await,
            Err(error) => Err(error),
        };
        let error = match started {
            Ok(execution_id) => {
                info!(schedule_id, %execution_id, "schedule fired");
                self.metrics().count_firing("started");
                return Ok(());
            }
            // It stays due.
            Err(error) if error.code == ErrorCode::Unavailable => return Err(DbError::Away(error.detail)),
            Err(error) => error,
        };
        // The loser of a race records nothing here either.
        let mut transaction = self.node.db.begin().await?;
        if transaction.conn().record_firing(firing, Err(&error.detail)).await? {
            transaction.commit().await?;
            warn!(schedule_id, code = ?error.code, "a schedule's firing started nothing; see its last_error");
            self.metrics().count_firing("refused");
        }
        Ok(())
    }

    /// Whether the schedule's user could sign in on this node.
    fn knows_user(&self, row: &ScheduleRow) -> bool {
        let ScheduleLimits { users_with_keys, accepts_tokens, .. } = &self.node.schedule_limits;
        if row.owner == Owner::keyless().as_str() {
            return users_with_keys.is_empty() && !accepts_tokens;
        }
        users_with_keys.contains(&row.owner)
            || (*accepts_tokens && Template::of(&row.plan).is_ok_and(|template| !template.needs_key))
    }

    fn leaves_to_other_nodes(&self, row: &ScheduleRow, now: Timestamp) -> bool {
        row.plan.next_at.is_some_and(|due| now.0 < due.0 + UNKNOWN_USER_WAIT_MILLISECONDS) && !self.knows_user(row)
    }

    async fn start_scheduled(&self, row: &ScheduleRow, firing: Firing) -> Result<ExecutionId, Error> {
        let mut template = Template::of(&row.plan)?;
        let thread = row.plan.thread_id.as_ref();
        let run =
            template.run.take().map(|ScheduledRun { labels, thread_metadata, temporary, max_replies, .. }| {
                RunStart::scheduled(
                    RunNote { labels, temporary: temporary && thread.is_none(), max_replies },
                    thread_metadata,
                )
            });
        let request = template.request(&row.id, &row.plan.agent, thread)?;
        self.start_firing(acting_as(&row.owner)?, request, firing, run).await
    }
}

async fn fire_due(node: Arc<Node>) -> Result<(), DbError> {
    let runtime = Runtime { node: node.clone(), choices: None };
    let agents: Vec<_> = node.agents.keys().map(String::as_str).collect();
    // Those that are left to other nodes stay due, so each batch has to reach past them.
    let mut left = 0;
    while !node.leaving.is_cancelled() {
        let limit = BATCH + left as i64;
        let mut reader = node.db.read().await?;
        let mut due = reader.conn().due_schedules(&agents, limit).await?;
        if due.is_empty() {
            break;
        }
        let now = reader.conn().clock().await?;
        let is_last = due.len() < limit as usize;
        drop(reader);
        left = due.extract_if(.., |row| runtime.leaves_to_other_nodes(row, now)).count();
        let firings: Vec<_> = due.into_iter().map(|row| runtime.clone().fire(row, now)).collect();
        let outcomes: Vec<_> = stream::iter(firings).buffer_unordered(AT_ONCE).collect().await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        if is_last {
            break;
        }
    }
    Ok(())
}

async fn replan(node: Arc<Node>) -> Result<(), DbError> {
    loop {
        let mut reader = node.db.read().await?;
        let now = reader.conn().clock().await?;
        let ahead = reader.conn().schedules_planned_after(Timestamp(now.0 + CORRECTION_MILLISECONDS)).await?;
        drop(reader);
        if ahead.is_empty() {
            return Ok(());
        }
        let mut transaction = node.db.begin().await?;
        for row in ahead {
            let next = Calendar::new(&row.cron, &row.timezone).ok().and_then(|calendar| calendar.after(now.0));
            let firing = Firing { key: row.key, version: row.version, next_at: super::within(next, row.ends_at) };
            transaction.conn().replan_schedule(firing, now).await?;
        }
        transaction.commit().await?;
    }
}
