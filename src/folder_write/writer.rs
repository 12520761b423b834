//! The entry point for writing to a person's folder, and for reading it between writes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::change::{FileContents, PathChange, PathState, WriteOutcome};
use super::error::{FolderWriteError, Result, at_path};
use super::journal::{SealKey, WriteJournal};
use super::lock::{FolderLock, LOCK_TIMEOUT, LockKind};
use super::names::{SCRATCH_NAME, is_scratch_name};
use super::plan::{WritePlan, plan, sort_changes};
use super::prepare::prepare;
use super::records::{WriteRecords, hash_of_id};
use super::recovery::{JournaledWrite, LockedFolder};
use super::scratch::ScratchFolder;
use crate::sandbox::{PathProtector, ProposedChange, ProposedKind};

/// Writes to folders on behalf of a server or of a command. Each `folder` that it is given must be canonical.
pub struct FolderWriter {
    records: WriteRecords,
    protector: Arc<PathProtector>,
    /// The server's data, which a folder may hold.
    private_paths: Vec<PathBuf>,
    refuses_protected_paths: bool,
}

impl FolderWriter {
    /// `records` is a private folder in the data directory.
    pub fn for_server(records: PathBuf, protector: Arc<PathProtector>, private_paths: Vec<PathBuf>) -> Self {
        Self { records: WriteRecords(Some(records)), protector, private_paths, refuses_protected_paths: true }
    }

    /// Returns a writer for changes that a person applies themselves. It may write anything but git's own folder, and
    /// remembers no write.
    pub fn for_person() -> Self {
        // Telling which paths are protected stores nothing, so the protector needs no folder.
        let protector = PathProtector::new(PathBuf::new());
        Self { records: WriteRecords(None), protector, private_paths: Vec::new(), refuses_protected_paths: false }
    }

    /// Returns the paths of the changes that must not be written. The rest may be, and so may any part of the rest.
    pub fn protected_paths<C>(&self, folder: &Path, changes: &[PathChange<C>]) -> BTreeSet<PathBuf> {
        let proposed = changes.iter().map(|change| ProposedChange {
            path: change.path.clone(),
            kind: match change.new {
                PathState::Absent => ProposedKind::Deletion,
                PathState::File { .. } => ProposedKind::File,
                PathState::Link(_) => ProposedKind::Link,
                PathState::Folder { .. } => ProposedKind::Folder,
            },
        });
        let mut protected = self.protector.protected_among(folder, &self.private_paths, &Vec::from_iter(proposed));
        let paths = changes.iter().map(|change| &change.path);
        protected.extend(paths.filter(|path| path.iter().any(is_scratch_name)).cloned());
        protected
    }

    /// Waits until no write is under way, and deals with one that a crash has cut short. The folder is then whole, and
    /// no write changes it until the lock is dropped.
    pub fn lock_for_reading(&self, folder: &Path) -> Result<FolderLock> {
        let lock = FolderLock::acquire(folder, LockKind::Shared, LOCK_TIMEOUT)?;
        if !ScratchFolder::exists(&lock.root).map_err(at_path(SCRATCH_NAME))? {
            return Ok(lock);
        }
        drop(lock);
        self.lock_and_recover(folder)
    }

    /// Makes all of the changes, or none. If a write with this id has taken effect in the folder, and has not been
    /// forgotten, this does nothing and answers [`WriteOutcome::Written`].
    pub fn write<C>(
        &self,
        folder: &Path,
        id: &str,
        changes: &[PathChange<C>],
        contents: &dyn FileContents<C>,
    ) -> Result<WriteOutcome> {
        let write = hash_of_id(id);
        let lock = self.lock_and_recover(folder);
        if self.records.has_receipt(folder, &write).map_err(FolderWriteError::Records)? {
            return Ok(WriteOutcome::Written);
        }
        let lock = lock?;
        let sorted = sort_changes(changes)?;
        if self.refuses_protected_paths
            && let Some(path) = self.protected_paths(folder, changes).pop_first()
        {
            return Err(FolderWriteError::Protected(path));
        }
        if ScratchFolder::exists(&lock.root).map_err(at_path(SCRATCH_NAME))? {
            return Err(FolderWriteError::ScratchInTheWay);
        }
        let plan = plan(&lock.root, &sorted, contents)?;
        if !plan.unexpected.is_empty() {
            return Ok(WriteOutcome::Unexpected(Vec::from_iter(plan.unexpected)));
        }
        if plan.is_empty() {
            self.records.add_receipt(folder, &write).map_err(FolderWriteError::Records)?;
            return Ok(WriteOutcome::Written);
        }
        let locked = LockedFolder { path: folder, root: &lock.root, records: &self.records };
        begin(locked, write, plan, contents).inspect_err(|_| locked.discard_scratch())?.run()
    }

