//! A thread's whole state at its steps: reading it, and changing its files.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{Stream, stream};

use super::chronicle::{Chronicle, KINDS, Speaker, Step, Trail};
use crate::core::journal::{FrameId, Recorded};
use crate::core::protocol::{Error, Message, Owner, Position, ThreadId};
use crate::db::ThreadRow;
use crate::runtime::Runtime;
use crate::runtime::files::{InlineFile, InlineFiles, InlineReader, check_path};
use crate::sandbox::AgentPath;

const MAX_HISTORY: usize = 1000;
const MAX_EDITS: usize = 1000;

/// An agent's state at a step.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub speaker: Arc<Speaker>,
    pub step: Arc<Step>,
    pub messages: Vec<Arc<Message>>,
    pub files: Arc<InlineFiles>,
}

impl Snapshot {
    fn of(trail: &Trail, step: &Arc<Step>, files: Arc<InlineFiles>) -> Self {
        Self { speaker: trail.speaker.clone(), step: step.clone(), messages: trail.messages(step), files }
    }
}

/// A thread's journal as far as it has been read.
pub(super) struct Past {
    pub chronicle: Chronicle,
    reader: InlineReader,
    /// The files that were last read, after the entry that made them so.
    files: (Position, Arc<InlineFiles>),
}

impl Past {
    pub async fn take(&mut self, runtime: &Runtime, row: &ThreadRow, it: &Recorded) -> Result<Option<FrameId>, Error> {
        if !KINDS.contains(&it.entry.fact.kind()) {
            return Ok(None);
        }
        Ok(self.chronicle.apply(it, runtime.messages_of(row.key, it.entry.fact.clone()).await?))
    }

    pub async fn files(&mut self, at: Position) -> Result<Arc<InlineFiles>, Error> {
        if self.files.0 != at {
            let listing = self.reader.list(at).await?;
            self.files = (at, Arc::new(self.reader.read(&listing).await?));
        }
        Ok(self.files.1.clone())
    }

    /// Where an agent stands.
    pub async fn snapshot(&mut self, frame: FrameId) -> Result<Snapshot, Error> {
        let files = self.files(self.trail(frame)?.head().files_at).await?;
        self.trail(frame).map(|trail| Snapshot::of(trail, trail.head(), files))
    }

    pub fn trail(&self, frame: FrameId) -> Result<&Trail, Error> {
        self.chronicle.trail(frame).ok_or_else(|| Error::internal("an entry's subagent never began"))
    }

    fn frame(&self, task: Option<&str>) -> Result<FrameId, Error> {
        let unknown = || Error::not_found(format!("no call `{:.64}` began a subagent", task.unwrap_or_default()));
        self.chronicle.frame_of(task).ok_or_else(unknown)
    }
}

impl Runtime {
    /// Up to the row's `head`.
    pub(super) async fn past(&self, row: &ThreadRow) -> Result<Past, Error> {
        let chronicle = Chronicle::new(row.thread.created_at);
        let mut past = Past { chronicle, reader: self.inline_reader(row), files: Default::default() };
        self.read_on(&mut past, row, Position::default()).await.map(|()| past)
    }

    /// After a position, up to the row's `head`.
    async fn read_on(&self, past: &mut Past, row: &ThreadRow, after: Position) -> Result<(), Error> {
        let mut range = (after, row.head);
        while range.0 < range.1 {
            for recorded in self.read_batch(row.key, KINDS, &mut range).await? {
                past.take(self, row, &recorded).await?;
            }
        }
        Ok(())
    }

    /// As it is, or as it was at a checkpoint. With `task`, that of the subagent which that call began.
    pub async fn snapshot(
        &self,
        owner: &Owner,
        id: &ThreadId,
        checkpoint: Option<&str>,
        task: Option<&str>,
    ) -> Result<Snapshot, Error> {
        let mut past = self.past(&self.thread_at(owner, id, checkpoint).await?).await?;
        past.snapshot(past.frame(task)?).await
    }

    /// The last `limit` of the steps that are `wanted`, newest first, on all branches. One is put together at a time.
    pub async fn history<W: Fn(&Step) -> bool>(
        &self,
        owner: &Owner,
        id: &ThreadId,
        task: Option<&str>,
        (wanted, limit): (W, usize),
    ) -> Result<impl Stream<Item = Result<Snapshot, Error>> + Send + use<W>, Error> {
        if !(1..=MAX_HISTORY).contains(&limit) {
            return Err(Error::invalid(format!("limit must be from 1 to {MAX_HISTORY}, not {limit}")));
        }
        let mut past = self.past(&self.thread_row(owner, id).await?).await?;
        let frame = past.frame(task)?;
        let trail = past.trail(frame)?;
        let is_empty = trail.head().position == Position::default();
        let steps: Vec<_> = trail.history().filter(|step| !is_empty && wanted(step)).take(limit).cloned().collect();
        // Files can only be folded forwards.
        let mut listings = BTreeMap::new();
        for step in steps.iter().rev() {
            if let std::collections::btree_map::Entry::Vacant(place) = listings.entry(step.files_at) {
                place.insert(past.reader.list(step.files_at).await?);
            }
        }
        Ok(stream::try_unfold((past, listings, steps.into_iter()), move |(mut past, listings, mut steps)| async move {
            let Some(step) = steps.next() else { return Ok(None) };
            let files = Arc::new(past.reader.read(&listings[&step.files_at]).await?);
            Ok(Some((Snapshot::of(past.trail(frame)?, &step, files), (past, listings, steps))))
        }))
    }

    /// Goes back to the checkpoint if it is an earlier one. Then writes each file that differs, or deletes it for
    /// `None`. All of that happens, or none of it. Gives where the thread stands.
    pub async fn edit_files(
        &self,
        owner: &Owner,
        id: &ThreadId,
        checkpoint: Option<&str>,
        edits: Vec<(String, Option<Vec<u8>>)>,
    ) -> Result<Position, Error> {
        if edits.len() > MAX_EDITS {
            return Err(Error::invalid(format!("files has more than {MAX_EDITS} entries")));
        }
        let checked = edits.into_iter().map(|(path, content)| {
            let path = AgentPath::parse(&path)?;
            check_path(&path).map(|()| (path, content)).map_err(Error::invalid)
        });
        let mut edits = checked.collect::<Result<Vec<_>, Error>>()?;
        let before = self.thread_row(owner, id).await?;
        let mut past = self.past(&before).await?;
        let at = self.thread_at(owner, id, checkpoint).await?.head;
        let step = past.chronicle.main.at(at).clone();
        let rewind_to = Some(step.position).filter(|position| *position != past.chronicle.main.head().position);
        let files = past.files(step.files_at).await?;
        edits.retain(|(path, content)| match (content, files.by_path.get(path.as_str()).map(|file| &**file)) {
            (Some(new), Some(InlineFile::Text(old))) => new != old.as_bytes(),
            (Some(new), Some(InlineFile::Bytes(old))) => new != old,
            _ => true,
        });
        self.write_files(owner, id, rewind_to, edits).await?;
        let now = ThreadRow { key: before.key, ..self.thread_row(owner, id).await? };
        self.read_on(&mut past, &now, before.head).await?;
        Ok(past.chronicle.main.head().position)
    }
}
