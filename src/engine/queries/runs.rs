//! Reads runs. A run is one stretch of an execution: from its request or a resume, to the next pause or the end.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::select;
use uuid::Uuid;

use super::{ThreadPosition, ThreadQueries};
use crate::core::protocol::{
    ExecutionId, ExecutionRun, JournalPosition, Owner, RequestError, RunStatus, ThreadId, check_limit,
};
use crate::db::{Db, DbConnection, DbError, RunRow, ThreadKey};
use crate::engine::events::EventHub;

/// The most unfinished runs that one query returns.
const MAX_UNFINISHED_RUNS: i64 = 1000;
/// This is twice the number of unfinished executions that a thread can have.
const RECENT_RUNS: i64 = 200;

pub(in crate::engine) fn no_such_run(id: Uuid) -> RequestError {
    RequestError::not_found(format!("there is no run {id}"))
}

/// A run, with its place in the journal.
#[derive(Clone, Debug)]
pub struct RunRecord(pub(in crate::engine) RunRow);

impl RunRecord {
    pub fn run(&self) -> &ExecutionRun {
        &self.0.run
    }

    pub fn into_run(self) -> ExecutionRun {
        self.0.run
    }

    /// Returns the position of the run's first entry.
    pub fn began_at(&self) -> JournalPosition {
        self.0.began_at
    }

    /// Returns the position of the run's pause or end.
    pub fn ended_at(&self) -> Option<JournalPosition> {
        self.0.ended_at
    }

    /// Returns the thread's last entry at the time of reading.
    pub fn thread_head(&self) -> ThreadPosition {
        ThreadPosition::new(self.0.thread, self.0.head)
    }

    /// Whether the thread was made for this run alone, and is to be deleted after it.
    pub fn has_temporary_thread(&self) -> bool {
        self.0.temporary
    }
}

/// Reads runs, for clients to which a resume is something new.
pub struct RunQueries {
    pub(super) db: Arc<Db>,
    pub(super) events: Arc<EventHub>,
    pub(super) threads: ThreadQueries,
}

impl RunQueries {
    pub async fn get(&self, owner: &Owner, id: Uuid) -> Result<RunRecord, RequestError> {
        self.db.read().await?.conn().run(owner, id).await?.map(RunRecord).ok_or_else(|| no_such_run(id))
    }

    /// Lists a thread's runs, newest first.
    pub async fn list(
        &self,
        owner: &Owner,
        thread: &ThreadId,
        status: Option<RunStatus>,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<RunRecord>, RequestError> {
        check_limit(limit)?;
        let thread = self.threads.row(owner, thread).await?.key;
        let rows = self.db.read().await?.conn().runs(thread, status, offset.into(), limit.into()).await?;
        Ok(rows.into_iter().map(RunRecord).collect())
    }

    /// Lists the runs that are pending or running, oldest first, on one thread or on all of the user's threads.
    pub async fn unfinished(&self, owner: &Owner, thread: Option<&ThreadId>) -> Result<Vec<RunRecord>, RequestError> {
        let thread = match thread {
            Some(id) => Some(self.threads.row(owner, id).await?.key),
            None => None,
        };
        let rows = self.db.read().await?.conn().active_runs(owner, thread, MAX_UNFINISHED_RUNS + 1).await?;
        if rows.len() as i64 > MAX_UNFINISHED_RUNS {
            return Err(RequestError::invalid(format!(
                "more than {MAX_UNFINISHED_RUNS} runs are unfinished; go by thread"
            )));
        }
        Ok(rows.into_iter().map(RunRecord).collect())
    }

    /// Returns the thread's recent executions whose last run has labels.
    pub async fn labelled_executions(&self, thread: ThreadPosition) -> Result<Vec<ExecutionId>, RequestError> {
        let Some(thread) = thread.thread else { return Ok(Vec::new()) };
        Ok(labelled_executions(&mut self.db.read().await?.conn(), thread).await?)
    }

    /// Returns the first run to end after the given entry, or else the run that is running.
    pub async fn next_after(&self, after: ThreadPosition) -> Result<Option<RunRecord>, RequestError> {
        let Some(thread) = after.thread else { return Ok(None) };
        Ok(self.db.read().await?.conn().next_run(thread, after.position()).await?.map(RunRecord))
    }

    /// Works as [`Self::next_after`] does, but waits until there is such a run. Returns `None` if the thread is deleted.
    pub async fn wait_for_next_after(&self, after: ThreadPosition) -> Result<Option<RunRecord>, RequestError> {
        let Some(thread) = after.thread else { return Ok(None) };
        let feed = self.events.feed(thread);
        loop {
            // The head is read with the feed held and before the runs, so that no change falls between the two.
            let mut pauses_and_ends = feed.pauses_and_ends();
            let Some((_, head)) = self.db.read().await?.conn().heads(&[thread]).await?.pop() else { return Ok(None) };
            if let Some(run) = self.next_after(after).await? {
                return Ok(Some(run));
            }
            select(pin!(feed.wait_for_entry_after(head)), pin!(pauses_and_ends.changed())).await;
        }
    }
}

/// Returns the thread's recent executions whose last run has labels.
///
/// Only a client that follows runs gives a run labels. Such a client is shown the pauses of these executions, and need not
/// know of any other execution.
pub(in crate::engine) async fn labelled_executions(
    conn: &mut DbConnection<'_>,
    thread: ThreadKey,
) -> Result<Vec<ExecutionId>, DbError> {
    let mut seen = HashSet::new();
    let newest_first = conn.runs(thread, None, 0, RECENT_RUNS).await?.into_iter().map(|row| row.run);
    let labelled = newest_first.filter(|run| seen.insert(run.execution.0) && !run.labels.is_empty());
    Ok(labelled.map(|run| run.execution).collect())
}
