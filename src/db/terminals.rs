//! What is kept with a thread that a terminal has run, and who may run it now.

use super::sql::{params, sql};
use super::{Conn, DbError, ThreadKey};

pub struct TerminalRow {
    pub choices: String,
    /// A digest of the agent that the choices made.
    pub definition: String,
}

impl Conn<'_> {
    pub async fn terminal(&mut self, thread: ThreadKey) -> Result<Option<TerminalRow>, DbError> {
        let select = sql!("SELECT choices, definition FROM holdfast_threads WHERE key = $1 AND choices IS NOT NULL");
        self.one(select, params![thread.0], |row| Ok(TerminalRow { choices: row.get(0)?, definition: row.get(1)? }))
            .await
    }

    /// The empty `runner` is any server.
    pub async fn set_runner(&mut self, thread: ThreadKey, runner: &str, row: &TerminalRow) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_threads SET runner = $2, choices = $3, definition = $4 WHERE key = $1");
        self.execute(update, params![thread.0, runner, &*row.choices, &*row.definition]).await.map(drop)
    }

    pub async fn replace_choices(&mut self, thread: ThreadKey, choices: &str) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_threads SET choices = $2 WHERE key = $1 AND choices IS NOT NULL");
        self.execute(update, params![thread.0, choices]).await.map(drop)
    }

    /// Whether a live holder runs it for anyone but `runner`.
    pub async fn runs_elsewhere(&mut self, thread: ThreadKey, runner: &str) -> Result<bool, DbError> {
        let select = sql!(
            "SELECT key FROM holdfast_threads
             WHERE key = $1 AND runner <> $2 AND lease_node IS NOT NULL AND lease_until >= " NOW
        );
        Ok(!self.rows(select, params![thread.0, runner]).await?.is_empty())
    }
}
