//! The list of a write's steps, which is stored in the scratch folder before the first of them is taken.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::disk::Fingerprint;

#[derive(Serialize, Deserialize)]
pub(super) struct WriteJournal {
    /// The hash of the write's id.
    pub write: String,
    pub scratch: ScratchIdentity,
    pub steps: Vec<Step>,
}

/// Tells a scratch folder from any copy of it, such as one that came with a clone or an archive.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct ScratchIdentity {
    inode: u64,
    /// Not every file system records this.
    born: Option<SystemTime>,
}

impl ScratchIdentity {
    pub fn of(folder: &File) -> io::Result<Self> {
        let born = |found: &Metadata| found.created().ok().filter(|born| *born > SystemTime::UNIX_EPOCH);
        folder.metadata().map(|found| Self { inode: found.ino(), born: born(&found) })
    }
}

/// One change to the folder that takes a single system call.
#[derive(Serialize, Deserialize)]
pub(super) struct Step {
    pub path: OsString,
    pub action: StepAction,
}

/// A *slot* is a numbered entry of the scratch folder. What it holds shows whether its step has been taken.
#[derive(Serialize, Deserialize)]
pub(super) enum StepAction {
    /// Moves a file or a link into the slot.
    Remove { slot: usize, old: Fingerprint },
    /// Removes a folder if it is empty.
    RemoveFolder { mode: u32, owner: EntryOwner },
    /// Lets a file or a link change places with the one in the slot.
    Exchange { slot: usize, old: Fingerprint, new: Fingerprint },
    /// Moves the slot's entry, which may be a whole new folder, to a free path.
    Add { slot: usize, new: Fingerprint },
}

/// Who an entry should belong to. `None` leaves the choice to the system.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EntryOwner {
    pub user: Option<u32>,
    pub group: Option<u32>,
}

impl EntryOwner {
    /// Sets as much as the process may. Only root can give an entry away, but others can choose among their groups.
    pub fn apply(self, change_owner: impl Fn(Option<u32>, Option<u32>) -> io::Result<()>) {
        let _ = change_owner(self.user, self.group).or_else(|_| change_owner(None, self.group));
    }
}

impl Step {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Returns the name of the step's slot.
    pub fn slot(&self) -> Option<String> {
        match &self.action {
            StepAction::Remove { slot, .. } | StepAction::Exchange { slot, .. } | StepAction::Add { slot, .. } => {
                Some(slot.to_string())
            }
            StepAction::RemoveFolder { .. } => None,
        }
    }

    /// Returns what the step means to take out of the folder.
    pub fn old_entry(&self) -> Option<&Fingerprint> {
        match &self.action {
            StepAction::Remove { old, .. } | StepAction::Exchange { old, .. } => Some(old),
            StepAction::RemoveFolder { .. } | StepAction::Add { .. } => None,
        }
    }

    /// Returns what the step means to put into the folder.
    pub fn new_entry(&self) -> Option<&Fingerprint> {
        match &self.action {
            StepAction::Exchange { new, .. } | StepAction::Add { new, .. } => Some(new),
            StepAction::Remove { .. } | StepAction::RemoveFolder { .. } => None,
        }
    }
}

/// A random key that only the data directory holds. A journal that is sealed with it is that directory's own.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SealKey([u8; 32]);

/// A journal as it was found.
pub(super) struct FoundJournal {
    pub journal: WriteJournal,
    pub has_own_seal: bool,
}

impl SealKey {
    pub fn random() -> Self {
        Self(blake3::hash(uuid::Uuid::new_v4().as_bytes()).into())
    }
}

impl WriteJournal {
    /// Returns the seal, followed by the journal as JSON.
    pub fn encode(&self, key: SealKey) -> io::Result<Vec<u8>> {
        let body = serde_json::to_vec(self)?;
        Ok([blake3::keyed_hash(&key.0, &body).as_bytes().as_slice(), &body].concat())
    }

    pub fn decode(bytes: &[u8], key: Option<SealKey>) -> Option<FoundJournal> {
        let (seal, body) = bytes.split_first_chunk::<32>()?;
        let has_own_seal = key.is_some_and(|key| blake3::keyed_hash(&key.0, body) == *seal);
        Some(FoundJournal { journal: serde_json::from_slice(body).ok()?, has_own_seal })
    }
}
