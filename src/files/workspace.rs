//! Keeps a thread's own files and store mounts on this node's disk, for as long as the node holds the thread's lease.
//!
//! The database is the source of truth, and the disk is a cache. Opening a workspace makes the disk match the database,
//! which also undoes the writes of a call that a crash interrupted. After a call, its changes become
//! [`CapturedChanges`] that are committed with its result. Only the lease holder touches the folder. Every function
//! here blocks.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::backend::BlockingFileBackend;
use super::backend_mount::BackendMount;
use super::folders::{ThreadFolderLock, restore_owner_access};
use super::layout::{self, ThreadFolder};
use super::store_mount::StoreMount;
use super::thread_tree::{CommittedChanges, ThreadTree};
use super::{CapturedChanges, ContentStore, FileStore};
use crate::config::Quota;
use crate::core::journal::{MountLocation, MountTopology};
use crate::core::protocol::JournalPosition;
use crate::db::ThreadKey;
use crate::files::snapshot::{
    self, ExcessGrowth, FolderCapture, GrowthLimit, MAX_CAPTURE_BYTES, MAX_DEPTH, SyncedFolder, WalkScope,
};
use crate::sandbox::AgentPath;
use crate::tools::TouchedFiles;

const MAX_RESTORE_ATTEMPTS: usize = 5;

/// A thread's files on this node's disk, locked for the use of the lease holder.
pub struct Workspace {
    _lock: ThreadFolderLock,
    file_store: FileStore,
    folder: SyncedFolder,
    files: ThreadTree,
    /// Every mount. The thread's own mounts have the name of their folder in `tree`.
    mounts: BTreeMap<AgentPath, Option<PathBuf>>,
    stores: Vec<StoreMount>,
    backend: Option<BackendMount>,
    /// The paths at which the disk does not yet match `tree`. They are uploads, or changes that are being undone.
    stale_paths: Vec<PathBuf>,
    /// The folders that contain the mounts, and the folders of the local copies. A command may have changed their
    /// modes.
    roots: Vec<PathBuf>,
}

impl Workspace {
    /// Locks the thread's folder and restores its files. `until` is the last journal entry that changed files, and
    /// `writable` says in which mounts the agent may write.
    pub fn open(
        thread_folder: &ThreadFolder,
        topology: &MountTopology,
        writable: impl Fn(&AgentPath) -> bool,
        contents: &Arc<ContentStore>,
        thread: ThreadKey,
        stop: CancellationToken,
        backend: Option<BlockingFileBackend>,
        until: JournalPosition,
    ) -> io::Result<Self> {
        let mut roots = vec![thread_folder.path().to_owned(), thread_folder.files(), thread_folder.stores()];
        roots.iter().for_each(|root| restore_owner_access(root));
        let lock = ThreadFolderLock::take(thread_folder.path())?;
        let mut mounts = BTreeMap::new();
        let mut stores = Vec::new();
        for (at, place) in layout::places(topology) {
            let stored_name = (place == MountLocation::Thread).then(|| layout::stored_mount_name(&at));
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
        let stored_names: Vec<_> = mounts.values().flatten().cloned().collect();
        let mut files = ThreadTree::new(contents, thread, &stored_names, stop.clone());
        files.advance(until, None)?;
        layout::create_private(&thread_folder.files())?;
        let mut folder = SyncedFolder::open(&thread_folder.files(), Some(thread_folder.stat_cache_file()));
        folder.restore(files.tree(), &WalkScope::All, &files.source())?;
        Ok(Self {
            _lock: lock,
            file_store: FileStore::new(contents, thread, Some(stop)),
            folder,
            files,
            mounts,
            stores,
            backend,
            stale_paths: Vec::new(),
            roots,
        })
    }

    /// Returns the position up to which the journal's file changes have been applied.
    pub fn synced(&self) -> JournalPosition {
        self.files.position()
    }

    pub fn has_stores(&self) -> bool {
        !self.stores.is_empty()
    }

    /// Applies the uploads up to `uploads_until` and writes them to the disk. Also applies the lease holder's own
    /// `committed` changes, which came after those uploads and are on the disk already.
    pub fn advance(&mut self, uploads_until: JournalPosition, committed: Option<CommittedChanges>) -> io::Result<()> {
        let has_new_uploads = uploads_until > self.files.position();
        self.stale_paths.extend(self.files.advance(uploads_until, committed)?);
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
                self.folder.restore(self.files.tree(), &WalkScope::Paths(vec![path.clone()]), &self.files.source())
            };
            match self.stale_paths.iter().try_for_each(restore) {
                Ok(()) => self.stale_paths.clear(),
                Err(error) if snapshot::was_replaced(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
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

    /// Finds what calls changed in the `touched` files. Changes to a file backend are saved at once, and all other
    /// changes are returned for the commit.
    pub fn capture(&mut self, touched: &[TouchedFiles]) -> io::Result<CapturedChanges> {
        let mut captured = CapturedChanges::default();
        let own_scope = self.scope(touched, |_, stored_name, rest| Some(stored_name?.join(rest)));
        if own_scope == WalkScope::All {
            self.roots.iter().for_each(|root| restore_owner_access(root));
        }
        self.restore_stale_paths()?;
        let own_files = self.capture_own_files(own_scope, &mut captured)?;
        captured.refusals = refusal_notes(&own_files);
        captured.changes = self.files.stage(own_files.changes)?;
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

    fn capture_own_files(&mut self, scope: WalkScope, captured: &mut CapturedChanges) -> io::Result<FolderCapture> {
        let quota = self.file_store.quota();
        let exempt = Quota::exempt();
        let free = if scope == WalkScope::All {
            quota.free_for_command(self.files.tree())
        } else {
            quota.free(self.files.tree())
        };
        let limit = GrowthLimit { free, exempt: &exempt };
        let excess = match self.folder.capture_within(self.files.tree(), &scope, &limit, &self.files.sink())? {
            Ok(own_files) => return Ok(own_files),
            Err(excess) => excess,
        };
        captured.over_quota = Some(self.undo_over_quota(scope, &limit, &excess)?);
        self.folder.capture(self.files.tree(), &WalkScope::Paths(vec![exempt]), &self.files.sink())
    }

    /// Restores the files that count towards the quota, and returns the explanation for the model. Everything is
    /// undone, because keeping only what fits could keep half of a move.
    fn undo_over_quota(
        &mut self,
        scope: WalkScope,
        limit: &GrowthLimit<'_>,
        excess: &ExcessGrowth,
    ) -> io::Result<String> {
        self.files.discard_new_contents();
        let paths = match scope {
            WalkScope::All => self.mounts.values().flatten().cloned().collect(),
            WalkScope::Paths(paths) => paths,
        };
        self.stale_paths.extend(paths.into_iter().filter(|path| !path.starts_with(limit.exempt)));
        self.restore_stale_paths()?;
        let agent_path = self.mounts.iter().find_map(|(at, stored_name)| {
            Some(Path::new(at.as_str()).join(excess.path.strip_prefix(stored_name.as_ref()?).ok()?))
        });
        Ok(format!(
            "These changes {}. So {} was not kept, and all other changes to the thread's own files were undone with it. \
             Delete files that are no longer needed, or write less, and then try again.",
            self.file_store.quota().explain(excess.growth, limit.free),
            agent_path.as_ref().unwrap_or(&excess.path).display(),
        ))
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
