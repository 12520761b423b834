//! Streams one execution's events to one subscriber.
//!
//! Each stored event is sent once and in order, with live text in its place between the stored events.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::EventHub;
use super::event_body::event_body;
use super::feed::FeedSubscription;
use super::text_deltas::TextDeltaTracker;
use crate::core::conversation::{ConversationEntry, ConversationProjection};
use crate::core::journal::{JournalFact, JournalFactKind, RecordedEntry};
use crate::core::protocol::{Event, EventBody, ExecutionId, FrameId, JournalPosition, RequestError};
use crate::db::{ThreadKey, retry_until_available};
use crate::telemetry::SubscriberGuard;

/// How many entries are read from the database at once, and handed on at once.
const PAGE_ENTRIES: i64 = 64;

/// Where a watch begins and ends.
#[derive(Clone, Copy)]
pub(in crate::engine) struct WatchRange {
    /// The watch begins after this entry.
    pub after: JournalPosition,
    /// The watch ends at the first pause from this position on. With `None`, it stays open through pauses.
    pub pauses_from: Option<JournalPosition>,
}

impl WatchRange {
    /// Returns the range from the entry at `first` to the next pause or the end.
    pub fn until_pause(first: JournalPosition) -> Self {
        Self { after: first.previous(), pauses_from: Some(first) }
    }
}

/// An event or an entry that a watch has reached, for a subscriber that keeps its own copy of the conversation.
pub enum WatchItem {
    /// An event that is not in the journal: live text, or a failure that the database refused to record.
    Live(Event),
    /// An entry of the thread's journal, which may belong to another execution.
    Stored {
        position: JournalPosition,
        execution: Option<ExecutionId>,
        frame: FrameId,
        /// What the entry changes in the conversation.
        conversation: Option<Box<ConversationEntry>>,
        /// Only the entries of the watched execution have events.
        event: Option<Event>,
    },
}

/// A [`WatchItem`] before its change to the conversation has been worked out, which most subscribers do not need.
enum UnprojectedWatchItem {
    Live(Event),
    Stored(Arc<RecordedEntry>, Option<Event>),
}

/// A subagent's name, and the `task` call that began the subagent.
#[derive(Clone)]
struct SubagentCall {
    name: String,
    call_id: String,
}

/// One subscriber's stream of an execution's events.
pub struct ExecutionWatch {
    hub: Arc<EventHub>,
    execution: ExecutionId,
    thread: ThreadKey,
    subscription: FeedSubscription,
    /// The position of the last entry that the watch has handled.
    cursor: JournalPosition,
    pauses_from: Option<JournalPosition>,
    has_ended: bool,
    /// The entries that have been read from the database and not handled yet.
    page: VecDeque<RecordedEntry>,
    texts: TextDeltaTracker,
    /// The last reply, which holds the names and arguments of the calls that follow it.
    last_reply: Option<Arc<RecordedEntry>>,
    subagents: HashMap<FrameId, SubagentCall>,
    projection: ConversationProjection,
    _subscriber_gauge: SubscriberGuard,
}

impl ExecutionWatch {
    pub(in crate::engine) fn new(
        hub: Arc<EventHub>,
        execution: ExecutionId,
        thread: ThreadKey,
        subscription: FeedSubscription,
        range: WatchRange,
    ) -> Self {
        Self {
            _subscriber_gauge: hub.telemetry.metrics.count_subscriber(),
            hub,
            execution,
            thread,
            subscription,
            cursor: range.after,
            pauses_from: range.pauses_from,
            has_ended: false,
            page: VecDeque::new(),
            texts: TextDeltaTracker::default(),
            last_reply: None,
            subagents: HashMap::new(),
            projection: ConversationProjection::default(),
        }
    }

