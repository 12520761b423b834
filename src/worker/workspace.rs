//! A thread's own files and store mounts on this node's disk, for as long as it holds the thread's lease.
//!
//! The database is the truth and the disk a cache. Opening makes the disk what the database says, which also undoes
//! whatever a cut call wrote. After a call, what it changed becomes a [`Haul`] that commits with its result. Only the
//! holder touches the folder. Everything here blocks.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::backend_mount::BackendMount;
use super::folders::{Lock, reclaim};
use super::layout::{self, ThreadFolder};
use super::store_mount::{StoreMount, StoreWrite};
use super::{Churn, Quota, Stash, Vault};
use crate::core::journal::{Change, Node, Place, Topology};
use crate::core::protocol::{Position, ToolErrorCode};
use crate::db::{Conn, DbError, ThreadKey};
use crate::files::snapshot::{self, Captured, Excess, Folder, MAX_CAPTURE_BYTES, MAX_DEPTH, Room, Scope, Tree};
use crate::sandbox::AgentPath;
use crate::tools::Touched;

const PLACING_TRIES: usize = 5;

/// What calls changed.
#[derive(Default)]
pub(super) struct Haul {
    pub changes: Vec<Change>,
    chunks: Stash,
    pub writes: Vec<StoreWrite>,
    /// What could not be kept, for the model.
    pub refusals: Vec<String>,
    /// Why none of the changes to the thread's own files were kept, for the model.
    pub over_quota: Option<String>,
    /// Why the file backend does not have all of it.
    pub unsaved: Option<(ToolErrorCode, Vec<String>)>,
}

impl Haul {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.writes.is_empty()
    }

    /// Writes it as the work of the entry at `position`. Gives the places in `writes` of those whose items have
    /// changed; with any, the transaction must not commit.
    pub async fn record(
        &self,
        conn: &mut Conn<'_>,
        thread: ThreadKey,
        position: Position,
    ) -> Result<Vec<usize>, DbError> {
        self.chunks.commit(conn, thread).await?;
        conn.insert_changes(thread, position, &self.changes).await?;
        let mut conflicts = Vec::new();
        for (place, write) in self.writes.iter().enumerate() {
            conflicts.extend((!write.apply(conn).await?).then_some(place));
        }
        Ok(conflicts)
    }
}

pub(super) struct Workspace {
    _lock: Lock,
    vault: Vault,
    folder: Folder,
    /// The thread's files, as of `synced`.
    tree: Tree,
    synced: Position,
    churn: Churn,
    /// Each mount, with its folder in `tree` if it is the thread's own.
    volumes: BTreeMap<AgentPath, Option<PathBuf>>,
    stores: Vec<StoreMount>,
    backend: Option<BackendMount>,
    /// Where the disk is yet to follow `tree`: uploads, and changes that are being undone.
    uploaded: Vec<PathBuf>,
    /// The folders that hold the mounts, and those of the store mounts.
    roots: Vec<PathBuf>,
}

impl Workspace {
    /// `until` is the last entry that changed files, and `writable` says where the agent may write.
    pub fn open(
        on_disk: &ThreadFolder,
        topology: &Topology,
        writable: impl Fn(&AgentPath) -> bool,
        (mut vault, mut churn): (Vault, Churn),
        backend: Option<Backend>,
        until: Position,
    ) -> io::Result<Self> {
        let mut roots = vec![on_disk.path().to_owned(), on_disk.files(), on_disk.stores()];
        roots.iter().for_each(|root| reclaim(root));
        let lock = Lock::take(on_disk.path())?;
        let mut tree = Tree::default();
        let mut volumes = BTreeMap::new();
        let mut stores = Vec::new();
        for (at, place) in layout::places(topology) {
            let volume = (place == Place::Thread).then(|| layout::volume(&at));
            volume
                .iter()
                .for_each(|path| tree.apply(Change { path: path.clone(), node: Some(Node::Folder { mode: 0o700 }) }));
            if let Place::Store(namespace) = place {
                roots.push(on_disk.store(&at));
                stores.push(StoreMount::open(at.clone(), namespace, writable(&at), &on_disk.store(&at))?);
            }
            volumes.insert(at, volume);
        }
        let at = AgentPath::workspace();
        let copy = on_disk.store(&AgentPath::workspace());
        let backend = backend.map(|backend| BackendMount::open(backend, writable(&at), &copy)).transpose()?;
        roots.extend(backend.is_some().then_some(copy));
        vault.changes(Position::default(), until, |change| churn.apply(&mut tree, change))?;
        churn.review(&tree);
        layout::create_private(&on_disk.files())?;
        let mut folder = Folder::open(&on_disk.files(), Some(on_disk.stamps()));
        folder.restore(&tree, &Scope::All, &mut |ids| vault.fetch(ids))?;
        Ok(Self {
            _lock: lock,
            vault,
            folder,
            tree,
            synced: until,
            churn,
            volumes,
            stores,
            backend,
            uploaded: Vec::new(),
            roots,
        })
    }

