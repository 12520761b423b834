//! What is stored with a thread that a terminal has run, and which runner may run the thread now.

use super::columns::runner_column;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::threads::ThreadKey;
use crate::config::ThreadRunner;

/// What a terminal stores with a thread, so that it can go on with the same agent.
pub struct TerminalRow {
    /// The options that the terminal built its agent from.
    pub choices: String,
    /// A digest of the agent that the choices made.
    pub definition: String,
}

impl DbConnection<'_> {
    /// Returns what a terminal has stored with the thread, if a terminal has run it.
    pub async fn terminal_row(&mut self, thread: ThreadKey) -> Result<Option<TerminalRow>, DbError> {
        let select = sql!("SELECT choices, definition FROM holdfast_threads WHERE key = $1 AND choices IS NOT NULL");
        let read_row = |row: &DbRow| Ok(TerminalRow { choices: row.get(0)?, definition: row.get(1)? });
        self.fetch_optional(select, params![thread.0], read_row).await
    }

    /// Sets who may run the thread.
    pub async fn set_runner(
        &mut self,
        thread: ThreadKey,
        runner: &ThreadRunner,
        row: &TerminalRow,
    ) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_threads SET runner = $2, choices = $3, definition = $4 WHERE key = $1");
        self.execute(update, params![thread.0, runner_column(runner), &*row.choices, &*row.definition]).await?;
        Ok(())
    }

    /// Replaces the choices of a thread that a terminal has run. Does nothing for any other thread.
    pub async fn replace_choices(&mut self, thread: ThreadKey, choices: &str) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_threads SET choices = $2 WHERE key = $1 AND choices IS NOT NULL");
        self.execute(update, params![thread.0, choices]).await?;
        Ok(())
    }

    /// Returns whether a live lease holder runs the thread for a runner other than `runner`.
    pub async fn runs_elsewhere(&mut self, thread: ThreadKey, runner: &ThreadRunner) -> Result<bool, DbError> {
        let select = sql!(
            "SELECT key FROM holdfast_threads
             WHERE key = $1 AND runner <> $2 AND lease_node IS NOT NULL AND lease_until >= " NOW
        );
        self.exists(select, params![thread.0, runner_column(runner)]).await
    }
}
