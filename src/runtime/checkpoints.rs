//! Listing a thread's checkpoints, and going on from one of them: in a new thread, or in the same.
//!
//! Either way a `Rewound` entry is appended, and nothing that was stored changes.

use std::collections::BTreeSet;

use serde::Deserialize;
use utoipa::ToSchema;

use super::threads::{missing, taken};
use super::{Paging, Runtime, input};
use crate::core::journal::{Change, ChunkId, Entry, Lineage, Node, Place};
use crate::core::protocol::{
    Branched, Checkpoint, CheckpointKind, Error, ErrorCode, Metadata, Owner, Page, Position, ThreadId,
};
use crate::db::{ChangeCursor, Landmark, ThreadRow};
use crate::worker::{blocking, replay};

/// A rewind starts again where an upload has come between its reading and its writing.
const REWIND_TRIES: usize = 5;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    /// Without one, the latest.
    checkpoint_id: Option<String>,
    /// Of the new thread. Without one, an id is made up.
    #[serde(alias = "thread_id")]
    id: Option<ThreadId>,
    /// In place of the original's.
    #[schema(value_type = Option<Object>)]
    metadata: Option<Metadata>,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RewindRequest {
    checkpoint_id: String,
}

impl Runtime {
    /// Oldest first, with the branches that rewinds have left.
    pub async fn checkpoints(&self, owner: &Owner, id: &ThreadId, paging: &Paging) -> Result<Page<Checkpoint>, Error> {
        let after = paging.cursor(Position::of_checkpoint)?;
        let limit = paging.limit()?;
        let row = self.thread_row(owner, id).await?;
        let mut reader = self.node.db.read().await?;
        let rewinds = reader.conn().rewinds(row.key).await?;
        let stored = reader.conn().landmarks(row.key, (after.unwrap_or_default(), row.head), limit + 1).await?;
        let position = Position::default();
        let at = row.thread.created_at;
        let kind = CheckpointKind::Empty;
        // A fork is younger than what it inherits.
        let at = stored.first().map(|first| first.at).filter(|first| first.0 < at.0).unwrap_or(at);
        let empty = after.is_none().then_some(Landmark { position, at, execution: None, kind });

        let lineage = Lineage::of(row.head, &rewinds);
        let mut before = after;
        paging.page(empty.into_iter().chain(stored).map(|Landmark { position, at, execution, kind }| {
            let target = rewinds.iter().find(|(at, _)| *at == position).map(|(_, to)| *to);
            let checkpoint = Checkpoint {
                id: position.checkpoint_id(),
                parent_id: target.or(before.replace(position)).map(Position::checkpoint_id),
                execution_id: execution,
                kind,
                abandoned: !lineage.contains(position),
                created_at: at,
            };
            (checkpoint.id.clone(), checkpoint)
        }))
    }

    /// The thread, with its `head` at the checkpoint if one is named.
    pub(super) async fn thread_at(
        &self,
        owner: &Owner,
        id: &ThreadId,
        checkpoint: Option<&str>,
    ) -> Result<ThreadRow, Error> {
        let row = self.thread_row(owner, id).await?;
        let Some(checkpoint) = checkpoint else { return Ok(row) };
        match Position::of_checkpoint(checkpoint).filter(|position| *position <= row.head) {
            Some(head) if self.node.db.read().await?.conn().last_landmark(row.key, head).await? == head => {
                Ok(ThreadRow { head, ..row })
            }
            _ => Err(Error::not_found(format!("thread {id} has no checkpoint `{checkpoint:.64}`"))),
        }
    }

    /// The new thread shares contents with the original and needs nothing else of it, which may be busy.
    pub async fn fork(&self, owner: Owner, id: ThreadId, request: ForkRequest) -> Result<Branched, Error> {
        let mut source = self.thread_at(&owner, &id, request.checkpoint_id.as_deref()).await?;
        source.head = self.node.db.read().await?.conn().last_landmark(source.key, source.head).await?;
        let metadata = request.metadata.unwrap_or_else(|| source.thread.metadata.clone());
        input::check_size("metadata", &metadata)?;
        let entry = self.rewound(&source).await?;
        let chunks = self.chunks_of(&source).await?;
        let new = request.id.unwrap_or_else(ThreadId::random);
        self.detached(|this| async move {
            let mut transaction = this.node.db.begin().await?;
            let mut conn = transaction.conn();
            if conn.lock_thread(&owner, &id).await?.is_none_or(|locked| locked.key != source.key) {
                return Err(missing(&id));
            }
            let made = conn.create_thread(&owner, &new, source.thread.agent.as_deref(), &metadata).await?;
            let made = made.ok_or_else(|| taken(&new))?;
            let fork = ThreadRow { context: source.context, head: source.head, ..made };
            conn.update_thread(&fork).await?;
            conn.copy_history((source.key, source.head), fork.key, &chunks).await?;
            this.submit(transaction, (fork.key, fork.head), vec![entry], None).await?;
            Ok(this.branched(fork))
        })
        .await
    }

