//! The folder that a capture or a restore works on, and the part of it that is walked.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::stat_cache::StatCache;

/// The deepest level that a walk enters. Each level holds a file descriptor and a stack frame.
pub const MAX_DEPTH: usize = 256;

/// The most bytes that one capture reads. Sparse files and hard links could otherwise make a capture endless.
pub const MAX_CAPTURE_BYTES: u64 = 16 << 30;

/// The part of a folder that a capture or a restore walks.
#[derive(Clone, Debug, PartialEq)]
pub enum WalkScope {
    All,
    /// These paths, everything below them, and the folders above them.
    Paths(Vec<PathBuf>),
}

impl WalkScope {
    /// Returns a route to each place where a full walk begins. A route is a list of path components, and no route lies
    /// within another.
    pub(super) fn routes(&self) -> Vec<Vec<&OsStr>> {
        let Self::Paths(paths) = self else { return vec![Vec::new()] };
        let mut routes: Vec<Vec<_>> = paths.iter().map(|path| path.iter().collect()).collect();
        routes.sort();
        routes.dedup_by(|inner, outer| inner.starts_with(outer));
        routes
    }
}

/// A folder that can be captured and restored. It must exist, and no command may be able to replace it.
pub struct SyncedFolder {
    pub(super) path: PathBuf,
    pub(super) stat_cache: StatCache,
    pub(super) max_capture_bytes: u64,
}

impl SyncedFolder {
    /// `stat_cache_file` must lie outside the folder. It remembers which files are unchanged, for whoever opens the
    /// folder next.
    pub fn open(path: &Path, stat_cache_file: Option<PathBuf>) -> Self {
        Self {
            path: path.to_owned(),
            stat_cache: StatCache::load(stat_cache_file),
            max_capture_bytes: MAX_CAPTURE_BYTES,
        }
    }
}
