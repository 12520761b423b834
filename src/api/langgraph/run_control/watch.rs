//! One subscriber's view of a run, which keeps the thread's state up to date in memory as the run goes on.

use std::collections::VecDeque;
use std::sync::Arc;

use uuid::Uuid;

use crate::api::langgraph::history::{AgentNamespace, GraphState, StateStep, ThreadStateReader};
use crate::core::conversation::ConversationChange;
use crate::core::protocol::{
    ErrorCode, Event, EventBody, ExecutionError, ExecutionRun, FrameId, Interrupt, JournalPosition, Message, Owner,
    RequestError, Todo,
};
use crate::engine::commands::{CancelRun, DeleteTemporaryThread};
use crate::engine::queries::{InlineFiles, RunRecord};
use crate::engine::{Engine, ExecutionWatch, WatchItem};

/// The entry of a run that a watch begins with.
#[derive(Clone, Copy, Debug)]
pub enum RunWatchStart {
    FirstEntry,
    /// The entry at this position, or else the nearest entry that the run has.
    Entry(JournalPosition),
    /// The run's last entry so far.
    LatestEntry,
}

/// An entry of a run, or a piece of live text.
pub struct RunProgress {
    /// Live text has no position.
    pub position: Option<JournalPosition>,
    pub agent: Arc<AgentNamespace>,
    /// The step that the agent took with this entry.
    pub step: Option<Arc<StateStep>>,
    pub event: Option<EventBody>,
    frame: FrameId,
}

/// A thread's files on both sides of a step that changed them.
pub struct FilesAroundStep {
    pub before: Arc<InlineFiles>,
    pub after: Arc<InlineFiles>,
}

/// Hands out a run's progress, and can tell the thread's whole state at the progress that it handed out last.
pub struct RunWatch {
    engine: Engine,
    owner: Owner,
    record: RunRecord,
    execution_watch: ExecutionWatch,
    unread: VecDeque<WatchItem>,
    states: ThreadStateReader,
    has_ended: bool,
    error: Option<ExecutionError>,
    cancels_on_drop: bool,
}

impl RunWatch {
    pub async fn open(engine: &Engine, owner: &Owner, id: Uuid, from: RunWatchStart) -> Result<Self, RequestError> {
        let record = engine.runs().get(owner, id).await?;
        let last = record.ended_at().unwrap_or(record.thread_head().position());
        let first = match from {
            RunWatchStart::FirstEntry => record.began_at(),
            RunWatchStart::Entry(position) => position.min(last).max(record.began_at()),
            RunWatchStart::LatestEntry => last,
        };
        let execution_watch = engine.executions().watch_until_pause(owner, record.run().execution, first).await?;
        let before_first = record.thread_head().at(first.previous());
        let states = ThreadStateReader::load(engine, owner, &record.run().thread_id, before_first).await?;
        Ok(Self {
            engine: engine.clone(),
            owner: owner.clone(),
            record,
            execution_watch,
            unread: VecDeque::new(),
            states,
            has_ended: false,
            error: None,
            cancels_on_drop: false,
        })
    }

    /// Returns the run as it was when the watch began.
    pub fn run(&self) -> &ExecutionRun {
        self.record.run()
    }

    /// Sets whether the run is cancelled if the watch is dropped before the run's end.
    pub fn cancelling_on_drop(mut self, cancels: bool) -> Self {
        self.cancels_on_drop = cancels;
        self
    }

