//! The executions of all users, as an admin lists and cancels them.

use super::{ExecutionRow, read_execution};
use crate::core::protocol::{ExecutionId, ExecutionStatus, Owner, UserRole};
use crate::db::connection::DbConnection;
use crate::db::error::DbError;
use crate::db::sql::{DialectSql, params, sql};

/// Selects `$2` executions whose keys are below `$1` and whose `$column` is `$3`, from an index that ends in that column
/// and the key. Given an equality, PostgreSQL may walk the primary key instead, which reads every row when few of them
/// match. So it gets a range that only the index has in order.
macro_rules! select_page {
    ($condition:literal, $column:literal) => {
        DialectSql {
            sqlite: concat!(
                select_executions!(),
                concat!("WHERE ", $condition, $column, " = $3 AND e.key < $1 ORDER BY e.key DESC LIMIT $2")
            ),
            postgres: concat!(
                select_executions!(),
                concat!("WHERE ", $condition, $column, " >= $3 AND (", $column, ", e.key) < ($3, $1)"),
                concat!(" ORDER BY ", $column, " DESC, e.key DESC LIMIT $2")
            ),
        }
    };
}

impl DbConnection<'_> {
    /// Returns the user whom an execution belongs to. A user with a name comes without any role or group.
    pub async fn execution_owner(&mut self, id: ExecutionId) -> Result<Option<Owner>, DbError> {
        let select = sql!("SELECT owner FROM holdfast_executions WHERE id = $1");
        let name: Option<String> = self.fetch_optional(select, params![&id], |row| row.get(0)).await?;
        match name.as_deref() {
            None => Ok(None),
            Some("") => Ok(Some(Owner::keyless())),
            Some(name) => Owner::named(name, UserRole::User).map(Some).map_err(DbError::Unreadable),
        }
    }

    pub async fn mark_cancelled_by_admin(&mut self, id: ExecutionId) -> Result<(), DbError> {
        self.execute(sql!("UPDATE holdfast_executions SET cancelled_by_admin = 1 WHERE id = $1"), params![&id]).await?;
        Ok(())
    }

    /// Returns a page of the executions whose keys are below `before`, newest first. Without `user`, they are of all users.
    pub async fn executions_of_all_users(
        &mut self,
        user: Option<&str>,
        status: Option<ExecutionStatus>,
        before: i64,
        limit: i64,
    ) -> Result<Vec<ExecutionRow>, DbError> {
        match (user, status.map(ExecutionStatus::as_str)) {
            (None, None) => {
                let select = sql!((select_executions!) "WHERE e.key < $1 ORDER BY e.key DESC LIMIT $2");
                self.fetch_all(select, params![before, limit], read_execution).await
            }
            (None, Some(status)) => {
                let select = select_page!("e.key > 0 AND ", "e.status");
                self.fetch_all(select, params![before, limit, status], read_execution).await
            }
            (Some(user), None) => {
                self.fetch_all(select_page!("", "e.owner"), params![before, limit, user], read_execution).await
            }
            (Some(user), Some(status)) => {
                let select = select_page!("e.owner = $4 AND ", "e.status");
                self.fetch_all(select, params![before, limit, status, user], read_execution).await
            }
        }
    }
}