    pub fn synced(&self) -> Position {
        self.synced
    }

    pub fn has_stores(&self) -> bool {
        !self.stores.is_empty()
    }

    /// Takes in a commit of ours, after any uploads that came before it and are yet to reach the disk.
    pub fn advance(&mut self, uploads_until: Position, own: Option<(Position, Vec<Change>)>) -> io::Result<()> {
        self.vault.changes(self.synced, uploads_until, |change| {
            self.uploaded.push(change.path.clone());
            self.churn.apply(&mut self.tree, change);
        })?;
        let has_news = uploads_until > self.synced;
        self.synced = self.synced.max(uploads_until);
        if let Some((position, changes)) = own {
            changes.into_iter().for_each(|change| self.churn.apply(&mut self.tree, change));
            self.synced = position;
        }
        self.churn.review(&self.tree);
        if has_news { self.place_uploads() } else { Ok(()) }
    }

    /// Where a running command keeps changing the same folders, they wait for the capture at its end.
    fn place_uploads(&mut self) -> io::Result<()> {
        for _ in 0..PLACING_TRIES {
            if self.uploaded.is_empty() {
                break;
            }
            // In their order, since a command that waits for the last may then read the first.
            let place = |path: &PathBuf| {
                self.folder.restore(&self.tree, &Scope::Paths(vec![path.clone()]), &mut |ids| self.vault.fetch(ids))
            };
            match self.uploaded.iter().try_for_each(place) {
                Err(error) if snapshot::was_replaced(&error) => {}
                placed => placed.map(|()| self.uploaded.clear())?,
            }
        }
        Ok(())
    }

    pub fn refresh_stores(&mut self) -> io::Result<()> {
        self.stores.iter_mut().try_for_each(|store| store.refresh(&self.vault))
    }

    pub fn has_backend(&self) -> bool {
        self.backend.is_some()
    }

    /// See [`BackendMount::refresh`].
    pub fn refresh_backend(&mut self, busy: bool) -> io::Result<()> {
        self.backend.as_mut().map_or(Ok(()), |backend| backend.refresh(busy))
    }

    /// The versions on disk of all files in store mounts, by agent path.
    pub fn versions(&self) -> BTreeMap<String, String> {
        self.stores.iter().flat_map(StoreMount::versions).map(|(path, etag)| (path, etag.0.clone())).collect()
    }

    /// Those of the files in store mounts, by agent path, that a command's `output` holds whole.
    pub fn shown_in(&mut self, mut paths: Vec<String>, output: &str) -> Vec<String> {
        paths.retain(|path| self.stores.iter_mut().any(|store| store.is_shown_in(path, output)));
        paths
    }

