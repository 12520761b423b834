//! Watches one folder and what lies below it. Paths are relative to that folder, whose own path is empty.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::MutexGuard;
use rustix::fs::{Mode, OFlags};

use super::event::{FileSystemSupport, WatchDescriptor, WatchInterest};
use super::table::{FolderChanges, UnwatchedRounds, WatchId, WatchState, WatchTable, path_from};
use super::watcher::{EventQueue, FolderWatcher};

/// After a failure, a watch lets its folder be scanned this many times before it tries again.
const SCANS_AFTER_FAILURE: u64 = 32;
/// How many watches are let go of while others wait for the table. Each removal also puts an event in the queue.
const BATCH_SIZE: usize = 512;

/// Collects the changes below one folder. Several threads may add to it at once.
pub struct FolderWatch {
    watcher: Arc<FolderWatcher>,
    id: WatchId,
    interest: WatchInterest,
    /// Whether this is a copy that exists only to be dropped on another thread.
    is_retired: bool,
}

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Opens a folder in order to add it to a watch. Returns `None` if the last name is a link, or on any failure.
pub fn open_to_watch(path: &Path) -> Option<OwnedFd> {
    rustix::fs::open(path, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).ok()
}

impl FolderWatch {
    /// The first changes that are taken ask for a scan.
    pub fn new(watcher: Arc<FolderWatcher>, interest: WatchInterest) -> Self {
        let id = watcher.table.lock().create_watch(interest);
        Self { watcher, id, interest, is_retired: false }
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut WatchState) -> T) -> T {
        work(self.watcher.table.lock().state(self.id))
    }

    /// Returns the changes so far. The caller must look at them all, add whatever it finds at and below the replaced
    /// paths, and then call [`Self::release_unused`]. If it cannot, it must call [`Self::require_scan`].
    pub fn take_changes(&self) -> FolderChanges {
        let mut table = self.watcher.current_table();
        let changes = std::mem::take(&mut table.state(self.id).changes);
        for (path, _) in changes.iter().filter(|(_, change)| change.is_replaced) {
            self.forget_in(&mut table, path);
        }
        // The table was unlocked meanwhile. A path that was replaced then stays for the next round as well.
        let mut paths: Vec<_> = changes.iter().map(|(path, change)| (path_from(path), *change)).collect();
        let state = table.state(self.id);
        paths.extend(state.changes.iter().map(|(path, change)| (path_from(path), *change)));
        state.changes.retain(|_, change| change.is_replaced);
        let needs_scan = state.needs_scan;
        if needs_scan {
            self.forget_in(&mut table, &[]);
        }
        let state = table.state(self.id);
        state.round += 1;
        state.needs_scan = state.is_paused();
        FolderChanges { needs_scan, paths, may_hide_link: std::mem::take(&mut state.may_hide_link) }
    }

    /// Returns true only if nothing has changed. With `may_hide_link`, that is not known of a file without a watch.
    /// This function never waits.
    pub fn is_quiet(&self, may_hide_link: bool) -> bool {
        let Some(mut table) = self.watcher.table.try_lock() else { return false };
        self.watcher.drain_into(&mut table);
        let state = table.state(self.id);
        let is_in_doubt = (may_hide_link || state.may_hide_link) && !state.partly_watched.is_empty();
        !state.needs_scan && state.changes.is_empty() && !is_in_doubt
    }

    /// Drops the changes so far, which the caller has made itself.
    pub fn discard_changes(&self) {
        let mut table = self.watcher.current_table();
        let state = table.state(self.id);
        state.changes = Default::default();
        state.may_hide_link = false;
    }

    /// Makes the next changes ask for a scan.
    pub fn require_scan(&self) {
        self.with_state(|state| state.needs_scan = true);
    }

    /// Makes the next changes say that a link may have been hidden.
    pub fn suspect_hidden_link(&self) {
        self.with_state(|state| state.may_hide_link = true);
    }

    /// Returns whether a file can still be written through a memory map after its last event.
    pub fn closes_early(&self) -> bool {
        self.with_state(|state| state.closes_early)
    }

    /// Returns whether `path` has been added, and has not been forgotten or reported as replaced since.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn covers(&self, path: &Path) -> bool {
        self.with_state(|state| state.descriptors.contains_key(bytes_of(path)))
    }

    /// Requires a scan unless `root` is the very folder that is watched.
    pub fn check_root(&self, root: &OwnedFd) {
        let descriptor = || self.with_state(|state| state.descriptors.get(&[][..]).copied());
        let Some(watched) = descriptor() else { return self.require_scan() };
        self.add_folder(Path::new(""), root);
        if descriptor() != Some(watched) {
            self.require_scan();
        }
    }

    /// Watches the entries of a folder. Call this before the folder is listed.
    pub fn add_folder(&self, path: &Path, folder: &OwnedFd) {
        let mut table = self.watcher.table.lock();
        let is_full = table.inode_count() >= self.watcher.folder_budget;
        let state = table.state(self.id);
        if state.is_paused() {
            return;
        }
        let has_room = !is_full || state.descriptors.contains_key(bytes_of(path));
        drop(table);
        let support = EventQueue::support_for(folder);
        if support == FileSystemSupport::EarlyClose {
            self.with_state(|state| state.closes_early = true);
        }
        let add = || self.watcher.queue.add_folder(folder, self.interest);
        if !has_room || support == FileSystemSupport::Unsupported || self.add(path, add).is_err() {
            self.pause();
        }
    }

    /// Watches a file in `folder`, through whichever name it is written. Call this before the file is looked at.
    /// Returns false if the file has no watch, and its folder then counts as partly watched.
    pub fn add_file(&self, path: &Path, folder: &OwnedFd) -> bool {
        let is_added = self.add_file_within(self.watcher.file_budget, path, folder);
        if !is_added {
            self.mark_partly_watched(path.parent().unwrap_or(path));
        }
        is_added
    }

    /// Says that a file in this folder has no watch. Call this before the file is looked at.
    pub fn mark_partly_watched(&self, folder: &Path) {
        self.with_state(|state| {
            let rounds = UnwatchedRounds { first: state.round, last: state.round };
            state.partly_watched.entry(bytes_of(folder).into()).or_insert(rounds).last = state.round;
        });
    }

    /// Like [`Self::add_file`], for a file that has several names. Such a file cannot go without a watch.
    pub fn add_linked_file(&self, path: &Path, folder: &OwnedFd) {
        if !self.add_file_within(self.watcher.folder_budget, path, folder) {
            self.pause();
        }
    }

    fn add_file_within(&self, budget: usize, path: &Path, folder: &OwnedFd) -> bool {
        let mut table = self.watcher.table.lock();
        let is_full = table.inode_count() >= budget;
        let state = table.state(self.id);
        if state.descriptors.contains_key(bytes_of(path)) {
            return true;
        }
        if is_full || state.is_paused() {
            return false;
        }
        drop(table);
        let name = path.file_name().unwrap_or(OsStr::new(""));
        match self.add(path, || self.watcher.queue.add_file(folder, name)) {
            Ok(()) => true,
            // The folder's watch reports whatever takes the name next.
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    fn add(&self, path: &Path, add_to_kernel: impl FnOnce() -> io::Result<WatchDescriptor>) -> io::Result<()> {
        let _no_removal = self.watcher.removal_lock.read();
        let descriptor = add_to_kernel()?;
        if !self.watcher.table.lock().add_name(self.id, bytes_of(path), descriptor) {
            self.pause();
        }
        Ok(())
    }

    /// Returns whether the watch has failed, so that nothing is added to it for now.
    pub fn is_paused(&self) -> bool {
        self.with_state(|state| state.is_paused())
    }

    /// Makes the watch ask for scans for a while, because something could not be added to it.
    pub fn pause(&self) {
        self.with_state(|state| {
            if !state.is_paused() {
                state.paused_until = state.round + SCANS_AFTER_FAILURE;
            }
            state.needs_scan = true;
        });
    }

    /// Returns the folders that had a file without a watch when the changes were last taken. The caller must try to add
    /// their files again.
    pub fn take_partly_watched(&self) -> Vec<PathBuf> {
        self.with_state(|state| {
            let earlier = state.partly_watched.iter().filter(|(_, rounds)| rounds.first < state.round);
            let folders = earlier.map(|(path, _)| path_from(path)).collect();
            state.partly_watched.retain(|_, rounds| rounds.last == state.round);
            folders
        })
    }

    /// Stops watching `path` and everything below it.
    pub fn forget(&self, path: &Path) {
        self.forget_in(&mut self.watcher.table.lock(), bytes_of(path));
    }

    fn forget_in(&self, table: &mut MutexGuard<'_, WatchTable>, path: &[u8]) {
        while !table.forget(self.id, path, BATCH_SIZE) {
            MutexGuard::bump(table);
        }
    }

    /// Gives back to the kernel the watches that were forgotten and have not been added again.
    pub fn release_unused(&self) {
        if self.is_paused() {
            self.forget(Path::new(""));
        }
        for batch in self.with_state(|state| std::mem::take(&mut state.unused)).chunks(BATCH_SIZE) {
            let _no_addition = self.watcher.removal_lock.write();
            let mut table = self.watcher.current_table();
            let unused: Vec<_> = batch.iter().filter(|descriptor| table.remove_if_unused(**descriptor)).collect();
            drop(table);
            unused.into_iter().for_each(|descriptor| self.watcher.queue.remove(*descriptor));
        }
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        self.pause();
        // Giving back many watches takes long, and the caller may be an async task.
        if !self.is_retired && self.with_state(|state| state.descriptors.len()) > BATCH_SIZE {
            let retired = Self { watcher: self.watcher.clone(), is_retired: true, ..*self };
            // If no thread can be started, the copy is dropped here.
            let _ = std::thread::Builder::new().name("unwatch".into()).spawn(move || drop(retired));
            return;
        }
        self.release_unused();
        self.watcher.table.lock().delete_watch(self.id);
    }
}
