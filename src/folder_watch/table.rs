//! Knows which paths each watched inode stands for, and turns events into changed paths. It makes no system call.
//!
//! Paths are kept as bytes, relative to the watched folder, because bytes compare much faster than components do.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::event::{WatchDescriptor, WatchEvent, WatchEventKind, WatchInterest};

/// Past this many changed paths, a watch only remembers that anything may have changed.
const MAX_CHANGED_PATHS: usize = 200_000;
/// The most names of one file that are watched. Each event costs time for each of them.
const MAX_NAMES_OF_AN_INODE: usize = 1024;

/// Tells the watches of one watcher apart.
pub(super) type WatchId = u64;

/// What has happened to one path.
#[derive(Clone, Copy, Default)]
pub struct PathChange {
    /// Whether the name may stand for another entry now. Nothing at or below it is watched until it is added again.
    pub is_replaced: bool,
    /// Whether the file may have been written. Its `stat` need not show that.
    pub is_written: bool,
    has_appeared: bool,
}

/// What has changed below a folder since the changes were last taken.
#[derive(Default)]
pub struct FolderChanges {
    /// Whether `paths` may be incomplete. The whole folder must then be scanned, and added to the watch again.
    pub needs_scan: bool,
    pub paths: Vec<(PathBuf, PathChange)>,
    /// Whether a hard link may have come and gone unseen, so that a file without a watch may have changed.
    pub may_hide_link: bool,
}

/// The first and the last round in which a file of one folder went without a watch.
pub(super) struct UnwatchedRounds {
    pub first: u64,
    pub last: u64,
}

/// The state of one watch.
#[derive(Default)]
pub(super) struct WatchState {
    pub descriptors: BTreeMap<Arc<[u8]>, WatchDescriptor>,
    pub changes: HashMap<Vec<u8>, PathChange>,
    pub needs_scan: bool,
    pub may_hide_link: bool,
    /// The folders in which some file has no watch.
    pub partly_watched: BTreeMap<Arc<[u8]>, UnwatchedRounds>,
    /// How many times the changes have been taken.
    pub round: u64,
    /// After a failure, nothing is watched until this round.
    pub paused_until: u64,
    pub closes_early: bool,
    /// The kernel reports writes to every watch of a folder as soon as one of them asks for writes.
    ignores_writes: bool,
    /// The descriptors that this watch has let go of, and that the kernel may still hold.
    pub unused: Vec<WatchDescriptor>,
}

impl WatchState {
    pub fn is_paused(&self) -> bool {
        self.round < self.paused_until
    }

    fn change_at(&mut self, path: &[u8]) -> Option<&mut PathChange> {
        if !self.changes.contains_key(path) {
            if self.changes.len() >= MAX_CHANGED_PATHS {
                self.needs_scan = true;
                return None;
            }
            self.changes.insert(path.to_owned(), PathChange::default());
        }
        self.changes.get_mut(path)
    }

    fn record(&mut self, path: &[u8], event: &WatchEvent<'_>) {
        if path.is_empty() {
            self.needs_scan |= event.kind == WatchEventKind::Ended;
            return;
        }
        if self.ignores_writes && event.kind == WatchEventKind::Written {
            return;
        }
        let Some(change) = self.change_at(path) else { return };
        let before = *change;
        match event.kind {
            WatchEventKind::Written => change.is_written = true,
            WatchEventKind::MetadataChanged => {}
            _ => change.is_replaced = true,
        }
        change.has_appeared |= event.kind == WatchEventKind::Appeared;
        // A link can hide in a folder that is not watched yet, or under a new name that is gone again.
        self.may_hide_link |= match event.kind {
            WatchEventKind::Appeared => event.is_folder || before.has_appeared,
            WatchEventKind::Deleted => before.has_appeared,
            _ => false,
        };
    }
}

/// One of the paths that a watched inode stands for.
struct WatchedName {
    watch: WatchId,
    path: Arc<[u8]>,
}

/// All watches of one watcher.
#[derive(Default)]
pub(super) struct WatchTable {
    /// Has an entry for each watch that the kernel holds.
    names: HashMap<WatchDescriptor, Vec<WatchedName>>,
    watches: HashMap<WatchId, WatchState>,
    next_id: WatchId,
}

