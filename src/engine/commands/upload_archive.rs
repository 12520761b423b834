//! Unpacks an archive among a thread's files, as one checkpoint.
//!
//! A large archive for an idle thread is written ahead as a root, so its commit is as short as a small one's. A lease
//! holder cannot take in a root beside a running command, so a busy thread gets a row for each path.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::Serialize;
use utoipa::ToSchema;

use super::context::NewJournalEntries;
use super::upload_room::UploadRoom;
use super::write_files::receive;
use super::{Command, CommandContext};
use crate::config::Quota;
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::DueWork;
use crate::core::protocol::{ErrorCode, JournalPosition, Owner, RequestError, ThreadId};
use crate::db::{ExpectedStoreItem, StoreExpiry, ThreadRow, Transaction};
use crate::engine::owner_files::unpack::{PreparedArchive, StoreFileWrite, prepare_archive};
use crate::engine::owner_files::view::OwnerFileView;
use crate::engine::owner_files::{UnpackingTicket, unavailable};
use crate::engine::queries::no_such_thread;
use crate::engine::user_quota::json_bytes;
use crate::files::stored_tree::StoredTree;
use crate::files::{ChunkWriter, FileStore, PreparedRoot};
use crate::sandbox::AgentPath;
use crate::task::run_blocking;

/// An archive that changes more paths than this is committed as a root, if the thread is idle.
const MAX_ROWS_WHILE_IDLE: usize = 64;
/// On SQLite, every other commit waits while these rows are written.
const MAX_ROWS_WHILE_BUSY: usize = 50_000;
/// The commit is prepared again each time that another change to the thread overtakes it.
const MAX_TRIES: usize = 20;

/// Unpacks a gzipped tar, a tar or a zip in a folder, whole or not at all.
pub struct UploadArchive {
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub folder: String,
    /// How many names to take off the start of each path.
    pub strip_components: Option<usize>,
    pub content: BoxStream<'static, Result<Bytes, RequestError>>,
}

/// What an archive has brought.
#[derive(Debug, Serialize, ToSchema)]
pub struct UnpackedArchive {
    /// The checkpoint just after it.
    pub checkpoint_id: String,
    /// How many files and links it wrote.
    pub files: u64,
    /// The size of those files.
    pub bytes: u64,
}

impl Command for UploadArchive {
    type Output = UnpackedArchive;

    async fn execute(self, context: &CommandContext) -> Result<UnpackedArchive, RequestError> {
        let Self { owner, thread_id, folder, strip_components, content } = self;
        let folder = AgentPath::parse(&folder)?;
        let threads = &context.queries.threads;
        // The thread is looked up before the upload so as to refuse early, and after it for its latest files.
        threads.row(&owner, &thread_id).await?;
        context.user_quota.check(owner.as_str()).await?;
        let upload = receive(context, content).await?;
        let _ticket = UnpackingTicket::take(&owner).await;
        let thread = threads.row(&owner, &thread_id).await?;
        let key = thread.key;
        let target = folder.clone();
        let prepare = move |view: &mut OwnerFileView| prepare_archive(view, &target, &upload, strip_components);
        let archive = Arc::new(context.files.with_files(&owner, thread, prepare).await?);
        let item_bytes: u64 = archive.store_writes.iter().map(|write| json_bytes(&write.value)).sum();
        let _reservation = context.user_quota.admit(owner.as_str(), archive.chunks.stored_bytes() + item_bytes).await?;

        for _ in 0..MAX_TRIES {
            let plan = CommitPlan::of(context, &threads.row(&owner, &thread_id).await?, &archive).await?;
            let mut transaction = context.db.begin().await?;
            let mut conn = transaction.conn();
            let thread = conn.lock_thread(&owner, &thread_id).await?.filter(|locked| locked.key == key);
            let thread = thread.ok_or_else(|| no_such_thread(&thread_id))?;
            let is_valid = match &plan.root {
                Some(_) => thread.head == plan.room.at,
                None => archive.changes.is_empty() || plan.room.is_surely_enough(&mut conn, &thread).await?,
            };
            if is_valid {
                let position = plan.commit(context, transaction, &owner, &thread, &folder, &archive).await?;
                let checkpoint_id = position.checkpoint_id();
                return Ok(UnpackedArchive { checkpoint_id, files: archive.files, bytes: archive.bytes });
            }
            transaction.commit().await?;
        }
        Err(RequestError::new(ErrorCode::Unavailable, format!("thread {thread_id} keeps changing; try again")))
    }
}

/// How an archive is committed. It is worked out before the thread is locked.
struct CommitPlan {
    room: UploadRoom,
    /// The files with the archive's changes. It is valid only while nobody appends to the journal.
    root: Option<PreparedRoot>,
}

impl CommitPlan {
    async fn of(
        context: &CommandContext,
        thread: &ThreadRow,
        archive: &Arc<PreparedArchive>,
    ) -> Result<Self, RequestError> {
        let is_idle = context.db.read().await?.conn().unfinished_executions(thread.key).await?.is_empty();
        if !is_idle && archive.changes.len() > MAX_ROWS_WHILE_BUSY {
            let detail = format!(
                "thread {} is busy, and the archive has more than {MAX_ROWS_WHILE_BUSY} entries; send it when the thread \
                 is idle",
                thread.thread.id
            );
            return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
        }
        let store = FileStore::new(&context.contents, thread.key, None);
        let at = thread.head;
        let archive = archive.clone();
        run_blocking(move || {
            let quota = store.quota();
            let before = store.tree(at).map_err(unavailable)?;
            let mut after = before.clone();
            after.apply_all(&archive.changes).map_err(unavailable)?;
            let counted = |tree: &StoredTree| tree.size_without(&Quota::exempt()).map_err(unavailable);
            let growth = counted(&after)? - counted(&before)?;
            quota.check_growth(growth, quota.free_in_stored(&before).map_err(unavailable)?)?;
            let room = UploadRoom { left: quota.free_in_stored(&after).map_err(unavailable)?, at };
            let needs_root = is_idle && archive.changes.len() > MAX_ROWS_WHILE_IDLE;
            let root = needs_root.then(|| PreparedRoot::of(after, at, ChunkWriter::new(&store)));
            Ok(Self { room, root: root.transpose().map_err(unavailable)? })
        })
        .await
    }

    /// Returns the position of the checkpoint. The transaction must have locked the thread.
    async fn commit(
        &self,
        context: &CommandContext,
        mut transaction: Transaction,
        owner: &Owner,
        thread: &ThreadRow,
        folder: &AgentPath,
        archive: &PreparedArchive,
    ) -> Result<JournalPosition, RequestError> {
        let path = format!("{}/", folder.as_str().trim_end_matches('/'));
        let facts = [JournalFact::Uploaded { path }, JournalFact::FilesChanged {}];
        let position = thread.head.plus(facts.len());
        let mut conn = transaction.conn();
        archive.chunks.commit_as_set(&mut conn, thread.key, position).await?;
        match &self.root {
            Some(root) => root.record(&mut conn, thread.key, position).await?,
            None => conn.insert_changes(thread.key, position, &archive.changes).await?,
        }
        for StoreFileWrite { namespace, key, value } in &archive.store_writes {
            conn.put_store_item(owner.as_str(), namespace, key, value, StoreExpiry::Keep, ExpectedStoreItem::Anything)
                .await?;
        }
        let entries = facts.map(JournalEntry::without_execution).into();
        let entries = NewJournalEntries { thread: thread.key, head: thread.head, entries, due: DueWork::Nothing };
        context.commit(transaction, entries).await?;
        Ok(position)
    }
}
