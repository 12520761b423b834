//! Copies a thread up to one of its checkpoints into a new thread.

use serde::Deserialize;
use utoipa::ToSchema;

use super::context::NewJournalEntries;
use super::rewind::{branched, rewind_entry};
use super::threads::thread_exists;
use super::{Command, CommandContext};
use crate::core::machine::DueWork;
use crate::core::protocol::{BranchedThread, Metadata, Owner, RequestError, ThreadId, check_metadata};
use crate::db::ThreadRow;
use crate::engine::owner_files::unavailable;
use crate::engine::queries::no_such_thread;
use crate::files::FileStore;
use crate::task::run_blocking;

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
        let store = FileStore::new(&context.contents, original.key, None);
        let chunks = run_blocking(move || store.chunks_of_change_rows(original.head)).await.map_err(unavailable)?;
        let size = context.db.read().await?.conn().history_size(original.key, original.head, &chunks).await?;
        let _reservation = context.user_quota.admit(owner.as_str(), size.copied_bytes).await?;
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
        conn.count_fork(original.key, fork.key, size).await?;
        let entries =
            NewJournalEntries { thread: fork.key, head: fork.head, entries: vec![entry], due: DueWork::Nothing };
        context.commit(transaction, entries).await?;
        branched(context, &owner, fork, original.head.plus(1)).await
    }
}
