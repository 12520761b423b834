//! Lists that are read straight from the journal: messages, model calls, and a thread's state.

mod outcomes;

use self::outcomes::CallOutcomes;
use super::{Paging, Runtime};
use crate::core::journal::{Fact, FrameId, Input, Lineage, Recorded};
use crate::core::protocol::{
    Error, ExecutionId, Message, ModelCallOutcome, ModelCallReport, Owner, Page, Position, Reply, ThreadId,
    ThreadState, Todo,
};
use crate::db::{ExecutionRow, ThreadKey};

const BATCH: i64 = 256;
/// How many positions are searched at a time, going backwards, for the start of a step. At most [`BATCH`].
const LOOK_BACK: i64 = 32;
/// The entries that are messages, and those that say what happened to a call.
const MESSAGE_KINDS: &[&str] = &[
    "started",
    "input_taken",
    "model_replied",
    "model_stopped",
    "paused",
    "decided",
    "call_started",
    "call_finished",
    "rewound",
];
const MODEL_CALL_KINDS: &[&str] = &["model_replied", "model_cut", "compacted", "model_failed", "model_stopped"];

/// An entry, and a message's place within it: one input may hold several.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Place(Position, usize);

impl Place {
    fn parse(cursor: &str) -> Option<Self> {
        let (position, index) = cursor.split_once('.')?;
        Some(Self(Position(position.parse().ok().filter(|number| *number >= 0)?), index.parse().ok()?))
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}.{}", self.0.0, self.1)
    }
}

impl Runtime {
    /// The main conversation, oldest first, as it is or as it was at a checkpoint, less what came before `from`.
    pub async fn messages(
        &self,
        owner: &Owner,
        id: &ThreadId,
        (from, checkpoint): (Option<&str>, Option<&str>),
        paging: &Paging,
    ) -> Result<Page<Message>, Error> {
        let invalid = || Error::invalid("from is not the id of a checkpoint");
        let from = from.map(|from| Position::of_checkpoint(from).ok_or_else(invalid)).transpose()?;
        let start = from.filter(|from| from.0 > 0).map(|from| Place(from.previous(), usize::MAX));
        let after = paging.cursor(Place::parse)?.or(start).unwrap_or_default();
        let limit = paging.limit()?;
        let thread = self.thread_at(owner, id, checkpoint).await?;
        let lineage = self.lineage(thread.key, thread.head).await?;
        paging.page(self.read_messages(thread.key, &lineage, after, limit as usize + 1).await?)
    }

    async fn lineage(&self, thread: ThreadKey, until: Position) -> Result<Lineage, Error> {
        Ok(Lineage::of(until, &self.node.db.read().await?.conn().rewinds(thread).await?))
    }

    /// Every request that an execution made to a model, oldest first.
    pub async fn model_calls(
        &self,
        owner: &Owner,
        id: ExecutionId,
        paging: &Paging,
    ) -> Result<Page<ModelCallReport>, Error> {
        let after = paging.number()?;
        let limit = paging.limit()?;
        let row = self.execution_row(owner, id).await?;
        let mut range = (after.map_or(row.requested_at, Position), extent(&row));
        let mut found = Vec::new();
        while found.len() <= limit as usize {
            let batch = self.read_batch(row.thread, MODEL_CALL_KINDS, &mut range).await?;
            if batch.is_empty() {
                break;
            }
            let own = batch.iter().filter(|recorded| recorded.entry.execution == Some(id));
            found.extend(own.filter_map(|recorded| Some((recorded.position.0, report(recorded)?))));
        }
        paging.page(found)
    }

    /// The messages and todos as the execution left them, and the files as they are.
    pub(super) async fn state(&self, owner: &Owner, row: &ExecutionRow) -> Result<ThreadState, Error> {
        let state = self.conversation(row.thread, extent(row)).await?;
        let (files, files_truncated) = self.state_files(owner, &row.execution.thread_id).await?;
        Ok(ThreadState { files, files_truncated, ..state })
    }

    /// The messages and the todos up to any position.
    pub async fn conversation_until(
        &self,
        owner: &Owner,
        id: &ThreadId,
        until: Position,
    ) -> Result<(Vec<Message>, Vec<Todo>), Error> {
        if until == Position::default() {
            return Ok(Default::default());
        }
        let state = self.conversation(self.thread_row(owner, id).await?.key, until).await?;
        Ok((state.messages, state.todos))
    }

    /// The state without its files.
    async fn conversation(&self, thread: ThreadKey, until: Position) -> Result<ThreadState, Error> {
        let lineage = self.lineage(thread, until).await?;
        let messages = self.read_messages(thread, &lineage, Place::default(), usize::MAX).await?;
        let mut todos = Vec::new();
        let mut outputs = serde_json::Map::new();
        for mut range in lineage.after(Position::default()) {
            while range.0 < range.1 {
                let batch = self.read_batch(thread, &["todos_updated", "output_captured"], &mut range).await?;
                for Recorded { entry, .. } in batch {
                    match entry.fact {
                        Fact::TodosUpdated { todos: now } if entry.frame == FrameId::MAIN => todos = now,
                        Fact::OutputCaptured { name, value } => drop(outputs.insert(name, value)),
                        _ => {}
                    }
                }
            }
        }
        let messages = messages.into_iter().map(|(_, message)| message).collect();
        Ok(ThreadState { messages, todos, files: Vec::new(), files_truncated: false, outputs })
    }

