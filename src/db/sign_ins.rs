//! The look-ups that users' sign-ins need besides the secret store.

use super::connection::DbConnection;
use super::error::DbError;
use super::sql::{params, sql};
use crate::core::protocol::ExecutionId;

impl DbConnection<'_> {
    /// Returns the names of the owner's encrypted values of this kind.
    pub async fn sign_in_ids(&mut self, owner: &str, kind: &str) -> Result<Vec<String>, DbError> {
        let select = sql!("SELECT name FROM holdfast_secrets WHERE owner = $1 AND kind = $2");
        self.fetch_all(select, params![owner, kind], |row| row.get(0)).await
    }

    /// Returns the stored name of the user whose execution this is. A browser that comes back from a sign-in has no key
    /// that would tell.
    pub async fn owner_for_sign_in(&mut self, execution: ExecutionId) -> Result<Option<String>, DbError> {
        let select = sql!("SELECT owner FROM holdfast_executions WHERE id = $1");
        self.fetch_optional(select, params![&execution], |row| row.get(0)).await
    }
}
