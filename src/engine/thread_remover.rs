//! Removes what a deleted thread leaves behind: its driver, its processes, its subscribers, its folder, its rows and its chunks.
//!
//! The transaction that deletes a thread moves it to the trash. The removal runs in the background, and one that a crash
//! interrupts is finished later.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::events::EventHub;
use super::idle_processes::IdleProcesses;
use super::scheduler::Scheduler;
use crate::db::{Db, DbError, ThreadKey};
use crate::files::{DiskLayout, WorkspaceCache, snapshot};
use crate::task::{PERIODIC_TASK_TIMEOUT, PeriodicTask, Shutdown, run_blocking};

const EMPTY_TRASH_PERIOD: Duration = Duration::from_secs(60);
/// A delete waits this long for the removal, so a thread of ordinary size has left nothing by the time it is answered.
const REMOVAL_WAIT: Duration = Duration::from_millis(400);
/// Whatever is left of a folder after this many races is left to the sweep of idle folders.
const MAX_REMOVAL_TRIES: usize = 5;

pub(super) struct ThreadRemover {
    db: Arc<Db>,
    layout: Arc<DiskLayout>,
    idle_workspaces: Arc<WorkspaceCache>,
    idle_processes: Arc<IdleProcesses>,
    events: Arc<EventHub>,
    scheduler: Arc<Scheduler>,
    shutdown: Shutdown,
    /// The threads that this node is removing.
    under_way: Mutex<HashSet<ThreadKey>>,
    /// Removals take turns at the database, one transaction each.
    turn: tokio::sync::Mutex<()>,
}

impl ThreadRemover {
    /// Begins to empty the trash periodically.
    pub fn start(
        db: &Arc<Db>,
        layout: &Arc<DiskLayout>,
        idle_workspaces: Arc<WorkspaceCache>,
        idle_processes: &Arc<IdleProcesses>,
        events: &Arc<EventHub>,
        scheduler: &Arc<Scheduler>,
        shutdown: &Shutdown,
    ) -> Arc<Self> {
        let remover = Arc::new(Self {
            db: db.clone(),
            layout: layout.clone(),
            idle_workspaces,
            idle_processes: idle_processes.clone(),
            events: events.clone(),
            scheduler: scheduler.clone(),
            shutdown: shutdown.clone(),
            under_way: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        });
        PeriodicTask::new("empty the trash", EMPTY_TRASH_PERIOD).spawn(shutdown, &remover, Self::empty_trash);
        remover
    }

    /// Call this after the commit that deleted the thread. The removal of a large thread goes on after it returns.
    pub async fn remove(self: &Arc<Self>, thread: ThreadKey, folder: String) {
        let _ = timeout(REMOVAL_WAIT, tokio::spawn(self.clone().remove_each(vec![(thread, folder)]))).await;
    }

    /// The removals may take longer than a periodic task is allowed, so they get a task of their own.
    async fn empty_trash(self: Arc<Self>) -> Result<(), DbError> {
        let trash = self.db.read().await?.conn().trash().await?;
        tokio::spawn(self.remove_each(trash));
        Ok(())
    }

    async fn remove_each(self: Arc<Self>, trash: Vec<(ThreadKey, String)>) {
        for (thread, folder) in trash {
            if !self.under_way.lock().insert(thread) {
                continue;
            }
            let outcome = self.shutdown.unless_finished(self.remove_thread(thread, folder)).await;
            self.under_way.lock().remove(&thread);
            if let Some(Err(error)) = outcome {
                warn!(%error, "cannot remove what a deleted thread has stored; will try again");
            }
        }
    }

    async fn remove_thread(&self, thread: ThreadKey, folder: String) -> Result<(), DbError> {
        self.events.feed(thread).note_deleted();
        self.scheduler.stop_thread(thread).await;
        self.idle_processes.end_thread(thread).await;
        let (is_folder_gone, cleared) = tokio::join!(self.remove_folder(folder), self.clear_database(thread));
        cleared?;
        if is_folder_gone {
            let mut transaction = self.db.begin().await?;
            transaction.conn().forget_trash(thread).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    async fn remove_folder(&self, folder: String) -> bool {
        let on_disk = self.layout.thread_folder(&folder);
        let idle_workspaces = self.idle_workspaces.clone();
        let remove = move || {
            idle_workspaces.remove(on_disk.path());
            // The sweep of idle folders, or another process on this host, may be removing the folder too.
            let mut tries = (0..MAX_REMOVAL_TRIES).map(|_| snapshot::remove_all(on_disk.path()));
            tries.find(|removed| !removed.as_ref().is_err_and(snapshot::was_replaced)).unwrap_or(Ok(()))
        };
        let removed = run_blocking(remove).await;
        removed
            .inspect_err(|error| warn!(%error, folder, "cannot remove a deleted thread's folder; will try again"))
            .is_ok()
    }

    /// Rests after each transaction for as long as it took, so that SQLite's one writer is free at least half the time.
    async fn clear_database(&self, thread: ThreadKey) -> Result<(), DbError> {
        let clear_batch = || async move {
            let mut transaction = self.db.begin().await?;
            let began_at = Instant::now();
            let has_more = transaction.conn().clear_deleted_thread(thread).await?;
            transaction.commit().await?;
            Ok::<_, DbError>(has_more.then(|| began_at.elapsed()))
        };
        loop {
            let _turn = self.turn.lock().await;
            match timeout(PERIODIC_TASK_TIMEOUT, clear_batch()).await.map_err(|_| DbError::no_answer())?? {
                Some(time_taken) => sleep(time_taken).await,
                None => return Ok(()),
            }
        }
    }
}
