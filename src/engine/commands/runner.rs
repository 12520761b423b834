//! Makes this node the [`ThreadRunner`] of a thread, which keeps a terminal's threads and a server's apart on one database.
//!
//! A server may take a terminal's thread only if it has the very same agent.

use super::{Command, CommandContext};
use crate::config::ThreadRunner;
use crate::core::protocol::{ErrorCode, Owner, RequestError, ThreadId};
use crate::db::{DbConnection, TerminalRow, ThreadKey};
use crate::engine::ServedAgent;

/// Makes a thread this terminal's own, if it exists, so that the terminal goes on with any work that was interrupted.
/// Returns false while another process runs the thread.
pub struct TakeOverThread {
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub agent: String,
}

impl Command for TakeOverThread {
    type Output = bool;

    async fn execute(self, context: &CommandContext) -> Result<bool, RequestError> {
        let Self { owner, thread_id, agent } = self;
        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        let Some(thread) = conn.lock_thread(&owner, &thread_id).await? else { return Ok(true) };
        if conn.runs_elsewhere(thread.key, context.scheduler.runner()).await? {
            return Ok(false);
        }
        for unfinished in conn.unfinished_executions(thread.key).await? {
            if let Some(row) = conn.execution(&owner, unfinished.id).await?
                && row.execution.agent != agent
            {
                let detail = format!(
                    "thread {thread_id} has an unfinished turn of the agent `{}`; finish it with that agent",
                    row.execution.agent
                );
                return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
            }
        }
        become_runner(context, &mut conn, thread.key, &thread_id, &agent).await?;
        transaction.commit().await?;
        Ok(true)
    }
}

/// The thread must be locked.
pub(super) async fn become_runner(
    context: &CommandContext,
    conn: &mut DbConnection<'_>,
    thread: ThreadKey,
    thread_id: &ThreadId,
    agent: &str,
) -> Result<(), RequestError> {
    let runner = context.scheduler.runner();
    let own_digest = || context.agents.configured(agent).map(|agent| digest(&agent.served));
    let row = match runner {
        // The other lease holder would go on to this execution, and run it with its own agent.
        ThreadRunner::Terminal { .. } if conn.runs_elsewhere(thread, runner).await? => {
            return Err(RequestError::new(
                ErrorCode::ThreadBusy,
                format!("another process is running thread {thread_id}"),
            ));
        }
        ThreadRunner::Terminal { choices, .. } => {
            TerminalRow { choices: choices.clone(), definition: own_digest().unwrap_or_default() }
        }
        ThreadRunner::Server => match conn.terminal_row(thread).await? {
            None => return Ok(()),
            Some(row) if own_digest().as_ref() == Some(&row.definition) => row,
            Some(_) => {
                let detail = format!(
                    "thread {thread_id} was run in a terminal, with other settings than `{agent}` has here; go on with \
                     `holdfast run --thread {thread_id}`, or fork it"
                );
                return Err(RequestError::new(ErrorCode::ConfigurationError, detail));
            }
        },
    };
    Ok(conn.set_runner(thread, runner, &row).await?)
}

/// Returns a digest of all the agent's settings. Another version of Holdfast may compute another digest. A server then
/// refuses the thread, which is the safe side.
fn digest(agent: &ServedAgent) -> String {
    let subagents: Vec<_> = agent.subagents().map(|subagent| digest(subagent)).collect();
    blake3::hash(format!("{:?}{subagents:?}", agent.definition).as_bytes()).to_hex().to_string()
}