    pub async fn rewind(&self, owner: Owner, id: ThreadId, request: RewindRequest) -> Result<Branched, Error> {
        let past = self.thread_at(&owner, &id, Some(&request.checkpoint_id)).await?;
        let entry = self.rewound(&past).await?;
        self.detached(|this| async move {
            for _ in 0..REWIND_TRIES {
                let now = this.thread_row(&owner, &id).await?;
                let changes = this.changes_back(&now, &past).await?;

                let mut transaction = this.node.db.begin().await?;
                let mut conn = transaction.conn();
                let locked = conn.lock_thread(&owner, &id).await?.filter(|locked| locked.key == past.key);
                let locked = locked.ok_or_else(|| missing(&id))?;
                if let Some(active) = conn.unfinished(locked.key).await?.first() {
                    let detail = format!("thread {id} is busy with execution {}; cancel it, or fork", active.id);
                    return Err(Error::new(ErrorCode::ThreadBusy, detail));
                }
                if locked.head == now.head {
                    conn.insert_changes(now.key, now.head.plus(1), &changes).await?;
                    this.submit(transaction, (now.key, now.head), vec![entry], None).await?;
                    return Ok(this.branched(ThreadRow { head: now.head, ..this.thread_row(&owner, &id).await? }));
                }
            }
            Err(Error::new(ErrorCode::ThreadBusy, format!("thread {id} keeps changing; try again")))
        })
        .await
    }

    pub(super) async fn rewind_to(&self, owner: &Owner, id: &ThreadId, to: Position) -> Result<(), Error> {
        self.rewind(owner.clone(), id.clone(), RewindRequest { checkpoint_id: to.checkpoint_id() }).await.map(drop)
    }

    /// The thread's head, with the entry and the changes that take it from there back to that of `past`.
    pub(super) async fn way_back(
        &self,
        owner: &Owner,
        past: ThreadRow,
    ) -> Result<(Position, Entry, Vec<Change>), Error> {
        match self.thread_row(owner, &past.thread.id).await? {
            now if now.key == past.key => {
                Ok((now.head, self.rewound(&past).await?, self.changes_back(&now, &past).await?))
            }
            _ => Err(missing(&past.thread.id)),
        }
    }

    async fn changes_back(&self, now: &ThreadRow, past: &ThreadRow) -> Result<Vec<Change>, Error> {
        let wanted = self.tree(past).await?;
        let tree = self.tree(now).await?;
        Ok(blocking(move || tree.changes_to(&wanted)).await)
    }

    async fn rewound(&self, at: &ThreadRow) -> Result<Entry, Error> {
        Ok(replay(&self.node.db, at.key, at.head).await?.rewind())
    }

    /// Those of every file that the thread has had.
    async fn chunks_of(&self, at: &ThreadRow) -> Result<Vec<ChunkId>, Error> {
        let mut next = Some(ChangeCursor::after(Position::default()));
        let mut chunks = BTreeSet::new();
        while let Some(cursor) = next {
            let changes;
            (changes, next) = self.node.db.read().await?.conn().recorded_changes(at.key, cursor, at.head).await?;
            for change in changes {
                if let Some(Node::File { content, .. }) = change.node {
                    chunks.extend(content.chunks);
                }
            }
        }
        Ok(Vec::from_iter(chunks))
    }

    /// The row's `head` is the entry before the rewind.
    fn branched(&self, row: ThreadRow) -> Branched {
        let agent = self.choose_agent(row.thread.agent.as_deref()).ok();
        let places = agent.map(|agent| agent.view.known_topology(&row.context).0).unwrap_or_default();
        let is_listed = |(at, place): &(String, Place)| *place != Place::Thread && !at.starts_with("/holdfast/");
        let mounts = places.into_iter().filter(is_listed).map(|(at, _)| at).collect();
        Branched { thread: row.thread, checkpoint_id: row.head.plus(1).checkpoint_id(), unchanged_mounts: mounts }
    }
}
