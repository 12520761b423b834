//! Keeps a thread's own files in step between their stored tree and their folder on disk. Every function here blocks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::cache_receipt::{CacheReceipt, CacheResetNotice};
use super::fork_tree::ForkVersion;
use super::journal_mark::JournalMark;
use super::layout::{self, ThreadFolder};
use super::snapshot::{self, CaptureOptions, ExcessGrowth, FileTree, FolderCapture, SyncedFolder, WalkScope};
use super::thread_tree::{CommittedChanges, PreparedChanges, ThreadTree};
use super::workspace_cache::{IdleWorkspace, WorkspaceCache};
use super::{ContentStore, FileStore};
use crate::config::Quota;
use crate::core::journal::{FileTreeChange, MountTopology};
use crate::core::protocol::JournalPosition;
use crate::db::ThreadKey;
use crate::folder_watch::FolderWatcher;
use crate::sandbox::AgentPath;

const MAX_RESTORE_ATTEMPTS: usize = 5;

/// Says whose workspace to open, and for which agent.
#[derive(Clone)]
pub struct WorkspaceRequest {
    pub contents: Arc<ContentStore>,
    pub idle_workspaces: Arc<WorkspaceCache>,
    pub thread: ThreadKey,
    pub thread_folder: ThreadFolder,
    pub topology: MountTopology,
    /// The agent's `sandbox.cache`.
    pub cache_paths: Vec<AgentPath>,
    /// Whether a command may be able to write outside the thread's folder.
    pub reaches_host: bool,
    /// The last journal entry that changed files.
    pub until: JournalPosition,
    /// Present if the workspace holds an isolated subagent's files. `until` then has no effect.
    pub fork: Option<ForkVersion>,
    /// The journal's head when the lease was taken.
    pub claimed_at: JournalPosition,
    /// Whether the model has worked in this thread before.
    pub has_history: bool,
    pub stop: CancellationToken,
}

/// The files of all mounts that are stored with the thread.
pub(super) struct OwnFiles {
    thread: ThreadKey,
    thread_folder: ThreadFolder,
    /// The names of the tree's top-level folders.
    stored_names: Vec<PathBuf>,
    folder: SyncedFolder,
    files: ThreadTree,
    /// The paths at which the disk does not yet match the tree. They are uploads, or changes that are being undone.
    stale_paths: Vec<PathBuf>,
    /// Whether changes have been prepared that the tree has not been given yet.
    has_uncommitted_changes: bool,
    pub cache_notice: Arc<CacheResetNotice>,
}

impl OwnFiles {
    /// Makes the disk match the database. The thread's folder must be locked.
    pub fn open(
        request: &WorkspaceRequest,
        stored_names: Vec<PathBuf>,
        may_link_outside: bool,
        file_store: &FileStore,
    ) -> io::Result<Self> {
        let WorkspaceRequest { thread, ref thread_folder, ref topology, .. } = *request;
        let stored_path = |path| Some((path, Quota::counted_path(path, topology)?.iter().collect::<PathBuf>()));
        let (shown_paths, mut cache_paths): (Vec<_>, Vec<_>) =
            request.cache_paths.iter().filter_map(stored_path).unzip();
        cache_paths.sort();
        cache_paths.dedup_by(|inner, outer| inner.starts_with(outer));

        let receipt = match CacheReceipt::take(&thread_folder.cache_receipt_file())? {
            Some(receipt) if receipt.holds_for(&cache_paths, file_store, thread, request.claimed_at)? => Some(receipt),
            _ => None,
        };
        let idle = request.idle_workspaces.take(thread_folder.path()).filter(|idle| {
            idle.thread == thread && idle.stored_names == stored_names && idle.folder.cache_paths() == cache_paths
        });
        let (mut folder, files) = match idle {
            Some(mut idle) if idle.head.is_in_journal(file_store, thread)? => {
                idle.files.set_stop(request.stop.clone());
                (idle.folder, idle.files)
            }
            _ => {
                let stat_cache_file = Some(thread_folder.stat_cache_file());
                let folder = SyncedFolder::open(&thread_folder.files(), stat_cache_file, FolderWatcher::shared());
                let mut files = ThreadTree::new(&request.contents, thread, &stored_names, request.stop.clone());
                if request.fork.is_none() {
                    // The first restore is a scan, so it need not know which paths this changes.
                    files.advance(receipt.as_ref().map_or(request.until, |receipt| receipt.files_position), None)?;
                }
                (folder.with_cache_paths(cache_paths), files)
            }
        };
        folder.may_link_outside = may_link_outside;
        let mut own_files = Self {
            thread,
            thread_folder: thread_folder.clone(),
            stored_names,
            folder,
            files,
            stale_paths: Vec::new(),
            has_uncommitted_changes: false,
            cache_notice: Arc::new(CacheResetNotice::about(&shown_paths)),
        };
        match request.fork {
            Some(fork) => own_files.restore_fork(fork, receipt)?,
            None => own_files.restore(request, receipt)?,
        }
        Ok(own_files)
    }

