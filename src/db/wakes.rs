//! Threads that wait for a person, and become due at a set time if nobody answers.
//!
//! The wake time is indexed, so the cost of a check does not depend on how many threads wait. The time is by the nodes'
//! clocks, like the deadline that it stands for.

use super::columns::runner_column;
use super::connection::DbConnection;
use super::error::DbError;
use super::sql::{params, sql};
use crate::config::ThreadRunner;
use crate::core::protocol::Timestamp;

macro_rules! select_threads_to_wake {
    () => {
        "SELECT key FROM holdfast_threads WHERE wake_at <= $1 AND (runner = $2 OR $2 = '') ORDER BY wake_at LIMIT $3"
    };
}

impl DbConnection<'_> {
    /// Returns whether [`Self::wake`] would find any thread. A terminal wakes only its own threads.
    pub async fn any_to_wake(&mut self, now: Timestamp, runner: &ThreadRunner) -> Result<bool, DbError> {
        self.exists(sql!((select_threads_to_wake!)), params![now.0, runner_column(runner), 1]).await
    }

    /// Makes up to `limit` threads whose wake time has come due for any node. The next lease holder of each thread sets
    /// its next wake time.
    pub async fn wake(&mut self, now: Timestamp, runner: &ThreadRunner, limit: i64) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_threads SET wake_at = NULL, due = COALESCE(due, ''),
                lease_until = CASE WHEN due IS NULL AND lease_node IS NULL THEN " NOW " ELSE lease_until END
             WHERE key IN (" (select_threads_to_wake!) LOCK_OR_SKIP ")"
        );
        self.execute(update, params![now.0, runner_column(runner), limit]).await?;
        Ok(())
    }
}
