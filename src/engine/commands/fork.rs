//! Copies a thread up to one of its checkpoints into a new thread.

use std::collections::BTreeSet;

use serde::Deserialize;
use utoipa::ToSchema;

use super::context::NewJournalEntries;
use super::rewind::{branched, rewind_entry};
use super::threads::thread_exists;
use super::{Command, CommandContext};
use crate::core::journal::{ChunkId, FileNode};
use crate::core::machine::DueWork;
use crate::core::protocol::{BranchedThread, JournalPosition, Metadata, Owner, RequestError, ThreadId, check_metadata};
use crate::db::{Db, DbError, FileChangeCursor, ThreadRow};
use crate::engine::queries::no_such_thread;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    /// Without one, the latest.
    pub checkpoint_id: Option<String>,
    /// Of the new thread. Without one, an id is made up.
    #[serde(alias = "thread_id")]
    pub id: Option<ThreadId>,
    /// In place of the original's.
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
}

/// Makes a new thread from a checkpoint of another. The two share the contents of their files, and the original may be busy.
pub struct Fork {
    pub owner: Owner,
    pub original: ThreadId,
    pub request: ForkRequest,
}

impl Command for Fork {
    type Output = BranchedThread;

    async fn execute(self, context: &CommandContext) -> Result<BranchedThread, RequestError> {
        let Self { owner, original: original_id, request } = self;
        let mut original =
            context.queries.threads.row_at(&owner, &original_id, request.checkpoint_id.as_deref()).await?;
        original.head = context.db.read().await?.conn().last_checkpoint(original.key, original.head).await?;
        let metadata = request.metadata.unwrap_or_else(|| original.thread.metadata.clone());
        check_metadata("metadata", &metadata)?;
        let entry = rewind_entry(context, &original).await?;
        let chunks = chunks_ever_used(&context.db, &original).await?;
        let id = request.id.unwrap_or_else(ThreadId::random);

        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        if conn.lock_thread(&owner, &original_id).await?.is_none_or(|locked| locked.key != original.key) {
            return Err(no_such_thread(&original_id));
        }
        let created = conn.create_thread(&owner, &id, original.thread.agent.as_deref(), &metadata).await?;
        let fork =
            ThreadRow { context: original.context, head: original.head, ..created.ok_or_else(|| thread_exists(&id))? };
        conn.update_thread(&fork).await?;
        conn.copy_history(original.key, original.head, fork.key, &chunks).await?;
        let entries =
            NewJournalEntries { thread: fork.key, head: fork.head, entries: vec![entry], due: DueWork::Nothing };
        context.commit(transaction, entries).await?;
        Ok(branched(context, fork, original.head.plus(1)))
    }
}

/// Returns the chunks of every file that the thread has had up to the row's `head`.
async fn chunks_ever_used(db: &Db, thread: &ThreadRow) -> Result<Vec<ChunkId>, DbError> {
    let mut chunks = BTreeSet::new();
    let mut next = Some(FileChangeCursor::after(JournalPosition::default()));
    while let Some(cursor) = next {
        let changes;
        (changes, next) = db.read().await?.conn().recorded_changes(thread.key, cursor, thread.head).await?;
        for change in changes {
            if let Some(FileNode::File { content, .. }) = change.node {
                chunks.extend(content.chunks);
            }
        }
    }
    Ok(Vec::from_iter(chunks))
}
