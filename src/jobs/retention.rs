//! Frees the space of whatever has expired or was left behind.
//!
//! Nothing is deleted for its age while the database's clock is in doubt.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::warn;

use crate::core::protocol::RequestError;
use crate::db::{Db, DbError, ThreadKey};
use crate::engine::commands::{DeleteExpiredThread, DeleteTemporaryThread};
use crate::engine::{DatabaseClock, Engine};
use crate::files::{ContentStore, DiskLayout, folders};
use crate::task::{PeriodicTask, Shutdown, run_blocking};

const SHORTEST_PERIOD: Duration = Duration::from_millis(250);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);
/// How long the result of a run that has no thread of its own can be fetched.
const TEMPORARY_THREADS_KEPT: Duration = Duration::from_secs(3600);
const UNUSED_SEEDS_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
const FOLDERS_AT_ONCE: usize = 1000;
const DELIVERIES_PERIOD: Duration = Duration::from_secs(600);
const DELIVERIES_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
/// This is for the deliveries to a destination that no node knows any more.
const UNTRIED_DELIVERIES_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

/// The periodic tasks that delete old data.
pub struct RetentionJob {
    engine: Engine,
    db: Arc<Db>,
    contents: Arc<ContentStore>,
    layout: Arc<DiskLayout>,
    clock: Arc<DatabaseClock>,
    /// How far the sweep has come through the threads' folders.
    sweep: Mutex<folders::ThreadFolderScan>,
}

/// Why a round of one of these tasks failed.
#[derive(Debug, thiserror::Error)]
enum RetentionError {
    #[error(transparent)]
    Database(#[from] DbError),
    #[error("{}", .0.detail)]
    Command(RequestError),
}

impl RetentionJob {
    pub fn new(
        engine: Engine,
        db: Arc<Db>,
        contents: Arc<ContentStore>,
        layout: Arc<DiskLayout>,
        clock: Arc<DatabaseClock>,
    ) -> Arc<Self> {
        Arc::new(Self { engine, db, contents, layout, clock, sweep: Mutex::default() })
    }

    /// Starts the tasks that depend on no setting, which are the only ones that a terminal runs. A terminal's settings must
    /// not decide what becomes of other threads.
    pub fn start_for_any_node(self: &Arc<Self>, shutdown: &Shutdown) {
        PeriodicTask::new("remove expired items", LONGEST_PERIOD).spawn(shutdown, self, Self::delete_expired_items);
        PeriodicTask::new("delete unused seeds", LONGEST_PERIOD).spawn(shutdown, self, Self::delete_unused_seeds);
    }

    /// Starts the other tasks.
    pub fn start_for_server(self: &Arc<Self>, shutdown: &Shutdown) {
        let options = self.contents.options();
        let task = |purpose, age: Duration| PeriodicTask::new(purpose, age.clamp(SHORTEST_PERIOD, LONGEST_PERIOD));
        task("remove idle folders", options.idle).spawn(shutdown, self, Self::remove_idle_folders);
        task("remove contents that were never committed", LONGEST_PERIOD).spawn(shutdown, self, Self::collect_drafts);
        task("delete the threads of stateless runs", LONGEST_PERIOD).spawn(
            shutdown,
            self,
            Self::delete_temporary_threads,
        );
        if options.bucket.is_some() {
            task("delete unused objects", options.grace).spawn(shutdown, self, Self::collect_objects);
        }
        if let Some(retention) = options.retention {
            task("delete old threads", retention)
                .spawn(shutdown, self, move |job| job.delete_expired_threads(retention));
        }
        PeriodicTask::new("remove old webhook deliveries", DELIVERIES_PERIOD).spawn(
            shutdown,
            self,
            Self::delete_old_deliveries,
        );
    }

