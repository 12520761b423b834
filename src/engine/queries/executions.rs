//! Reads executions, waits for them, and subscribes to their events.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::{ConversationQueries, FileQueries, ThreadPosition};
use crate::core::journal::JournalLineage;
use crate::core::protocol::{
    Execution, ExecutionId, ExecutionStatus, JournalPosition, Owner, Page, PageRequest, RequestError, ThreadId,
};
use crate::db::{Db, ExecutionFilter, ExecutionRow};
use crate::engine::ExecutionWatch;
use crate::engine::events::{EventHub, WatchRange};
use crate::task::Shutdown;

/// No entry says that a cancelled execution waits only for its files, so whoever waits for it looks this often.
const CANCEL_POLL_PERIOD: Duration = Duration::from_millis(50);

pub(in crate::engine) fn no_such_execution(id: ExecutionId) -> RequestError {
    RequestError::not_found(format!("there is no execution {id}"))
}

/// Which of a user's executions a list holds.
#[derive(Clone, Debug, Default)]
pub struct ExecutionQuery {
    pub status: Option<ExecutionStatus>,
    pub thread_id: Option<ThreadId>,
}

/// An execution that is queued, running or paused.
#[derive(Clone, Copy, Debug)]
pub struct UnfinishedExecution {
    pub id: ExecutionId,
    /// Whether it has been asked to stop.
    pub cancelling: bool,
}

/// How a thread stands.
pub struct LatestExecution {
    /// The active execution, or else the last one. There is none if a rewind has undone the last one.
    pub execution: Option<Execution>,
    /// The position of the thread's last entry.
    pub head: JournalPosition,
}

/// Reads executions and their events.
pub struct ExecutionQueries {
    pub(super) db: Arc<Db>,
    pub(super) events: Arc<EventHub>,
    pub(super) shutdown: Shutdown,
    pub(super) conversations: ConversationQueries,
    pub(super) files: FileQueries,
}

impl ExecutionQueries {
    /// Waits up to `wait` for the execution to pause or end, and returns it as it then is.
    pub async fn get(&self, owner: &Owner, id: ExecutionId, wait: Duration) -> Result<Execution, RequestError> {
        Ok(self.wait_until(owner, id, wait, has_paused_or_ended).await?.execution)
    }

    /// Works as [`Self::get`] does, but an execution that waits only for its files to be saved already has the status that
    /// it is sure to get. Its thread is still busy, so do not act on the thread because of this status.
    pub async fn get_with_early_cancel(
        &self,
        owner: &Owner,
        id: ExecutionId,
        wait: Duration,
    ) -> Result<Execution, RequestError> {
        let mut row = self.wait_until(owner, id, wait, |row| row.awaits_checkpoint || has_paused_or_ended(row)).await?;
        if row.awaits_checkpoint && !row.execution.status.has_ended() {
            row.execution.status = ExecutionStatus::Cancelled;
        }
        Ok(row.execution)
    }

    /// Works as [`Self::get`] does, and adds the thread's state: the messages and todos as the execution left them, and
    /// the files as they are now.
    pub async fn get_with_state(
        &self,
        owner: &Owner,
        id: ExecutionId,
        wait: Duration,
    ) -> Result<Execution, RequestError> {
        let row = self.wait_until(owner, id, wait, has_paused_or_ended).await?;
        let mut state = self.conversations.state_of(row.thread, last_position_of(&row)).await?;
        self.files.add_to_state(owner, &row.execution.thread_id, &mut state).await?;
        Ok(Execution { state: Some(state), ..row.execution })
    }

    /// Lists the newest execution first.
    pub async fn list(
        &self,
        owner: &Owner,
        query: ExecutionQuery,
        paging: &PageRequest,
    ) -> Result<Page<Execution>, RequestError> {
        let before = paging.numeric_cursor()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        let mut reader = self.db.read().await?;
        let mut filter = ExecutionFilter { status: query.status, thread: None };
        if let Some(id) = &query.thread_id {
            match reader.conn().thread(owner, id).await? {
                Some(thread) => filter.thread = Some(thread.key),
                None => return Ok(Page { items: Vec::new(), next: None }),
            }
        }
        let rows = reader.conn().executions(owner, filter, before, limit + 1).await?;
        paging.page(rows.into_iter().map(|row| (row.key, row.execution)))
    }

