//! Reads a thread's conversation from its journal, through the one projection in `core::conversation`.

use std::fmt;
use std::sync::Arc;

use super::{KnownMessages, ThreadPosition, ThreadQueries};
use crate::core::conversation::{ConversationChange, ConversationEntry, ConversationProjection};
use crate::core::journal::{ConversationDetail, JournalFactKind, JournalLineage, JournalRange};
use crate::core::protocol::{
    FrameId, JournalPosition, Message, Metadata, Owner, Page, PageRequest, RequestError, ThreadId, ThreadState,
};
use crate::db::{Db, ThreadKey};
use crate::engine::journal_reader::{JournalReader, PAGE_ENTRIES, read_lineage};

/// How many positions are searched at a time, going backwards, for the start of a step. They fit in one page.
const LOOK_BACK_ENTRIES: i64 = PAGE_ENTRIES / 8;

/// Which part of the main conversation a caller wants, by the ids of checkpoints.
#[derive(Clone, Copy, Default)]
pub struct MessageRange<'a> {
    /// Messages from before this checkpoint are left out.
    pub from: Option<&'a str>,
    /// The conversation is read as it was at this checkpoint.
    pub at: Option<&'a str>,
}

/// An entry's position, and a message's index within the entry, since one input may hold several messages.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct MessageCursor {
    position: JournalPosition,
    index: usize,
}

impl MessageCursor {
    fn parse(cursor: &str) -> Option<Self> {
        let (position, index) = cursor.split_once('.')?;
        let position = JournalPosition(position.parse().ok().filter(|number| *number >= 0)?);
        Some(Self { position, index: index.parse().ok()? })
    }
}

impl fmt::Display for MessageCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.position.0, self.index)
    }
}

/// Hands out the changes to all of a thread's conversations, a page at a time.
pub struct ConversationReader {
    db: Arc<Db>,
    journal: JournalReader,
    projection: ConversationProjection,
}

impl ConversationReader {
    /// Returns `None` after the last page. A page may be empty.
    pub async fn next_page(&mut self) -> Result<Option<Vec<ConversationEntry>>, RequestError> {
        if self.journal.is_done() {
            return Ok(None);
        }
        let mut reader = self.db.read().await?;
        Ok(Some(self.journal.next_changes(&mut reader.conn(), &mut self.projection).await?))
    }
}

/// Reads messages, todos and the other parts of a thread's state that its journal holds.
#[derive(Clone)]
pub struct ConversationQueries {
    pub(super) db: Arc<Db>,
    pub(super) threads: ThreadQueries,
}

impl ConversationQueries {
    /// Lists the main agent's messages, oldest first.
    pub async fn messages(
        &self,
        owner: &Owner,
        id: &ThreadId,
        range: MessageRange<'_>,
        paging: &PageRequest,
    ) -> Result<Page<Message>, RequestError> {
        let invalid = || RequestError::invalid("from is not the id of a checkpoint");
        let from = range.from.map(|from| JournalPosition::from_checkpoint_id(from).ok_or_else(invalid)).transpose()?;
        let just_before = |from: JournalPosition| MessageCursor { position: from.previous(), index: usize::MAX };
        let start = from.filter(|from| from.0 > 0).map(just_before);
        let after = paging.cursor(MessageCursor::parse)?.or(start).unwrap_or_default();
        let limit = paging.limit()? as usize;
        let thread = self.threads.row_at(owner, id, range.at).await?;
        let lineage = self.lineage(thread.key, thread.head).await?;

        // A page may begin between a call's decision and its result, so reading begins where that step began.
        let step = self.start_of_step(thread.key, &lineage, after.position).await?;
        let mut reader = self.reader(thread.key, lineage.after(step.previous()));
        let mut found = Vec::new();
        while found.len() <= limit
            && let Some(page) = reader.next_page().await?
        {
            for entry in page.into_iter().filter(|entry| entry.frame == FrameId::MAIN) {
                let cursors = (0..).map(|index| MessageCursor { position: entry.position, index });
                found.extend(cursors.zip(entry.messages).filter(|(cursor, _)| *cursor > after));
            }
        }
        paging.page(found)
    }