    /// Waits for at least one event, and returns all that are ready. Returns `None` after the last event, and when the
    /// thread is deleted or the node has shut down. The future must not be dropped half-way.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, RequestError> {
        let event_of = |item| match item {
            UnprojectedWatchItem::Live(event) => Some(event),
            UnprojectedWatchItem::Stored(_, event) => event,
        };
        while let Some(batch) = self.next_batch().await? {
            let events: Vec<_> = batch.into_iter().filter_map(event_of).collect();
            if !events.is_empty() {
                return Ok(Some(events));
            }
        }
        Ok(None)
    }

    /// Works as [`Self::next`] does, and also returns every entry of the thread with its change to the conversation.
    pub async fn next_items(&mut self) -> Result<Option<Vec<WatchItem>>, RequestError> {
        let Some(batch) = self.next_batch().await? else { return Ok(None) };
        let mut items = Vec::new();
        for item in batch {
            items.push(match item {
                UnprojectedWatchItem::Live(event) => WatchItem::Live(event),
                UnprojectedWatchItem::Stored(recorded, event) => WatchItem::Stored {
                    position: recorded.position,
                    execution: recorded.entry.execution,
                    frame: recorded.entry.frame,
                    conversation: self.project(&recorded).await?.map(Box::new),
                    event,
                },
            });
        }
        Ok(Some(items))
    }

    /// Returns the position of the first entry that the watch has not passed.
    pub fn next_position(&self) -> JournalPosition {
        self.cursor.plus(1)
    }

    async fn project(&mut self, recorded: &RecordedEntry) -> Result<Option<ConversationEntry>, RequestError> {
        if let Some(position) = self.projection.missing_entry(recorded)
            && let Some(earlier) = self.read_entry(position).await?
        {
            self.projection.apply(&earlier);
        }
        Ok(self.projection.apply(recorded))
    }

    /// Waits for at least one item, and returns the items that are ready. Returns `None` after the last item.
    async fn next_batch(&mut self) -> Result<Option<Vec<UnprojectedWatchItem>>, RequestError> {
        let mut batch = Vec::new();
        while !self.has_ended && batch.len() < PAGE_ENTRIES as usize {
            // The entry is taken before the texts, since a text is whole before the entry that ends it is committed.
            let entry = self.next_entry().await?;
            batch.extend(self.deltas_before(entry.as_deref()).await?.into_iter().map(UnprojectedWatchItem::Live));
            if let Some(entry) = entry {
                let event = self.handle_entry(entry.clone()).await?;
                batch.push(UnprojectedWatchItem::Stored(entry, event));
            } else if !batch.is_empty() {
                break;
            } else if self.subscription.feed.is_deleted() || self.hub.shutdown.finished().is_cancelled() {
                self.has_ended = true;
            } else if let Some(failure) = self.unrecorded_failure().await? {
                batch.push(UnprojectedWatchItem::Live(failure));
                self.has_ended = true;
            } else {
                self.hub.shutdown.unless_finished(self.subscription.changed()).await;
            }
        }
        Ok((!batch.is_empty()).then_some(batch))
    }

    /// Returns the events for the live text that has not been sent, and that belongs before the next entry.
    async fn deltas_before(&mut self, next_entry: Option<&RecordedEntry>) -> Result<Vec<Event>, RequestError> {
        for text in self.subscription.take_texts(self.cursor) {
            if text.source.execution == self.execution {
                let parent_call = self.subagent(text.source.frame).await?.map(|subagent| subagent.call_id);
                self.texts.track(text, parent_call);
            }
        }
        let mut deltas = Vec::new();
        self.texts.add_deltas(&mut deltas);
        if let Some(entry) = next_entry {
            self.texts.note_entry(entry, &mut deltas);
        }
        Ok(deltas)
    }

    /// Returns the last event of an execution whose end the database refused to record. That event has no position.
    async fn unrecorded_failure(&self) -> Result<Option<Event>, RequestError> {
        let feed = &self.subscription.feed;
        if !feed.has_unrecorded_failure() || feed.head() > self.cursor {
            return Ok(None);
        }
        let db = &self.hub.db;
        let thread = self.thread;
        let failures =
            retry_until_available(|| async move { db.read().await?.conn().unrecorded_failures(thread).await }).await?;
        Ok(failures.into_iter().find(|(id, _)| *id == self.execution).map(|(execution_id, error)| Event {
            body: EventBody::ExecutionFailed { error },
            execution_id,
            subagent_name: None,
            parent_tool_call_id: None,
            position: None,
        }))
    }

    /// Returns the entry after the cursor, from the feed if possible and else from the database. This does not wait.
    async fn next_entry(&mut self) -> Result<Option<Arc<RecordedEntry>>, RequestError> {
        if self.page.is_empty() {
            let is_behind = self.subscription.feed.head() > self.cursor;
            if let Some(entry) = self.subscription.take_entry_after(self.cursor) {
                return Ok(Some(entry));
            }
            if is_behind {
                let db = &self.hub.db;
                let thread = self.thread;
                let cursor = self.cursor;
                self.page = retry_until_available(|| async move {
                    db.read().await?.conn().entries(thread, cursor, PAGE_ENTRIES).await
                })
                .await?
                .into();
            }
        }
        Ok(self.page.pop_front().map(Arc::new))
    }

    /// Moves the cursor to an entry, and returns the event of that entry, if there is an event.
    async fn handle_entry(&mut self, recorded: Arc<RecordedEntry>) -> Result<Option<Event>, RequestError> {
        self.cursor = recorded.position;
        if recorded.entry.execution != Some(self.execution) {
            return Ok(None);
        }
        let fact = &recorded.entry.fact;
        self.has_ended = match fact {
            JournalFact::Paused { .. } => self.pauses_from.is_some_and(|from| self.cursor >= from),
            other => other.kind() == JournalFactKind::Ended,
        };
        if fact.kind() == JournalFactKind::ModelReplied {
            self.last_reply = Some(recorded.clone());
        } else if let JournalFact::CallStarted { reply, .. } = *fact
            && self.last_reply.as_ref().is_none_or(|known| known.position != reply)
        {
            self.last_reply = self.read_entry(reply).await?.map(Arc::new);
        }
        let subagent = self.subagent(recorded.entry.frame).await?;
        let (subagent_name, parent_tool_call_id) = subagent.map(|call| (call.name, call.call_id)).unzip();
        let reply = match self.last_reply.as_ref().map(|known| &known.entry.fact) {
            Some(JournalFact::ModelReplied { reply, .. }) => Some(reply),
            _ => None,
        };
        let execution_id = self.execution;
        let position = Some(self.cursor);
        let event = |body| Event { body, execution_id, subagent_name, parent_tool_call_id, position };
        Ok(event_body(&recorded, reply).map(event))
    }

    /// Returns `None` for the main agent. A subagent's frame is the position of the entry that began the subagent.
    async fn subagent(&mut self, frame: FrameId) -> Result<Option<SubagentCall>, RequestError> {
        if frame != FrameId::MAIN
            && !self.subagents.contains_key(&frame)
            && let Some(JournalFact::Delegated { mut agent, call_id, .. }) =
                self.read_entry(JournalPosition(frame.0)).await?.map(|recorded| recorded.entry.fact)
        {
            self.subagents.extend(agent.pop().map(|name| (frame, SubagentCall { name, call_id })));
        }
        Ok(self.subagents.get(&frame).cloned())
    }

    async fn read_entry(&self, position: JournalPosition) -> Result<Option<RecordedEntry>, RequestError> {
        let db = &self.hub.db;
        let thread = self.thread;
        Ok(retry_until_available(|| async move { db.read().await?.conn().entry(thread, position).await }).await?)
    }
}
