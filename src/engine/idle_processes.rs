//! Keeps a thread's frozen background processes on this node from one lease to the next.
//!
//! The thread's workspace stays open with them, because they have its files and folders open. The node renews their rows
//! in the database, which gives it the first claim on the thread. The processes end when the thread has been idle for too
//! long, when the database no longer lists them as this node's, and when the node stops.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tracing::warn;

use crate::core::journal::{MountTopology, ProcessLoss};
use crate::db::{Db, DbError, NodeId, ProcessHolder, ThreadKey};
use crate::files::workspace::Workspace;
use crate::files::{JournalMark, WorkspaceCache};
use crate::sandbox::shell::ThreadProcesses;
use crate::secret_values::UserSecrets;
use crate::task::{PeriodicTask, Shutdown};

/// How long the processes of a thread that is paused or idle are kept.
const MAX_IDLE_TIME: Duration = Duration::from_secs(15 * 60);
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// The time limit for marking processes as lost, which only saves others from waiting for the rows to lapse.
const MARK_TIMEOUT: Duration = Duration::from_secs(2);

/// A workspace whose changes are all committed, and which stays open for the sake of background processes.
pub(super) struct KeptWorkspace {
    pub workspace: Workspace,
    /// The workspaces of the isolated subagents, by the numbers of their folders.
    pub forks: BTreeMap<usize, Workspace>,
    /// The journal's last entry when the workspace was last in use.
    pub head: JournalMark,
    /// Stands for the agent that started the processes, and for the settings that confine them.
    pub confinement: blake3::Hash,
    /// The user's secrets that the processes' proxies hold. The processes end if one of them changes.
    pub secrets: UserSecrets,
    pub topology: MountTopology,
}

/// What a driver takes over from the thread's last driver on this node, and leaves to the next.
#[derive(Default)]
pub(super) struct KeptProcesses {
    pub live: Arc<ThreadProcesses>,
    /// This is `None` while an execution has the workspace, and if no process needs it.
    pub workspace: Option<KeptWorkspace>,
}

enum ProcessKeeper {
    Driver(Weak<ThreadProcesses>),
    Node { kept: Box<KeptProcesses>, since: Instant },
}

/// The background processes of all threads on this node.
pub(super) struct IdleProcesses {
    pub holder: ProcessHolder,
    db: Arc<Db>,
    idle_workspaces: Arc<WorkspaceCache>,
    shutdown: Shutdown,
    threads: Mutex<HashMap<ThreadKey, ProcessKeeper>>,
}

impl IdleProcesses {
    /// `predecessor` is a node that is known to have stopped.
    pub async fn start(
        db: Arc<Db>,
        holder: ProcessHolder,
        predecessor: Option<&NodeId>,
        idle_workspaces: Arc<WorkspaceCache>,
        shutdown: &Shutdown,
    ) -> Result<Arc<Self>, DbError> {
        if let Some(NodeId(predecessor)) = predecessor {
            let mut transaction = db.begin().await?;
            transaction.conn().lose_processes_of_node(predecessor).await?;
            transaction.commit().await?;
        }
        let renewal = PeriodicTask::new("renew background processes", holder.lease / 4);
        let idle =
            Arc::new(Self { holder, db, idle_workspaces, shutdown: shutdown.clone(), threads: Mutex::default() });
        renewal.spawn(shutdown, &idle, Self::renew);
        PeriodicTask::new("end idle background processes", SWEEP_PERIOD).spawn(shutdown, &idle, Self::sweep);
        Ok(idle)
    }

    /// Hands the thread's processes to its driver, which must give them back with [`Self::keep`] or [`Self::end`].
    pub fn take(&self, thread: ThreadKey) -> KeptProcesses {
        let mut threads = self.threads.lock();
        let kept = match threads.remove(&thread) {
            Some(ProcessKeeper::Node { kept, .. }) => *kept,
            _ => KeptProcesses::default(),
        };
        threads.insert(thread, ProcessKeeper::Driver(Arc::downgrade(&kept.live)));
        kept
    }

    /// Keeps frozen processes whose files are all committed. A node that is draining ends them instead.
    pub async fn keep(&self, thread: ThreadKey, mut kept: KeptProcesses) {
        if kept.live.is_empty() || self.shutdown.is_draining() {
            return self.end(thread, kept).await;
        }
        if kept.live.running_ids().is_empty() {
            self.close_workspace(&mut kept);
        }
        self.threads.lock().insert(thread, ProcessKeeper::Node { kept: Box::new(kept), since: Instant::now() });
    }

