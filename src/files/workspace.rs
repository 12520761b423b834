//! Keeps a thread's own files and store mounts on this node's disk, for as long as the node holds the thread's lease.
//!
//! The database is the source of truth, and the disk is a cache. Opening a workspace makes the disk match the database,
//! which also undoes the writes of a call that a crash interrupted. After a call, its changes become
//! [`CapturedChanges`] that are committed with its result. Only the lease holder touches the folder. Every function
//! here blocks.

mod undo;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::backend::BlockingFileBackend;
use super::backend_mount::BackendMount;
use super::cache_receipt::CacheResetNotice;
use super::folders::{ThreadFolderLock, restore_owner_access};
use super::fork_tree::ForkVersion;
use super::journal_mark::JournalMark;
use super::layout;
use super::own_files::{OwnFiles, WorkspaceRequest};
use super::store_mount::StoreMount;
use super::thread_tree::CommittedChanges;
use super::workspace_cache::WorkspaceCache;
use super::{CapturedChanges, FileStore};
use crate::config::Quota;
use crate::core::journal::MountLocation;
use crate::core::protocol::JournalPosition;
use crate::files::snapshot::{
    CaptureOptions, ExcessGrowth, FolderCapture, GrowthLimit, MAX_CAPTURE_BYTES, MAX_DEPTH, WalkScope,
};
use crate::sandbox::AgentPath;
use crate::tools::TouchedFiles;

/// A thread's files on this node's disk, locked for the use of the lease holder.
pub struct Workspace {
    _lock: ThreadFolderLock,
    file_store: FileStore,
    own_files: OwnFiles,
    /// Every mount. The thread's own mounts have the name of their folder in the tree.
    mounts: BTreeMap<AgentPath, Option<PathBuf>>,
    stores: Vec<StoreMount>,
    backend: Option<BackendMount>,
    /// The folders that contain the mounts, and the folders of the local copies. A command may have changed their
    /// modes.
    roots: Vec<PathBuf>,
}

impl Workspace {
    /// Locks the thread's folder and restores its files. `writable` says in which mounts the agent may write.
    pub fn open(
        request: &WorkspaceRequest,
        writable: impl Fn(&AgentPath) -> bool,
        backend: Option<BlockingFileBackend>,
    ) -> io::Result<Self> {
        let thread_folder = &request.thread_folder;
        let mut roots = vec![thread_folder.path().to_owned(), thread_folder.files(), thread_folder.stores()];
        roots.iter().for_each(|root| restore_owner_access(root));
        let lock = ThreadFolderLock::take(thread_folder.path())?;
        let mut mounts = BTreeMap::new();
        let mut stores = Vec::new();
        for (at, place) in layout::places(&request.topology) {
            let stored_name = place.is_checkpointed().then(|| layout::stored_mount_name(&at));
            if let MountLocation::Store(namespace) = place {
                roots.push(thread_folder.store(&at));
                stores.push(StoreMount::open(at.clone(), namespace, writable(&at), &thread_folder.store(&at))?);
            }
            mounts.insert(at, stored_name);
        }
        let at = AgentPath::workspace();
        let backend_folder = thread_folder.store(&at);
        let backend = backend.map(|backend| BackendMount::open(backend, writable(&at), &backend_folder)).transpose()?;
        if backend.is_some() {
            roots.push(backend_folder);
        }
        let stored_names = mounts.values().flatten().cloned().collect();
        let may_link_outside = request.reaches_host || backend.is_some() || !stores.is_empty();
        let file_store = FileStore::new(&request.contents, request.thread, Some(request.stop.clone()));
        let own_files = OwnFiles::open(request, stored_names, may_link_outside, &file_store)?;
        Ok(Self { _lock: lock, file_store, own_files, mounts, stores, backend, roots })
    }

    /// Unlocks the folder, and keeps in `cache` what the thread's next turn can use. `head` is the journal's last entry,
    /// and no call may be running. A workspace that is merely dropped keeps nothing.
    pub fn close(self, head: JournalMark, cache: &WorkspaceCache) {
        if let Some(idle) = self.own_files.close(head) {
            cache.insert(idle);
        }
    }

