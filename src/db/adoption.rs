//! Handing the threads of a server without keys to a named user.

use super::sql::{params, sql};
use super::{Conn, DbError};
use crate::core::protocol::Owner;

pub struct Adopted {
    pub threads: u64,
    /// Those whose ids the user has for other threads.
    pub left: i64,
}

impl Conn<'_> {
    pub async fn adopt_keyless_threads(&mut self, owner: &Owner) -> Result<Adopted, DbError> {
        let threads = sql!(
            "UPDATE holdfast_threads SET owner = $1
             WHERE owner = '' AND id NOT IN (SELECT id FROM holdfast_threads WHERE owner = $1)"
        );
        let executions = sql!(
            "UPDATE holdfast_executions SET owner = $1
             WHERE owner = '' AND thread IN (SELECT key FROM holdfast_threads WHERE owner = $1)"
        );
        // The user may have used the same keys for other requests.
        let keys = sql!(
            "DELETE FROM holdfast_idempotency_keys
             WHERE owner = '' AND execution IN (SELECT id FROM holdfast_executions WHERE owner = $1)"
        );
        // One whose thread was left would go on in the user's other thread of that id.
        let schedules = sql!(
            "UPDATE holdfast_schedules SET owner = $1, version = version + 1
             WHERE owner = '' AND NOT EXISTS
                (SELECT 1 FROM holdfast_threads t WHERE t.owner = '' AND t.id = holdfast_schedules.thread_id)"
        );
        let threads = self.execute(threads, params![owner.as_str()]).await?;
        self.execute(executions, params![owner.as_str()]).await?;
        self.execute(keys, params![owner.as_str()]).await?;
        self.execute(schedules, params![owner.as_str()]).await?;
        let left = sql!("SELECT count(*) FROM holdfast_threads WHERE owner = ''");
        Ok(Adopted { threads, left: self.one(left, params![], |row| row.get(0)).await?.unwrap_or_default() })
    }
}
