//! Repairs the times in rows after the database's clock has jumped. Each statement may be run any number of times.

use std::time::Duration;

use super::columns::milliseconds;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::schedules::ScheduleFiring;
use super::sql::{params, sql};
use crate::core::protocol::Timestamp;

/// A schedule whose next firing was worked out by a clock that was ahead.
pub struct MisplannedSchedule {
    pub key: i64,
    pub version: i64,
    pub cron: String,
    pub timezone: String,
    pub ends_at: Option<Timestamp>,
}

impl DbConnection<'_> {
    /// Makes every lease last for `lease` from now, except the leases of nodes that are known to have stopped. A lease
    /// that lasts longer is shortened only if the clock `went_back`.
    pub async fn restart_leases(&mut self, lease: Duration, went_back: bool) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_threads SET lease_until = " NOW " + $1
             WHERE key IN (SELECT key FROM holdfast_threads
                           WHERE due IS NOT NULL AND lease_node IS NOT NULL AND lease_until > 0
                              AND ($2 = 1 OR lease_until < " NOW " + $1)" LOCK_OR_SKIP ")"
        );
        self.execute(update, params![milliseconds(lease), i64::from(went_back)]).await?;
        Ok(())
    }

    /// Repairs deliveries after the clock went back. Each waiting delivery keeps the length of its wait, and all timed
    /// holds end.
    pub async fn restart_deliveries(&mut self) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_deliveries SET due_at = " NOW " + due_at - updated_at, updated_at = " NOW "
             WHERE key IN (SELECT key FROM holdfast_deliveries
                           WHERE due_at IS NOT NULL AND updated_at > " NOW LOCK_OR_SKIP ")"
        );
        self.execute(update, params![]).await?;
        self.execute(sql!("DELETE FROM holdfast_webhook_holds WHERE ends_at IS NOT NULL"), params![]).await?;
        Ok(())
    }

    /// Returns a batch of the enabled schedules that were last fired or changed after `time`.
    pub async fn schedules_planned_after(&mut self, time: Timestamp) -> Result<Vec<MisplannedSchedule>, DbError> {
        let select = sql!(
            "SELECT key, version, cron, timezone, ends_at FROM holdfast_schedules
             WHERE enabled = 1 AND (last_at > $1 OR updated_at > $1) ORDER BY key LIMIT 256"
        );
        let read_row = |row: &DbRow| {
            let ends_at = row.optional_timestamp(4)?;
            Ok(MisplannedSchedule {
                key: row.get(0)?,
                version: row.get(1)?,
                cron: row.get(2)?,
                timezone: row.get(3)?,
                ends_at,
            })
        };
        self.fetch_all(select, params![time.0], read_row).await
    }

    /// Sets a schedule's next firing. Does nothing if the schedule has been fired or changed since it was read.
    pub async fn replan_schedule(&mut self, firing: ScheduleFiring, now: Timestamp) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_schedules
             SET version = version + 1, next_at = NULLIF($3, 0), last_at = CASE WHEN last_at > $4 THEN $4 ELSE last_at END,
                updated_at = CASE WHEN updated_at > $4 THEN $4 ELSE updated_at END
             WHERE key = $1 AND version = $2"
        );
        let next_at = firing.next_at.map_or(0, |time| time.0);
        self.execute(update, params![firing.key, firing.version, next_at, now.0]).await?;
        Ok(())
    }
}