impl WatchTable {
    pub fn create_watch(&mut self, interest: WatchInterest) -> WatchId {
        self.next_id += 1;
        let ignores_writes = interest == WatchInterest::Names;
        self.watches.insert(self.next_id, WatchState { needs_scan: true, ignores_writes, ..WatchState::default() });
        self.next_id
    }

    pub fn delete_watch(&mut self, watch: WatchId) {
        self.watches.remove(&watch);
    }

    pub fn state(&mut self, watch: WatchId) -> &mut WatchState {
        self.watches.entry(watch).or_default()
    }

    pub fn inode_count(&self) -> usize {
        self.names.len()
    }

    /// Records that `path` names the watched inode. Returns false if the inode has too many names.
    pub fn add_name(&mut self, watch: WatchId, path: &[u8], descriptor: WatchDescriptor) -> bool {
        let path = Arc::<[u8]>::from(path);
        match self.state(watch).descriptors.insert(path.clone(), descriptor) {
            Some(old) if old == descriptor => return true,
            Some(old) => self.remove_name(watch, &path, old),
            None => {}
        }
        let names = self.names.entry(descriptor).or_insert_with(|| Vec::with_capacity(1));
        names.push(WatchedName { watch, path });
        names.len() <= MAX_NAMES_OF_AN_INODE
    }

    /// Reports the file's other names as changed, because whoever looks at one name of a file must see them all.
    fn remove_name(&mut self, watch: WatchId, path: &[u8], descriptor: WatchDescriptor) {
        let Some(names) = self.names.get_mut(&descriptor) else { return };
        let state = self.watches.entry(watch).or_default();
        names.retain(|name| name.watch != watch || *name.path != *path);
        if names.is_empty() {
            state.unused.push(descriptor);
        }
        if !state.needs_scan {
            names.iter().filter(|name| name.watch == watch).for_each(|name| _ = state.change_at(&name.path));
        }
    }

    /// Lets go of up to `limit` of the watched paths at and below `path`. Returns whether that was all of them.
    pub fn forget(&mut self, watch: WatchId, path: &[u8], limit: usize) -> bool {
        let state = self.state(watch);
        remove_subtree(&mut state.partly_watched, path, usize::MAX);
        let removed = remove_subtree(&mut state.descriptors, path, limit);
        removed.iter().for_each(|(path, descriptor)| self.remove_name(watch, path, *descriptor));
        removed.len() < limit
    }

    /// Returns true, and counts the descriptor as removed, if no watch uses it.
    pub fn remove_if_unused(&mut self, descriptor: WatchDescriptor) -> bool {
        self.names.get(&descriptor).is_some_and(Vec::is_empty) && self.names.remove(&descriptor).is_some()
    }

    pub fn record(&mut self, event: &WatchEvent<'_>) {
        if event.kind == WatchEventKind::Overflowed {
            return self.watches.values_mut().for_each(|state| state.needs_scan = true);
        }
        for name in self.names.get(&event.descriptor).into_iter().flatten() {
            let Some(state) = self.watches.get_mut(&name.watch) else { continue };
            match (&*name.path, event.name) {
                (path, []) | ([], path) => state.record(path, event),
                (folder, name) => state.record(&[folder, b"/", name].concat(), event),
            }
        }
        if event.kind == WatchEventKind::Ended {
            for name in self.names.remove(&event.descriptor).into_iter().flatten() {
                self.state(name.watch).descriptors.remove(&name.path);
            }
        }
    }
}

pub(super) fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Removes the entry at `path`, and up to `limit` of the entries below it.
fn remove_subtree<V>(map: &mut BTreeMap<Arc<[u8]>, V>, path: &[u8], limit: usize) -> Vec<(Arc<[u8]>, V)> {
    let mut removed = Vec::from_iter(map.remove_entry(path));
    let prefix = if path.is_empty() { Vec::new() } else { [path, b"/"].concat() };
    let from_prefix = map.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded)).map(|(key, _)| key);
    let below: Vec<_> = from_prefix.take_while(|key| key.starts_with(&prefix)).take(limit).cloned().collect();
    removed.extend(below.iter().filter_map(|key| map.remove_entry(key)));
    removed
}