    /// Goes on with a workspace that was left open when the journal's last entry was `head`, for the same agent and
    /// mounts. Unlike [`Self::open`], this replaces no folder or file that a background process may have open, except by
    /// an upload. Returns false, and changes no file, if the journal has lost that entry.
    pub fn resume(
        &mut self,
        head: JournalMark,
        request: &WorkspaceRequest,
        backend: Option<BlockingFileBackend>,
    ) -> io::Result<bool> {
        self.file_store.set_stop(request.stop.clone());
        if !head.is_in_journal(&self.file_store, request.thread)? {
            return Ok(false);
        }
        if let Some((mount, backend)) = self.backend.as_mut().zip(backend) {
            mount.backend = backend;
        }
        self.own_files.resume(request).map(|()| true)
    }

    /// Hands a fork's workspace that was left open to another driver, whose token is `stop`.
    pub fn set_stop(&mut self, stop: CancellationToken) {
        self.file_store.set_stop(stop.clone());
        self.own_files.set_stop(stop);
    }

    /// Returns `None` if these are the thread's own files.
    pub fn fork_version(&self) -> Option<ForkVersion> {
        self.own_files.fork_version()
    }

    /// See [`OwnFiles::move_to_fork`].
    pub fn move_to_fork(&mut self, fork: ForkVersion) -> io::Result<()> {
        self.own_files.move_to_fork(fork)?;
        self.refresh_stores()
    }

    /// Names the files that background processes may have written through a memory map.
    pub fn note_mapped_files(&mut self, host_paths: &[PathBuf]) {
        self.own_files.note_mapped_files(host_paths);
        let stores = self.stores.iter_mut().map(|store| &mut store.mirror);
        let backend = self.backend.as_mut().map(|backend| &mut backend.mirror);
        stores.chain(backend).for_each(|mirror| mirror.note_mapped_files(host_paths));
    }

    /// Returns the position up to which the journal's file changes have been applied.
    pub fn synced(&self) -> JournalPosition {
        self.own_files.position()
    }

    pub fn has_stores(&self) -> bool {
        !self.stores.is_empty()
    }

    pub fn cache_notice(&self) -> Arc<CacheResetNotice> {
        self.own_files.cache_notice.clone()
    }

    /// See [`OwnFiles::advance`].
    pub fn advance(&mut self, uploads_until: JournalPosition, committed: Option<CommittedChanges>) -> io::Result<()> {
        self.own_files.advance(uploads_until, committed)
    }

    pub fn refresh_stores(&mut self) -> io::Result<()> {
        self.stores.iter_mut().try_for_each(|store| store.refresh(&self.file_store))
    }

    pub fn has_backend(&self) -> bool {
        self.backend.is_some()
    }

    /// See [`BackendMount::refresh`].
    pub fn refresh_backend(&mut self, is_call_running: bool) -> io::Result<()> {
        self.backend.as_mut().map_or(Ok(()), |backend| backend.refresh(is_call_running))
    }

    /// Returns the version on disk of each file in the store mounts, by agent path.
    pub fn store_versions(&self) -> BTreeMap<String, String> {
        self.stores.iter().flat_map(StoreMount::versions).map(|(path, etag)| (path, etag.0.clone())).collect()
    }

    /// Returns the agent paths in `paths` that name a file in a store mount whose whole content is in a command's
    /// `output`.
    pub fn files_shown_in(&mut self, mut paths: Vec<String>, output: &str) -> Vec<String> {
        paths.retain(|path| self.stores.iter_mut().any(|store| store.is_shown_in(path, output)));
        paths
    }

    /// Does the whole work of [`Self::capture`] after a command, if the kernel says that the command has changed no
    /// file. Returns false otherwise. It makes only a few system calls on a local disk, so it needs no blocking thread.
    pub fn capture_if_untouched(&self) -> bool {
        let is_untouched = self.stores.is_empty() && self.backend.is_none() && self.own_files.is_untouched();
        if is_untouched {
            self.roots.iter().for_each(|root| restore_owner_access(root));
        }
        is_untouched
    }