    /// What another fork has built at the cache paths is removed, because it was built from other files.
    fn restore_fork(&mut self, fork: ForkVersion, receipt: Option<CacheReceipt>) -> io::Result<()> {
        let receipt = receipt.filter(|receipt| receipt.files_position == fork.started_at);
        let changed_paths = self.files.move_to_fork(fork)?;
        let reset_paths = if receipt.is_some() { Vec::new() } else { self.folder.cache_paths().to_vec() };
        if !reset_paths.is_empty() || receipt.is_some_and(|receipt| receipt.is_notice_due) {
            self.cache_notice.make_due();
        }
        self.restore_folder(&changed_paths, &reset_paths)
    }

    pub fn fork_version(&self) -> Option<ForkVersion> {
        self.files.fork_version()
    }

    /// Makes a fork's folder hold a later version of that fork, or another fork. No command may be running there.
    pub fn move_to_fork(&mut self, fork: ForkVersion) -> io::Result<()> {
        if fork.started_at != self.files.position() {
            return self.restore_fork(fork, None);
        }
        self.stale_paths.extend(self.files.move_to_fork(fork)?);
        self.restore_stale_paths()
    }

    pub fn set_stop(&mut self, stop: CancellationToken) {
        self.files.set_stop(stop);
    }

    fn restore(&mut self, request: &WorkspaceRequest, receipt: Option<CacheReceipt>) -> io::Result<()> {
        let changed_paths = self.advance_tree(request.until, None)?;
        let mut reset_paths = self.folder.cache_paths().to_vec();
        reset_paths.retain(|path| receipt.is_none() || changed_paths.contains(path));
        if request.has_history && !reset_paths.is_empty() || receipt.is_some_and(|receipt| receipt.is_notice_due) {
            self.cache_notice.make_due();
        }
        self.restore_folder(&changed_paths, &reset_paths)
    }

    fn restore_folder(&mut self, changed_paths: &[PathBuf], reset_paths: &[PathBuf]) -> io::Result<()> {
        layout::create_private(&self.thread_folder.files())?;
        let source = self.files.source();
        if !reset_paths.is_empty() {
            self.folder.reset_cache(self.files.tree(), reset_paths, &source)?;
        }
        self.folder.restore_all(self.files.tree(), changed_paths, &source)
    }

    /// Returns the paths that others have changed. A cache path is among them if anything stored there has changed.
    fn advance_tree(
        &mut self,
        until: JournalPosition,
        committed: Option<CommittedChanges>,
    ) -> io::Result<Vec<PathBuf>> {
        let cache_paths = if until > self.files.position() { self.folder.cache_paths() } else { &[] };
        let stored_before: Vec<_> = cache_paths.iter().map(|path| self.files.tree().get(path).cloned()).collect();
        self.has_uncommitted_changes &= committed.is_none();
        let mut changed_paths = self.files.advance(until, committed)?;
        for (path, before) in cache_paths.iter().zip(stored_before) {
            if self.files.tree().get(path) != before.as_ref() {
                changed_paths.retain(|changed| !changed.starts_with(path));
                changed_paths.push(path.clone());
            }
        }
        Ok(changed_paths)
    }

    /// Serves a later lease, and writes to the disk what has been uploaded since the last.
    pub fn resume(&mut self, request: &WorkspaceRequest) -> io::Result<()> {
        self.files.set_stop(request.stop.clone());
        self.advance(request.until, None)
    }

    /// See [`SyncedFolder::note_mapped_files`].
    pub fn note_mapped_files(&mut self, host_paths: &[PathBuf]) {
        self.folder.note_mapped_files(host_paths);
    }

    pub fn tree(&self) -> &FileTree {
        self.files.tree()
    }

    /// Returns the position up to which the journal's file changes have been applied.
    pub fn position(&self) -> JournalPosition {
        self.files.position()
    }

