//! What every command is, what it works with, and how it commits entries to a journal.

use std::sync::Arc;

use super::key_holders::KeyHolders;
use super::unreported::UnreportedExecutions;
use crate::core::journal::{JournalEntry, JournalFact, RecordedEntry};
use crate::core::machine::DueWork;
use crate::core::protocol::{ExecutionId, JournalPosition, RequestError, Timestamp};
use crate::db::{Db, DbConnection, ExecutionRow, ThreadKey, Transaction};
use crate::engine::events::feed::FeedSubscription;
use crate::engine::events::{EventHub, WatchRange};
use crate::engine::idle_processes::IdleProcesses;
use crate::engine::owner_files::OwnerFiles;
use crate::engine::queries::EngineQueries;
use crate::engine::scheduler::Scheduler;
use crate::engine::thread_remover::ThreadRemover;
use crate::engine::user_quota::UserQuota;
use crate::engine::workers::WorkerDispatcher;
use crate::engine::{AgentDirectory, ExecutionWatch, MonthlyBudget, WebhookOutbox};
use crate::files::{ContentStore, DiskLayout};
use crate::secrets::SecretStore;
use crate::sign_ins::SignInStore;
use crate::task::run_blocking;

/// A change that the engine can make.
pub trait Command: Send + 'static {
    type Output: Send + 'static;

    /// Only the engine can call this, since only the engine has a context.
    fn execute(self, context: &CommandContext) -> impl Future<Output = Result<Self::Output, RequestError>> + Send;
}

/// A start, a resume or a retry that has been committed.
pub struct AcceptedExecution {
    pub execution: ExecutionId,
    /// The execution's events from the command on, until the next pause or the end.
    pub watch: ExecutionWatch,
}

/// The parts of the engine that commands work with.
pub struct CommandContext {
    pub(in crate::engine) db: Arc<Db>,
    pub(in crate::engine) contents: Arc<ContentStore>,
    pub(in crate::engine) layout: Arc<DiskLayout>,
    pub(in crate::engine) agents: Arc<AgentDirectory>,
    pub(in crate::engine) events: Arc<EventHub>,
    pub(in crate::engine) outbox: Arc<WebhookOutbox>,
    pub(in crate::engine) secrets: SecretStore,
    pub(in crate::engine) sign_ins: SignInStore,
    pub(in crate::engine) scheduler: Arc<Scheduler>,
    pub(in crate::engine) remover: Arc<ThreadRemover>,
    pub(in crate::engine) workers: Arc<WorkerDispatcher>,
    pub(in crate::engine) idle_processes: Arc<IdleProcesses>,
    pub(in crate::engine) user_quota: Arc<UserQuota>,
    pub(in crate::engine) monthly_budget: Option<MonthlyBudget>,
    pub(in crate::engine) key_holders: KeyHolders,
    pub(in crate::engine) files: OwnerFiles,
    pub(in crate::engine) queries: EngineQueries,
    pub(in crate::engine) unreported: UnreportedExecutions,
}

/// Entries for a thread that the transaction has locked.
pub(super) struct NewJournalEntries {
    pub thread: ThreadKey,
    /// The journal's last entry as the thread was locked.
    pub head: JournalPosition,
    pub entries: Vec<JournalEntry>,
    /// Who has work to do because of the entries. With `DueWork::Nothing`, the thread stays as it was.
    pub due: DueWork,
}

impl NewJournalEntries {
    /// Returns entries about one execution, for the thread that `row` was locked with.
    pub fn about(row: &ExecutionRow, facts: impl IntoIterator<Item = JournalFact>, due: DueWork) -> Self {
        let entries = facts.into_iter().map(|fact| JournalEntry::for_main_agent(row.execution.id, fact)).collect();
        Self { thread: row.thread, head: row.head, entries, due }
    }
}

/// Entries that have been committed, with a subscription from before the thread began to run.
pub(super) struct CommittedEntries {
    events: Arc<EventHub>,
    thread: ThreadKey,
    subscription: FeedSubscription,
}

impl CommittedEntries {
    /// Returns the execution with its events from the entry at `first` on.
    pub fn accept(self, execution: ExecutionId, first: JournalPosition) -> AcceptedExecution {
        let range = WatchRange::until_pause(first);
        AcceptedExecution {
            execution,
            watch: ExecutionWatch::new(self.events, execution, self.thread, self.subscription, range),
        }
    }
}

impl CommandContext {
    /// Appends the entries, commits, tells subscribers, and runs the thread on this node if it is free.
    pub(super) async fn commit(
        &self,
        mut transaction: Transaction,
        new: NewJournalEntries,
    ) -> Result<CommittedEntries, RequestError> {
        let NewJournalEntries { thread, head, entries, due } = new;
        let at = Timestamp::now();
        let record = |(entry, count)| RecordedEntry { position: head.plus(count), at, entry };
        let entries: Vec<_> = entries.into_iter().zip(1..).map(record).collect();
        let mut conn = transaction.conn();
        conn.append(thread, &entries, &due).await?;
        let attempt = self.scheduler.claim(&mut conn, thread).await?.with_entries(&entries);
        let (committed, ()) = tokio::join!(transaction.commit(), self.create_folder(attempt.new_folder()));
        committed?;
        if entries
            .iter()
            .any(|recorded| matches!(recorded.entry.fact, JournalFact::Rewound { .. } | JournalFact::Reverted(_)))
        {
            self.idle_processes.end_thread(thread).await;
        }

        // The caller subscribes before the thread runs, so that it misses no live text.
        let subscription = self.events.feed(thread).subscribe();
        subscription.feed.publish(entries);
        if attempt.is_queued() {
            self.events.request_live_text(thread);
        }
        self.scheduler.run(attempt);
        Ok(CommittedEntries { events: self.events.clone(), thread, subscription })
    }

    /// Has a destination told of the execution from now on, in place of any destination that was named before.
    pub(super) async fn set_webhook(
        &self,
        conn: &mut DbConnection<'_>,
        execution: ExecutionId,
        agent: &str,
        name_or_url: Option<&str>,
    ) -> Result<(), RequestError> {
        let Some(name_or_url) = name_or_url else { return Ok(()) };
        Ok(conn.set_execution_webhook(execution, self.outbox.resolve(name_or_url, agent)?).await?)
    }

    /// Making a new thread's folders takes about as long as the commit, so the two overlap.
    async fn create_folder(&self, name: Option<&str>) {
        if let Some(folder) = name.map(|name| self.layout.thread_folder(name)) {
            // If this fails, the driver tries again and reports the cause.
            let _ = run_blocking(move || folder.create()).await;
        }
    }
}

/// Commits a transaction that has changed nothing, and returns the error.
///
/// On SQLite, what the transaction read may be another write of the same group commit. The caller must not hear of that
/// write before it is durable, and its next read must see it.
pub(super) async fn refuse<T>(transaction: Transaction, error: RequestError) -> Result<T, RequestError> {
    transaction.commit().await?;
    Err(error)
}