    /// Returns the messages, the todos and the captured outputs up to any position. The list of files is left empty.
    pub async fn state_until(
        &self,
        owner: &Owner,
        id: &ThreadId,
        until: JournalPosition,
    ) -> Result<ThreadState, RequestError> {
        if until == JournalPosition::default() {
            return Ok(empty_state());
        }
        self.state_of(self.threads.row(owner, id).await?.key, until).await
    }

    /// Returns a reader of the changes after one position and up to another, in the journal's order. It includes the
    /// subagents' conversations, and the branches that rewinds have abandoned.
    pub fn changes(&self, after: JournalPosition, until: ThreadPosition) -> Result<ConversationReader, RequestError> {
        let thread = until.thread.ok_or_else(|| RequestError::not_found("the thread does not exist"))?;
        Ok(self.reader(thread, [JournalRange { after, until: until.position() }]))
    }

    /// Returns the ids of the thread's messages and interrupts. There are none if the thread does not exist.
    pub async fn known_messages(&self, owner: &Owner, id: &ThreadId) -> Result<KnownMessages, RequestError> {
        let mut reader = self.db.read().await?;
        let mut known = KnownMessages::default();
        if let Some(thread) = reader.conn().thread(owner, id).await? {
            known.catch_up(&mut reader.conn(), &thread).await?;
        }
        Ok(known)
    }

    pub(super) async fn state_of(
        &self,
        thread: ThreadKey,
        until: JournalPosition,
    ) -> Result<ThreadState, RequestError> {
        let mut reader = self.reader(thread, self.lineage(thread, until).await?.after(JournalPosition::default()));
        let mut state = empty_state();
        while let Some(page) = reader.next_page().await? {
            page.into_iter().for_each(|entry| update_state(&mut state, entry));
        }
        Ok(state)
    }

    fn reader(&self, thread: ThreadKey, ranges: impl IntoIterator<Item = JournalRange>) -> ConversationReader {
        let journal = JournalReader::new(thread, JournalFactKind::in_conversation(ConversationDetail::Full), ranges);
        ConversationReader { db: self.db.clone(), journal, projection: ConversationProjection::default() }
    }

    async fn lineage(&self, thread: ThreadKey, until: JournalPosition) -> Result<JournalLineage, RequestError> {
        Ok(read_lineage(&mut self.db.read().await?.conn(), thread, until).await?)
    }

    /// Finds the main agent's last input or reply up to `until`. No call of the main agent is open before that entry.
    async fn start_of_step(
        &self,
        thread: ThreadKey,
        lineage: &JournalLineage,
        until: JournalPosition,
    ) -> Result<JournalPosition, RequestError> {
        for range in lineage.after(JournalPosition::default()).rev() {
            let mut end = range.until.min(until);
            while end > range.after {
                let window =
                    JournalRange { after: range.after.max(JournalPosition(end.0 - LOOK_BACK_ENTRIES)), until: end };
                let mut journal =
                    JournalReader::new(thread, [JournalFactKind::Started, JournalFactKind::ModelReplied], [window]);
                let page = journal.next_page(&mut self.db.read().await?.conn()).await?;
                if let Some(found) = page.iter().rfind(|recorded| recorded.entry.frame == FrameId::MAIN) {
                    return Ok(found.position);
                }
                end = window.after;
            }
        }
        Ok(JournalPosition::default())
    }
}

fn empty_state() -> ThreadState {
    ThreadState {
        messages: Vec::new(),
        todos: Vec::new(),
        files: Vec::new(),
        files_truncated: false,
        outputs: Metadata::new(),
    }
}

fn update_state(state: &mut ThreadState, entry: ConversationEntry) {
    let is_main = entry.frame == FrameId::MAIN;
    if is_main {
        state.messages.extend(entry.messages);
    }
    match entry.change {
        ConversationChange::TodosUpdated(todos) => {
            if is_main {
                state.todos = todos;
            }
        }
        ConversationChange::OutputCaptured { name, value } => {
            state.outputs.insert(name, value);
        }
        ConversationChange::InputAdded
        | ConversationChange::Replied { .. }
        | ConversationChange::CallFinished
        | ConversationChange::Delegated { .. }
        | ConversationChange::FilesChanged
        | ConversationChange::Paused { .. }
        | ConversationChange::Decided
        | ConversationChange::Ended { .. }
        | ConversationChange::Rewound { .. } => {}
    }
}
