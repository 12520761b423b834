//! Threads that wait for a person, and become due at a set time if nobody answers.
//!
//! The time is indexed, so looking costs the same however many wait. It is by the nodes' clocks, as the deadline is.

mod jumps;

use super::sql::{params, sql};
use super::{Conn, DbError};
use crate::core::protocol::Timestamp;

macro_rules! select_ripe {
    () => {
        "SELECT key FROM holdfast_threads WHERE wake_at <= $1 AND (runner = $2 OR $2 = '') ORDER BY wake_at LIMIT $3"
    };
}

impl Conn<'_> {
    /// Whether [`Self::wake`] would find any. A terminal is a `runner`, and wakes its own alone.
    pub async fn any_to_wake(&mut self, now: Timestamp, runner: &str) -> Result<bool, DbError> {
        Ok(!self.rows(sql!((select_ripe!)), params![now.0, runner, 1]).await?.is_empty())
    }

    /// Makes the first threads whose time has come due for any node. Their next holder sets the next time.
    pub async fn wake(&mut self, now: Timestamp, runner: &str, limit: i64) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_threads SET wake_at = NULL, due = COALESCE(due, '')
             WHERE key IN (" (select_ripe!) LOCK_OR_SKIP ")"
        );
        self.execute(update, params![now.0, runner, limit]).await.map(drop)
    }
}
