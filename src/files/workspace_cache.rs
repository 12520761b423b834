//! Keeps the trees and the watches of idle threads in memory, so that a thread's next turn starts without a scan.
//!
//! Only a workspace whose changes were all committed gets here. Its folder is not locked meanwhile, so whoever takes it
//! out must check that the journal is the same, and must restore whatever the watch has seen.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::journal_mark::JournalMark;
use super::snapshot::SyncedFolder;
use super::thread_tree::ThreadTree;
use crate::db::ThreadKey;
use crate::folder_watch::FolderWatcher;
use crate::task::{PeriodicTask, Shutdown, run_blocking};

const MAX_THREADS: usize = 256;
/// The most files and folders that the kept workspaces have together. Each takes some hundreds of bytes.
const MAX_ENTRIES: u64 = 500_000;
const MAX_IDLE_TIME: Duration = Duration::from_secs(15 * 60);
/// Applies in place of [`MAX_IDLE_TIME`] while running threads have to do without watches.
const MAX_IDLE_TIME_WHEN_SHORT: Duration = Duration::from_secs(60);
const SWEEP_PERIOD: Duration = Duration::from_secs(30);

/// What is worth keeping of a workspace that was closed.
pub struct IdleWorkspace {
    pub(super) thread_folder: PathBuf,
    pub(super) thread: ThreadKey,
    /// The names of the tree's top-level folders.
    pub(super) stored_names: Vec<PathBuf>,
    pub(super) folder: SyncedFolder,
    pub(super) files: ThreadTree,
    /// The journal's head when the workspace was closed.
    pub(super) head: JournalMark,
    pub(super) closed_at: Instant,
}

impl IdleWorkspace {
    fn entry_count(&self) -> u64 {
        self.files.tree().size_without(Path::new("")).files + self.folder.cached_entries()
    }
}

#[derive(Default)]
struct IdleWorkspaces {
    oldest_first: VecDeque<IdleWorkspace>,
    entry_count: u64,
}

impl IdleWorkspaces {
    fn remove(&mut self, index: usize) -> Option<IdleWorkspace> {
        let removed = self.oldest_first.remove(index)?;
        self.entry_count -= removed.entry_count();
        Some(removed)
    }

    /// Returns the workspaces for which there is no room, and those that have been idle for too long.
    fn evict(&mut self, max_idle_time: Duration) -> Vec<IdleWorkspace> {
        let mut evicted = Vec::new();
        while self.oldest_first.len() > MAX_THREADS
            || self.entry_count > MAX_ENTRIES
            || self.oldest_first.front().is_some_and(|oldest| oldest.closed_at.elapsed() >= max_idle_time)
        {
            evicted.extend(self.remove(0));
        }
        evicted
    }
}

/// The idle workspaces of one node.
#[derive(Default)]
pub struct WorkspaceCache(Mutex<IdleWorkspaces>);

impl WorkspaceCache {
    /// Begins to drop the workspaces that have been idle for too long.
    pub fn start(shutdown: &Shutdown) -> Arc<Self> {
        let cache = Arc::new(Self::default());
        PeriodicTask::new("drop idle workspaces", SWEEP_PERIOD).spawn(shutdown, &cache, Self::sweep);
        cache
    }

    async fn sweep(self: Arc<Self>) -> Result<(), Infallible> {
        if !self.0.lock().oldest_first.is_empty() {
            run_blocking(move || {
                let is_short = FolderWatcher::shared().is_some_and(|watcher| watcher.is_short_of_watches());
                let evicted = self.0.lock().evict(if is_short { MAX_IDLE_TIME_WHEN_SHORT } else { MAX_IDLE_TIME });
                drop(evicted);
            })
            .await;
        }
        Ok(())
    }

    /// Keeps a workspace, and drops the oldest in the background if there is no room for it.
    pub fn insert(&self, workspace: IdleWorkspace) {
        let mut dropped = Vec::from_iter(self.take(&workspace.thread_folder));
        if workspace.entry_count() > MAX_ENTRIES {
            dropped.push(workspace);
        } else {
            let mut idle = self.0.lock();
            idle.entry_count += workspace.entry_count();
            idle.oldest_first.push_back(workspace);
            dropped.extend(idle.evict(MAX_IDLE_TIME));
        }
        if !dropped.is_empty() {
            tokio::task::spawn_blocking(move || drop(dropped));
        }
    }

    /// Drops the workspaces at and below a folder that is being removed. This function blocks.
    pub fn remove(&self, folder: &Path) {
        let take_next = || {
            let mut idle = self.0.lock();
            let index = idle.oldest_first.iter().position(|workspace| workspace.thread_folder.starts_with(folder))?;
            idle.remove(index)
        };
        std::iter::from_fn(take_next).for_each(drop);
    }

    pub(super) fn take(&self, thread_folder: &Path) -> Option<IdleWorkspace> {
        let mut idle = self.0.lock();
        let is_wanted = |workspace: &IdleWorkspace| workspace.thread_folder.as_os_str() == thread_folder.as_os_str();
        let index = idle.oldest_first.iter().rposition(is_wanted)?;
        idle.remove(index)
    }
}
