//! Takes a thread back to an earlier checkpoint. A rewind appends an entry, and changes nothing that was stored.

use super::context::NewJournalEntries;
use super::{Command, CommandContext};
use crate::core::journal::{GrantedApproval, JournalEntry};
use crate::core::machine::DueWork;
use crate::core::protocol::{BranchedThread, ErrorCode, JournalPosition, Owner, RequestError, ThreadId};
use crate::db::{DbConnection, DbError, ThreadKey, ThreadRow};
use crate::engine::queries::{ThreadPosition, no_such_thread};
use crate::engine::replay::replay;
use crate::files::{ChunkWriter, FileStore, PreparedRoot};

/// A rewind starts again if an upload has come between its reading and its writing.
const MAX_TRIES: usize = 5;

/// Takes a thread that has no unfinished execution back to one of its checkpoints.
pub struct Rewind {
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub checkpoint_id: String,
}

impl Command for Rewind {
    type Output = BranchedThread;

    async fn execute(self, context: &CommandContext) -> Result<BranchedThread, RequestError> {
        let Self { owner, thread_id, checkpoint_id } = self;
        let threads = &context.queries.threads;
        let target = threads.locate(&owner, &thread_id, Some(&checkpoint_id)).await?;
        context.user_quota.check(owner.as_str()).await?;
        for _ in 0..MAX_TRIES {
            let rewind = PreparedRewind::to(context, &owner, &thread_id, target).await?;
            let mut transaction = context.db.begin().await?;
            let mut conn = transaction.conn();
            let thread = conn.lock_thread(&owner, &thread_id).await?.filter(|row| row.key == rewind.thread);
            let thread = thread.ok_or_else(|| no_such_thread(&thread_id))?;
            if let Some(active) = conn.unfinished_executions(thread.key).await?.first() {
                let detail = format!("thread {thread_id} is busy with execution {}; cancel it, or fork", active.id);
                return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
            }
            if rewind.starts_at_head_of(&thread) {
                let entries = vec![rewind.record_files(&mut conn).await?];
                let entries =
                    NewJournalEntries { thread: thread.key, head: thread.head, entries, due: DueWork::Nothing };
                context.commit(transaction, entries).await?;
                return branched(context, &owner, threads.row(&owner, &thread_id).await?, thread.head.plus(1)).await;
            }
        }
        Err(RequestError::new(ErrorCode::ThreadBusy, format!("thread {thread_id} keeps changing; try again")))
    }
}

/// A rewind that has been worked out before the thread is locked. It is valid only while nobody appends.
pub(super) struct PreparedRewind {
    thread: ThreadKey,
    /// The thread's last entry as the rewind was worked out.
    head: JournalPosition,
    entry: JournalEntry,
    /// The thread's files as they were.
    root: PreparedRoot,
}

impl PreparedRewind {
    pub async fn to(
        context: &CommandContext,
        owner: &Owner,
        thread_id: &ThreadId,
        target: ThreadPosition,
    ) -> Result<Self, RequestError> {
        let now = context.queries.threads.row(owner, thread_id).await?;
        if target.thread != Some(now.key) {
            return Err(no_such_thread(thread_id));
        }
        let past = ThreadRow { head: target.position(), ..now.clone() };
        let state = replay(&context.db, now.key, past.head).await?;
        let in_force =
            if state.standing_approvals().is_empty() { Vec::new() } else { approvals_now(context, &now).await? };
        let entry = state.rewind_entry(&in_force);
        let head = now.head;
        let writer = ChunkWriter::new(&FileStore::new(&context.contents, now.key, None));
        let root =
            context.files.with_tree(now.key, past.head, move |tree| PreparedRoot::of(tree, head, writer)).await?;
        Ok(Self { thread: now.key, head, entry, root })
    }

    pub fn starts_at_head_of(&self, thread: &ThreadRow) -> bool {
        self.thread == thread.key && self.head == thread.head
    }

    /// Stores the files as they were, and returns the entry, which must be the next one that is appended.
    pub async fn record_files(&self, conn: &mut DbConnection<'_>) -> Result<JournalEntry, DbError> {
        self.root.record(conn, self.thread, self.head.plus(1)).await?;
        Ok(self.entry.clone())
    }
}

/// Returns the entry that makes a fork go on from the row's `head`, without any standing approval.
pub(super) async fn rewind_entry(context: &CommandContext, past: &ThreadRow) -> Result<JournalEntry, DbError> {
    Ok(replay(&context.db, past.key, past.head).await?.rewind_entry(&[]))
}

/// A rewind is the way past an entry that cannot be read. That entry may have ended any approval, so none stays then.
async fn approvals_now(context: &CommandContext, thread: &ThreadRow) -> Result<Vec<GrantedApproval>, DbError> {
    match replay(&context.db, thread.key, thread.head).await {
        Err(DbError::Unreadable(_)) => Ok(Vec::new()),
        state => Ok(state?.standing_approvals().to_vec()),
    }
}

/// Describes a thread after the rewind at `rewound_at`, with the mounts that no rewind can take back.
pub(super) async fn branched(
    context: &CommandContext,
    owner: &Owner,
    row: ThreadRow,
    rewound_at: JournalPosition,
) -> Result<BranchedThread, RequestError> {
    let agent = context.files.agent_of(owner, &row).await?;
    let mounts = agent.map(|agent| agent.file_view.known_topology(&row.context).0).unwrap_or_default();
    let unchanged =
        mounts.into_iter().filter(|(path, place)| !place.is_checkpointed() && !path.starts_with("/holdfast/"));
    Ok(BranchedThread {
        thread: row.thread,
        checkpoint_id: rewound_at.checkpoint_id(),
        unchanged_mounts: unchanged.map(|(path, _)| path).collect(),
    })
}
