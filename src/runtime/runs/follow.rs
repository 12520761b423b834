//! One subscriber's view of a run, which keeps the thread's state up to date in memory as it goes.

use std::collections::VecDeque;
use std::sync::Arc;

use uuid::Uuid;

use super::chronicle::{Speaker, Step};
use super::past::{Past, Snapshot};
use crate::core::journal::{Fact, FrameId};
use crate::core::protocol::{
    Error, ErrorCode, EventBody, ExecutionError, Interrupt, Message, Owner, Position, Run, Todo,
};
use crate::db::{RunRow, ThreadRow};
use crate::runtime::files::InlineFiles;
use crate::runtime::watch::Seen;
use crate::runtime::{Runtime, Watch};

/// Where a subscriber begins.
#[derive(Clone, Copy, Debug)]
pub enum Since {
    Start,
    /// With the entry at this position, or else the nearest that the run has.
    Entry(Position),
    /// With its last entry so far.
    Now,
}

/// An entry of a run, or a piece of live text.
pub struct Progress {
    /// `None` for live text.
    pub position: Option<Position>,
    pub speaker: Arc<Speaker>,
    /// The step that the speaker took with it.
    pub step: Option<Arc<Step>>,
    pub event: Option<EventBody>,
    frame: FrameId,
}

pub struct RunWatch {
    runtime: Runtime,
    owner: Owner,
    row: RunRow,
    thread: ThreadRow,
    watch: Watch,
    seen: VecDeque<Seen>,
    past: Past,
    ended: bool,
    error: Option<ExecutionError>,
    cancels: bool,
}

impl Runtime {
    pub async fn watch_run(&self, owner: &Owner, id: Uuid, since: Since) -> Result<RunWatch, Error> {
        let row = self.run_row(owner, id).await?;
        let last = row.ended_at.unwrap_or(row.head);
        let first = match since {
            Since::Start => row.began_at,
            Since::Entry(position) => position.min(last).max(row.began_at),
            Since::Now => last,
        };
        let execution = self.execution_row(owner, row.run.execution).await?;
        let subscription = self.join(&execution).await?;
        let after = first.previous();
        let watch = Watch::new(self.node.clone(), row.run.execution, row.thread, subscription, after, Some(first));
        let thread = ThreadRow { head: after, ..self.thread_row(owner, &row.run.thread_id).await? };
        if thread.key != row.thread {
            return Err(super::missing(id));
        }
        let runtime = self.clone();
        let owner = owner.clone();
        let past = self.past(&thread).await?;
        let (seen, ended, error, cancels) = Default::default();
        Ok(RunWatch { runtime, owner, row, thread, watch, seen, past, ended, error, cancels })
    }
}

impl RunWatch {
    /// As it was when the watch began.
    pub fn run(&self) -> &Run {
        &self.row.run
    }

    /// Whether dropping it before the run's end cancels the run.
    pub fn cancelling_on_drop(mut self, cancels: bool) -> Self {
        self.cancels = cancels;
        self
    }

    /// Whether [`Self::next`] has something at hand.
    pub fn is_ready(&self) -> bool {
        !self.seen.is_empty()
    }

    /// `None` after the pause or the end, and when the thread is deleted or the node has left. It must not be dropped
    /// half-way.
    pub async fn next(&mut self) -> Result<Option<Progress>, Error> {
        loop {
            let Some(seen) = self.seen.pop_front() else {
                // The subscriber is not to blame for what ends a watch early.
                let cancels = self.cancels;
                let more = self.watch.next_seen().await.inspect_err(|_| self.cancels = false)?;
                self.cancels = cancels && more.is_some();
                match more {
                    Some(more) => self.seen = more.into(),
                    None => return Ok(None),
                }
                continue;
            };
            if let Some(progress) = self.pass(seen).await? {
                return Ok(Some(progress));
            }
        }
    }

