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
/// New digests are written to the file once there are this many, so that a small step writes nothing.
const MAX_UNSAVED_DIGESTS: usize = 64;
/// This many outdated digests are never worth any work.
const SPARE_DIGESTS: usize = 10_000;

/// Each digest covers the id of this boot. The folder is never synced, so after a power cut a file's `stat` may have
/// outlived its data.
static BOOT_ID: LazyLock<Vec<u8>> =
    LazyLock::new(|| fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| uuid::Uuid::new_v4().into()));

/// Returns bytes that change whenever the machine restarts.
pub fn boot_id() -> &'static [u8] {
    &BOOT_ID
}

pub(in crate::files) type StatDigest = [u8; 16];

/// The combinations of `stat` and content that have been seen on disk.
pub(in crate::files) struct StatCache {
    file: Option<PathBuf>,
    known: HashSet<StatDigest>,
    /// The digests in `known` that are not in the file yet.
    unsaved: Vec<StatDigest>,
}

pub(in crate::files) fn digest_of(status: &DirEntryStat, content: &ChunkedContent) -> StatDigest {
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
pub(in crate::files) fn settle(status: &DirEntryStat) -> bool {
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
        Self { file, known, unsaved: Vec::new() }
    }

    /// Returns the digest, if a file with this `stat` is known to have this content.
    pub fn find(&self, status: &DirEntryStat, content: &ChunkedContent) -> Option<StatDigest> {
        Some(digest_of(status, content)).filter(|digest| self.known.contains(digest))
    }

    /// [`settle`] must have returned true for each `stat` at a time when the file still had the content.
    pub fn add(&mut self, digests: Vec<StatDigest>) {
        self.known.reserve(digests.len());
        self.unsaved.extend(digests.into_iter().filter(|digest| self.known.insert(*digest)));
        if self.unsaved.len() >= MAX_UNSAVED_DIGESTS {
            self.save(false);
        }
    }

    /// Returns whether most digests must be outdated, in a folder with this many entries.
    pub fn is_overgrown(&self, entries: u64) -> bool {
        self.known.len() as u64 > 4 * entries + SPARE_DIGESTS as u64
    }

    /// Takes the digests that matched in a walk over everything. The others are outdated, and may be dropped.
    pub fn keep_only(&mut self, matched: Vec<StatDigest>) {
        if self.known.len() > 2 * matched.len() + SPARE_DIGESTS {
            self.known = matched.iter().copied().collect();
            self.unsaved = matched;
            self.save(true);
        }
    }

    /// Writes the digests that are not in the file yet.
    pub fn flush(&mut self) {
        if !self.unsaved.is_empty() {
            self.save(false);
        }
    }

    fn save(&mut self, replace: bool) {
        let digests = std::mem::take(&mut self.unsaved);
        if let Some(file) = &self.file {
            let file = OpenOptions::new().create(true).write(true).append(!replace).truncate(replace).open(file);
            // If this write fails, some files are merely read again.
            let _ = file.and_then(|mut file| file.write_all(digests.as_flattened()));
        }
    }
}
