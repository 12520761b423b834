//! Keeps a terminal's threads and a server's apart on one database.
//!
//! A terminal builds its agent from flags, so a server's agent of the same name may be quite another. Whoever starts or
//! resumes an execution becomes the thread's runner, and nobody else runs it. A server may do so on a terminal's thread
//! only with the very same agent.

use super::{Prepared, Runtime};
use crate::core::protocol::{Error, ErrorCode, Owner, ThreadId, new_id};
use crate::db::{Conn, TerminalRow, ThreadKey};
use crate::worker::Agent;

/// What a thread was last run with.
#[derive(Default)]
pub struct Kept {
    pub agent: Option<String>,
    /// Those of the last terminal. No request can set them.
    pub choices: Option<String>,
}

impl Prepared {
    /// A runtime that runs only the threads that it is asked to, and keeps `choices` with each.
    pub async fn start_for_terminal(self, choices: &str) -> Result<Runtime, String> {
        self.start_as(new_id(), Some(choices.into())).await
    }

    pub async fn kept(&self, id: &ThreadId) -> Result<Kept, Error> {
        let mut reader = self.parts.db.read().await?;
        let Some(row) = reader.conn().thread(&Owner::keyless(), id).await? else { return Ok(Kept::default()) };
        Ok(Kept { agent: row.thread.agent, choices: reader.conn().terminal(row.key).await?.map(|it| it.choices) })
    }

    /// Replaces the choices of a thread that has some. Its runner stays.
    pub async fn keep(&self, id: &ThreadId, choices: &str) -> Result<(), Error> {
        let mut transaction = self.parts.db.begin().await?;
        if let Some(row) = transaction.conn().lock_thread(&Owner::keyless(), id).await? {
            transaction.conn().replace_choices(row.key, choices).await?;
        }
        Ok(transaction.commit().await?)
    }
}

impl Runtime {
    /// For a terminal: makes the thread its own, if it exists, and so goes on with any work that was cut off. Gives
    /// false while another process runs it.
    pub async fn take_thread(&self, id: &ThreadId, agent: &str) -> Result<bool, Error> {
        let owner = Owner::keyless();
        let mut transaction = self.node.db.begin().await?;
        let mut conn = transaction.conn();
        let Some(row) = conn.lock_thread(&owner, id).await? else { return Ok(true) };
        if conn.runs_elsewhere(row.key, &self.node.runner).await? {
            return Ok(false);
        }
        for unfinished in conn.unfinished(row.key).await? {
            if let Some(other) = conn.execution(&owner, unfinished.id).await?.filter(|it| it.execution.agent != agent) {
                let detail = format!("thread {id} has an unfinished turn of the agent `{}`", other.execution.agent);
                return Err(Error::new(ErrorCode::ThreadBusy, format!("{detail}; finish it with that agent")));
            }
        }
        self.become_runner(&mut conn, (row.key, id), agent).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// The thread must be locked.
    pub(super) async fn become_runner(
        &self,
        conn: &mut Conn<'_>,
        (thread, id): (ThreadKey, &ThreadId),
        agent: &str,
    ) -> Result<(), Error> {
        let own = || self.node.agents.get(agent).map(|agent| digest(agent));
        let row = match &self.choices {
            // That holder would go on to this execution, with its own agent.
            Some(_) if conn.runs_elsewhere(thread, &self.node.runner).await? => {
                return Err(Error::new(ErrorCode::ThreadBusy, format!("another process is running thread {id}")));
            }
            Some(choices) => TerminalRow { choices: choices.to_string(), definition: own().unwrap_or_default() },
            None => match conn.terminal(thread).await? {
                None => return Ok(()),
                Some(row) if own().as_ref() == Some(&row.definition) => row,
                Some(_) => {
                    let detail = format!(
                        "thread {id} was run in a terminal, with other settings than `{agent}` has here; go on with \
                         `holdfast run --thread {id}`, or fork it"
                    );
                    return Err(Error::new(ErrorCode::ConfigurationError, detail));
                }
            },
        };
        Ok(conn.set_runner(thread, &self.node.runner, &row).await?)
    }
}

/// Covers every setting. Another version may give another digest, and a server then refuses, which is the safe side.
fn digest(agent: &Agent) -> String {
    let below: Vec<_> = agent.subagents().map(|child| digest(child)).collect();
    blake3::hash(format!("{:?}{below:?}", agent.definition).as_bytes()).to_hex().to_string()
}
