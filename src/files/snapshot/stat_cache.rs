//! Remembers which `stat` of a file stood for which content, so that an unchanged file is not read again.
//!
//! The cache holds digests of a `stat` and a content together. A digest covers the inode and the change time, which no
//! command can set. So an outdated digest merely never matches again, and the cache's file can be lost or truncated at
//! any point.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use super::disk::DirEntryStat;
use crate::core::journal::ChunkedContent;

/// For a file larger than this, it is worth waiting one clock tick, because the file would otherwise be read once more.
const WORTH_WAITING_BYTES: u64 = 4 << 20;
const TICK: Duration = Duration::from_millis(20);
/// The clock tick of file systems whose times are whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Each digest covers the id of this boot. The folder is never synced, so after a power cut a file's `stat` may have
/// outlived its data.
static BOOT_ID: LazyLock<Vec<u8>> =
    LazyLock::new(|| fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| uuid::Uuid::new_v4().into()));

type StatDigest = [u8; 16];

/// The combinations of `stat` and content that have been seen on disk.
pub(super) struct StatCache {
    file: Option<PathBuf>,
    known: HashSet<StatDigest>,
    /// The digests in `known` that the current walk has matched.
    matched: Vec<StatDigest>,
    /// The digests that the current walk has added.
    added: Vec<StatDigest>,
}

fn digest_of(status: &DirEntryStat, content: &ChunkedContent) -> StatDigest {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&BOOT_ID);
    for number in [status.inode, status.changed, status.modified.into(), status.size.into()] {
        hasher.update(&number.to_le_bytes());
    }
    for chunk in &content.chunks {
        hasher.update(&chunk.0);
    }
    let mut digest = StatDigest::default();
    hasher.finalize_xof().fill(&mut digest);
    digest
}

/// Returns whether any later write would show in the `stat`. A write within the same clock tick as the last change
/// would not show. For a large file, this function may wait one tick.
pub(super) fn settle(status: &DirEntryStat) -> bool {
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

impl StatCache {
    pub fn load(file: Option<PathBuf>) -> Self {
        let bytes = file.as_ref().and_then(|file| fs::read(file).ok()).unwrap_or_default();
        let known = bytes.as_chunks().0.iter().copied().collect();
        Self { file, known, matched: Vec::new(), added: Vec::new() }
    }

    /// Returns whether a file with this `stat` is known to have this content.
    pub fn is_unchanged(&mut self, status: &DirEntryStat, content: &ChunkedContent) -> bool {
        let digest = digest_of(status, content);
        let known = self.known.contains(&digest);
        if known {
            self.matched.push(digest);
        }
        known
    }

    /// [`settle`] must have returned true for `status` before the content was read.
    pub fn add(&mut self, status: &DirEntryStat, content: &ChunkedContent) {
        self.added.push(digest_of(status, content));
    }

    /// Ends a walk, and writes the new digests. After a walk over everything, the digests that did not match are known
    /// to be outdated, and may be dropped.
    pub fn save(&mut self, walked_all: bool) {
        let mut to_write = std::mem::take(&mut self.added);
        let matched = std::mem::take(&mut self.matched);
        let compact = walked_all && self.known.len() > 2 * matched.len() + 1000;
        if compact {
            self.known.clear();
            to_write.extend(matched);
        }
        if let Some(file) = self.file.as_ref().filter(|_| compact || !to_write.is_empty()) {
            let file = OpenOptions::new().create(true).write(true).append(!compact).truncate(compact).open(file);
            // If this write fails, some files are merely read again.
            let _ = file.and_then(|mut file| file.write_all(to_write.as_flattened()));
        }
        self.known.extend(to_write);
    }
}
