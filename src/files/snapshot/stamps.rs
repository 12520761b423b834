//! Remembers which `stat` of a file stood for which content, so that an unchanged file is not read again.
//!
//! A stamp is a digest of both, and holds the inode and the change time, which no command can set. So a stamp that is
//! out of date is merely never met again, and the file of them can be lost or cut at any point.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use super::disk::Status;
use crate::core::journal::Content;

/// A file that is larger is worth waiting a tick for, since it would otherwise be read once more.
const WORTH_WAITING_BYTES: u64 = 4 << 20;
const TICK: Duration = Duration::from_millis(20);
/// For file systems whose times are whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// The folder is never synced, so after a power cut a file's `stat` may have outlived its data.
static BOOT: LazyLock<Vec<u8>> =
    LazyLock::new(|| fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| uuid::Uuid::new_v4().into()));

type Stamp = [u8; 16];

pub(super) struct Stamps {
    file: Option<PathBuf>,
    known: HashSet<Stamp>,
    /// Those of `known` that this walk has met, and those that it has added.
    met: Vec<Stamp>,
    added: Vec<Stamp>,
}

fn stamp(status: &Status, content: &Content) -> Stamp {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&BOOT);
    for number in [status.inode, status.changed, status.modified.into(), status.size.into()] {
        hasher.update(&number.to_le_bytes());
    }
    content.chunks.iter().for_each(|chunk| _ = hasher.update(&chunk.0));
    let mut stamp = Stamp::default();
    hasher.finalize_xof().fill(&mut stamp);
    stamp
}

/// Whether a write from now on would show in the `stat`. One within the clock tick of the last change would not.
pub(super) fn settle(status: &Status) -> bool {
    let tick = if status.changed % 1_000_000_000 == 0 { COARSE_TICK } else { TICK };
    let is_settled = || {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        u128::try_from(status.changed).is_ok_and(|changed| changed < now.saturating_sub(tick).as_nanos())
    };
    if status.size > WORTH_WAITING_BYTES && !is_settled() {
        std::thread::sleep(TICK);
    }
    is_settled()
}

impl Stamps {
    pub fn load(file: Option<PathBuf>) -> Self {
        let bytes = file.as_ref().and_then(|file| fs::read(file).ok()).unwrap_or_default();
        let known = bytes.as_chunks().0.iter().copied().collect();
        Self { file, known, met: Vec::new(), added: Vec::new() }
    }

    pub fn prove(&mut self, status: &Status, content: &Content) -> bool {
        let stamp = stamp(status, content);
        let known = self.known.contains(&stamp);
        self.met.extend(known.then_some(stamp));
        known
    }

    /// `status` must have been [settled](settle) before the content was read.
    pub fn add(&mut self, status: &Status, content: &Content) {
        self.added.push(stamp(status, content));
    }

    /// Ends a walk. After one over everything, the stamps that were not met are known to be out of date.
    pub fn save(&mut self, walked_all: bool) {
        let mut fresh = std::mem::take(&mut self.added);
        let met = std::mem::take(&mut self.met);
        let compact = walked_all && self.known.len() > 2 * met.len() + 1000;
        if compact {
            self.known.clear();
            fresh.extend(met);
        }
        if let Some(file) = self.file.as_ref().filter(|_| compact || !fresh.is_empty()) {
            let file = OpenOptions::new().create(true).write(true).append(!compact).truncate(compact).open(file);
            // A failure costs only some reading.
            let _ = file.and_then(|mut file| file.write_all(fresh.as_flattened()));
        }
        self.known.extend(fresh);
    }
}