    /// Lists a thread's unfinished executions, oldest first.
    pub async fn unfinished(&self, thread: ThreadPosition) -> Result<Vec<UnfinishedExecution>, RequestError> {
        let Some(thread) = thread.thread else { return Ok(Vec::new()) };
        let rows = self.db.read().await?.conn().unfinished_executions(thread).await?;
        Ok(rows.into_iter().map(|row| UnfinishedExecution { id: row.id, cancelling: row.cancelling }).collect())
    }

    pub async fn latest(&self, owner: &Owner, id: &ThreadId) -> Result<LatestExecution, RequestError> {
        let mut reader = self.db.read().await?;
        let mut conn = reader.conn();
        let Some(thread) = conn.thread(owner, id).await? else {
            return Ok(LatestExecution { execution: None, head: JournalPosition::default() });
        };
        let row = match conn.unfinished_executions(thread.key).await?.iter().find(|execution| !execution.cancelling) {
            Some(active) => conn.execution(owner, active.id).await?,
            None => {
                let filter = ExecutionFilter { thread: Some(thread.key), ..ExecutionFilter::default() };
                let last = conn.executions(owner, filter, i64::MAX, 1).await?.pop();
                let rewinds = conn.rewinds(thread.key).await?;
                last.filter(|row| JournalLineage::of(row.head, &rewinds).contains(row.changed_at))
            }
        };
        let head = row.as_ref().map_or(thread.head, |row| row.head);
        Ok(LatestExecution { execution: row.map(|row| row.execution), head })
    }

    /// Subscribes to the events after a position, through any pauses, to the end. Returns `None` if the execution has
    /// ended and nothing is left to send.
    pub async fn watch(
        &self,
        owner: &Owner,
        id: ExecutionId,
        after: JournalPosition,
    ) -> Result<Option<ExecutionWatch>, RequestError> {
        let row = self.row(owner, id).await?;
        if row.execution.status.has_ended() && after >= row.changed_at {
            return Ok(None);
        }
        let after = after.min(row.head).max(row.requested_at.previous());
        self.subscribe(&row, WatchRange { after, pauses_from: None }).await.map(Some)
    }

    /// Subscribes to the events from the entry at `first` to the next pause or the end.
    pub async fn watch_until_pause(
        &self,
        owner: &Owner,
        id: ExecutionId,
        first: JournalPosition,
    ) -> Result<ExecutionWatch, RequestError> {
        self.subscribe(&self.row(owner, id).await?, WatchRange::until_pause(first)).await
    }

    pub(in crate::engine) async fn row(&self, owner: &Owner, id: ExecutionId) -> Result<ExecutionRow, RequestError> {
        self.db.read().await?.conn().execution(owner, id).await?.ok_or_else(|| no_such_execution(id))
    }

    pub(in crate::engine) async fn subscribe(
        &self,
        row: &ExecutionRow,
        range: WatchRange,
    ) -> Result<ExecutionWatch, RequestError> {
        let subscription = self.events.subscribe(row.thread, row.head).await?;
        Ok(ExecutionWatch::new(self.events.clone(), row.execution.id, row.thread, subscription, range))
    }

    async fn wait_until(
        &self,
        owner: &Owner,
        id: ExecutionId,
        wait: Duration,
        is_done: fn(&ExecutionRow) -> bool,
    ) -> Result<ExecutionRow, RequestError> {
        let row = self.row(owner, id).await?;
        if wait.is_zero() || is_done(&row) {
            return Ok(row);
        }
        let feed = self.events.feed(row.thread);
        let mut pauses_and_ends = feed.pauses_and_ends();
        let mut deadline = pin!(tokio::time::sleep(wait));
        let mut is_last_look = false;
        loop {
            let row = self.row(owner, id).await?;
            if is_last_look || is_done(&row) {
                return Ok(row);
            }
            is_last_look = tokio::select! {
                _ = pauses_and_ends.changed() => false,
                () = tokio::time::sleep(CANCEL_POLL_PERIOD), if row.cancelling => false,
                () = &mut deadline => true,
                () = self.shutdown.finished().cancelled() => true,
            };
        }
    }
}

fn has_paused_or_ended(row: &ExecutionRow) -> bool {
    !row.execution.status.is_queued_or_running()
}

/// Returns the last position in the journal that can concern the execution.
pub(super) fn last_position_of(row: &ExecutionRow) -> JournalPosition {
    if row.execution.status.has_ended() { row.changed_at } else { row.head }
}
