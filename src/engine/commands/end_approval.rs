//! Ends a standing approval.

use super::context::NewJournalEntries;
use super::{Command, CommandContext};
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::DueWork;
use crate::core::protocol::{Owner, RequestError, ThreadId};
use crate::engine::queries::no_such_thread;
use crate::engine::replay::replay;

/// Ends a standing approval, even while the thread is busy or its owner is over the quota. No call starts under the approval
/// afterwards, because the commit that starts a call fails if it has not seen this entry.
pub struct EndApproval {
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub approval_id: String,
}

impl Command for EndApproval {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let Self { owner, thread_id, approval_id: id } = self;
        let seen = context.queries.threads.row(&owner, &thread_id).await?;
        let state = replay(&context.db, seen.key, seen.head).await?;
        if !state.standing_approvals().iter().any(|approval| approval.id == id) {
            return Err(RequestError::not_found(format!("thread {thread_id} has no standing approval `{id:.64}`")));
        }
        let mut transaction = context.db.begin().await?;
        let thread = transaction.conn().lock_thread(&owner, &thread_id).await?.filter(|locked| locked.key == seen.key);
        let thread = thread.ok_or_else(|| no_such_thread(&thread_id))?;
        let entries = vec![JournalEntry::without_execution(JournalFact::ApprovalEnded { id })];
        let entries = NewJournalEntries { thread: thread.key, head: thread.head, entries, due: DueWork::Nothing };
        context.commit(transaction, entries).await?;
        Ok(())
    }
}