    /// Applies the uploads up to `uploads_until` and writes them to the disk. Also applies the lease holder's own
    /// `committed` changes, which came after those uploads and are on the disk already.
    pub fn advance(&mut self, uploads_until: JournalPosition, committed: Option<CommittedChanges>) -> io::Result<()> {
        let has_new_uploads = uploads_until > self.files.position();
        let changed_paths = self.advance_tree(uploads_until, committed)?;
        self.stale_paths.extend(changed_paths);
        if has_new_uploads { self.restore_stale_paths() } else { Ok(()) }
    }

    /// If a running command keeps changing the same folders, the paths stay stale until the capture at the end of that
    /// command.
    fn restore_stale_paths(&mut self) -> io::Result<()> {
        for _ in 0..MAX_RESTORE_ATTEMPTS {
            if self.stale_paths.is_empty() {
                break;
            }
            // The paths are restored in order, because a command that waits for the last file may then read the first.
            let restore = |path: &PathBuf| {
                let paths = std::slice::from_ref(path);
                if self.folder.cache_paths().contains(path) {
                    self.cache_notice.make_due();
                    self.folder.reset_cache(self.files.tree(), paths, &self.files.source())
                } else {
                    self.folder.restore_paths(self.files.tree(), paths, &self.files.source())
                }
            };
            match self.stale_paths.iter().try_for_each(restore) {
                Ok(()) => self.stale_paths.clear(),
                Err(error) if snapshot::was_replaced(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns true only if no file has changed. This function does not block.
    pub fn is_untouched(&self) -> bool {
        self.stale_paths.is_empty() && self.folder.is_untouched()
    }

    pub fn capture(
        &mut self,
        scope: &WalkScope,
        options: &CaptureOptions<'_>,
    ) -> io::Result<Result<FolderCapture, ExcessGrowth>> {
        self.restore_stale_paths()?;
        self.folder.capture_within(self.files.tree(), scope, options, &self.files.sink())
    }

    /// Undoes all changes in the scope but those in the `exempt` folder, which are captured. Everything is undone,
    /// because keeping only what fits could keep half of a move.
    pub fn undo(&mut self, scope: WalkScope, exempt: &Path) -> io::Result<FolderCapture> {
        self.files.discard_new_contents();
        let mut paths = match scope {
            WalkScope::All => self.stored_names.clone(),
            WalkScope::Paths(paths) => paths,
        };
        paths.retain(|path| !path.starts_with(exempt));
        let is_affected =
            |cache: &&PathBuf| paths.iter().any(|path| path.starts_with(cache) || cache.starts_with(path));
        let caches: Vec<_> = self.folder.cache_paths().iter().filter(is_affected).cloned().collect();
        self.stale_paths.extend(paths.into_iter().chain(caches));
        self.restore_stale_paths()?;
        self.folder.capture(self.files.tree(), &WalkScope::Paths(vec![exempt.to_owned()]), &self.files.sink())
    }

    /// Undoes all changes but those to oversized results, and returns whether there were any. What has changed at a cache
    /// path cannot be told, so with such paths anything that the watch has seen counts as a change.
    pub fn undo_if_changed(&mut self) -> io::Result<bool> {
        if self.is_untouched() {
            return Ok(false);
        }
        if self.folder.cache_paths().is_empty() {
            self.restore_stale_paths()?;
            let found = self.folder.capture(self.files.tree(), &WalkScope::All, &snapshot::DISCARD_CONTENTS)?;
            if found == FolderCapture::default() {
                return Ok(false);
            }
        }
        self.undo(WalkScope::All, &Quota::exempt())?;
        self.files.discard_new_contents();
        Ok(true)
    }

    pub fn prepare(&mut self, changes: Vec<FileTreeChange>) -> io::Result<PreparedChanges> {
        self.has_uncommitted_changes |= !changes.is_empty();
        self.files.prepare(changes)
    }

    /// Returns what the thread's next turn can use, unless the tree or the disk is not as of the journal's `head`.
    pub fn close(mut self, head: JournalMark) -> Option<IdleWorkspace> {
        if self.has_uncommitted_changes || !self.stale_paths.is_empty() {
            return None;
        }
        self.folder.save_stat_cache();
        if !self.folder.cache_paths().is_empty() {
            CacheReceipt::new(head, self.files.position(), self.folder.cache_paths(), self.cache_notice.is_due())
                .save(&self.thread_folder.cache_receipt_file());
        }
        let Self { thread, thread_folder, stored_names, folder, files, .. } = self;
        let thread_folder = thread_folder.path().to_owned();
        Some(IdleWorkspace { thread_folder, thread, stored_names, folder, files, head, closed_at: Instant::now() })
    }
}
