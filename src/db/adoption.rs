//! Hands the threads of a server that had no API keys to a named user.

use super::connection::DbConnection;
use super::error::DbError;
use super::sql::{params, sql};
use crate::core::protocol::Owner;

/// How many threads a user adopted, and how many the user could not adopt.
pub struct AdoptedThreadCounts {
    pub threads: u64,
    /// How many threads stayed behind, because the user has other threads with the same ids.
    pub skipped: i64,
}

impl DbConnection<'_> {
    /// Gives the threads that have no owner to `owner`, with their executions, schedules and usage.
    pub async fn adopt_keyless_threads(&mut self, owner: &Owner) -> Result<AdoptedThreadCounts, DbError> {
        let move_threads = sql!(
            "UPDATE holdfast_threads SET owner = $1
             WHERE owner = '' AND id NOT IN (SELECT id FROM holdfast_threads WHERE owner = $1)"
        );
        let move_executions = sql!(
            "UPDATE holdfast_executions SET owner = $1
             WHERE owner = '' AND thread IN (SELECT key FROM holdfast_threads WHERE owner = $1)"
        );
        // The user may have used the same idempotency keys for other requests.
        let delete_keys = sql!(
            "DELETE FROM holdfast_idempotency_keys
             WHERE owner = '' AND execution IN (SELECT id FROM holdfast_executions WHERE owner = $1)"
        );
        // A schedule whose thread stayed behind stays too. Otherwise it would run in the user's thread of the same id.
        let move_schedules = sql!(
            "UPDATE holdfast_schedules SET owner = $1, version = version + 1
             WHERE owner = '' AND NOT EXISTS
                (SELECT 1 FROM holdfast_threads t WHERE t.owner = '' AND t.id = holdfast_schedules.thread_id)"
        );
        let move_pauses = sql!(
            "UPDATE holdfast_inbox SET owner = $1, decider = CASE WHEN decider = 'user:' THEN 'user:' || $1 ELSE decider END
             WHERE owner = '' AND thread IN (SELECT key FROM holdfast_threads WHERE owner = $1)"
        );
        self.execute(sql!("SELECT key FROM holdfast_threads WHERE owner = ''" LOCK), params![]).await?;
        let keyless_bytes = self.counted_bytes_of_threads("").await?;
        let threads = self.execute(move_threads, params![owner.as_str()]).await?;
        let moved_bytes = keyless_bytes - self.counted_bytes_of_threads("").await?;
        self.add_storage_change("", -moved_bytes).await?;
        self.add_storage_change(owner.as_str(), moved_bytes).await?;
        self.execute(move_executions, params![owner.as_str()]).await?;
        self.execute(move_pauses, params![owner.as_str()]).await?;
        self.execute(delete_keys, params![owner.as_str()]).await?;
        self.execute(move_schedules, params![owner.as_str()]).await?;
        self.adopt_keyless_usage(owner).await?;
        let count_left = sql!("SELECT count(*) FROM holdfast_threads WHERE owner = ''");
        let left = self.fetch_optional(count_left, params![], |row| row.get(0)).await?.unwrap_or_default();
        Ok(AdoptedThreadCounts { threads, skipped: left })
    }
}
