//! Group commit for PostgreSQL, where every statement is a round trip.
//!
//! Most commits of a lease holder are steps: a few entries, some tokens used, and perhaps a few files. The steps that wait
//! at the same time are written by one statement. Whatever that statement does not write is left to an ordinary
//! transaction, which also finds out why.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use super::connection::{Db, DbBackend};
use super::error::DbError;
use super::journal::LeaseHolderAppend;
use super::postgres::PostgresDb;
use super::step_statement::{SmallFileChanges, StepRows, build_step_statement};

const MAX_GROUP_SIZE: usize = 64;
/// While one group waits for the server's disk, another can be on its way.
const GROUPS_IN_FLIGHT: usize = 2;

struct WaitingStep {
    rows: StepRows,
    reply: oneshot::Sender<Result<bool, DbError>>,
}

/// The steps that wait for their commit. It needs no bound, because each running thread has at most one step in it.
pub struct StepQueue(mpsc::UnboundedSender<WaitingStep>);

impl StepQueue {
    /// Spawns the tasks that write the groups, which end after the queue is dropped. Returns `None` on SQLite.
    pub fn start(db: &Db) -> Option<Self> {
        let DbBackend::Postgres(db) = &db.0 else { return None };
        let (sender, queue) = mpsc::unbounded_channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..GROUPS_IN_FLIGHT {
            tokio::spawn(write_groups(db.clone(), queue.clone()));
        }
        Some(Self(sender))
    }

    /// Returns whether the step was committed. If it was not, nothing of it has been written. After an error, it may or
    /// may not have been committed.
    pub async fn commit(&self, append: LeaseHolderAppend<'_>, files: &SmallFileChanges<'_>) -> Result<bool, DbError> {
        let Some(rows) = StepRows::of(append, files)? else { return Ok(false) };
        let (reply, answer) = oneshot::channel();
        self.0.send(WaitingStep { rows, reply }).map_err(|_| DbError::closed())?;
        answer.await.map_err(|_| DbError::closed())?
    }
}

async fn write_groups(db: Arc<PostgresDb>, queue: Arc<Mutex<mpsc::UnboundedReceiver<WaitingStep>>>) {
    let mut waiting = Vec::new();
    while queue.lock().await.recv_many(&mut waiting, MAX_GROUP_SIZE).await > 0 {
        let wanted = waiting.drain(..).filter(|step| !step.reply.is_closed());
        let (group, replies): (Vec<_>, Vec<_>) = wanted.map(|step| (step.rows, step.reply)).unzip();
        let written = write_group(&db, &group).await;
        for (reply, number) in replies.into_iter().zip(1..) {
            let _ = reply.send(written.as_ref().map(|numbers| numbers.contains(&number)).map_err(DbError::clone));
        }
    }
}

/// Returns the numbers, from 1, of the steps that were written.
async fn write_group(db: &Arc<PostgresDb>, group: &[StepRows]) -> Result<Vec<i64>, DbError> {
    match db.acquire().await?.run(build_step_statement(group)).await {
        Ok(output) => output.rows.iter().map(|row| row.get(0)).collect(),
        // The refusal of one step must not fail the others.
        Err(DbError::Refused(_)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests;
