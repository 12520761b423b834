//! Reads a thread's whole state, with its messages and files, at any of its steps.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use futures_util::{Stream, stream};

use super::state_history::{AgentHistory, StateHistory};
use super::step::{AgentNamespace, StateStep};
use crate::core::protocol::{FrameId, JournalPosition, Message, Owner, RequestError, ThreadId};
use crate::engine::Engine;
use crate::engine::queries::{InlineFileListing, InlineFileReader, InlineFiles, ThreadPosition};

const MAX_LISTED_STATES: usize = 1000;

/// An agent's whole state at a step, which LangGraph takes for the state of a graph.
#[derive(Clone, Debug)]
pub struct GraphState {
    pub agent: Arc<AgentNamespace>,
    pub step: Arc<StateStep>,
    pub messages: Vec<Arc<Message>>,
    pub files: Arc<InlineFiles>,
}

impl GraphState {
    fn at(history: &AgentHistory, step: &Arc<StateStep>, files: Arc<InlineFiles>) -> Self {
        Self { agent: history.agent.clone(), step: step.clone(), messages: history.messages_at(step), files }
    }
}

/// Holds a thread's history as far as it has been read, and fetches the files of its states on demand.
pub struct ThreadStateReader {
    pub history: StateHistory,
    file_reader: InlineFileReader,
    /// The files that were read last, as they were at `cached_files_at`.
    cached_files: Arc<InlineFiles>,
    cached_files_at: JournalPosition,
}

impl ThreadStateReader {
    /// Reads the thread's history from its beginning up to a position.
    pub async fn load(
        engine: &Engine,
        owner: &Owner,
        id: &ThreadId,
        until: ThreadPosition,
    ) -> Result<Self, RequestError> {
        let mut reader = Self {
            history: StateHistory::new(engine.threads().get(owner, id).await?.created_at),
            file_reader: engine.files().inline_reader(owner, id, until).await?,
            cached_files: Arc::default(),
            cached_files_at: JournalPosition::default(),
        };
        reader.catch_up(engine, JournalPosition::default(), until).await?;
        Ok(reader)
    }

    /// Adds the entries after one position, and up to another, to the history.
    pub async fn catch_up(
        &mut self,
        engine: &Engine,
        after: JournalPosition,
        until: ThreadPosition,
    ) -> Result<(), RequestError> {
        let mut changes = engine.conversations().changes(after, until)?;
        while let Some(page) = changes.next_page().await? {
            for entry in page {
                self.history.apply(entry);
            }
        }
        Ok(())
    }

    pub async fn files_at(&mut self, position: JournalPosition) -> Result<Arc<InlineFiles>, RequestError> {
        if self.cached_files_at != position {
            let listing = self.file_reader.list(position).await?;
            self.cached_files = Arc::new(self.file_reader.read(&listing).await?);
            self.cached_files_at = position;
        }
        Ok(self.cached_files.clone())
    }

    /// Returns an agent's state at the last step that has been read.
    pub async fn latest_state(&mut self, frame: FrameId) -> Result<GraphState, RequestError> {
        let files = self.files_at(self.agent_history(frame)?.head().files_at).await?;
        let history = self.agent_history(frame)?;
        Ok(GraphState::at(history, history.head(), files))
    }

    pub fn agent_history(&self, frame: FrameId) -> Result<&AgentHistory, RequestError> {
        self.history.of_agent(frame).ok_or_else(|| RequestError::internal("an entry's subagent never began"))
    }

    fn require_frame(&self, task_call: Option<&str>) -> Result<FrameId, RequestError> {
        let unknown =
            || RequestError::not_found(format!("no call `{:.64}` began a subagent", task_call.unwrap_or_default()));
        self.history.frame_of(task_call).ok_or_else(unknown)
    }
}

/// Returns a thread's state as it is now, or as it was at a checkpoint. With `task_call`, it returns the state of the
/// subagent that the call began.
pub async fn read_state(
    engine: &Engine,
    owner: &Owner,
    id: &ThreadId,
    checkpoint: Option<&str>,
    task_call: Option<&str>,
) -> Result<GraphState, RequestError> {
    let until = engine.threads().locate(owner, id, checkpoint).await?;
    let mut reader = ThreadStateReader::load(engine, owner, id, until).await?;
    reader.latest_state(reader.require_frame(task_call)?).await
}

/// Returns the states at the last `limit` wanted steps of all branches, newest first. The stream puts one state together
/// at a time.
pub async fn read_states<W: Fn(&StateStep) -> bool>(
    engine: &Engine,
    owner: &Owner,
    id: &ThreadId,
    task_call: Option<&str>,
    is_wanted: W,
    limit: usize,
) -> Result<impl Stream<Item = Result<GraphState, RequestError>> + Send + use<W>, RequestError> {
    if !(1..=MAX_LISTED_STATES).contains(&limit) {
        return Err(RequestError::invalid(format!("limit must be from 1 to {MAX_LISTED_STATES}, not {limit}")));
    }
    let head = engine.threads().locate(owner, id, None).await?;
    let reader = ThreadStateReader::load(engine, owner, id, head).await?;
    let frame = reader.require_frame(task_call)?;
    let history = reader.agent_history(frame)?;
    let is_empty = history.head().position == JournalPosition::default();
    let steps: Vec<_> =
        history.newest_first().filter(|step| !is_empty && is_wanted(step)).take(limit).cloned().collect();
    let mut listings = BTreeMap::new();
    for step in &steps {
        if let Entry::Vacant(slot) = listings.entry(step.files_at) {
            slot.insert(reader.file_reader.list(step.files_at).await?);
        }
    }
    let remaining = UnsentGraphStates { reader, frame, listings, steps: steps.into_iter() };
    Ok(stream::try_unfold(remaining, async |mut remaining| Ok(remaining.next().await?.map(|state| (state, remaining)))))
}

/// The part of a list of states that has not been sent yet.
struct UnsentGraphStates {
    reader: ThreadStateReader,
    frame: FrameId,
    listings: BTreeMap<JournalPosition, InlineFileListing>,
    steps: std::vec::IntoIter<Arc<StateStep>>,
}

impl UnsentGraphStates {
    async fn next(&mut self) -> Result<Option<GraphState>, RequestError> {
        let Some(step) = self.steps.next() else { return Ok(None) };
        let files = Arc::new(self.reader.file_reader.read(&self.listings[&step.files_at]).await?);
        Ok(Some(GraphState::at(self.reader.agent_history(self.frame)?, &step, files)))
    }
}
