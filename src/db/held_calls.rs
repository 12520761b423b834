//! MCP calls that a node keeps open while their user is asked. A row carries the answer to that node, and its report back.

use std::time::Duration;

use uuid::Uuid;

use super::columns::milliseconds;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::threads::ThreadKey;
use crate::core::protocol::ExecutionId;

pub struct HeldCallRow {
    /// The user's answer, as JSON.
    pub answer: Option<String>,
    /// What became of the call, as JSON.
    pub report: Option<String>,
    /// Whether the node that holds the call has shown in time that it is alive.
    pub is_held: bool,
}

impl DbConnection<'_> {
    pub async fn create_held_call(
        &mut self,
        id: Uuid,
        thread: ThreadKey,
        execution: ExecutionId,
        lease: Duration,
    ) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_held_calls (id, thread, execution, held_until) VALUES ($1, $2, $3, " NOW " + $4)
             ON CONFLICT DO NOTHING"
        );
        self.execute(insert, params![&id.as_bytes()[..], thread.0, &execution, milliseconds(lease)]).await?;
        Ok(())
    }

    /// Returns the row, unless it has been deleted or its execution has ended.
    pub async fn held_call(&mut self, id: Uuid) -> Result<Option<HeldCallRow>, DbError> {
        let select = sql!(
            "SELECT h.answer, h.report, h.held_until - " NOW "
             FROM holdfast_held_calls h JOIN holdfast_executions e ON e.id = h.execution
             WHERE h.id = $1 AND e.status IN ('running', 'interrupted')"
        );
        let read_row =
            |row: &DbRow| Ok(HeldCallRow { answer: row.get(0)?, report: row.get(1)?, is_held: row.get::<i64>(2)? > 0 });
        self.fetch_optional(select, params![&id.as_bytes()[..]], read_row).await
    }

    pub async fn update_held_call(&mut self, id: Uuid, change: HeldCallChange<'_>) -> Result<(), DbError> {
        let id = &id.as_bytes()[..];
        match change {
            HeldCallChange::Renew(lease) => {
                let update = sql!("UPDATE holdfast_held_calls SET held_until = " NOW " + $2 WHERE id = $1");
                self.execute(update, params![id, milliseconds(lease)]).await?
            }
            HeldCallChange::Answer(answer) => {
                let update = sql!("UPDATE holdfast_held_calls SET answer = $2 WHERE id = $1 AND answer IS NULL");
                self.execute(update, params![id, answer]).await?
            }
            HeldCallChange::Report(report) => {
                let update = sql!("UPDATE holdfast_held_calls SET report = $2 WHERE id = $1");
                self.execute(update, params![id, report]).await?
            }
            HeldCallChange::Delete => {
                self.execute(sql!("DELETE FROM holdfast_held_calls WHERE id = $1"), params![id]).await?
            }
        };
        Ok(())
    }

    /// Deletes the rows that nobody will read, because their executions have ended.
    pub async fn delete_abandoned_held_calls(&mut self) -> Result<(), DbError> {
        let delete = sql!(
            "DELETE FROM holdfast_held_calls WHERE NOT EXISTS (SELECT 1 FROM holdfast_executions e
                WHERE e.id = holdfast_held_calls.execution AND e.status IN ('running', 'interrupted'))"
        );
        self.execute(delete, params![]).await?;
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum HeldCallChange<'a> {
    Renew(Duration),
    /// The first answer stays.
    Answer(&'a str),
    Report(&'a str),
    Delete,
}