    /// Whether [`Self::next`] has something to go on with, without waiting.
    pub fn is_ready(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Waits for the next progress. Returns `None` after the pause or the end, and when the thread is deleted or the node
    /// has shut down. The future must not be dropped half-way.
    pub async fn next(&mut self) -> Result<Option<RunProgress>, RequestError> {
        loop {
            while let Some(item) = self.unread.pop_front() {
                if let Some(progress) = self.apply(item)? {
                    return Ok(Some(progress));
                }
            }
            match self.execution_watch.next_items().await {
                Ok(Some(items)) => self.unread = items.into(),
                ended => {
                    // The subscriber has not left, so a watch that ends early must not cancel the run.
                    self.cancels_on_drop = false;
                    return ended.map(|_| None);
                }
            }
        }
    }

    /// Brings the state up to date with an item. Returns the item as progress if it belongs to this run.
    fn apply(&mut self, item: WatchItem) -> Result<Option<RunProgress>, RequestError> {
        match item {
            WatchItem::Live(event) => self.apply_live(event),
            WatchItem::Stored { position, execution, frame, conversation, event } => {
                let ends_run = conversation.as_ref().is_some_and(|entry| {
                    matches!(entry.change, ConversationChange::Paused { .. } | ConversationChange::Ended { .. })
                });
                let stepped_frame = conversation.and_then(|entry| self.states.history.apply(*entry));
                if execution != Some(self.run().execution) {
                    return Ok(None);
                }
                self.has_ended |= ends_run;
                let event = event.map(|event| event.body);
                if let Some(EventBody::ExecutionFailed { error }) = &event {
                    self.error = Some(error.clone());
                }
                let frame = stepped_frame.unwrap_or(frame);
                let history = self.states.agent_history(frame)?;
                let step = stepped_frame.map(|_| history.head().clone());
                Ok(Some(RunProgress { position: Some(position), agent: history.agent.clone(), step, event, frame }))
            }
        }
    }

    fn apply_live(&mut self, event: Event) -> Result<Option<RunProgress>, RequestError> {
        if let EventBody::ExecutionFailed { error } = &event.body {
            self.has_ended = true;
            self.error = Some(error.clone());
        }
        let Some(frame) = self.states.history.frame_of(event.parent_tool_call_id.as_deref()) else { return Ok(None) };
        let agent = self.states.agent_history(frame)?.agent.clone();
        Ok(Some(RunProgress { position: None, agent, step: None, event: Some(event.body), frame }))
    }

    /// Returns the state of the agent that made the latest progress.
    pub async fn state(&mut self, latest: &RunProgress) -> Result<GraphState, RequestError> {
        self.states.latest_state(latest.frame).await
    }

    /// Returns the subagent whose answer is this tool result, if there is such a subagent.
    pub fn subagent_of(&self, result: &Message) -> Option<Arc<AgentNamespace>> {
        let frame = self.states.history.frame_of(Some(result.tool_call_id.as_deref()?))?;
        Some(self.states.history.of_agent(frame)?.agent.clone())
    }

    /// Returns the interrupts that were pending before the step of the latest progress.
    pub fn interrupts_before(&self, latest: &RunProgress) -> &[Interrupt] {
        self.parent_step(latest).map_or(&[], |parent| &parent.interrupts)
    }

    /// Returns the plan after the step of the latest progress, if that step changed the plan.
    pub fn changed_todos(&self, latest: &RunProgress) -> Option<Arc<[Todo]>> {
        let step = latest.step.as_ref()?;
        (self.parent_step(latest)?.todos != step.todos).then(|| step.todos.clone())
    }

    /// Returns the files before and after the step of the latest progress, if that step changed them.
    pub async fn changed_files(&mut self, latest: &RunProgress) -> Result<Option<FilesAroundStep>, RequestError> {
        let Some(step) = &latest.step else { return Ok(None) };
        let Some(earlier_files_at) = self.parent_step(latest).map(|parent| parent.files_at) else { return Ok(None) };
        if earlier_files_at == step.files_at {
            return Ok(None);
        }
        let before = self.states.files_at(earlier_files_at).await?;
        let after = self.states.files_at(step.files_at).await?;
        Ok(Some(FilesAroundStep { before, after }))
    }

    fn parent_step(&self, progress: &RunProgress) -> Option<&Arc<StateStep>> {
        let parent = progress.step.as_ref()?.parent?;
        Some(self.states.history.of_agent(progress.frame)?.step_at(parent))
    }

    /// Waits for the pause or the end. Returns the thread's state there, or the reason why the execution failed.
    pub async fn outcome(&mut self) -> Result<Result<GraphState, ExecutionError>, RequestError> {
        while self.next().await?.is_some() {}
        match self.error.clone() {
            Some(error) => Ok(Err(error)),
            None if self.has_ended => Ok(Ok(self.states.latest_state(FrameId::MAIN).await?)),
            None => {
                Err(RequestError::new(ErrorCode::Unavailable, "the server is stopping, or the thread has been deleted"))
            }
        }
    }

    /// Ends the watch of a subscriber that has all it wanted. If the run has ended, its temporary thread is deleted.
    pub async fn close(self) -> Result<(), RequestError> {
        if self.has_ended && self.record.has_temporary_thread() {
            self.engine.execute(DeleteTemporaryThread::of(&self.record)).await?;
        }
        Ok(())
    }
}

impl Drop for RunWatch {
    fn drop(&mut self) {
        if self.cancels_on_drop
            && !self.has_ended
            && !self.engine.is_draining()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let engine = self.engine.clone();
            let cancel = CancelRun { owner: self.owner.clone(), run: self.run().id };
            runtime.spawn(async move {
                if let Err(error) = engine.execute(cancel).await
                    && error.code != ErrorCode::NotFound
                {
                    tracing::warn!(%error, "cannot cancel the run of a client that has left");
                }
            });
        }
    }
}