    /// A round goes on only while it finds something to remove, so the folders that stay cost the same however many they are.
    async fn remove_idle_folders(self: Arc<Self>) -> Result<(), DbError> {
        loop {
            let job = self.clone();
            let listed =
                run_blocking(move || job.sweep.lock().next_names(&job.layout.threads_folder(), FOLDERS_AT_ONCE)).await;
            let names =
                listed.inspect_err(|error| warn!(%error, "cannot list the threads' folders")).unwrap_or_default();
            if names.is_empty() {
                return Ok(());
            }
            let in_use: HashSet<_> = self.db.read().await?.conn().folders_in_use(&names).await?.into_iter().collect();
            let is_last_batch = names.len() < FOLDERS_AT_ONCE;
            let job = self.clone();
            let evict = move |name: &String| {
                let idle = if in_use.contains(name) { job.contents.options().idle } else { Duration::ZERO };
                folders::evict(job.layout.thread_folder(name).path(), idle)
            };
            let removed = run_blocking(move || names.into_iter().filter(evict).count()).await;
            if removed == 0 || is_last_batch {
                return Ok(());
            }
        }
    }

    async fn collect_drafts(self: Arc<Self>) -> Result<(), DbError> {
        if !self.clock.trusts_ages().await? {
            return Ok(());
        }
        let expired = self.db.read().await?.conn().expired_drafts().await?;
        for draft in expired {
            self.contents.collect_draft(draft).await?;
        }
        Ok(())
    }

    async fn collect_objects(self: Arc<Self>) -> Result<(), DbError> {
        if !self.clock.trusts_ages().await? {
            return Ok(());
        }
        self.contents.collect_objects().await
    }

    async fn delete_expired_threads(self: Arc<Self>, retention: Duration) -> Result<(), RetentionError> {
        if !self.clock.trusts_ages().await? {
            return Ok(());
        }
        let mut after = ThreadKey(0);
        loop {
            let expired = self.db.read().await?.conn().stale_threads(after, retention).await?;
            let Some(&last) = expired.last() else { return Ok(()) };
            for thread in expired {
                self.engine
                    .execute(DeleteExpiredThread { thread, retention })
                    .await
                    .map_err(RetentionError::Command)?;
            }
            after = last;
        }
    }

    async fn delete_unused_seeds(self: Arc<Self>) -> Result<(), RetentionError> {
        if !self.clock.trusts_ages().await? {
            return Ok(());
        }
        let threads = self.db.read().await?.conn().threads_of_unused_seeds(UNUSED_SEEDS_KEPT).await?;
        for thread in threads {
            let delete = DeleteExpiredThread { thread, retention: UNUSED_SEEDS_KEPT };
            self.engine.execute(delete).await.map_err(RetentionError::Command)?;
        }
        Ok(())
    }

    async fn delete_temporary_threads(self: Arc<Self>) -> Result<(), RetentionError> {
        if !self.clock.trusts_ages().await? {
            return Ok(());
        }
        let threads = self.db.read().await?.conn().stale_temporary_threads(TEMPORARY_THREADS_KEPT).await?;
        for thread in threads {
            self.engine.execute(DeleteTemporaryThread(thread)).await.map_err(RetentionError::Command)?;
        }
        Ok(())
    }

    async fn delete_expired_items(self: Arc<Self>) -> Result<(), DbError> {
        if !self.clock.trusts_ages().await? {
            return Ok(());
        }
        loop {
            let mut transaction = self.db.begin().await?;
            if transaction.conn().purge_expired_store_items().await? == 0 {
                return Ok(());
            }
            transaction.commit().await?;
        }
    }

    async fn delete_old_deliveries(self: Arc<Self>) -> Result<(), DbError> {
        if !self.clock.trusts_ages().await? {
            return Ok(());
        }
        loop {
            let mut transaction = self.db.begin().await?;
            if transaction.conn().prune_deliveries(DELIVERIES_KEPT, UNTRIED_DELIVERIES_KEPT).await? == 0 {
                return Ok(());
            }
            transaction.commit().await?;
        }
    }
}