    /// At least `wanted` of them, if there are so many.
    async fn read_messages(
        &self,
        thread: ThreadKey,
        lineage: &Lineage,
        after: Place,
        wanted: usize,
    ) -> Result<Vec<(Place, Message)>, Error> {
        let mut found = Vec::new();
        let mut outcomes = CallOutcomes::default();
        // A page may begin between a call's decision and its result, so reading begins where that step did.
        let step = self.start_of_step(thread, lineage, after.0).await?;
        for mut range in lineage.after(step.previous()) {
            while range.0 < range.1 && found.len() < wanted {
                let batch = self.read_batch(thread, MESSAGE_KINDS, &mut range).await?;
                for Recorded { position, entry, .. } in batch.into_iter().filter(|it| it.entry.frame == FrameId::MAIN) {
                    outcomes.apply(&entry.fact);
                    let messages = self.messages_of(thread, entry.fact).await?.into_iter().enumerate();
                    let placed = messages.map(|(index, message)| {
                        let execution_id = entry.execution.map(|id| id.to_string());
                        let checkpoint_id = Some(position.checkpoint_id());
                        let outcome = message.tool_call_id.as_deref().and_then(|id| outcomes.take(id)).map(Box::new);
                        (Place(position, index), Message { execution_id, checkpoint_id, outcome, ..message })
                    });
                    found.extend(placed.filter(|(place, _)| *place > after));
                }
            }
        }
        Ok(found)
    }

    /// The position of the main agent's last input or reply up to `until`. No call of that agent is open before it.
    async fn start_of_step(&self, thread: ThreadKey, lineage: &Lineage, until: Position) -> Result<Position, Error> {
        for (after, last) in lineage.after(Position::default()).rev() {
            let mut end = last.min(until);
            while end > after {
                let start = after.max(Position(end.0 - LOOK_BACK));
                let batch = self.read_batch(thread, &["started", "model_replied"], &mut (start, end)).await?;
                if let Some(found) = batch.iter().rfind(|recorded| recorded.entry.frame == FrameId::MAIN) {
                    return Ok(found.position);
                }
                end = start;
            }
        }
        Ok(Position::default())
    }

    pub(super) async fn messages_of(&self, thread: ThreadKey, fact: Fact) -> Result<Vec<Message>, Error> {
        Ok(match fact {
            Fact::Started { request: given, .. } | Fact::InputTaken { steered: given } => {
                let messages =
                    |input: &[Input]| input.iter().map(|input| Message::of_turn(&input.id, &input.turn)).collect();
                match self.node.db.read().await?.conn().entry(thread, given).await?.map(|it| it.entry.fact) {
                    Some(Fact::Requested(request)) => messages(&request.input),
                    Some(Fact::Steered { input }) => messages(&input),
                    _ => Vec::new(),
                }
            }
            Fact::ModelReplied { message_id, reply, .. } => vec![Message::of_reply(&message_id, &reply)],
            Fact::ModelStopped { message_id, text, .. } if !text.is_empty() => {
                vec![Message::of_reply(&message_id, &Reply::from_text(text))]
            }
            Fact::CallFinished { result } => vec![Message::of_result(&result)],
            Fact::Rewound { results, .. } => results.iter().map(Message::of_result).collect(),
            _ => Vec::new(),
        })
    }

    /// The next entries of those kinds in `range`, which it moves past them.
    pub(super) async fn read_batch(
        &self,
        thread: ThreadKey,
        kinds: &[&str],
        range: &mut (Position, Position),
    ) -> Result<Vec<Recorded>, Error> {
        let batch = self.node.db.read().await?.conn().entries_of(thread, kinds, *range, BATCH).await?;
        range.0 = batch.get(BATCH as usize - 1).map_or(range.1, |last| last.position);
        Ok(batch)
    }
}

/// The last position that can concern the execution.
fn extent(row: &ExecutionRow) -> Position {
    if row.execution.status.has_ended() { row.changed_at } else { row.head }
}

fn report(recorded: &Recorded) -> Option<ModelCallReport> {
    let call = recorded.entry.fact.model_call()?;
    let (outcome, error) = match &recorded.entry.fact {
        Fact::ModelFailed { message, .. } => (ModelCallOutcome::Error, Some(message.clone())),
        Fact::ModelStopped { .. } => (ModelCallOutcome::Cancelled, None),
        _ => (ModelCallOutcome::Ok, None),
    };
    Some(ModelCallReport {
        model: call.model.clone(),
        usage: call.usage,
        cached_tokens: call.usage.cached_tokens,
        duration_ms: call.duration_ms,
        outcome,
        error,
        ended_at: recorded.at,
    })
}
