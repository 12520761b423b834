//! What a data directory remembers of its writes: the folders in which one is under way, and which ones took effect. It
//! also remembers the folders to which its agents can write directly.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::disk;
use super::faults::fault_point;
use super::journal::SealKey;

const PENDING_ENDING: &str = "pending";
const RECEIPT_ENDING: &str = "written";
const EXPOSED_ENDING: &str = "exposed";
/// A record that nobody has asked to forget, as for a deleted thread, is removed at the first start after this time.
const RECORD_LIFETIME: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// The records are files in a private folder. Without a folder, nothing is remembered.
pub(super) struct WriteRecords(pub Option<PathBuf>);

/// Says that a folder may hold a scratch folder of this data directory. The folder's lock guards it.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingWrite {
    pub folder: OsString,
    pub key: SealKey,
}

/// Returns the name by which journals and receipts know a write.
pub(super) fn hash_of_id(id: &str) -> String {
    blake3::hash(id.as_bytes()).to_string()
}

impl WriteRecords {
    pub fn begin(&self, folder: &Path, key: SealKey) -> io::Result<()> {
        let pending = PendingWrite { folder: folder.into(), key };
        store(self.pending_file(folder), &serde_json::to_vec(&pending)?)
    }

    pub fn pending(&self, folder: &Path) -> Option<PendingWrite> {
        read_pending(&self.pending_file(folder)?)
    }

    pub fn end(&self, folder: &Path) -> io::Result<()> {
        remove(self.pending_file(folder))
    }

    pub fn add_receipt(&self, folder: &Path, write: &str) -> io::Result<()> {
        store(self.receipt_file(folder, write), &[])
    }

    pub fn has_receipt(&self, folder: &Path, write: &str) -> io::Result<bool> {
        self.receipt_file(folder, write).map_or(Ok(false), |file| file.try_exists())
    }

    pub fn remove_receipt(&self, folder: &Path, write: &str) -> io::Result<()> {
        remove(self.receipt_file(folder, write))
    }

    /// Notes that an agent can write directly to the folder, and so can make a journal anywhere in it.
    pub fn add_exposed(&self, folder: &Path) -> io::Result<()> {
        store(self.file(folder, "", EXPOSED_ENDING), &[])
    }

    pub fn is_exposed(&self, folder: &Path) -> bool {
        let mut files = folder.ancestors().filter_map(|above| self.file(above, "", EXPOSED_ENDING));
        files.any(|file| file.try_exists().unwrap_or(true))
    }

    pub fn pending_folders(&self) -> Vec<PathBuf> {
        let files = self.files().filter(|file| file.extension().is_some_and(|ending| ending == PENDING_ENDING));
        files.filter_map(|file| Some(read_pending(&file)?.folder.into())).collect()
    }

    pub fn remove_expired(&self) {
        let age = |file: &Path| file.metadata().ok()?.modified().ok()?.elapsed().ok();
        for file in self.files().filter(|file| age(file).is_some_and(|age| age > RECORD_LIFETIME)) {
            let _ = fs::remove_file(file);
        }
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path())
    }

    fn pending_file(&self, folder: &Path) -> Option<PathBuf> {
        self.file(folder, "", PENDING_ENDING)
    }

    fn receipt_file(&self, folder: &Path, write: &str) -> Option<PathBuf> {
        self.file(folder, write, RECEIPT_ENDING)
    }

    fn file(&self, folder: &Path, write: &str, ending: &str) -> Option<PathBuf> {
        let name = blake3::hash(&[folder.as_os_str().as_bytes(), write.as_bytes()].join(&0));
        Some(self.0.as_ref()?.join(format!("{name}.{ending}")))
    }
}

/// A record that a crash has cut short counts as none, since its write has not touched the folder.
fn read_pending(file: &Path) -> Option<PendingWrite> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn store(path: Option<PathBuf>, bytes: &[u8]) -> io::Result<()> {
    let Some(path) = path else { return Ok(()) };
    let records = path.parent().unwrap_or(&path);
    fault_point()?;
    if !records.exists() {
        DirBuilder::new().recursive(true).mode(0o700).create(records)?;
        disk::sync(&File::open(records.join(".."))?)?;
    }
    let mut file = File::create(&path)?;
    file.write_all(bytes)?;
    disk::sync(&file)?;
    disk::sync(&File::open(records)?)
}

fn remove(path: Option<PathBuf>) -> io::Result<()> {
    fault_point()?;
    match path.map_or(Ok(()), fs::remove_file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
