//! Executions as runs, and threads as a tree of whole states: the view of clients that were written for graphs.

mod begin;
mod chronicle;
mod follow;
mod past;
mod succession;

use std::time::Duration;

pub(super) use begin::RunStart;
pub use begin::{Multitask, NewRun};
pub use chronicle::{Next, Speaker, Step};
pub use follow::{Progress, RunWatch, Since};
pub use past::Snapshot;
use serde::Deserialize;
pub use succession::Succession;
use uuid::Uuid;

use super::{Runtime, check_limit};
use crate::core::journal::{Entry, Fact};
use crate::core::protocol::{Error, ErrorCode, ExecutionId, Owner, Run, ThreadId};
use crate::db::{RunRow, ThreadKey};

/// The most unfinished runs that one request acts on.
const MAX_LISTED: i64 = 1000;
/// A cancel takes moments, unless the thread's holder has died and its lease has to run out.
const CANCEL_PATIENCE: Duration = Duration::from_secs(60);

/// How a run is stopped.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[default]
    Interrupt,
    /// The thread also goes back to before it, and the run is deleted.
    Rollback,
}

fn missing(id: Uuid) -> Error {
    Error::not_found(format!("there is no run {id}"))
}

impl Runtime {
    async fn run_row(&self, owner: &Owner, id: Uuid) -> Result<RunRow, Error> {
        self.node.db.read().await?.conn().run(owner, id).await?.ok_or_else(|| missing(id))
    }

    pub async fn run(&self, owner: &Owner, id: Uuid) -> Result<Run, Error> {
        Ok(self.run_row(owner, id).await?.run)
    }

    /// Newest first.
    pub async fn runs(
        &self,
        owner: &Owner,
        thread: &ThreadId,
        status: Option<&str>,
        (offset, limit): (u32, u32),
    ) -> Result<Vec<Run>, Error> {
        check_limit(limit)?;
        let thread = self.thread_row(owner, thread).await?.key;
        let rows = self.node.db.read().await?.conn().runs(thread, status, (offset.into(), limit.into())).await?;
        Ok(rows.into_iter().map(|row| row.run).collect())
    }

    /// A rollback always `waits` until the run has ended.
    pub async fn stop_run(&self, owner: &Owner, run: &Run, how: Stop, waits: bool) -> Result<(), Error> {
        match how {
            Stop::Rollback => self.roll_back_run(owner.clone(), run.id).await,
            Stop::Interrupt => match self.cancel_run(owner, run.id).await? && waits {
                true => self.await_cancel(owner, run.execution).await,
                false => Ok(()),
            },
        }
    }

    /// Stops the chosen among those that are pending or running, on one thread or on all of the owner's.
    pub async fn stop_runs(
        &self,
        owner: &Owner,
        thread: Option<&ThreadId>,
        how: Stop,
        is_chosen: impl Fn(&Run) -> bool,
    ) -> Result<(), Error> {
        let thread = match thread {
            Some(id) => Some(self.thread_row(owner, id).await?.key),
            None => None,
        };
        // The last first, so that none starts as the one before it ends.
        for RunRow { run, .. } in self.moving_runs(owner, thread).await?.iter().rev() {
            if is_chosen(run) {
                self.stop_run(owner, run, how, false).await?;
            }
        }
        Ok(())
    }

    async fn moving_runs(&self, owner: &Owner, thread: Option<ThreadKey>) -> Result<Vec<RunRow>, Error> {
        let rows = self.node.db.read().await?.conn().moving_runs(owner, thread, MAX_LISTED + 1).await?;
        match rows.len() as i64 {
            ..=MAX_LISTED => Ok(rows),
            _ => Err(Error::invalid(format!("more than {MAX_LISTED} runs are unfinished; go by thread"))),
        }
    }

    /// Cancels its execution, unless the run has ended: its pause stays, and so does a later run. Gives whether it had not.
    async fn cancel_run(&self, owner: &Owner, id: Uuid) -> Result<bool, Error> {
        let execution = self.run(owner, id).await?.execution;
        let owner = owner.clone();
        self.detached(|this| async move {
            let mut transaction = this.node.db.begin().await?;
            let row = transaction.conn().lock_execution(&owner, execution).await?.ok_or_else(|| missing(id))?;
            let goes_on = transaction.conn().run(&owner, id).await?.is_some_and(|run| run.ended_at.is_none());
            if row.cancelling || !goes_on {
                return Ok(transaction.commit().await.map(|()| goes_on)?);
            }
            let cancel = vec![Entry::main(execution, Fact::CancelRequested {})];
            this.submit(transaction, (row.thread, row.head), cancel, Some("")).await.map(|_| true)
        })
        .await
    }

    /// For an execution that has been asked to stop.
    async fn await_cancel(&self, owner: &Owner, id: ExecutionId) -> Result<(), Error> {
        match self.execution(owner, id, CANCEL_PATIENCE, false).await?.status.has_ended() {
            true => Ok(()),
            false => Err(Error::new(ErrorCode::Unavailable, format!("execution {id} is still stopping; try again"))),
        }
    }

    /// Cancels it, takes the thread back to before it, and deletes it.
    async fn roll_back_run(&self, owner: Owner, id: Uuid) -> Result<(), Error> {
        self.detached(|this| async move {
            let row = this.run_row(&owner, id).await?;
            let execution = row.run.execution;
            let thread = &row.run.thread_id;
            let unfinished = this.node.db.read().await?.conn().unfinished(row.thread).await?;
            if unfinished.len() > 1 && unfinished[0].id == execution {
                return Err(begin::busy(thread, "other runs wait behind this one; cancel them first"));
            }
            if !this.cancel_run(&owner, id).await? {
                let detail = format!("run {id} has ended; to undo it, begin a run from an earlier checkpoint");
                return Err(Error::new(ErrorCode::ThreadBusy, detail));
            }
            this.await_cancel(&owner, execution).await?;
            let past = this.past(&this.thread_row(&owner, thread).await?).await?;
            if let Some(target) = past.chronicle.main.before(execution, row.began_at) {
                this.rewind_to(&owner, thread, target).await?;
            }
            this.forget_runs(std::slice::from_ref(&row)).await
        })
        .await
    }

    /// It is no longer listed. What it did stays in the thread.
    pub async fn delete_run(&self, owner: &Owner, id: Uuid) -> Result<(), Error> {
        match self.run_row(owner, id).await? {
            row if row.run.status.has_ended() => self.forget_runs(&[row]).await,
            row => Err(begin::busy(&row.run.thread_id, "cancel the run before deleting it")),
        }
    }

    async fn delete_left_over(&self, thread: ThreadKey) -> Result<(), Error> {
        self.detached(|this| async move { Ok(crate::worker::delete_left_over(&this.node, thread).await?) }).await
    }

    async fn forget_runs(&self, rows: &[RunRow]) -> Result<(), Error> {
        if rows.is_empty() {
            return Ok(());
        }
        // Only its row says that a thread is to go.
        for thread in rows.iter().filter(|row| row.temporary).map(|row| row.thread) {
            self.delete_left_over(thread).await?;
        }
        let mut transaction = self.node.db.begin().await?;
        for row in rows {
            transaction.conn().delete_run(row).await?;
        }
        Ok(transaction.commit().await?)
    }
}
