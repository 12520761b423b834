//! A thread's runs one after another, for a subscriber that stays through pauses and ends.

use std::time::{Duration, Instant};

use super::watch::{RunWatch, RunWatchStart};
use crate::api::langgraph::errors::unless_not_found;
use crate::core::protocol::{JournalPosition, Owner, RequestError, ThreadId};
use crate::engine::Engine;
use crate::engine::queries::{RunRecord, ThreadPosition};

/// A client may subscribe to a thread before its first run makes the thread. Until then there are no events to wait on,
/// so the stream polls for this long.
const THREAD_CREATION_TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Hands out a watch for each run of a thread in turn.
pub struct ThreadRunStream {
    engine: Engine,
    owner: Owner,
    thread_id: ThreadId,
    /// This is `None` until the thread exists.
    thread: Option<ThreadPosition>,
    /// The first entry that the subscriber wants.
    first_entry: JournalPosition,
    /// The runs that ended at this entry or earlier have been dealt with.
    handled_until: JournalPosition,
    /// The furthest end of a run that the subscriber has been sent. Runs that were cancelled in the queue may have ended
    /// before it, and not have been sent yet.
    furthest_end_sent: JournalPosition,
}

impl ThreadRunStream {
    /// Begins at `first_entry`. Without that, the stream begins at the start of the run under way, or else of the last run.
    pub async fn open(
        engine: &Engine,
        owner: Owner,
        thread_id: ThreadId,
        first_entry: Option<JournalPosition>,
    ) -> Result<Self, RequestError> {
        let thread = engine.threads().head(&owner, &thread_id).await?;
        let handled_until = match (first_entry, thread) {
            (Some(first_entry), _) => first_entry.previous(),
            (None, Some(head)) => {
                let newest = unless_not_found(engine.runs().list(&owner, &thread_id, None, 0, 1).await)?;
                let newest_end = newest.unwrap_or_default().first().and_then(RunRecord::ended_at);
                newest_end.map_or(head.position(), |end| end.previous().min(head.position()))
            }
            (None, None) => JournalPosition::default(),
        };
        Ok(Self {
            engine: engine.clone(),
            owner,
            thread_id,
            thread,
            first_entry: first_entry.unwrap_or_default(),
            handled_until,
            furthest_end_sent: handled_until,
        })
    }

    /// Waits for the next run. Returns `None` if the thread is deleted or is never made, and when the node has shut down.
    pub async fn next(&mut self) -> Result<Option<RunWatch>, RequestError> {
        let engine = self.engine.clone();
        tokio::select! {
            biased;
            () = engine.drained() => Ok(None),
            watch = self.watch_next_run() => watch,
        }
    }

    /// Notes the entry that the last run's watch ended with.
    pub fn note_end(&mut self, end: JournalPosition) {
        self.furthest_end_sent = self.furthest_end_sent.max(end);
    }

    async fn watch_next_run(&mut self) -> Result<Option<RunWatch>, RequestError> {
        let Some(thread) = self.wait_for_thread().await? else { return Ok(None) };
        let Some(record) = self.wait_for_run(thread).await? else { return Ok(None) };
        let from = RunWatchStart::Entry(self.first_entry);
        unless_not_found(RunWatch::open(&self.engine, &self.owner, record.run().id, from).await)
    }

    async fn wait_for_run(&mut self, thread: ThreadPosition) -> Result<Option<RunRecord>, RequestError> {
        let runs = self.engine.runs();
        if self.handled_until < self.furthest_end_sent {
            // If the end of a run that was cancelled in the queue were sent at once, the client would take it for the end
            // of the run under way. So such a run is sent afterwards.
            if let Some(record) = runs.next_after(thread.at(self.handled_until)).await?
                && let Some(end) = record.ended_at()
                && end < self.furthest_end_sent
            {
                self.handled_until = end;
                return Ok(Some(record));
            }
            self.handled_until = self.furthest_end_sent;
        }
        runs.wait_for_next_after(thread.at(self.handled_until)).await
    }

    async fn wait_for_thread(&mut self) -> Result<Option<ThreadPosition>, RequestError> {
        let began = Instant::now();
        let mut interval = FIRST_POLL_INTERVAL;
        while self.thread.is_none() && began.elapsed() < THREAD_CREATION_TIMEOUT {
            tokio::time::sleep(interval).await;
            interval = (interval * 2).min(MAX_POLL_INTERVAL);
            self.thread = self.engine.threads().head(&self.owner, &self.thread_id).await?;
        }
        Ok(self.thread)
    }
}