    /// Finds what calls changed in the `touched` files. Changes to a file backend are saved at once, and all other
    /// changes are returned for the commit. See [`CaptureOptions`] for `is_idle` and `long_read`.
    pub fn capture(
        &mut self,
        touched: &[TouchedFiles],
        is_idle: bool,
        long_read: &Notify,
    ) -> io::Result<CapturedChanges> {
        let mut captured = CapturedChanges::default();
        let own_scope = self.scope(touched, |_, stored_name, rest| Some(stored_name?.join(rest)));
        let quota = self.file_store.quota();
        let free = if own_scope == WalkScope::All {
            self.roots.iter().for_each(|root| restore_owner_access(root));
            quota.free_for_command(self.own_files.tree())
        } else {
            quota.free(self.own_files.tree())
        };
        let exempt = &Quota::exempt();
        let options = CaptureOptions { limit: Some(GrowthLimit { free, exempt }), is_idle, long_read: Some(long_read) };
        let own_capture = match self.own_files.capture(&own_scope, &options)? {
            Ok(own_capture) => own_capture,
            Err(excess) => {
                captured.over_quota = Some(self.explain_undo(&excess));
                self.own_files.undo(own_scope, exempt)?
            }
        };
        captured.refusals = refusal_notes(&own_capture);
        captured.changes = self.own_files.prepare(own_capture.changes)?;
        for index in 0..self.stores.len() {
            let scope = self.scope(touched, |at, _, rest| (*at == self.stores[index].at).then(|| rest.into()));
            if self.stores[index].writable || scope != WalkScope::All {
                captured.store_writes.extend(self.stores[index].capture(&scope, &mut captured.refusals)?);
            }
        }
        if captured.over_quota.is_some() {
            // A deletion may be half of a move that was undone. The next refresh brings the file back.
            captured.store_writes.retain(|write| !write.is_deletion());
        }
        let scope = self.scope(touched, |at, _, rest| (*at == AgentPath::workspace()).then(|| rest.into()));
        if let Some(backend) = self.backend.as_mut().filter(|backend| backend.writable || scope != WalkScope::All) {
            captured.backend_failure = backend.save(&scope)?;
        }
        Ok(captured)
    }

    /// Returns what to tell the model about changes that are undone because they passed the quota.
    fn explain_undo(&self, excess: &ExcessGrowth) -> String {
        let agent_path = self.mounts.iter().find_map(|(at, stored_name)| {
            Some(Path::new(at.as_str()).join(excess.path.strip_prefix(stored_name.as_ref()?).ok()?))
        });
        format!(
            "These changes {}. So {} was not kept, and all other changes to the thread's own files were undone with it. \
             Delete files that are no longer needed, or write less, and then try again.",
            self.file_store.quota().explain(excess.growth, excess.free),
            agent_path.as_ref().unwrap_or(&excess.path).display(),
        )
    }

    /// Returns the part of a folder that must be walked. `to_walk_path` gets a touched path's mount, that mount's
    /// stored name and the rest of the path, and returns `None` for a path outside the folder.
    fn scope(
        &self,
        touched: &[TouchedFiles],
        to_walk_path: impl Fn(&AgentPath, Option<&Path>, &str) -> Option<PathBuf>,
    ) -> WalkScope {
        let mut paths = Vec::new();
        for files in touched {
            match files {
                TouchedFiles::Nothing => {}
                TouchedFiles::Anything => return WalkScope::All,
                TouchedFiles::Paths(named) => paths.extend(named.iter().filter_map(|path| {
                    let (at, stored_name) = self.mount_of(path)?;
                    to_walk_path(at, stored_name.as_deref(), path.below(at)?)
                })),
            }
        }
        WalkScope::Paths(paths)
    }

    fn mount_of(&self, path: &AgentPath) -> Option<(&AgentPath, &Option<PathBuf>)> {
        self.mounts.iter().rev().find(|(at, _)| path.below(at).is_some())
    }
}

/// Returns the notes that tell the model which of the thread's own files a capture has left out.
fn refusal_notes(capture: &FolderCapture) -> Vec<String> {
    let mut notes = Vec::new();
    if capture.too_deep {
        notes.push(format!("Whatever lies more than {MAX_DEPTH} folders deep is not kept. Move or delete it."));
    }
    for path in &capture.too_large {
        let name = path.file_name().unwrap_or_default().display();
        let max_gib = MAX_CAPTURE_BYTES >> 30;
        notes.push(format!("{name} is not saved: one call adds at most {max_gib} GiB to the thread's files."));
    }
    notes
}
