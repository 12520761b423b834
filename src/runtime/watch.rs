//! One subscriber's view of an execution: each stored event once and in order, with live text in its place between.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::live::LiveTexts;
use crate::core::journal::{Fact, FrameId, Outcome, Pending, Recorded};
use crate::core::protocol::{
    Error, Event, EventBody, ExecutionId, Message, Position, Reply, ResultStatus, Timestamp, text_of,
};
use crate::db::{ThreadKey, patiently};
use crate::telemetry::Subscriber;
use crate::worker::{Node, Subscription};

/// Entries that are read from the database at once, and handed on at once.
const PAGE: i64 = 64;

/// What a watch comes across.
pub(super) enum Seen {
    Live(Event),
    /// An entry of any execution of the thread, with its event if it has one.
    Stored(Arc<Recorded>, Option<Event>),
}

pub struct Watch {
    node: Arc<Node>,
    execution: ExecutionId,
    thread: ThreadKey,
    subscription: Subscription,
    /// The last entry that was dealt with.
    cursor: Position,
    /// It ends at the first pause from here on. Without one, it stays open through pauses.
    pauses_from: Option<Position>,
    ended: bool,
    page: VecDeque<Recorded>,
    texts: LiveTexts,
    /// The last reply, which holds the names and arguments of the calls that follow it.
    reply: Option<Arc<Recorded>>,
    /// Each one's name, and the call that began it.
    subagents: HashMap<FrameId, (String, String)>,
    _counted: Subscriber,
}

impl Watch {
    pub(super) fn new(
        node: Arc<Node>,
        execution: ExecutionId,
        thread: ThreadKey,
        subscription: Subscription,
        cursor: Position,
        pauses_from: Option<Position>,
    ) -> Self {
        let (page, texts, subagents) = Default::default();
        Self {
            _counted: node.telemetry.metrics.subscriber(),
            node,
            execution,
            thread,
            subscription,
            cursor,
            pauses_from,
            ended: false,
            page,
            texts,
            reply: None,
            subagents,
        }
    }

    /// All the events that are ready, at least one. `None` after the last, and when the thread is deleted or the
    /// node has left. It must not be dropped half-way.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let event = |seen| match seen {
            Seen::Live(event) => Some(event),
            Seen::Stored(_, event) => event,
        };
        while let Some(seen) = self.next_seen().await? {
            let events: Vec<_> = seen.into_iter().filter_map(event).collect();
            if !events.is_empty() {
                return Ok(Some(events));
            }
        }
        Ok(None)
    }

    /// The position of the first entry that it has not passed.
    pub(super) fn upcoming(&self) -> Position {
        self.cursor.plus(1)
    }

    /// As [`Self::next`], with the entries.
    pub(super) async fn next_seen(&mut self) -> Result<Option<Vec<Seen>>, Error> {
        let mut seen = Vec::new();
        let mut live = Vec::new();
        while !self.ended && seen.len() < PAGE as usize {
            // In this order: a text is whole before the entry that ends it is committed.
            let entry = self.next_entry().await?;
            for text in self.subscription.take_texts(self.cursor) {
                if text.source.execution == self.execution {
                    let parent_call = self.subagent(text.source.frame).await?.map(|(_, call)| call);
                    self.texts.follow(text, parent_call);
                }
            }
            self.texts.flush(&mut live);
            entry.iter().for_each(|entry| self.texts.close(entry, &mut live));
            seen.extend(live.drain(..).map(Seen::Live));
            match entry {
                Some(entry) => seen.push(Seen::Stored(entry.clone(), self.pass(entry).await?)),
                None if !seen.is_empty() => break,
                None if self.subscription.feed.is_deleted() || self.node.left.is_cancelled() => self.ended = true,
                None => match self.unrecorded_failure().await? {
                    Some(event) => {
                        seen.push(Seen::Live(event));
                        self.ended = true;
                    }
                    None => drop(self.node.left.run_until_cancelled(self.subscription.news()).await),
                },
            }
        }
        Ok(Some(seen).filter(|seen| !seen.is_empty()))
    }

    /// The last event of an execution whose end the journal refused. It has no position, since it is not stored.
    async fn unrecorded_failure(&self) -> Result<Option<Event>, Error> {
        let feed = &self.subscription.feed;
        if !feed.has_unrecorded_failure() || feed.head() > self.cursor {
            return Ok(None);
        }
        let db = &self.node.db;
        let thread = self.thread;
        let failures = patiently(|| async move { db.read().await?.conn().unrecorded_failures(thread).await }).await?;
        Ok(failures.into_iter().find(|(id, _)| *id == self.execution).map(|(execution_id, error)| Event {
            body: EventBody::ExecutionFailed { error },
            execution_id,
            subagent_name: None,
            parent_tool_call_id: None,
            position: None,
        }))
    }

    async fn next_entry(&mut self) -> Result<Option<Arc<Recorded>>, Error> {
        if self.page.is_empty() {
            let behind = self.subscription.feed.head() > self.cursor;
            if let Some(entry) = self.subscription.entry_after(self.cursor) {
                return Ok(Some(entry));
            }
            if behind {
                let db = &self.node.db;
                let thread = self.thread;
                let cursor = self.cursor;
                self.page = patiently(|| async move { db.read().await?.conn().entries(thread, cursor, PAGE).await })
                    .await?
                    .into();
            }
        }
        Ok(self.page.pop_front().map(Arc::new))
    }

    /// Moves past an entry, and gives its event if it has one.
    async fn pass(&mut self, recorded: Arc<Recorded>) -> Result<Option<Event>, Error> {
        self.cursor = recorded.position;
        if recorded.entry.execution != Some(self.execution) {
            return Ok(None);
        }
        match recorded.entry.fact {
            Fact::Ended(_) => self.ended = true,
            Fact::Paused { .. } => self.ended = self.pauses_from.is_some_and(|from| self.cursor >= from),
            Fact::ModelReplied { .. } => self.reply = Some(recorded.clone()),
            Fact::CallStarted { reply, .. } if self.reply.as_ref().is_none_or(|known| known.position != reply) => {
                self.reply = self.fetch(reply).await?.map(Arc::new);
            }
            _ => {}
        }
        let (subagent_name, parent_tool_call_id) = self.subagent(recorded.entry.frame).await?.unzip();
        let reply = match self.reply.as_ref().map(|known| &known.entry.fact) {
            Some(Fact::ModelReplied { reply, .. }) => Some(reply),
            _ => None,
        };
        let execution_id = self.execution;
        let position = Some(self.cursor);
        let event = |body| Event { body, execution_id, subagent_name, parent_tool_call_id, position };
        Ok(event_of(&recorded, reply).map(event))
    }

    async fn subagent(&mut self, frame: FrameId) -> Result<Option<(String, String)>, Error> {
        if frame != FrameId::MAIN
            && !self.subagents.contains_key(&frame)
            && let Some(Fact::Delegated { mut agent, call_id, .. }) =
                self.fetch(Position(frame.0)).await?.map(|it| it.entry.fact)
        {
            self.subagents.extend(agent.pop().map(|name| (frame, (name, call_id))));
        }
        Ok(self.subagents.get(&frame).cloned())
    }

    async fn fetch(&self, position: Position) -> Result<Option<Recorded>, Error> {
        let db = &self.node.db;
        let thread = self.thread;
        Ok(patiently(|| async move { db.read().await?.conn().entry(thread, position).await }).await?)
    }
}

