//! Removes what a deleted thread leaves behind: its driver, its subscribers, its folder and its chunks.
//!
//! The transaction that deletes a thread also lists it in the trash table, so a removal that a crash interrupts is
//! finished later.

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::events::EventHub;
use super::scheduler::Scheduler;
use crate::db::{Db, DbError, ThreadKey};
use crate::files::{DiskLayout, snapshot};
use crate::task::{PeriodicTask, Shutdown, run_blocking};

const EMPTY_TRASH_PERIOD: Duration = Duration::from_secs(60);
/// Whatever is left of a folder after this many races is left to the sweep of idle folders.
const MAX_REMOVAL_TRIES: usize = 5;

pub(super) struct ThreadRemover {
    pub db: Arc<Db>,
    pub layout: Arc<DiskLayout>,
    pub events: Arc<EventHub>,
    pub scheduler: Arc<Scheduler>,
}

impl ThreadRemover {
    /// Begins to empty the trash periodically.
    pub fn start(self, shutdown: &Shutdown) -> Arc<Self> {
        let remover = Arc::new(self);
        PeriodicTask::new("empty the trash", EMPTY_TRASH_PERIOD).spawn(shutdown, &remover, Self::empty_trash);
        remover
    }

    /// Call this after the commit that deleted the thread.
    pub async fn remove(&self, thread: ThreadKey, folder: String) -> Result<(), DbError> {
        self.events.feed(thread).note_deleted();
        self.scheduler.stop_thread(thread).await;
        self.remove_files(thread, folder).await
    }

    async fn empty_trash(self: Arc<Self>) -> Result<(), DbError> {
        let trash = self.db.read().await?.conn().trash().await?;
        for (thread, folder) in trash {
            self.remove_files(thread, folder).await?;
        }
        Ok(())
    }

    async fn remove_files(&self, thread: ThreadKey, folder: String) -> Result<(), DbError> {
        let on_disk = self.layout.thread_folder(&folder);
        // The sweep of idle folders, or another process on this host, may be removing the folder too.
        let remove_folder = move || {
            let mut tries = (0..MAX_REMOVAL_TRIES).map(|_| snapshot::remove_all(on_disk.path()));
            tries.find(|removed| !removed.as_ref().is_err_and(snapshot::was_replaced)).unwrap_or(Ok(()))
        };
        let removed = run_blocking(remove_folder).await;
        if let Err(error) = &removed {
            warn!(%error, folder, "cannot remove a deleted thread's folder; will try again");
        }
        loop {
            let mut transaction = self.db.begin().await?;
            let has_more = transaction.conn().collect_chunks(thread).await?;
            if !has_more && removed.is_ok() {
                transaction.conn().forget_trash(thread).await?;
            }
            transaction.commit().await?;
            if !has_more {
                return Ok(());
            }
        }
    }
}