    /// Kills the processes, and lets other nodes know. The thread's next lease holder records the loss in the journal.
    pub async fn end(&self, thread: ThreadKey, mut kept: KeptProcesses) {
        let last_running = kept.live.running_ids().pop();
        kept.live.lose_all(ProcessLoss::Gone).await;
        self.close_workspace(&mut kept);
        if let Some(last_id) = last_running {
            let mark = async {
                let mut transaction = self.db.begin().await?;
                transaction.conn().lose_processes(thread, &self.holder.node, last_id).await?;
                transaction.commit().await
            };
            if let Ok(Err(error)) = tokio::time::timeout(MARK_TIMEOUT, mark).await {
                warn!(%error, "cannot mark a thread's background processes as lost");
            }
        }
        let mut threads = self.threads.lock();
        if matches!(threads.get(&thread), Some(ProcessKeeper::Driver(live)) if live.as_ptr() == Arc::as_ptr(&kept.live))
        {
            threads.remove(&thread);
        }
    }

    /// Closes the workspace as its last lease would have, had there been no process.
    pub fn close_workspace(&self, kept: &mut KeptProcesses) {
        if let Some(KeptWorkspace { workspace, forks, head, .. }) = kept.workspace.take() {
            forks.into_values().for_each(|fork| fork.close(head, &self.idle_workspaces));
            workspace.close(head, &self.idle_workspaces);
        }
    }

    /// Ends the processes of a thread that no driver is running.
    pub async fn end_thread(&self, thread: ThreadKey) {
        self.end_where(|idle_thread, _, _| idle_thread == thread).await;
    }

    /// Call this once all drivers have stopped.
    pub async fn end_all(&self) {
        self.end_where(|_, _, _| true).await;
    }

    async fn end_where(&self, is_over: impl Fn(ThreadKey, &KeptProcesses, Instant) -> bool) {
        let is_over = |thread: &ThreadKey, keeper: &mut ProcessKeeper| match keeper {
            ProcessKeeper::Node { kept, since } => is_over(*thread, kept, *since),
            ProcessKeeper::Driver(live) => live.strong_count() == 0,
        };
        let over: Vec<_> = self.threads.lock().extract_if(is_over).collect();
        let ending = over.into_iter().filter_map(|(thread, keeper)| match keeper {
            ProcessKeeper::Node { kept, .. } => Some(self.end(thread, *kept)),
            ProcessKeeper::Driver(_) => None,
        });
        join_all(ending).await;
    }

    /// Returns the threads that have a running process, whether or not a driver has them.
    fn threads_with_processes(&self) -> Vec<ThreadKey> {
        let has_processes = |keeper: &ProcessKeeper| match keeper {
            ProcessKeeper::Driver(live) => live.upgrade().is_some_and(|live| !live.running_ids().is_empty()),
            ProcessKeeper::Node { kept, .. } => !kept.live.running_ids().is_empty(),
        };
        self.threads.lock().iter().filter(|(_, keeper)| has_processes(keeper)).map(|(thread, _)| *thread).collect()
    }

    async fn renew(self: Arc<Self>) -> Result<(), DbError> {
        let threads = self.threads_with_processes();
        if threads.is_empty() {
            return Ok(());
        }
        let mut transaction = self.db.begin().await?;
        transaction.conn().renew_processes(&self.holder, &threads).await?;
        transaction.commit().await
    }

    async fn sweep(self: Arc<Self>) -> Result<(), DbError> {
        self.end_where(|_, _, since| self.shutdown.is_draining() || since.elapsed() >= MAX_IDLE_TIME).await;
        if self.threads_with_processes().is_empty() {
            return Ok(());
        }
        // Another node may have rewound a thread, deleted it or run it.
        let asked_at = Instant::now();
        let listed = self.db.read().await?.conn().threads_with_processes(&self.holder.node).await?;
        let is_unlisted = |thread, kept: &KeptProcesses, since| {
            since < asked_at && kept.workspace.is_some() && !listed.contains(&thread)
        };
        self.end_where(is_unlisted).await;
        Ok(())
    }
}
