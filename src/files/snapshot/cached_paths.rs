//! Measures what lies at the cache paths, which stay on disk and are never captured.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::tree::{FileTree, TreeSize};

/// What a survey learned about the cache paths.
pub(super) enum CachedEntryChange {
    /// Whatever is at or below this path now is reported as found.
    Cleared(PathBuf),
    Found {
        path: PathBuf,
        bytes: u64,
    },
}

impl CachedEntryChange {
    pub fn found_path(&self) -> Option<&Path> {
        if let Self::Found { path, .. } = self { Some(path) } else { None }
    }
}

/// The cache paths of a folder, and the size of each entry at or below them.
#[derive(Default)]
pub(super) struct CachedPaths {
    /// No root lies within another.
    pub roots: Vec<PathBuf>,
    sizes: BTreeMap<PathBuf, u64>,
    total: TreeSize,
}

impl CachedPaths {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self { roots, ..Self::default() }
    }

    /// Returns how much more is on disk than the tree has at the same paths.
    pub fn size_beyond(&self, tree: &FileTree) -> TreeSize {
        self.roots.iter().filter_map(|root| tree.get(root)).fold(self.total, |size, stored| size - stored.size())
    }

    pub fn apply(&mut self, changes: &[CachedEntryChange]) {
        for change in changes {
            if let CachedEntryChange::Cleared(path) = change {
                self.clear(path);
            }
        }
        for change in changes {
            if let CachedEntryChange::Found { path, bytes } = change {
                self.remove(path);
                self.sizes.insert(path.clone(), *bytes);
                self.total = self.total + TreeSize { bytes: *bytes, files: 1 };
            }
        }
    }

    fn clear(&mut self, path: &Path) {
        let following = self.sizes.range::<Path, _>((Bound::Included(path), Bound::Unbounded)).map(|(path, _)| path);
        let below: Vec<_> = following.take_while(|other| other.starts_with(path)).cloned().collect();
        below.iter().for_each(|path| self.remove(path));
    }

    fn remove(&mut self, path: &Path) {
        if let Some(bytes) = self.sizes.remove(path) {
            self.total = self.total - TreeSize { bytes, files: 1 };
        }
    }
}