    pub fn capture(&mut self, touched: &[Touched]) -> io::Result<Haul> {
        let mut haul = Haul::default();
        let own = self.scope(touched, |_, volume, rest| Some(volume?.join(rest)));
        if own == Scope::All {
            self.roots.iter().for_each(|root| reclaim(root));
        }
        self.place_uploads()?;
        let captured = self.capture_own(own, &mut haul)?;
        if captured.too_deep {
            haul.refusals
                .push(format!("Whatever lies more than {MAX_DEPTH} folders deep is not kept. Move or delete it."));
        }
        haul.refusals.extend(captured.too_large.iter().map(|path| {
            let name = path.file_name().unwrap_or_default().display();
            format!("{name} is not saved: one call adds at most {} GiB to the thread's files.", MAX_CAPTURE_BYTES >> 30)
        }));
        (haul.changes, haul.chunks) = (captured.changes, self.vault.take_pending()?);
        for place in 0..self.stores.len() {
            let scope = self.scope(touched, |at, _, rest| (*at == self.stores[place].at).then(|| rest.into()));
            if self.stores[place].writable || scope != Scope::All {
                haul.writes.extend(self.stores[place].capture(&scope, &mut haul.refusals)?);
            }
        }
        if haul.over_quota.is_some() {
            // A deletion may be half of a move that was undone. The next refresh brings the file back.
            haul.writes.retain(|write| !write.is_deletion());
        }
        let scope = self.scope(touched, |at, _, rest| (*at == AgentPath::workspace()).then(|| rest.into()));
        if let Some(backend) = self.backend.as_mut().filter(|backend| backend.writable || scope != Scope::All) {
            haul.unsaved = backend.save(&scope)?;
        }
        Ok(haul)
    }

    fn capture_own(&mut self, scope: Scope, haul: &mut Haul) -> io::Result<Captured> {
        let quota = self.vault.quota();
        let exempt = Quota::exempt();
        let free = if scope == Scope::All { quota.free_for_command(&self.tree) } else { quota.free(&self.tree) };
        let (room, sink) = (Room { free, exempt: &exempt }, &mut |id, bytes: &[u8]| self.vault.put(id, bytes));
        let excess = match self.folder.capture_within(&self.tree, &scope, &room, sink)? {
            Ok(captured) => return Ok(captured),
            Err(excess) => excess,
        };
        haul.over_quota = Some(self.undo(scope, &room, &excess)?);
        self.folder.capture(&self.tree, &Scope::Paths(vec![exempt]), &mut |id, bytes| self.vault.put(id, bytes))
    }

    /// Puts the files that count back as they were, and says why. Keeping what fits could keep half of a move.
    fn undo(&mut self, scope: Scope, room: &Room<'_>, excess: &Excess) -> io::Result<String> {
        self.vault.discard_pending();
        let paths = match scope {
            Scope::All => self.volumes.values().flatten().cloned().collect(),
            Scope::Paths(paths) => paths,
        };
        self.uploaded.extend(paths.into_iter().filter(|path| !path.starts_with(room.exempt)));
        self.place_uploads()?;
        let shown = self.volumes.iter().find_map(|(at, volume)| {
            Some(Path::new(at.as_str()).join(excess.path.strip_prefix(volume.as_ref()?).ok()?))
        });
        Ok(format!(
            "These changes {}. So {} was not kept, and all other changes to the thread's own files were undone with it. \
             Delete files that are no longer needed, or write less, and then try again.",
            self.vault.quota().explain(excess.growth, room.free),
            shown.as_ref().unwrap_or(&excess.path).display(),
        ))
    }

    /// `within` gets a touched path's mount, that mount's volume, and the rest of the path.
    fn scope(&self, touched: &[Touched], within: impl Fn(&AgentPath, Option<&Path>, &str) -> Option<PathBuf>) -> Scope {
        let mut paths = Vec::new();
        for touched in touched {
            match touched {
                Touched::Nothing => {}
                Touched::Anything => return Scope::All,
                Touched::Paths(touched) => paths.extend(touched.iter().filter_map(|path| {
                    let (at, volume) = self.mount_of(path)?;
                    within(at, volume.as_deref(), path.below(at)?)
                })),
            }
        }
        Scope::Paths(paths)
    }

    fn mount_of(&self, path: &AgentPath) -> Option<(&AgentPath, &Option<PathBuf>)> {
        self.volumes.iter().rev().find(|(at, _)| path.below(at).is_some())
    }
}