    /// Whether the write with this id has taken effect, and has not been forgotten. If a crash cut it short, it is
    /// first finished or taken back.
    pub fn was_written(&self, folder: &Path, id: &str) -> Result<bool> {
        let lock = self.lock_for_reading(folder);
        if self.records.has_receipt(folder, &hash_of_id(id)).map_err(FolderWriteError::Records)? {
            return Ok(true);
        }
        lock.map(|_| false)
    }

    /// Forgets that a write took effect. Call this once that fact is stored elsewhere.
    pub fn forget(&self, folder: &Path, id: &str) {
        if let Err(error) = self.records.remove_receipt(folder, &hash_of_id(id)) {
            tracing::warn!(%error, ?folder, "the receipt of a write cannot be removed");
        }
    }

    /// Notes that an agent can write directly to the folder. From then on, only this data directory's own journals are
    /// obeyed there, since the agent could make one up to get around its rules.
    pub fn note_direct_mount(&self, folder: &Path) {
        if let Err(error) = self.records.add_exposed(folder) {
            tracing::warn!(%error, ?folder, "the record of a writable host folder cannot be stored");
        }
    }

    /// Deals with each write of this data directory that a crash has cut short. A starting server calls this.
    pub fn recover_all(&self) {
        for folder in self.records.pending_folders() {
            // Whoever holds the lock is alive, and has dealt with the folder or is doing so.
            let recovered = FolderLock::acquire(&folder, LockKind::Exclusive, Duration::ZERO).and_then(|lock| {
                // The agents' files are not known yet, so no other journal could be cleared.
                LockedFolder { path: &folder, root: &lock.root, records: &self.records }.recover(None)
            });
            match recovered {
                Ok(()) | Err(FolderWriteError::Busy) => {}
                Err(error) => tracing::warn!(%error, ?folder, "a write that was cut short cannot be resumed yet"),
            }
        }
        self.records.remove_expired();
    }

    fn lock_and_recover(&self, folder: &Path) -> Result<FolderLock> {
        let lock = FolderLock::acquire(folder, LockKind::Exclusive, LOCK_TIMEOUT)?;
        let touches_protected = |changes: &[ProposedChange]| {
            !self.protector.protected_among(folder, &self.private_paths, changes).is_empty()
        };
        let locked = LockedFolder { path: folder, root: &lock.root, records: &self.records };
        if self.records.is_exposed(folder) {
            locked.recover(None)?;
        } else {
            locked.recover(Some(&touches_protected))?;
        }
        Ok(lock)
    }
}

/// Puts everything that the write needs on the disk, without changing any of the person's files.
fn begin<'a, C>(
    folder: LockedFolder<'a>,
    write: String,
    plan: WritePlan<'_, C>,
    contents: &dyn FileContents<C>,
) -> Result<JournaledWrite<'a>> {
    let key = SealKey::random();
    folder.records.begin(folder.path, key).map_err(FolderWriteError::Records)?;
    let scratch = ScratchFolder::create(folder.root).map_err(at_path(SCRATCH_NAME))?;
    let steps = prepare(folder.root, &scratch, plan, contents)?;
    let journal = WriteJournal { write, scratch: scratch.identity().map_err(at_path(SCRATCH_NAME))?, steps };
    let stored = journal.encode(key).and_then(|bytes| scratch.store_journal(folder.root, &bytes));
    stored.map_err(at_path(SCRATCH_NAME))?;
    Ok(JournaledWrite { folder, scratch, journal })
}