fn event_of(recorded: &Recorded, last_reply: Option<&Reply>) -> Option<EventBody> {
    Some(match &recorded.entry.fact {
        Fact::Started { .. } => EventBody::ExecutionStarted,
        Fact::Decided { decisions, by, expired } => EventBody::ExecutionResumed {
            expired: *expired,
            decided_by: by.clone(),
            decisions: decisions.iter().map(|(call, decision)| (call.clone(), decision.kind())).collect(),
        },
        Fact::Paused { pending, .. } => {
            EventBody::ExecutionInterrupted { interrupts: pending.iter().map(Pending::to_interrupt).collect() }
        }
        Fact::Ended(Outcome::Completed { output, structured }) => {
            EventBody::ExecutionCompleted { output: output.clone(), structured_output: structured.clone() }
        }
        Fact::Ended(Outcome::Failed { error }) => EventBody::ExecutionFailed { error: error.clone() },
        Fact::Ended(Outcome::Cancelled {}) => EventBody::ExecutionCancelled,
        Fact::ModelReplied { message_id, reply, .. } => {
            EventBody::MessageCompleted { message: Message::of_reply(message_id, reply) }
        }
        Fact::ModelStopped { message_id, text, .. } if !text.is_empty() => {
            EventBody::MessageCompleted { message: Message::of_reply(message_id, &Reply::from_text(text)) }
        }
        Fact::ModelFailed { message, retry: Some(retry), .. } => {
            let retry_at = Timestamp(recorded.at.0.saturating_add_unsigned(retry.delay_ms)).into();
            EventBody::ModelRetry { reason: message.clone(), delay_ms: retry.delay_ms, retry_at }
        }
        Fact::CallStarted { call_id, edited, .. } => {
            let call = last_reply?.calls().find(|call| call.id == *call_id)?;
            let args = edited.as_ref().unwrap_or(&call.args).clone();
            EventBody::ToolCallStarted { tool_call_id: call_id.clone(), name: call.name.clone(), args }
        }
        Fact::CallFinished { result } => EventBody::ToolCallCompleted {
            tool_call_id: result.call_id.clone(),
            name: result.name.clone(),
            status: ResultStatus::of(result),
            content: text_of(&result.content),
            error: result.error,
        },
        Fact::TodosUpdated { todos } => EventBody::TodosUpdated { todos: todos.clone() },
        Fact::Compacted { summary, .. } => EventBody::ContextCompacted { summary: summary.clone() },
        Fact::Warned { message } => EventBody::Warning { message: message.clone() },
        Fact::Requested(_)
        | Fact::ModelStopped { .. }
        | Fact::ModelFailed { retry: None, .. }
        | Fact::ModelCut { .. }
        | Fact::LoopDetected { .. }
        | Fact::Uploaded { .. }
        | Fact::PreviewOutdated { .. }
        | Fact::PreviewsAdvanced { .. }
        | Fact::Steered { .. }
        | Fact::ClientDeclared(_)
        | Fact::InputTaken { .. }
        | Fact::Delegated { .. }
        | Fact::RemoteTaskOpened(_)
        | Fact::ToolsLoaded { .. }
        | Fact::FilesHanded { .. }
        | Fact::OutputCaptured { .. }
        | Fact::CancelRequested {}
        | Fact::Aborted { .. }
        | Fact::FilesChanged {}
        | Fact::StoreSeen { .. }
        | Fact::Rewound { .. }
        | Fact::Recovered { .. } => return None,
    })
}