    async fn pass(&mut self, seen: Seen) -> Result<Option<Progress>, Error> {
        let (recorded, event) = match seen {
            Seen::Stored(recorded, event) => (recorded, event),
            Seen::Live(event) => {
                if let EventBody::ExecutionFailed { error } = &event.body {
                    self.ended = true;
                    self.error = Some(error.clone());
                }
                let Some(frame) = self.past.chronicle.frame_of(event.parent_tool_call_id.as_deref()) else {
                    return Ok(None);
                };
                let speaker = self.past.trail(frame)?.speaker.clone();
                return Ok(Some(Progress { position: None, speaker, step: None, event: Some(event.body), frame }));
            }
        };
        let stepped = self.past.take(&self.runtime, &self.thread, &recorded).await?;
        if recorded.entry.execution != Some(self.row.run.execution) {
            return Ok(None);
        }
        let frame = stepped.unwrap_or(recorded.entry.frame);
        let event = event.map(|event| event.body);
        self.ended |= matches!(recorded.entry.fact, Fact::Paused { .. } | Fact::Ended(_));
        if let Some(EventBody::ExecutionFailed { error }) = &event {
            self.error = Some(error.clone());
        }
        let trail = self.past.trail(frame)?;
        let speaker = trail.speaker.clone();
        let step = stepped.map(|_| trail.head().clone());
        Ok(Some(Progress { position: Some(recorded.position), speaker, step, event, frame }))
    }

    /// The state of the last progress's speaker.
    pub async fn snapshot(&mut self, last: &Progress) -> Result<Snapshot, Error> {
        self.past.snapshot(last.frame).await
    }

    /// The subagent whose answer a result is.
    pub fn subagent_of(&self, result: &Message) -> Option<Arc<Speaker>> {
        let frame = self.past.chronicle.frame_of(Some(result.tool_call_id.as_deref()?))?;
        Some(self.past.chronicle.trail(frame)?.speaker.clone())
    }

    /// What was pending before the last progress's step.
    pub fn interrupts_before(&self, last: &Progress) -> &[Interrupt] {
        let before = last.step.as_ref().and_then(|step| step.parent).zip(self.past.chronicle.trail(last.frame));
        before.map_or(&[], |(parent, trail)| &trail.at(parent).interrupts)
    }

    /// The plan after the last progress's step, unless it is the one before.
    pub fn changed_todos(&self, last: &Progress) -> Option<Arc<[Todo]>> {
        let step = last.step.as_ref()?;
        let trail = self.past.chronicle.trail(last.frame)?;
        (trail.at(step.parent?).todos != step.todos).then(|| step.todos.clone())
    }

    /// The files before the last progress's step and after it, unless they are the same.
    pub async fn changed_files(&mut self, last: &Progress) -> Result<Option<[Arc<InlineFiles>; 2]>, Error> {
        let Some((step, parent)) = last.step.as_ref().and_then(|step| Some((step, step.parent?))) else {
            return Ok(None);
        };
        match self.past.trail(last.frame)?.at(parent).files_at {
            before if before == step.files_at => Ok(None),
            before => Ok(Some([self.past.files(before).await?, self.past.files(step.files_at).await?])),
        }
    }

    /// Waits for the pause or the end. Gives the thread's state there, or why the execution failed.
    pub async fn outcome(&mut self) -> Result<Result<Snapshot, ExecutionError>, Error> {
        while self.next().await?.is_some() {}
        match self.error.clone() {
            Some(error) => Ok(Err(error)),
            None if self.ended => self.past.snapshot(FrameId::MAIN).await.map(Ok),
            None => Err(Error::new(ErrorCode::Unavailable, "the server is stopping, or the thread has been deleted")),
        }
    }

    /// For a subscriber that has all it wanted. A thread that was made for the run alone goes, if the run has ended.
    pub async fn close(self) -> Result<(), Error> {
        if !(self.ended && self.row.temporary) {
            return Ok(());
        }
        self.runtime.delete_left_over(self.row.thread).await
    }
}

impl Drop for RunWatch {
    fn drop(&mut self) {
        if self.cancels
            && !self.ended
            && !self.runtime.node.leaving.is_cancelled()
            && let Ok(handle) = tokio::runtime::Handle::try_current()
        {
            let runtime = self.runtime.clone();
            let owner = self.owner.clone();
            let id = self.row.run.id;
            handle.spawn(async move {
                if let Err(error) = runtime.cancel_run(&owner, id).await
                    && error.code != ErrorCode::NotFound
                {
                    tracing::warn!(%error, "cannot cancel the run of a client that has left");
                }
            });
        }
    }
}
